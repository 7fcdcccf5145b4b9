import { type RawBuilder, type SelectQueryBuilder, sql } from "kysely";
import { fairShare } from "../../system/db/fair-share.ts";
import type { Queries } from "./database.ts";
import type { Tables } from "./tables.ts";

export const PRUNE_EVERY_MS = 600_000;
/** Both databases limit the values in one statement. */
const ROWS_AT_ONCE = 500;

export function inChunks<T>(rows: readonly T[]): T[][] {
  return Array.from({ length: Math.ceil(rows.length / ROWS_AT_ONCE) }, (_, index) =>
    rows.slice(index * ROWS_AT_ONCE, (index + 1) * ROWS_AT_ONCE),
  );
}

export function joinedHostIds(db: Queries): SelectQueryBuilder<Tables, "hosts", { id: string }> {
  return db.selectFrom("hosts").select("id").where("state", "=", "joined");
}

/** The columns that say whose a row is and how old, and which rows count. */
type Shared<T extends keyof Tables> = {
  table: T;
  owner: keyof Tables[T] & string;
  age: keyof Tables[T] & string;
  among?: RawBuilder<unknown>;
};

/** If more than `max` rows count, deletes the oldest of whoever has the most. So a flood pushes out only its own rows. */
export async function trimToShares<T extends keyof Tables>(db: Queries, shared: Shared<T>, max: number): Promise<void> {
  const [table, owner, age] = [sql.table(shared.table), sql.ref(shared.owner), sql.ref(shared.age)];
  const { among = sql`1 = 1` } = shared;
  type Count = { name: string; total: number };
  const { rows } =
    await sql<Count>`SELECT ${owner} AS name, count(*) AS total FROM ${table} WHERE ${among} GROUP BY 1`.execute(db);
  const counts = rows.map(({ total }) => total);
  const share = Math.max(1, fairShare(counts, max));
  for (const { name } of rows.filter(({ total }) => total > share)) {
    const own = sql`FROM ${table} WHERE ${among} AND ${owner} = ${name}`;
    await sql`DELETE ${own} AND ${age} < (SELECT ${age} ${own} ORDER BY ${age} DESC LIMIT 1 OFFSET ${share - 1})`.execute(
      db,
    );
  }
}

/** Deletes the rows from before a time, and then trims the rest to `max`. */
export async function prune<T extends keyof Tables>(
  db: Queries,
  shared: Shared<T>,
  { before, max }: { before: number; max: number },
): Promise<void> {
  await sql`DELETE FROM ${sql.table(shared.table)} WHERE ${sql.ref(shared.age)} < ${Math.floor(before)}`.execute(db);
  await trimToShares(db, shared, max);
}
