import type { AllocatorCaller } from "../../../contract/allocator-protocol.ts";
import type { Principal } from "../../../contract/api.ts";
import { ATTENDANCE_MS, CALLED_AT_ONCE, KEEP_TICKET_MS, LAPSE_MS, waitView } from "../../../contract/turns.ts";
import type { Clock } from "../../../system/async/clock.ts";
import type { Loops } from "../../../system/async/loops.ts";
import type { WorkQueue } from "../../../system/async/work-queue.ts";
import { Part } from "../../../system/part.ts";
import type { Closures } from "../../access/closures.ts";
import type { WaitRecord } from "../../state/records.ts";
import type { DaemonStore } from "../../state/store.ts";
import { demandLaneOf, demandOf } from "./line.ts";
import type { Standings } from "./standings.ts";
import type { Waits } from "./waits.ts";

/** `calledAt` limits how often a wait is called. `isCalled` lasts until it has asked again. */
type Presence = { heardAt: number; tries: number; isCalled: boolean; calledAt: number };

type Uses = {
  store: DaemonStore;
  standings: Standings;
  waits: Waits;
  closures: Closures;
  allocator: AllocatorCaller;
  loops: Loops;
  clock: Clock;
};

/**
 * Notices which waits have stopped asking, and tells followers of the event log whose turn has come. A call grants
 * nothing: the client still has to ask. After a restart every wait counts as just heard from, so none loses its place.
 */
export class Attendance extends Part<Uses> {
  readonly #presences = new Map<string, Presence>();
  readonly #queue: WorkQueue = this.uses.loops.queue("calling the next in line", () => this.#callThoseDue());

  /** The wait counts as asking until the result is disposed of. */
  asking(wait: WaitRecord): Disposable {
    const { store, waits, clock } = this.uses;
    if (wait.isLapsed) store.commit(() => waits.setLapsed(wait, false));
    const presence = this.#presenceOf(wait);
    presence.tries++;
    return {
      [Symbol.dispose]: (): void =>
        void Object.assign(presence, { tries: presence.tries - 1, heardAt: clock.monotonic(), isCalled: false }),
    };
  }

  /** For a client that stops waiting. Any ticket but one of the caller's own changes nothing. */
  stepAside({ userId }: Principal, ticket: string): void {
    const { store, standings, waits } = this.uses;
    const wait = standings.waitOf(ticket);
    if (wait?.ownerUserId !== userId || wait.isLapsed) return;
    store.commit(() => waits.setLapsed(wait, true));
    this.wake();
  }

  take(): void {
    const { store, standings, waits, clock } = this.uses;
    for (const ticket of this.#presences.keys()) if (!standings.waitOf(ticket)) this.#presences.delete(ticket);
    const silent = store.waits.live().filter((wait) => {
      const { heardAt, tries } = this.#presenceOf(wait);
      return tries === 0 && clock.monotonic() - heardAt >= (wait.isLapsed ? KEEP_TICKET_MS : LAPSE_MS);
    });
    if (silent.length > 0)
      store.commit(() =>
        silent.map((wait) => (wait.isLapsed ? waits.finish(wait, "lapsed") : waits.setLapsed(wait, true))),
      );
    this.wake();
  }

  /** Call it when a slot may have come free, or the line may have moved. */
  wake(): void {
    if (this.uses.store.waits.live().length > 0) this.#queue.wake("");
  }

  async #callThoseDue(): Promise<void> {
    const { store, standings, closures, allocator, clock } = this.uses;
    const line = standings.line();
    if (!closures.isOpen() || !line.some((wait) => this.#mayBeCalled(wait))) return;
    const { lanes } = await allocator.call("due", { line: line.map((wait) => demandOf(wait, true)) });
    const due = standings.line().filter((wait) => lanes.includes(demandLaneOf(wait)));
    const called = due.slice(0, CALLED_AT_ONCE).filter((wait) => this.#mayBeCalled(wait));
    if (called.length === 0) return;
    store.commit(() => called.map((wait) => store.announce({ type: "turn.called", wait: waitView(wait) })));
    for (const wait of called) Object.assign(this.#presenceOf(wait), { isCalled: true, calledAt: clock.monotonic() });
  }

  /** A free slot is no news to a wait that the machine's load keeps out. */
  #mayBeCalled(wait: WaitRecord): boolean {
    const { tries, isCalled, calledAt } = this.#presenceOf(wait);
    const isTooSoon = this.uses.clock.monotonic() - calledAt < ATTENDANCE_MS;
    return tries === 0 && !isCalled && !isTooSoon && wait.refusal.reason !== "pressure";
  }

  #presenceOf({ id }: WaitRecord): Presence {
    const presence = this.#presences.get(id) ?? {
      heardAt: this.uses.clock.monotonic(),
      tries: 0,
      isCalled: false,
      calledAt: Number.NEGATIVE_INFINITY,
    };
    this.#presences.set(id, presence);
    return presence;
  }
}
