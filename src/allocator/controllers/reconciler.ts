import type { Device } from "../../contract/allocator-records.ts";
import type { Clock } from "../../system/async/clock.ts";
import type { Loops } from "../../system/async/loops.ts";
import { Part } from "../../system/part.ts";
import { isBorrowed, isDisposable } from "../policy/capacity.ts";
import type { Ledger } from "../state/ledger.ts";
import type { Mode } from "../state/mode.ts";
import type { AllocatorStore } from "../state/store.ts";
import type { Reclaimer } from "./delete-device/reclaimer.ts";
import type { Lifecycle } from "./lifecycle.ts";
import type { Monitor } from "./monitor.ts";
import type { Preparations } from "./preparations.ts";
import type { WarmPool } from "./warm-pool.ts";

const TICK_MS = 1000;
const PRUNE_EVERY_MS = 10 * 60_000;
const WIND_DOWN_MS = 120_000;

type Uses = {
  store: AllocatorStore;
  ledger: Ledger;
  mode: Mode;
  monitor: Monitor;
  lifecycle: Lifecycle;
  reclaimer: Reclaimer;
  warmPool: WarmPool;
  preparations: Preparations;
  loops: Loops;
  clock: Clock;
};

/** The allocator's one loop. Requests only record what is wanted; each pass of the loop takes the next steps to it. */
export class Reconciler extends Part<Uses> {
  /** Runs a pass after every change, and every second. */
  start(): void {
    const { store, loops } = this.uses;
    const passes = loops.queue("reconciling devices", async () => this.#pass());
    store.changes.listen(() => passes.wake(""));
    loops.every(TICK_MS, "starting a pass", () => passes.wake(""));
    loops.every(PRUNE_EVERY_MS, "pruning the devices' history", () => store.prune());
  }

  /** Waits while the loop removes every device that nobody holds, and returns those that remain. */
  async windDown(signal: AbortSignal): Promise<Device[]> {
    const { store, mode, preparations } = this.uses;
    const unleased = (): Device[] => store.devices.live().filter(({ holder }) => holder === undefined);
    const cannotGo = (device: Device): boolean => device.state === "quarantined" && !isDisposable(device);
    mode.setWindingDown(true);
    await store.changes.until(() => unleased().every(cannotGo) && preparations.isIdle(), WIND_DOWN_MS, signal);
    return unleased().filter((device) => !isBorrowed(device));
  }

  /** Each part of a pass fails by itself. */
  #pass(): void {
    const { store, mode, monitor, lifecycle, reclaimer, warmPool, preparations, loops } = this.uses;
    let converged = false;
    void loops.watch("starting listings", "", () => monitor.tick());
    const attempts = store.attempts.live().map(({ key }) => ({ id: key }));
    loops.each("expiring a reservation", attempts, ({ id }) => this.#keepDeadline(id));
    void loops.watch("keeping devices warm", "", () => {
      converged = warmPool.converge();
    });
    lifecycle.advance();
    preparations.advance();
    if (converged && lifecycle.isSettled() && !reclaimer.sweeping && preparations.isIdle()) mode.noteSettled();
  }

  /** Deadlines are wall-clock times that are checked on every pass, so a sleep or a restart cannot skip one. */
  #keepDeadline(key: string): void {
    const { store, ledger, clock } = this.uses;
    const [attempt, now] = [store.attempts.get(key), clock.now()];
    if (!attempt) return;
    if (attempt.expiresAt <= now) store.commit(() => ledger.end(attempt, "expired"));
    // The clock was set back. Without this, the lease would gain all the time that the clock lost.
    else if (attempt.expiresAt > now + attempt.ttlMs + 1000)
      store.commit(() => store.attempts.put({ ...attempt, expiresAt: now + attempt.ttlMs }));
  }
}
