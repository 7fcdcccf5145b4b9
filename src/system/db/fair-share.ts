import type { Database } from "./database.ts";

/** SQL expressions over a table's rows: which of them count, whose each is, and an order that puts the newest first. */
export type Shared = { table: string; among: string; owner: string; newestFirst: string };

/** SQL for a field of a JSON column. `->>` alone would fail the whole statement on one damaged row. */
export function fieldSql(column: string, path: string): string {
  return `iif(json_valid(${column}), ${column} ->> '$.${path}', NULL)`;
}

/** The most rows that one owner may keep, so that those who have fewer keep all of theirs and the total fits. */
export function fairShare(counts: number[], room: number): number {
  let left = room;
  for (const [index, count] of counts.toSorted((a, b) => a - b).entries()) {
    const share = Math.floor(left / (counts.length - index));
    if (count > share) return share;
    left -= count;
  }
  return room;
}

/**
 * If more than `max` rows count, deletes the oldest rows of whoever has the most, until `downTo` are left. So one user's
 * flood pushes out only that user's rows. Returns the owners who lost some.
 */
export function trimFairly(database: Database, shared: Shared, max: number, downTo: number = max): string[] {
  const { table, among, owner, newestFirst } = shared;
  if (Number(database.all(`SELECT count(*) AS count FROM ${table} WHERE ${among}`)[0]?.count) <= max) return [];
  const name = `coalesce(${owner}, '') || ''`;
  const owners = database
    .all(`SELECT ${name} AS name, count(*) AS count FROM ${table} WHERE ${among} GROUP BY 1`)
    .map((row) => ({ name: String(row.name), count: Number(row.count) }));
  const counts = owners.map(({ count }) => count);
  const share = fairShare(counts, downTo);
  const over = owners.filter(({ count }) => count > share).map((one) => one.name);
  const oldest = `SELECT rowid FROM ${table} WHERE ${among} AND ${name} = ? ORDER BY ${newestFirst} LIMIT -1 OFFSET ?`;
  for (const one of over) database.run(`DELETE FROM ${table} WHERE rowid IN (${oldest})`, one, share);
  return over;
}
