import { EventEmitter } from "node:events";
import { Kysely, PostgresDialect, type PostgresPool, type PostgresPoolClient, sql } from "kysely";
import pg from "pg";
import { sleep, systemClock } from "../../system/async/clock.ts";
import { databaseUnavailable, type GatewayDatabase, type Transaction } from "./database.ts";
import { migrate } from "./migrate.ts";
import type { Tables } from "./tables.ts";

const CHANNEL = "simhost";
const CONNECT_MS = 4000;
/** The server ends a transaction that says nothing for this long, so a frozen replica holds no lock for longer. */
const SILENT_TRANSACTION_MS = 4000;
/** Long enough to wait out such a lock. */
const STATEMENT_MS = 5000;
/** For migrations, and for copying whole tables. */
const LONG_STATEMENT_MS = 120_000;
const RELISTEN_MS = 500;
const CHECK_LISTENER_EVERY_MS = 10_000;

/** The classes of SQLSTATE that say nothing against the statement: connections, locks, resources and shutdowns. */
const PASSING_TROUBLE = /^(08|25006|25P03|40|53|55P03|57|58)/;
const DEADLOCK = { code: "40P01", tries: 3 };

function isDeadlock(error: unknown): boolean {
  return error instanceof Error && error.cause instanceof pg.DatabaseError && error.cause.code === DEADLOCK.code;
}

function settingsFor(url: string, statementMs: number): pg.PoolConfig {
  const types = new pg.TypeOverrides();
  // Times and counts fit in a number, and SQLite gives them as one.
  for (const type of [pg.types.builtins.INT8, pg.types.builtins.NUMERIC]) types.setTypeParser(type, Number);
  return {
    connectionString: url,
    fallback_application_name: "simhost gateway",
    types,
    keepAlive: true,
    connectionTimeoutMillis: CONNECT_MS,
    idle_in_transaction_session_timeout: SILENT_TRANSACTION_MS,
    statement_timeout: statementMs,
    // A frozen server enforces no limit of its own.
    query_timeout: statementMs + 500,
  };
}

/** A connection that has met trouble takes no more statements, and is closed, which rolls its transaction back. */
function guarded(client: pg.PoolClient): PostgresPoolClient {
  let trouble: Error | undefined;
  const query = async (text: string, values: readonly unknown[] = []): Promise<pg.QueryResult> => {
    if (trouble) throw trouble;
    // PostgreSQL refuses a NUL in any text, such as an id that a user has mistyped.
    const storable = values.map((value) => (typeof value === "string" ? value.replaceAll("\0", "\uFFFD") : value));
    return client.query(text, storable).catch((error: unknown) => {
      if (error instanceof pg.DatabaseError && !PASSING_TROUBLE.test(error.code ?? "")) throw error;
      trouble = databaseUnavailable(error);
      throw trouble;
    });
  };
  // Kysely also types a query by cursor, which nothing here makes.
  return { query: query as unknown as PostgresPoolClient["query"], release: () => client.release(trouble) };
}

function connect(url: string, statementMs: number): Omit<GatewayDatabase, "listen"> {
  const pool = new pg.Pool(settingsFor(url, statementMs));
  // A connection that breaks also fails its next statement, which is where that is dealt with.
  pool.on("error", () => undefined).on("connect", (client) => client.on("error", () => undefined));
  const bounded: PostgresPool = {
    options: pool.options,
    connect: () => pool.connect().then(guarded, (error: unknown) => Promise.reject(databaseUnavailable(error))),
    end: () => pool.end(),
  };
  const db = new Kysely<Tables>({ dialect: new PostgresDialect({ pool: bounded }) });
  const inside = (queries: Kysely<Tables>): Transaction => ({
    db: queries,
    lock: async (name) => void (await sql`SELECT pg_advisory_xact_lock(hashtextextended(${name}, 0))`.execute(queries)),
    notify: async (topic) => void (await sql`SELECT pg_notify(${CHANNEL}, ${topic})`.execute(queries)),
  });
  // Removing a host changes the rows of many users without their locks. The loser has been rolled back whole.
  const attempt = <T>(work: (transaction: Transaction) => Promise<T>, tries: number): Promise<T> =>
    db
      .transaction()
      .execute((queries) => work(inside(queries)))
      .catch((error: unknown) => (isDeadlock(error) && tries > 1 ? attempt(work, tries - 1) : Promise.reject(error)));
  return {
    query: (work) => work(db),
    transaction: (work) => attempt(work, DEADLOCK.tries),
    close: () => db.destroy(),
  };
}

/** Listens until the connection breaks or falls silent. */
async function listenOnce(url: string, notices: EventEmitter, closed: AbortSignal): Promise<void> {
  const client = new pg.Client(settingsFor(url, STATEMENT_MS));
  const broken = new AbortController();
  const ended = AbortSignal.any([closed, broken.signal]);
  client.on("error", () => broken.abort()).on("notification", ({ payload = "" }) => notices.emit(payload));
  try {
    await client.connect();
    await client.query(`LISTEN ${CHANNEL}`);
    for (const topic of notices.eventNames()) notices.emit(topic);
    while (!ended.aborted) {
      await client.query("SELECT 1");
      await sleep(systemClock, CHECK_LISTENER_EVERY_MS, ended);
    }
  } finally {
    void client.end();
  }
}

/** One transaction that may take minutes, on connections of its own. */
export async function inLongTransaction<T>(url: string, work: (transaction: Transaction) => Promise<T>): Promise<T> {
  const database = connect(url, LONG_STATEMENT_MS);
  return database.transaction(work).finally(() => database.close());
}

/** For any number of replicas. */
export async function openPostgres(url: string): Promise<GatewayDatabase> {
  await inLongTransaction(url, migrate);
  const database = connect(url, STATEMENT_MS);
  const [notices, closing] = [new EventEmitter().setMaxListeners(0), new AbortController()];
  const keepListening = async (): Promise<void> => {
    while (!closing.signal.aborted) {
      // Whoever listens also polls, and it is the poll that reports an outage.
      await listenOnce(url, notices, closing.signal).catch(() => undefined);
      await sleep(systemClock, RELISTEN_MS, closing.signal);
    }
  };
  void keepListening();
  return {
    ...database,
    listen: (topic, listener) => void notices.on(topic, listener),
    close(): Promise<void> {
      closing.abort();
      return database.close();
    },
  };
}
