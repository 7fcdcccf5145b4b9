import type { Device } from "../../contract/allocator-records.ts";
import type { AllocatorConfig } from "../../contract/config.ts";
import { hasReason } from "../../contract/errors.ts";
import type { Platform } from "../../contract/shape.ts";
import type { Driver, Drivers } from "../../drivers/driver.ts";
import { type Clock, withDeadline } from "../../system/async/clock.ts";
import type { Loops } from "../../system/async/loops.ts";
import type { Log } from "../../system/fs/log.ts";
import { Part } from "../../system/part.ts";
import type { PressureGauge } from "../observe/pressure.ts";
import { isLeaving, isStarting } from "../policy/capacity.ts";
import type { AllocatorStore } from "../state/store.ts";
import { Backoff } from "./backoff.ts";

const SLOW_START_MS = 60_000;
const RECORDING = "recording a device's step";

/** One driver call, and what its result means. `done` and `failed` run in a commit, on the device as it then is. */
export type Step<T> = {
  call: (driver: Driver, signal: AbortSignal) => Promise<T>;
  done: (device: Device, result: T) => void;
  failed: (device: Device, error: unknown) => void;
};

type Uses = {
  store: AllocatorStore;
  gauge: PressureGauge;
  drivers: Drivers;
  loops: Loops;
  clock: Clock;
  log: Log;
  config: () => AllocatorConfig;
};

/** Runs at most one step for each device, within a deadline, and records its outcome. */
export class Steps extends Part<Uses> {
  readonly #running = new Map<string, { before: Device; at: number; controller: AbortController }>();
  /** Devices whose last step could not be written down. */
  readonly #unrecorded = new Backoff({ clock: this.uses.clock, firstMs: 1000, maxMs: 30_000 });

  isRunning(deviceId: string): boolean {
    return this.#running.has(deviceId);
  }

  /** The devices that have a step under way, as they were when the step began. */
  busyDevices(): Device[] {
    return [...this.#running.values()].map(({ before }) => before);
  }

  isDue(deviceId: string): boolean {
    return this.#unrecorded.isDue(deviceId);
  }

  /** A platform whose boots hang would otherwise take every turn, until their deadlines. */
  mayStartAnother(platform: Platform): boolean {
    const { clock, config } = this.uses;
    const starting = [...this.#running.values()].filter(({ before }) => isStarting(before));
    if (starting.length < config().capacity.concurrentBoots) return true;
    return starting.every(
      ({ before, at }) => before.shape.platform !== platform && clock.monotonic() - at > SLOW_START_MS,
    );
  }

  /** Aborts the step of a device that has been given up since the step began. */
  abortIfOutdated({ id, state, unsettled, since, shape }: Device): void {
    const { clock, drivers } = this.uses;
    const running = this.#running.get(id);
    // After an aborted create or reset we must wait `settleMs`, so the call first gets that long to end by itself.
    const mayEndSoon = unsettled && clock.now() - since < drivers[shape.platform].timing.settleMs;
    if (running?.before.state !== state && !mayEndSoon) running?.controller.abort();
  }

  forgetRemoved(): void {
    this.uses.loops.keepOnly(RECORDING, this.uses.store.devices.live());
  }

  run<T>(device: Device, step: Step<T>): void {
    const { store, gauge, drivers, loops, clock, log } = this.uses;
    const driver = drivers[device.shape.platform];
    const controller = new AbortController();
    const starts = isStarting(device);
    const ms = starts ? driver.timing.startMs : driver.timing.callMs;
    const what = device.state.replace("quarantined", "removing").replace(/^./, (first) => first.toUpperCase());
    const call = (): Promise<T> =>
      withDeadline(clock, { ms, what, signal: controller.signal }, (signal) => step.call(driver, signal));

    this.#running.set(device.id, { before: device, at: clock.monotonic(), controller });
    const callAndRecord = (): Promise<void> =>
      (starts ? gauge.whileStarting(call) : call()).then(
        (result) => this.#record(device, true, (current) => step.done(current, result)),
        (error: unknown) => {
          log.warn({ err: error, device: device.id, state: device.state }, "a device step failed");
          const mayStillTakeEffect = controller.signal.aborted || hasReason(error, "timeout");
          this.#record(device, !mayStillTakeEffect, (current) => step.failed(current, error));
        },
      );
    void loops.watch(RECORDING, device.id, callAndRecord, 2 * ms).then((isRecorded) => {
      // If the write failed, the record is as it was before the call. The next pass takes it up as after a crash.
      if (isRecorded) this.#unrecorded.succeeded(device.id);
      else this.#unrecorded.failed(device.id);
      this.#running.delete(device.id);
      store.changes.notify();
    });
  }

  /** The device may have been given up during the call. Then only the fact that the call ended matters. */
  #record(before: Device, settled: boolean, apply: (current: Device) => void): void {
    const { store } = this.uses;
    store.commit(() => {
      let current = store.devices.get(before.id);
      if (current?.unsettled && settled && !isLeaving(before))
        current = store.devices.put({ ...current, unsettled: false });
      if (current?.state === before.state) apply(current);
    });
  }
}
