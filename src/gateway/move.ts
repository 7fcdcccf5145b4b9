/** Moves a stopped gateway from SQLite to PostgreSQL. */

import { existsSync, renameSync } from "node:fs";
import { type Kysely, sql } from "kysely";
import { hasReason, SimhostError } from "../contract/errors.ts";
import { saveDatabaseUrl } from "../home/gateway-home.ts";
import type { Home } from "../home/paths.ts";
import { becomeOnlyInstance } from "../home/service.ts";
import { randomId } from "../system/ids.ts";
import { FLEET_ID } from "./access/identity.ts";
import { explainedToOwner, MOVE_ID } from "./open-database.ts";
import type { Queries, Transaction } from "./store/database.ts";
import { lastingFact, readFact } from "./store/facts.ts";
import { migrate } from "./store/migrate.ts";
import { inLongTransaction } from "./store/postgres.ts";
import { openSqlite } from "./store/sqlite.ts";

const ROWS_AT_ONCE = 500;
const NOT_COPIED = ["migrations", "replicas"];

type AnyTables = Kysely<Record<string, Record<string, unknown>>>;

async function copyTable(from: Queries, to: Queries, table: string): Promise<number> {
  const [source, target] = [from, to] as unknown as [AnyTables, AnyTables];
  let [count, batch]: [number, Record<string, unknown>[]] = [0, []];
  const flush = async (): Promise<void> => {
    if (batch.length > 0) await target.insertInto(table).values(batch).execute();
    [count, batch] = [count + batch.length, []];
  };
  // A migration may have put a first row there.
  await target.deleteFrom(table).execute();
  for await (const row of source.selectFrom(table).selectAll().stream())
    if (batch.push({ ...row }) === ROWS_AT_ONCE) await flush();
  await flush();
  return count;
}

/** Returns how many rows it copied. */
async function copyAll(from: Queries, target: Transaction, moveId: string): Promise<number> {
  await migrate(target);
  // A replica that starts on the database now waits here, and then finds this fleet.
  await sql`LOCK TABLE facts`.execute(target.db);
  if ((await readFact(target.db, MOVE_ID)) === moveId) return 0;
  if (await readFact(target.db, FLEET_ID))
    throw new SimhostError(
      "database_in_use",
      "A gateway has used that PostgreSQL database already, so nothing was moved.",
      "Make an empty database, and name it in SIMHOST_DATABASE_URL.",
    );
  let rows = 0;
  for (const { name } of await from.introspection.getTables())
    if (!NOT_COPIED.includes(name)) rows += await copyTable(from, target.db, name);
  return rows;
}

async function requireMoved(url: string, kept: string): Promise<void> {
  const hint = "To start a gateway on PostgreSQL, run `simhost gateway start`.";
  const nothing = new SimhostError("not_found", "This gateway has no SQLite database to move.", hint);
  if (!existsSync(kept)) throw nothing;
  const sqlite = await openSqlite(kept);
  const moveId = await sqlite.query((db) => readFact(db, MOVE_ID)).finally(() => sqlite.close());
  await inLongTransaction(url, async (target) => {
    await migrate(target);
    if ((await readFact(target.db, MOVE_ID)) !== moveId) throw nothing;
  });
}

/** The copy is one transaction, so the move can be repeated after a failure at any point. */
export async function moveToPostgres(home: Home, url: string): Promise<{ rows: number; kept: string }> {
  const file = home.database("gateway");
  const kept = `${file}.moved`;
  const explain = (error: unknown): Promise<never> => Promise.reject(explainedToOwner(error));
  if (!existsSync(file)) return requireMoved(url, kept).then(() => ({ rows: 0, kept }), explain);
  await becomeOnlyInstance(home, "gateway").catch((error: unknown) => {
    if (!hasReason(error, "already_running")) throw error;
    const hint = "Run `simhost gateway stop`, and then this again. Leases carry on meanwhile.";
    throw new SimhostError(error.reason, "The gateway is using its database, so nothing was moved.", hint);
  });
  const sqlite = await openSqlite(file);
  const moveId = await lastingFact(sqlite, MOVE_ID, () => randomId("move"));
  const rows = await sqlite
    .query((from) => inLongTransaction(url, (target) => copyAll(from, target, moveId)))
    .catch(explain)
    .finally(() => sqlite.close());
  saveDatabaseUrl(home, url);
  renameSync(file, kept);
  return { rows, kept };
}
