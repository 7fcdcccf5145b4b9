import { EventEmitter } from "node:events";
import { DatabaseSync, type SQLInputValue } from "node:sqlite";
import { Kysely, type SqliteDatabase, SqliteDialect, type SqliteStatement } from "kysely";
import type { GatewayDatabase, Topic, Transaction } from "./database.ts";
import { migrate } from "./migrate.ts";
import type { Tables } from "./tables.ts";

/** A list of values makes a statement of its own for each length. */
const STATEMENTS_KEPT = 500;

/** Kysely's dialect expects the interface of better-sqlite3. */
function adapted(connection: DatabaseSync): SqliteDatabase {
  const prepared = new Map<string, SqliteStatement>();
  return {
    close: () => connection.close(),
    get inTransaction(): boolean {
      return connection.isTransaction;
    },
    prepare(sql: string): SqliteStatement {
      const known = prepared.get(sql);
      if (known) return known;
      if (prepared.size >= STATEMENTS_KEPT) prepared.clear();
      const statement = connection.prepare(sql);
      const made: SqliteStatement = {
        reader: statement.columns().length > 0,
        all: (values) => statement.all(...(values as SQLInputValue[])),
        run: (values) => statement.run(...(values as SQLInputValue[])),
        iterate: (values) => statement.iterate(...(values as SQLInputValue[])),
      };
      prepared.set(sql, made);
      return made;
    },
  };
}

/** For one replica. Its one connection runs one transaction at a time, so a lock has nothing to wait for. */
export async function openSqlite(path: string): Promise<GatewayDatabase> {
  const connection = new DatabaseSync(path);
  connection.exec("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON");
  const db = new Kysely<Tables>({ dialect: new SqliteDialect({ database: adapted(connection) }) });
  const notices = new EventEmitter().setMaxListeners(0);
  const database: GatewayDatabase = {
    query: (work) => work(db),
    async transaction<T>(work: (transaction: Transaction) => Promise<T>): Promise<T> {
      const topics = new Set<Topic>();
      const result = await db
        .transaction()
        .execute((inside) =>
          work({ db: inside, lock: async () => undefined, notify: async (topic) => void topics.add(topic) }),
        );
      for (const topic of topics) notices.emit(topic);
      return result;
    },
    listen: (topic, listener) => void notices.on(topic, listener),
    close: () => db.destroy(),
  };
  await database.transaction(migrate);
  return database;
}
