import type { SQLInputValue } from "node:sqlite";
import type * as z from "zod";
import { corruptState, type Database } from "./database.ts";
import { trimFairly } from "./fair-share.ts";
import type { SetAside } from "./set-aside.ts";
import { readStored, rewriteStored } from "./stored-json.ts";

/** Finished records, and so attempt keys, are kept this long, and at most this many in each table. */
export const HISTORY = { keepMs: 7 * 24 * 3_600_000, maxRecords: 100_000 } as const;

/** SQL for a table of JSON records. `columns` are generated from the record, for indexes and constraints. */
export function recordTableSql(name: string, columns: Record<string, string> = {}): string {
  const generated = Object.entries({ finished_at: "finishedAt", ...columns }).map(
    ([column, field]) => `${column} ANY GENERATED ALWAYS AS (record ->> '$.${field}') STORED`,
  );
  return `CREATE TABLE ${name} (id TEXT PRIMARY KEY, record TEXT NOT NULL, ${generated.join(", ")}) STRICT;
    CREATE INDEX ${name}_by_finish ON ${name} (finished_at);`;
}

export type TableSpec<T> = {
  name: string;
  schema: z.ZodType<T>;
  idOf: (record: T) => string;
  /** Set if the process can safely go on without a live record that cannot be read. Otherwise such a record stops it. */
  mayLoseLiveRecords?: boolean;
  /** SQL for the user whose record a row is. When the history is full, the user who has the most gives way. */
  ownerSql?: string;
};

/** Records that are live until they get a `finishedAt`. Live ones are read from memory, oldest first. */
export class RecordTable<T extends { finishedAt?: number }> {
  readonly name: string;
  /** Goes up whenever the live records may have changed. */
  revision = 0;
  readonly #database: Database;
  readonly #spec: TableSpec<T>;
  readonly #setAside: SetAside;
  #live = new Map<string, T>();

  constructor(database: Database, spec: TableSpec<T>, setAside: SetAside) {
    this.name = spec.name;
    this.#database = database;
    this.#spec = spec;
    this.#setAside = setAside;
    this.reload();
  }

  reload(): void {
    this.revision++;
    const records = this.where("finished_at IS NULL ORDER BY rowid");
    this.#live = new Map(records.map((record) => [this.#spec.idOf(record), record]));
  }

  live(): readonly T[] {
    return [...this.#live.values()];
  }

  findLive(id: string | undefined): T | undefined {
    return id === undefined ? undefined : this.#live.get(id);
  }

  get(id: string): T | undefined {
    return this.#live.get(id) ?? this.where("id = ?", id)[0];
  }

  /** Whether the record exists but cannot be read, which `get` does not tell from a record that never was. */
  isSetAside(id: string): boolean {
    return !this.#live.has(id) && this.#stored(id) !== undefined && this.get(id) === undefined;
  }

  where(condition: string, ...parameters: SQLInputValue[]): T[] {
    const sql = `SELECT rowid, id, record, finished_at FROM ${this.name} WHERE ${condition}`;
    return this.#database.all(sql, ...parameters).flatMap((row) => {
      const record = readStored(this.#spec.schema, row.record);
      if (record) return [record];
      if (row.finished_at === null && !this.#spec.mayLoseLiveRecords)
        throw corruptState(`table ${this.name}`, `record ${row.id} cannot be read`);
      this.#setAside.note(this.name, Number(row.rowid), String(row.id));
      return [];
    });
  }

  put(record: T): T {
    const id = this.#spec.idOf(record);
    this.#database.run(
      `INSERT INTO ${this.name} (id, record) VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET record = excluded.record`,
      id,
      rewriteStored(this.#spec.schema, record, this.#stored(id)),
    );
    this.revision++;
    if (record.finishedAt === undefined) this.#live.set(id, record);
    else this.#live.delete(id);
    return record;
  }

  check(fromRowid: number, toRowid: number): void {
    this.where("rowid BETWEEN ? AND ?", fromRowid, toRowid);
  }

  prune(now: number, keepMs: number = HISTORY.keepMs): void {
    const { name: table, ownerSql: owner = "NULL" } = this.#spec;
    this.#database.run(`DELETE FROM ${table} WHERE finished_at < ?`, now - keepMs);
    const history = { table, among: "finished_at IS NOT NULL", owner, newestFirst: "finished_at DESC" };
    trimFairly(this.#database, history, HISTORY.maxRecords);
  }

  #stored(id: string): unknown {
    return this.#database.all(`SELECT record FROM ${this.name} WHERE id = ?`, id)[0]?.record;
  }
}
