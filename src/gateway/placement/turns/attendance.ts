import { ATTENDANCE_MS, CALLED_AT_ONCE, KEEP_TICKET_MS, LAPSE_MS, waitView } from "../../../contract/turns.ts";
import type { Clock } from "../../../system/async/clock.ts";
import type { Loops } from "../../../system/async/loops.ts";
import { Part } from "../../../system/part.ts";
import type { Events } from "../../history/events.ts";
import type { Fleet } from "../../hosts/fleet.ts";
import type { GatewayDatabase } from "../../store/database.ts";
import { Standstills } from "../../store/standstills.ts";
import type { WaitRow } from "../../store/tables.ts";
import type { Survey } from "../choice/survey.ts";
import type { Line, WaitRecord } from "./line.ts";
import { WAITS_LOCK, type Waits } from "./waits.ts";

/** In case a notice was lost. */
const IDLE_LOOK_MS = 5000;
/** A try whose lane has been placed is waiting for its host, which may take all of a request's time. */
const PLACED_LAPSE_MS = LAPSE_MS + 20_000;
const LAPSED_AT_ONCE = 200;

type Uses = {
  database: GatewayDatabase;
  fleet: Fleet;
  events: Events;
  survey: Survey;
  line: Line;
  waits: Waits;
  loops: Loops;
  clock: Clock;
};

const asksOf = ({ id, asks }: Pick<WaitRow, "id" | "asks">): string => `${id} ${asks}`;

/**
 * Notices which waits have stopped asking, and tells followers of the event log whose turn has come. Every replica does
 * both, and the database lets one of them win. A call grants nothing: the client still has to ask.
 */
export class Attendance extends Part<Uses> {
  readonly #asking = new Standstills(asksOf);
  readonly #lapsed = new Standstills(asksOf);
  #isAnyoneWaiting = false;

  start(): void {
    const { database, fleet, loops } = this.uses;
    const looks = loops.queue("calling the next in line", () => this.#take());
    const lookIfNeeded = (): void => void (this.#isAnyoneWaiting && looks.wake(""));
    database.listen("waits", () => looks.wake(""));
    fleet.onChange(lookIfNeeded);
    loops.every(ATTENDANCE_MS, "seeing who still waits", lookIfNeeded);
    loops.every(IDLE_LOOK_MS, "looking for waits", () => looks.wake(""));
    loops.every(60_000, "forgetting lapsed waits", () => this.#forgetLapsed());
  }

  /** For a client that stops waiting. Any ticket but one of the caller's own changes nothing. */
  stepAside(userId: string, ticket: string): Promise<void> {
    const { database, waits } = this.uses;
    return database.transaction(async (transaction) => {
      const wait = await waits.find(transaction.db, userId, "id", ticket);
      if (wait) await waits.lapse(transaction, wait);
    });
  }

  async #take(): Promise<void> {
    const { database, survey, line, waits, clock } = this.uses;
    const standings = await database
      .query((db) => line.read(db))
      .catch((error: unknown) => {
        this.#asking.startOver();
        throw error;
      });
    const now = clock.monotonic();
    this.#isAnyoneWaiting = standings.asking.length > 0;
    this.#asking.note(standings.asking, now);
    const silent = standings.asking.filter(
      (wait) => this.#asking.msOf(wait, now) >= (wait.isPlaced ? PLACED_LAPSE_MS : LAPSE_MS),
    );
    if (silent.length > 0)
      await database.transaction(async (transaction) => {
        for (const wait of silent.slice(0, LAPSED_AT_ONCE)) await waits.lapse(transaction, wait);
      });
    const present = standings.line.filter((wait) => !silent.includes(wait));
    const due = line.serve(present, survey.paper(), true).slice(0, CALLED_AT_ONCE);
    // A wait that was refused a moment after its call is not called again at once.
    const called = due.filter(
      (wait) =>
        wait.calledAtAsk < wait.asks &&
        (wait.calledAtAsk !== wait.asks - 1 || wait.asks === 1 || this.#asking.msOf(wait, now) >= ATTENDANCE_MS),
    );
    if (called.length > 0) await this.#call(called);
  }

  #call(due: WaitRecord[]): Promise<void> {
    const { database, events } = this.uses;
    return database.transaction(async (transaction) => {
      await transaction.lock(WAITS_LOCK);
      for (const wait of due) {
        const { numUpdatedRows } = await transaction.db
          .updateTable("waits")
          .set({ calledAtAsk: wait.asks })
          .where("id", "=", wait.id)
          .where("calledAtAsk", "<", wait.asks)
          .executeTakeFirst();
        if (numUpdatedRows > 0) await events.announce(transaction, { type: "turn.called", wait: waitView(wait) });
      }
    });
  }

  async #forgetLapsed(): Promise<void> {
    const { database, clock } = this.uses;
    const lapsed = await database.query((db) =>
      db.selectFrom("waits").select(["id", "asks"]).where("isLapsed", "=", 1).execute(),
    );
    const now = clock.monotonic();
    this.#lapsed.note(lapsed, now);
    const old = lapsed.filter((wait) => this.#lapsed.msOf(wait, now) >= KEEP_TICKET_MS);
    if (old.length === 0) return;
    await database.transaction(async ({ db, lock }) => {
      await lock(WAITS_LOCK);
      for (const { id, asks } of old)
        await db.deleteFrom("waits").where("id", "=", id).where("asks", "=", asks).execute();
    });
  }
}
