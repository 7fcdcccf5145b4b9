import type { Kysely } from "kysely";
import { SimhostError } from "../../contract/errors.ts";
import type { Tables } from "./tables.ts";

export type Queries = Kysely<Tables>;

/** What replicas tell each other about. A notice carries nothing: whoever hears it reads the tables again. */
export type Topic = "hosts" | "tokens" | "events" | "replicas" | "waits";

/** Users read the message, so `cause`, which may name the database's address, is only for the log. */
export function databaseUnavailable(cause?: unknown): SimhostError {
  const error = new SimhostError(
    "database_unavailable",
    "The gateway cannot reach its database.",
    "Try again shortly.",
  );
  return Object.assign(error, { cause });
}

export interface Transaction {
  readonly db: Queries;
  /** Waits until no other transaction of any replica holds this name, and holds it until the end of this one. */
  lock(name: string): Promise<void>;
  /** Heard by every replica, this one too, once the transaction has committed. */
  notify(topic: Topic): Promise<void>;
}

/**
 * All of the gateway's durable state, and all agreement between its replicas. While the database is away, `query` and
 * `transaction` reject within seconds with the reason `database_unavailable`. Such a write may still have committed.
 */
export interface GatewayDatabase {
  /** For a read, or for a write of one statement. */
  query<T>(work: (db: Queries) => Promise<T>): Promise<T>;
  /** `work` waits for nothing but its own statements, since SQLite has one connection. After a deadlock it is run again. */
  transaction<T>(work: (transaction: Transaction) => Promise<T>): Promise<T>;
  /** A notice can be lost with a connection, so every listener is also called after a reconnection. */
  listen(topic: Topic, listener: () => void): void;
  close(): Promise<void>;
}
