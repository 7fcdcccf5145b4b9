import { type RawBuilder, sql } from "kysely";
import { fairShare } from "../../system/db/fair-share.ts";
import type { Queries } from "./database.ts";
import type { Tables } from "./tables.ts";

/** Both databases limit the values in one statement. */
const ROWS_AT_ONCE = 500;

export function inChunks<T>(rows: readonly T[]): T[][] {
  return Array.from({ length: Math.ceil(rows.length / ROWS_AT_ONCE) }, (_, index) =>
    rows.slice(index * ROWS_AT_ONCE, (index + 1) * ROWS_AT_ONCE),
  );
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
  const [table, owner, age, among = sql`1 = 1`] = [
    sql.table(shared.table),
    sql.ref(shared.owner),
    sql.ref(shared.age),
    shared.among,
  ];
  const { rows } = await sql<{
    name: string;
    held: number;
  }>`SELECT ${owner} AS name, count(*) AS held FROM ${table} WHERE ${among} GROUP BY 1`.execute(db);
  const share = Math.max(
    1,
    fairShare(
      rows.map(({ held }) => held),
      max,
    ),
  );
  for (const { name } of rows.filter(({ held }) => held > share)) {
    const own = sql`FROM ${table} WHERE ${among} AND ${owner} = ${name}`;
    await sql`DELETE ${own} AND ${age} < (SELECT ${age} ${own} ORDER BY ${age} DESC LIMIT 1 OFFSET ${share - 1})`.execute(
      db,
    );
  }
}
