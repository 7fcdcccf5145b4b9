import type { EventPage, EventQuery } from "../../contract/protocol.ts";
import { type HostEvent, hostEventSchema } from "../../contract/status.ts";
import { isoTime } from "../../contract/text.ts";
import { Changes } from "../../system/async/changes.ts";
import type { Clock } from "../../system/async/clock.ts";
import type { Loops } from "../../system/async/loops.ts";
import { readStored } from "../../system/db/stored-json.ts";
import { Part } from "../../system/part.ts";
import type { GatewayDatabase, Queries, Transaction } from "../store/database.ts";
import { inChunks, PRUNE_EVERY_MS, trimToShares } from "../store/rows.ts";

/** Whoever numbers events holds it, so they commit in their order and no reader passes one by. Take it before writing to `leases`. */
export const EVENTS_LOCK = "events";
const EVENTS_KEPT = 100_000;
const PAGE_SIZE = 200;
/** In case a notice was lost. */
const LOOK_EVERY_MS = 5000;

const storedSchema = hostEventSchema.omit({ seq: true });
export type Sourced = { source: string; event: Omit<HostEvent, "seq"> };

async function headOf(db: Queries): Promise<number> {
  const last = await db.selectFrom("events").select("seq").orderBy("seq", "desc").limit(1).executeTakeFirst();
  return last?.seq ?? 0;
}

/** The fleet's one log: its hosts' events and the gateway's own, under the gateway's numbers. */
export class Events extends Part<{ database: GatewayDatabase; loops: Loops; clock: Clock }> {
  readonly #changes = new Changes(this.uses.clock);
  #head = 0;

  start(): void {
    const { database, loops } = this.uses;
    const looks = loops.queue("following the fleet's events", async () => void (await this.refresh()));
    database.listen("events", () => looks.wake(""));
    loops.every(LOOK_EVERY_MS, "looking for events", () => looks.wake(""));
    loops.every(PRUNE_EVERY_MS, "pruning events", () =>
      database.query((db) => trimToShares(db, { table: "events", owner: "source", age: "seq" }, EVENTS_KEPT)),
    );
  }

  /** As last heard, so it may be a moment behind. Whoever follows from it misses nothing. */
  head(): number {
    return this.#head;
  }

  async refresh(): Promise<number> {
    const head = await this.uses.database.query(headOf);
    if (head > this.#head) {
      this.#head = head;
      this.#changes.notify();
    }
    return head;
  }

  /** Call it inside the transaction of the change that it tells of, and as late as can be. */
  announce(transaction: Transaction, event: Omit<HostEvent, "seq" | "at">): Promise<void> {
    const userId = event.lease?.ownerUserId ?? event.wait?.ownerUserId;
    const source = userId === undefined ? "gateway" : `user ${userId}`;
    return this.append(transaction, [{ source, event: { at: isoTime(this.uses.clock.now()), ...event } }]);
  }

  async append(transaction: Transaction, events: Sourced[]): Promise<void> {
    if (events.length === 0) return;
    await transaction.lock(EVENTS_LOCK);
    const head = await headOf(transaction.db);
    const rows = events.map(({ source, event }, index) => ({
      seq: head + index + 1,
      source,
      event: JSON.stringify(event),
    }));
    for (const chunk of inChunks(rows)) await transaction.db.insertInto("events").values(chunk).execute();
    await transaction.notify("events");
  }

  async read({ after: asked, waitMs }: EventQuery, signal?: AbortSignal): Promise<EventPage<HostEvent>> {
    // The cursor may be from another replica, which has heard more.
    const head = asked === undefined || asked > this.#head ? await this.refresh() : this.#head;
    const after = asked ?? head;
    if (after > head) return { events: [], cursor: head, missed: true };
    if (!(await this.#changes.until(() => this.#head > after, waitMs, signal)))
      return { events: [], cursor: after, missed: false };
    const rows = await this.uses.database.query((db) =>
      db
        .selectFrom("events")
        .select(["seq", "event"])
        .where("seq", ">", after)
        .orderBy("seq")
        .limit(PAGE_SIZE)
        .execute(),
    );
    const events = rows.flatMap(({ seq, event }) => {
      const stored = readStored(storedSchema, event);
      return stored ? { ...stored, seq } : [];
    });
    // No rows are left if the database was restored from a backup.
    if (rows.length === 0) this.#head = await this.uses.database.query(headOf);
    const cursor = rows.at(-1)?.seq ?? this.#head;
    // An event that was pruned, or cannot be read, leaves a gap in the numbers.
    return { events, cursor, missed: events.length !== cursor - after };
  }
}
