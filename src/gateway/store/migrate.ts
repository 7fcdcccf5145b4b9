import { type Kysely, sql } from "kysely";
import { Migrator } from "kysely/migration";
import { HISTORY } from "./migrations/history.ts";
import { HOSTS } from "./migrations/hosts.ts";
import type { Tables } from "./tables.ts";

/** One list for SQLite and PostgreSQL, run in the order of the names. A released entry is never edited. */
const MIGRATIONS: Record<string, string[]> = {
  "001 hosts": HOSTS,
  "003 history": HISTORY,
};

export async function migrate(db: Kysely<Tables>): Promise<void> {
  const up =
    (statements: string[]) =>
    async (inside: Kysely<unknown>): Promise<void> => {
      for (const statement of statements) await sql.raw(statement).execute(inside);
    };
  const migrations = Object.fromEntries(Object.entries(MIGRATIONS).map(([name, one]) => [name, { up: up(one) }]));
  const { error } = await new Migrator({ db, provider: { getMigrations: async () => migrations } }).migrateToLatest();
  if (error) throw error;
}
