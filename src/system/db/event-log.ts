import type * as z from "zod";
import type { EventPage, EventQuery } from "../../contract/protocol.ts";
import type { Changes } from "../async/changes.ts";
import { Part } from "../part.ts";
import type { Database, Row } from "./database.ts";
import { fieldSql, trimFairly } from "./fair-share.ts";
import type { SetAside } from "./set-aside.ts";
import { readStored } from "./stored-json.ts";

export const EVENT_LOG_SQL = "CREATE TABLE events (seq INTEGER PRIMARY KEY AUTOINCREMENT, event TEXT NOT NULL) STRICT;";
const EVENTS_KEPT = 10_000;
const PAGE_SIZE = 200;

type Sequenced = { seq: number };

/** `schema` describes an event without its sequence number. */
type Uses<E> = { database: Database; schema: z.ZodType<E>; changes: Changes; setAside: SetAside };

/** A sequenced log. Events are written in the transaction of the change that they tell of. */
export class EventLog<E extends object> extends Part<Uses<E>> {
  readonly name = "events";

  append(event: E): void {
    this.uses.database.run("INSERT INTO events (event) VALUES (?)", JSON.stringify(event));
  }

  head(): number {
    return Number(this.uses.database.all("SELECT max(seq) AS seq FROM events")[0]?.seq ?? 0);
  }

  async read({ after = this.head(), waitMs }: EventQuery, signal?: AbortSignal): Promise<EventPage<E & Sequenced>> {
    if (after > this.head()) return { events: [], cursor: this.head(), missed: true };
    await this.uses.changes.until(() => this.head() > after, waitMs, signal);
    // With the limit as a parameter, SQLite would compile the statement anew for every read.
    const sql = `SELECT seq, event FROM events WHERE seq > ? ORDER BY seq LIMIT ${PAGE_SIZE}`;
    const rows = this.uses.database.all(sql, after);
    const events = this.#readable(rows);
    const cursor = Number(rows.at(-1)?.seq ?? after);
    // An event that was pruned or set aside leaves a gap in the numbers.
    return { events, cursor, missed: events.length < cursor - after };
  }

  check(fromRowid: number, toRowid: number): void {
    this.#readable(
      this.uses.database.all("SELECT seq, event FROM events WHERE seq BETWEEN ? AND ?", fromRowid, toRowid),
    );
  }

  /** `ownerField` is the path of the field that names an event's user. The user who has the most events gives way. */
  prune(ownerField?: string): void {
    const owner = ownerField ? fieldSql("event", ownerField) : "NULL";
    trimFairly(this.uses.database, { table: "events", among: "true", owner, newestFirst: "seq DESC" }, EVENTS_KEPT);
  }

  #readable(rows: Row[]): (E & Sequenced)[] {
    return rows.flatMap((row) => {
      const event = readStored(this.uses.schema, row.event);
      if (!event) this.uses.setAside.note(this.name, Number(row.seq));
      return event ? [{ ...event, seq: Number(row.seq) }] : [];
    });
  }
}
