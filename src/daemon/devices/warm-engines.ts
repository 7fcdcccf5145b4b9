import { isDeepStrictEqual } from "node:util";
import type { DeviceAccess } from "../../contract/device.ts";
import { type Clock, withDeadline } from "../../system/async/clock.ts";
import type { Log } from "../../system/fs/log.ts";
import type { NewId } from "../../system/ids.ts";
import { Part } from "../../system/part.ts";
import type { LeaseRecord } from "../state/records.ts";
import type { DeviceProcesses } from "./device-processes.ts";
import { ENGINE_START_MS, type Engines, stopEngine, WARM_UP_MS } from "./engines.ts";

/** A runner that takes minutes to fail to build must not keep the machine busy: tries are this many tries' lengths apart. */
const RETRY_FACTOR = 5;

type Uses = { engines: Engines; processes: Pick<DeviceProcesses, "rehearse">; clock: Clock; newId: NewId; log: Log };

type WarmEngine = {
  engineId: string;
  access: DeviceAccess;
  cancel: AbortController;
  /** Resolves to whether the engine started. */
  starting: Promise<boolean>;
  isUp: boolean;
  failure?: { error: unknown; retryAt: number };
  stopping?: Promise<void>;
};

/**
 * The engines of warm devices, which a lease takes over with the device. None has had a user's command, and only this
 * process knows of them: after a restart they are orphans, and are stopped as such.
 */
export class WarmEngines extends Part<Uses> {
  readonly #byDevice = new Map<string, WarmEngine>();

  owns(engineId: string): boolean {
    return [...this.#byDevice.values()].some((warm) => warm.engineId === engineId);
  }

  isUp(deviceId: string): boolean {
    return this.#byDevice.get(deviceId)?.isUp ?? false;
  }

  /** The caller holds the device's claim. */
  start(deviceId: string, access: DeviceAccess): void {
    const { clock, newId, log } = this.uses;
    if (this.#byDevice.has(deviceId)) return;
    const [engineId, cancel] = [newId("engine"), new AbortController()];
    const startedAt = clock.monotonic();
    const starting = this.#bringUp(engineId, access, cancel.signal).then(
      () => {
        warm.isUp = true;
        return true;
      },
      (err: unknown) => {
        if (cancel.signal.aborted) return false;
        log.warn({ err, engine: engineId }, "a warm device's engine did not start");
        warm.failure = { error: err, retryAt: startedAt + (clock.monotonic() - startedAt) * RETRY_FACTOR };
        return false;
      },
    );
    const warm: WarmEngine = { engineId, access, cancel, starting, isUp: false };
    this.#byDevice.set(deviceId, warm);
  }

  async #bringUp(engineId: string, access: DeviceAccess, signal: AbortSignal): Promise<void> {
    const { engines, processes, clock, log } = this.uses;
    await withDeadline(clock, { ms: ENGINE_START_MS, what: "Starting the engine", signal }, async (bounded) => {
      // A device whose rehearsal fails is only slower.
      const rehearsed = processes.rehearse(access, bounded).catch((err: unknown) => {
        if (!bounded.aborted) log.warn({ err, engine: engineId }, "a warm device's rehearsal failed");
      });
      await engines.start(engineId, access, bounded).finally(() => rehearsed);
      await engines.rehearse(engineId, access, bounded);
    });
    await withDeadline(clock, { ms: WARM_UP_MS, what: "Warming the engine up", signal }, (bounded) =>
      engines.warmUp(engineId, access, { isLent: false }, bounded),
    );
  }

  /** The devices whose engine did not start, and whether it is time to try again. */
  failures(): { id: string; error: unknown; isDue: boolean }[] {
    const now = this.uses.clock.monotonic();
    return [...this.#byDevice].flatMap(([id, { failure }]) =>
      failure ? { id, error: failure.error, isDue: now >= failure.retryAt } : [],
    );
  }

  /** The engine that a lease on the device would take over. */
  engineIdFor(deviceId: string): string | undefined {
    const warm = this.#byDevice.get(deviceId);
    return warm?.cancel.signal.aborted ? undefined : warm?.engineId;
  }

  /** Hands the engine over if it is up already. It stays ours if `record`, which makes it the lease's, throws. */
  handOverIfUp(deviceId: string, access: DeviceAccess, record: (engineId: string) => void): boolean {
    const warm = this.#byDevice.get(deviceId);
    if (!warm?.isUp || warm.cancel.signal.aborted || !isDeepStrictEqual(warm.access, access)) return false;
    record(warm.engineId);
    return this.#byDevice.delete(deviceId);
  }

  /** Waits for the engine that the lease has recorded, and returns whether it is up. Either way the lease must now stop it. */
  async handOver(
    { deviceId = "", engineId }: LeaseRecord,
    access: DeviceAccess,
    signal: AbortSignal,
  ): Promise<boolean> {
    const warm = this.#byDevice.get(deviceId);
    if (!warm || warm.engineId !== engineId) return false;
    signal.addEventListener("abort", () => warm.cancel.abort());
    await warm.starting;
    if (warm.cancel.signal.aborted) return this.stop(deviceId).then(() => false);
    this.#byDevice.delete(deviceId);
    return warm.isUp && isDeepStrictEqual(warm.access, access);
  }

  /** Returns once the device's engine is gone, if it has one here. */
  async stop(deviceId: string): Promise<void> {
    const warm = this.#byDevice.get(deviceId);
    if (!warm) return;
    warm.cancel.abort();
    warm.stopping ??= warm.starting.then(() => stopEngine(this.uses, warm.engineId));
    try {
      await warm.stopping;
      if (this.#byDevice.get(deviceId) === warm) this.#byDevice.delete(deviceId);
    } catch (error) {
      warm.stopping = undefined;
      throw error;
    }
  }

  async stopAll(): Promise<void> {
    await Promise.all([...this.#byDevice.keys()].map((deviceId) => this.stop(deviceId)));
  }
}
