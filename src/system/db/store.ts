import type * as z from "zod";
import { Changes } from "../async/changes.ts";
import { type Clock, sleep } from "../async/clock.ts";
import type { Log } from "../fs/log.ts";
import type { Database } from "./database.ts";
import { EventLog } from "./event-log.ts";
import { Fact } from "./facts.ts";
import { RecordTable, type TableSpec } from "./record-table.ts";
import { SetAside } from "./set-aside.ts";

const ROWS_CHECKED_AT_ONCE = 200;

/** A table that keeps history. `check` reads a range of its rows, which sets aside those that cannot be read. */
type History = { name: string; check(fromRowid: number, toRowid: number): void };

/** A process's durable state. What it holds in memory is read anew when a write is rolled back. */
export class Store {
  readonly changes: Changes;
  readonly setAside: SetAside;
  protected readonly clock: Clock;
  protected readonly tables: { prune(now: number): void }[] = [];
  protected readonly database: Database;
  readonly #inMemory: { reload(): void }[] = [];
  readonly #histories: History[] = [];

  constructor(database: Database, clock: Clock, log: Log) {
    this.database = database;
    this.clock = clock;
    this.changes = new Changes(clock);
    this.setAside = new SetAside({ database, log });
  }

  /** The only way to write. */
  commit<T>(work: () => T): T {
    const result = this.database.transaction(work, () => {
      for (const part of this.#inMemory) part.reload();
    });
    this.changes.notify();
    return result;
  }

  /** As `commit`, for a change that must survive even damage to the database's log. */
  commitForGood<T>(work: () => T): T {
    const result = this.commit(work);
    this.database.checkpoint();
    return result;
  }

  /** Reads all history, which sets aside each row that cannot be read. It yields after each batch. */
  *#readHistory(): Generator<void> {
    for (const history of this.#histories) {
      const [range] = this.database.all(`SELECT min(rowid) AS first, max(rowid) AS last FROM ${history.name}`);
      for (let from = Number(range?.first); from <= Number(range?.last); from += ROWS_CHECKED_AT_ONCE)
        yield history.check(from, from + ROWS_CHECKED_AT_ONCE - 1);
    }
  }

  /** The same, pausing for other work as it goes. Returns the warnings about rows that are set aside. */
  async checkHistory(): Promise<string[]> {
    for (const _batch of this.#readHistory()) await sleep(this.clock, 0);
    return this.setAside.warnings();
  }

  hasUnreadableHistory(): boolean {
    for (const _batch of this.#readHistory());
    return this.setAside.warnings().length > 0;
  }

  protected table<T extends { finishedAt?: number }>(spec: TableSpec<T>): RecordTable<T> {
    const table = new RecordTable(this.database, spec, this.setAside);
    this.#inMemory.push(table);
    this.#histories.push(table);
    this.tables.push(table);
    return table;
  }

  protected eventLog<E extends object>(schema: z.ZodType<E>): EventLog<E> {
    const log = new EventLog({ database: this.database, schema, changes: this.changes, setAside: this.setAside });
    this.#histories.push(log);
    return log;
  }

  protected fact<T>(name: string, schema: z.ZodType<T>): Fact<T> {
    const fact = new Fact(this.database, name, schema);
    this.#inMemory.push(fact);
    return fact;
  }
}
