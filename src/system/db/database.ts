import { existsSync, renameSync, statSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { DatabaseSync, type SQLInputValue, type SQLOutputValue, type StatementSync } from "node:sqlite";
import { messageOf, SimhostError } from "../../contract/errors.ts";
import { makePrivateDir } from "../fs/files.ts";
import { DiskReserve } from "./disk-reserve.ts";

export type Row = Record<string, SQLOutputValue>;

/** After an `additive` migration, a release that knows only the ones before it can still use the database. */
export type Migration = string | { additive: string };

export interface Database {
  all(sql: string, ...parameters: SQLInputValue[]): Row[];
  run(sql: string, ...parameters: SQLInputValue[]): void;
  /** On disk when it returns. `work` may run again, so it changes nothing that `onRollback` does not undo. */
  transaction<T>(work: () => T, onRollback?: () => void): T;
  /** Moves the write-ahead log into the database. SQLite silently drops the tail of a damaged log, so this guards what must never be undone. */
  checkpoint(): void;
}

const SQLITE = { busy: 5, ioError: 10, corrupt: 11, full: 13, notADatabase: 26 } as const;

export function isSqliteError(error: unknown, ...kinds: (keyof typeof SQLITE)[]): boolean {
  const code = error instanceof Error && "errcode" in error ? Number(error.errcode) & 0xff : undefined;
  return kinds.some((kind) => SQLITE[kind] === code);
}

export function copyDatabase(database: Database, path: string): Record<string, never> {
  makePrivateDir(dirname(path));
  database.run("VACUUM INTO ?", path);
  return {};
}

export function corruptState(path: string, cause: string): SimhostError {
  return new SimhostError(
    "corrupt_state",
    `The database ${path} is damaged (${cause}). Nothing was changed or deleted.`,
    "Restore the file from a backup. Or move the file away to start empty, and remove the devices that it recorded yourself.",
  );
}

/** The file appears only once it has a header. A log left from an earlier database must not be applied to it. */
function createFile(path: string): void {
  const draft = `${path}.new`;
  makePrivateDir(dirname(path));
  writeFileSync(draft, "", { mode: 0o600 });
  const connection = new DatabaseSync(draft);
  connection.exec("PRAGMA journal_mode = WAL");
  connection.close();
  if (existsSync(`${path}-wal`)) renameSync(`${path}-wal`, `${path}-wal.earlier`);
  renameSync(draft, path);
}

/** One process's SQLite file. A reserve of disk space beside it is given up bit by bit when the disk fills. */
export class SqliteDatabase implements Database {
  readonly #path: string;
  readonly #connection: DatabaseSync;
  readonly #statements = new Map<string, StatementSync>();
  readonly #reserve: DiskReserve | undefined;

  constructor(path: string, migrations: readonly Migration[]) {
    const onDisk = path !== ":memory:";
    if (onDisk && !existsSync(path)) createFile(path);
    // SQLite would take an empty file for a new database, and so forget every device.
    if (onDisk && statSync(path).size === 0) throw corruptState(path, "it is empty");
    this.#path = path;
    this.#reserve = onDisk ? new DiskReserve(`${path}.reserve`) : undefined;
    this.#connection = new DatabaseSync(path);
    this.#guarded(() => {
      this.#withRoom(() => {
        const verdict = this.all("PRAGMA quick_check(1)")[0]?.quick_check;
        if (verdict !== "ok") throw corruptState(path, String(verdict).replaceAll("\n", " "));
        this.#connection.exec("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON");
        // Half a megabyte. The system caches the file too.
        this.#connection.exec("PRAGMA cache_size = -512");
      });
      this.#migrate(migrations);
    });
  }

  all(sql: string, ...parameters: SQLInputValue[]): Row[] {
    return this.#guarded(() => this.#statement(sql).all(...parameters));
  }

  run(sql: string, ...parameters: SQLInputValue[]): void {
    this.#guarded(() => this.#statement(sql).run(...parameters));
  }

  transaction<T>(work: () => T, onRollback?: () => void): T {
    this.#reserve?.refill();
    return this.#withRoom(() => {
      this.run("BEGIN IMMEDIATE");
      try {
        const result = work();
        this.run("COMMIT");
        return result;
      } catch (error) {
        if (this.#connection.isTransaction) this.run("ROLLBACK");
        onRollback?.();
        throw error;
      }
    });
  }

  checkpoint(): void {
    this.#tryCheckpoint("TRUNCATE");
  }

  close(): void {
    this.#connection.close();
  }

  #statement(sql: string): StatementSync {
    const statement = this.#statements.get(sql) ?? this.#connection.prepare(sql);
    this.#statements.set(sql, statement);
    return statement;
  }

  #guarded<T>(work: () => T): T {
    try {
      return work();
    } catch (error) {
      throw isSqliteError(error, "corrupt", "notADatabase") ? corruptState(this.#path, messageOf(error)) : error;
    }
  }

  #migrate(migrations: readonly Migration[]): void {
    const version = Number(this.all("PRAGMA user_version")[0]?.user_version);
    // The application id holds the oldest schema whose release can use the file.
    const needsSchema = Number(this.all("PRAGMA application_id")[0]?.application_id) || version;
    if (needsSchema > migrations.length) {
      const message = `${this.#path} has schema ${version}, and this release knows only ${migrations.length}.`;
      throw new SimhostError("state_too_new", message, "Run the newer release of simhost that wrote it.");
    }
    let lastBreaking = 0;
    for (const [index, migration] of migrations.entries()) {
      if (typeof migration === "string") lastBreaking = index + 1;
      const sql = typeof migration === "string" ? migration : migration.additive;
      const marks = `PRAGMA user_version = ${index + 1}; PRAGMA application_id = ${lastBreaking}`;
      if (index >= version) this.transaction(() => this.#connection.exec(`${sql}; ${marks}`));
    }
  }

  #withRoom<T>(work: () => T): T {
    for (let hasTriedAll = false; ; ) {
      try {
        return work();
      } catch (error) {
        if (hasTriedAll || !isSqliteError(error, "full", "ioError")) throw error;
        hasTriedAll = !this.#reserve?.freeSome();
        // After a checkpoint the log is written over from its start, which takes no new space.
        this.#connection.exec("PRAGMA wal_autocheckpoint = 32");
        this.#tryCheckpoint("RESTART");
      }
    }
  }

  #tryCheckpoint(mode: "RESTART" | "TRUNCATE"): void {
    try {
      this.all(`PRAGMA wal_checkpoint(${mode})`);
    } catch (error) {
      // What is committed is safe in the log, and a full disk must not turn it into a failure.
      if (!isSqliteError(error, "full", "ioError", "busy")) throw error;
    }
  }
}
