import {
  type Account,
  AGEING,
  type Amounts,
  entriesOf,
  KEEP_USAGE_MS,
  type Span,
  SUMMED,
  sharesOf,
} from "../../contract/usage-sums.ts";
import type { Database } from "../../system/db/database.ts";
import { trimFairly } from "../../system/db/fair-share.ts";
import { Part } from "../../system/part.ts";

/**
 * How far a lease or a wait has been counted is kept in columns beside its record. No rewrite of the record can undo
 * them, and the rows that an earlier release wrote have none, so those are counted like any other.
 */
export const USAGE_SQL = `
  CREATE TABLE usage (
    at INTEGER NOT NULL, user TEXT NOT NULL, platform TEXT NOT NULL, shape TEXT NOT NULL,
    leases REAL NOT NULL, heldMs REAL NOT NULL, usedMs REAL NOT NULL, silentMs REAL NOT NULL,
    waitMs REAL NOT NULL, refusals REAL NOT NULL, longestWaitMs REAL NOT NULL,
    UNIQUE (at, user, platform, shape)) STRICT;
  CREATE TABLE full_times (
    at INTEGER NOT NULL, platform TEXT NOT NULL, ms REAL NOT NULL, UNIQUE (at, platform)) STRICT;
  ALTER TABLE leases ADD COLUMN is_counted INTEGER;
  ALTER TABLE leases ADD COLUMN counted_until REAL;
  ALTER TABLE leases ADD COLUMN counted_use REAL;
  ALTER TABLE leases ADD COLUMN waiting_since REAL;
  ALTER TABLE waits ADD COLUMN is_counted INTEGER;
  ALTER TABLE waits ADD COLUMN counted_until REAL;
  CREATE INDEX uncounted_leases ON leases (is_counted) WHERE is_counted IS NULL;
  CREATE INDEX uncounted_waits ON waits (is_counted) WHERE is_counted IS NULL;
  CREATE INDEX leases_by_lane_key ON leases (owner || '/' || lane);`;

const MAX_ROWS = 250_000;

const ADD_USAGE = `ON CONFLICT DO UPDATE SET ${SUMMED.map((name) => `${name} = ${name} + excluded.${name}`).join(", ")},
  longestWaitMs = max(longestWaitMs, excluded.longestWaitMs)`;
const ADD_FULL = "ON CONFLICT DO UPDATE SET ms = ms + excluded.ms";

/** The sums that outlive the leases' history. Call each method inside a commit. */
export class UsageTables extends Part<{ database: Database }> {
  add(account: Account, span: Span, amounts: Partial<Amounts>, now: number): void {
    const sql = `INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ${ADD_USAGE}`;
    for (const { at, user, platform, shape, longestWaitMs, ...summed } of entriesOf(account, span, amounts, now))
      this.uses.database.run(sql, at, user, platform, shape, ...SUMMED.map((name) => summed[name]), longestWaitMs);
  }

  addFullTime(platform: string, span: Span, now: number): void {
    const sql = `INSERT INTO full_times VALUES (?, ?, ?) ${ADD_FULL}`;
    for (const { at, share } of sharesOf(span, now))
      this.uses.database.run(sql, at, platform, (span.until - span.from) * share);
  }

  prune(now: number): void {
    const { database } = this.uses;
    for (const { afterMs, widthMs } of AGEING) this.#merge(now - afterMs, widthMs);
    for (const table of ["usage", "full_times"]) database.run(`DELETE FROM ${table} WHERE at < ?`, now - KEEP_USAGE_MS);
    // Anyone on the machine can name any number of seats, so they share one user's room.
    const owner = "iif(user LIKE 'seat %', 'seat ', user)";
    trimFairly(database, { table: "usage", among: "true", owner, newestFirst: "at DESC" }, MAX_ROWS);
  }

  /** Merges whole widths only, so that no row holds time from after `before`. */
  #merge(before: number, widthMs: number): void {
    const { database } = this.uses;
    const [start, isNarrow] = [`at - at % ${widthMs}`, `at < ? AND at % ${widthMs} != 0`];
    const edge = Math.floor(before / widthMs) * widthMs;
    const amounts = [...SUMMED, "longestWaitMs"].join(", ");
    database.run(
      `INSERT INTO usage SELECT ${start}, user, platform, shape, ${amounts} FROM usage WHERE ${isNarrow} ${ADD_USAGE}`,
      edge,
    );
    database.run(
      `INSERT INTO full_times SELECT ${start}, platform, ms FROM full_times WHERE ${isNarrow} ${ADD_FULL}`,
      edge,
    );
    for (const table of ["usage", "full_times"]) database.run(`DELETE FROM ${table} WHERE ${isNarrow}`, edge);
  }
}
