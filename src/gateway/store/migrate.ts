import { sql } from "kysely";
import type { Transaction } from "./database.ts";
import { ACCESS } from "./migrations/access.ts";
import { FILES } from "./migrations/files.ts";
import { HISTORY } from "./migrations/history.ts";
import { HOSTS } from "./migrations/hosts.ts";
import { PLACEMENTS } from "./migrations/placements.ts";
import { WATCH } from "./migrations/watch.ts";

/** One list for SQLite and PostgreSQL, run in the order of the names. A released entry is never edited. */
const MIGRATIONS: Record<string, string[]> = {
  "001 hosts": HOSTS,
  "002 access": ACCESS,
  "003 history": HISTORY,
  "004 placements": PLACEMENTS,
  "005 files": FILES,
  "006 watch": WATCH,
};

/**
 * Replicas that start together take turns. A migration that only a later release knows is left alone: each one only
 * adds, so that replicas can be updated one at a time.
 */
export async function migrate({ db, lock }: Transaction): Promise<void> {
  await lock("migrations");
  await sql`CREATE TABLE IF NOT EXISTS migrations (name TEXT PRIMARY KEY)`.execute(db);
  const done = await db.selectFrom("migrations").select("name").execute();
  for (const name of Object.keys(MIGRATIONS).sort()) {
    if (done.some((row) => row.name === name)) continue;
    for (const statement of MIGRATIONS[name] ?? []) await sql.raw(statement).execute(db);
    await db.insertInto("migrations").values({ name }).execute();
  }
}
