import type { AllocatorCaller } from "../../contract/allocator-protocol.ts";
import type { Device } from "../../contract/allocator-records.ts";
import type { ExternalDevice } from "../../contract/device.ts";
import { describeProcesses, type ProcessHolder } from "../../contract/seats.ts";
import { type Clock, sleep } from "../../system/async/clock.ts";
import type { Loops } from "../../system/async/loops.ts";
import type { WorkQueue } from "../../system/async/work-queue.ts";
import { Part } from "../../system/part.ts";
import type { Activity } from "../leases/activity.ts";
import type { Journal } from "../leases/journal.ts";
import type { LeaseRecord } from "../state/records.ts";
import type { DaemonStore } from "../state/store.ts";
import type { HolderScanner, Scan } from "./scanner.ts";

const RENEWING = "renewing a simulator in use";
const WATCH_EVERY_MS = 5000;
const LOOK_AGAIN_MS = 500;
/** Nobody waits for these looks, so they may take longer than those of a request. */
const LOOK_MS = 10_000;
/** A process that is just ending, or that takes one screenshot, is waited for. */
const PASSING_USE_MS = 3000;
const FAILING_LOOKS_MS = 60_000;

/** These ends are someone's word that the seat has finished with its simulator. */
const GIVEN_BACK = ["released", "cancelled", "force_released"];

type Uses = {
  store: DaemonStore;
  journal: Journal;
  activity: Activity;
  scanner: HolderScanner;
  allocator: AllocatorCaller;
  clock: Clock;
  loops: Loops;
};

function simulatorOf({ shape, seat }: Device): ExternalDevice {
  return { udid: shape.udid ?? "", name: seat?.simulatorName ?? "", lookalikes: seat?.lookalikes, holders: [] };
}

function leftRunning({ udid, name }: ExternalDevice, users: ProcessHolder[] | undefined): string {
  const why = users ? `it was in use by ${describeProcesses(users)}` : "the host could not check whether it was in use";
  return `${name} was left running, because ${why}. It now counts as booted by hand, and takes a slot until someone runs \`xcrun simctl shutdown ${udid}\`.`;
}

/** Keeps a seat's simulator running for as long as a process is using it. */
export class SimulatorsInUse extends Part<Uses> {
  readonly #shutdowns: WorkQueue = this.uses.loops.queue("checking a simulator before its shutdown", (deviceId) =>
    this.#settle(deviceId),
  );
  #watchedAt = Number.NEGATIVE_INFINITY;

  /** The allocator asks before every shutdown, whatever ended the lease, and asks again until it has an answer. */
  considerShutdown(deviceId: string): void {
    this.#shutdowns.wake(deviceId);
  }

  /** A lease is not idle while one of its seat's processes uses the simulator. A run's lease lives by its renewals alone. */
  async renewThoseInUse(): Promise<void> {
    const { store, journal, activity, scanner, allocator, loops, clock } = this.uses;
    const watched = store.leases.live().filter(({ seat, state, tethered }) => seat && state === "active" && !tethered);
    const everyMs = Math.min(WATCH_EVERY_MS, ...watched.map(({ ttlMs }) => ttlMs / 3));
    loops.keepOnly(RENEWING, watched);
    if (watched.length === 0 || clock.monotonic() - this.#watchedAt < everyMs) return;
    this.#watchedAt = clock.monotonic();

    const scan = await scanner.scan(LOOK_MS);
    loops.each(RENEWING, watched, async (lease) => {
      const device = await allocator.call("device", { deviceId: lease.deviceId ?? "" });
      const holders = device && scan?.holdersOf(simulatorOf(device), lease.seat?.askers);
      if (!holders?.some(({ seatId }) => seatId === lease.seat?.name)) return;
      activity.addUse(lease.id, everyMs);
      const current = journal.current(lease);
      if (!current.ended) journal.touch(current);
    });
  }

  async #settle(deviceId: string): Promise<void> {
    const { store, scanner, allocator, clock } = this.uses;
    const device = await allocator.call("device", { deviceId });
    if (!device?.seat || device.state === "removed") return;
    const [simulator, lease] = [simulatorOf(device), store.leases.get(device.seat.lastHolder ?? "")];

    for (const startedAt = clock.monotonic(); ; await sleep(clock, LOOK_AGAIN_MS)) {
      const scan = await scanner.scan(LOOK_MS);
      const users = scan && usersOf(simulator, lease, scan);
      const isUnused = users?.length === 0;
      if (!isUnused && clock.monotonic() - startedAt < (users ? PASSING_USE_MS : FAILING_LOOKS_MS)) continue;
      const leaveRunning = isUnused ? undefined : leftRunning(simulator, users);
      return void (await allocator.call("settleShutdown", { deviceId, leaveRunning }));
    }
  }
}

/** The seat's own processes count too, unless the simulator was given back on purpose. */
function usersOf(simulator: ExternalDevice, lease: LeaseRecord | undefined, scan: Scan): ProcessHolder[] {
  const { seat, ended } = lease ?? {};
  return seat && GIVEN_BACK.includes(ended?.reason ?? "")
    ? scan.outsidersOf(simulator, seat.name, seat.askers)
    : scan.holdersOf(simulator, seat?.askers);
}
