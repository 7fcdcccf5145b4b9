import { isDeepStrictEqual } from "node:util";
import type { DaemonProtocol } from "../../contract/daemon-protocol.ts";
import { SimhostError } from "../../contract/errors.ts";
import type { Input } from "../../contract/protocol.ts";
import type { Clock } from "../../system/async/clock.ts";
import type { NewId } from "../../system/ids.ts";
import { Part } from "../../system/part.ts";
import type { Journal } from "../leases/journal.ts";
import type { LeaseRecord, SeatRecord } from "../state/records.ts";
import type { DaemonStore } from "../state/store.ts";
import type { LocalProcesses } from "./local-processes.ts";
import type { RunCommands } from "./run-commands.ts";
import { lineageOf, nearestSeat } from "./scanner.ts";
import { seatView } from "./views.ts";

const MAX_SEATS = 256;

type Uses = {
  store: DaemonStore;
  journal: Journal;
  processes: LocalProcesses;
  runCommands: RunCommands;
  clock: Clock;
  newId: NewId;
};

/** Named processes on this machine. One ends only when it is proven to have exited, and its leases end with it. */
export class SeatRegistry extends Part<Uses> {
  /** `pids` that include one of the seat's own add to it. */
  async add({ name, pids, lead, onDemand }: Input<DaemonProtocol, "addSeat">): Promise<SeatRecord> {
    const { store, clock, newId } = this.uses;
    const processes = await Promise.all(pids.map((pid) => this.uses.processes.require(pid)));
    const isOurs = (seat: SeatRecord): boolean =>
      seat.processes.some((own) => processes.some((given) => isDeepStrictEqual(own, given)));
    await this.endThoseThatExited(name);

    const exited = await this.uses.processes.exitedAmong(this.#named(name)?.processes ?? []);
    const existing = this.#named(name);
    if (existing && onDemand && !existing.onDemand) return existing;
    if (existing && !onDemand && !isOurs(existing)) {
      throw new SimhostError(
        "seat_taken",
        `The seat ${name} belongs to process ${seatView(existing).pid}, which has not been seen to exit.`,
        "Use another seat name.",
      );
    }
    if (!existing && store.seats.live().length >= MAX_SEATS)
      throw new SimhostError(
        "too_many_seats",
        `The host has ${MAX_SEATS} seats, which is its limit.`,
        "Stop a seat's process.",
      );
    const earlier = existing ?? { id: newId("seat"), name, processes: [], createdAt: clock.now() };
    const others = earlier.processes.filter(
      (own) => ![...processes, ...exited].some((one) => isDeepStrictEqual(own, one)),
    );
    return store.commit(() =>
      store.seats.put({ ...earlier, processes: [...others, ...processes], lead: lead ?? existing?.lead, onDemand }),
    );
  }

  /** Throws unless the seat's process is alive now. */
  async prove(name: string): Promise<SeatRecord> {
    const seat = this.#named(name);
    const liveness = seat && (await this.uses.processes.livenessOf(seat.processes));
    if (seat && liveness === "live" && this.#named(name)?.id === seat.id) return seat;
    if (liveness === "unknown")
      throw new SimhostError(
        "owner_unavailable",
        `The host could not check that the seat ${name} is alive.`,
        "The seat keeps its leases. Try again.",
      );
    const hint = `Start it with \`simhost seat run ${name} -- COMMAND\`, or \`simhost seat add ${name} --pid PID\`.`;
    throw new SimhostError(
      "owner_unavailable",
      seat ? `The process of the seat ${name} has exited.` : `There is no seat ${name}.`,
      hint,
    );
  }

  /** The seat that the process names, or else the nearest among its parents. A look that fails finds none. */
  async around(caller: { pid: number; seat?: string } | undefined): Promise<LeaseRecord["inSeat"]> {
    const { store, processes } = this.uses;
    if (!caller || store.seats.live().length === 0) return undefined;
    // A process that has only leased a simulator did not mean to tie its other leases to itself.
    const deliberate = store.seats.live().filter(({ onDemand }) => !onDemand);
    const seat =
      this.#named(caller.seat ?? "") ??
      nearestSeat(lineageOf(caller.pid, await processes.list().catch(() => [])), deliberate);
    return seat && { id: seat.id, name: seat.name };
  }

  async endThoseThatExited(only?: string): Promise<void> {
    const { store, journal, processes, runCommands, clock } = this.uses;
    const check = async (seat: SeatRecord): Promise<void> => {
      if ((await processes.livenessOf(seat.processes)) !== "exited") return;
      const ofSeat = (): LeaseRecord[] =>
        store.leases.live().filter((lease) => (lease.seat ?? lease.inSeat)?.id === seat.id);
      const stillRunning = await Promise.all(
        ofSeat().map(async (one) => (await runCommands.isOrphaned(one)) && one.id),
      );
      // A seat that has gained a process meanwhile is another record.
      if (this.#named(seat.name) !== seat) return;
      for (const lease of ofSeat()) if (!stillRunning.includes(lease.id)) journal.end(lease, "seat_exited");
      store.commit(() => store.seats.put({ ...seat, finishedAt: clock.now() }));
    };
    await Promise.all(
      store.seats
        .live()
        .filter(({ name }) => name === (only ?? name))
        .map(check),
    );
  }

  #named(name: string): SeatRecord | undefined {
    return this.uses.store.seats.live().find((seat) => seat.name === name);
  }
}
