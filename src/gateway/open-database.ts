import { existsSync } from "node:fs";
import { dirname } from "node:path";
import { hasReason, messageOf, SimhostError } from "../contract/errors.ts";
import { databaseUrlOf, saveDatabaseUrl } from "../home/gateway-home.ts";
import type { Home } from "../home/paths.ts";
import { errorCode, makePrivateDir } from "../system/fs/files.ts";
import { FLEET_ID } from "./access/identity.ts";
import type { GatewayDatabase, Queries } from "./store/database.ts";
import { readFact } from "./store/facts.ts";
import { openPostgres } from "./store/postgres.ts";
import { openSqlite } from "./store/sqlite.ts";

/** Names one state of the SQLite file. PostgreSQL has the same fact once that state has been copied there. */
export const MOVE_ID = "moveId";

/** For the owner, who may know what PostgreSQL said. That never includes the password. */
export function explainedToOwner(error: unknown): SimhostError {
  if (error instanceof SimhostError && !hasReason(error, "database_unavailable")) return error;
  const cause = (error instanceof SimhostError && error.cause) || error;
  return new SimhostError(
    "database_unavailable",
    `The gateway cannot use its PostgreSQL database: ${messageOf(cause) || errorCode(cause)}.`,
    "Check SIMHOST_DATABASE_URL, that the server runs, and that the database exists and belongs to that user.",
  );
}

async function hasUsersOrHosts(db: Queries): Promise<boolean> {
  for (const table of ["credentials", "hosts"] as const)
    if (await db.selectFrom(table).selectAll().limit(1).executeTakeFirst()) return true;
  return false;
}

/** A new, empty fleet in its place would turn away every user and host. */
async function requireNothingLeftBehind(home: Home, postgres: GatewayDatabase): Promise<void> {
  const file = home.database("gateway");
  if (!existsSync(file) || (await postgres.query((db) => readFact(db, FLEET_ID)))) return;
  const sqlite = await openSqlite(file);
  if (!(await sqlite.query(hasUsersOrHosts).finally(() => sqlite.close()))) return;
  throw new SimhostError(
    "invalid_config",
    "This gateway's users and hosts are in SQLite, and the PostgreSQL database is empty.",
    `Take them along with \`simhost gateway move-to-postgres\`. To start with none, delete ${dirname(file)}.`,
  );
}

/** The caller holds the home's lock. */
export async function openDatabase(home: Home): Promise<GatewayDatabase> {
  const [url, file] = [databaseUrlOf(home), home.database("gateway")];
  if (url === undefined) {
    makePrivateDir(dirname(file));
    const sqlite = await openSqlite(file);
    // It has one replica, so any other is this one before a crash.
    await sqlite.query((db) => db.deleteFrom("replicas").execute());
    await sqlite.query((db) => db.deleteFrom("facts").where("name", "=", MOVE_ID).execute());
    return sqlite;
  }
  const postgres = await openPostgres(url).catch((error: unknown) => Promise.reject(explainedToOwner(error)));
  await requireNothingLeftBehind(home, postgres);
  saveDatabaseUrl(home, url);
  return postgres;
}
