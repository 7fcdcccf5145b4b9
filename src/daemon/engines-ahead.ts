import { isDeepStrictEqual } from "node:util";
import type { DeviceAccess } from "../contract/device.ts";
import { withDeadline } from "../system/clock.ts";
import { ENGINE_START_MS, stopEngine } from "./engine-steps.ts";
import type { LeaseRecord } from "./store.ts";
import type { World } from "./world.ts";

type Ahead = {
  engineId: string;
  access?: DeviceAccess;
  cancel: AbortController;
  isUp: Promise<boolean>;
  /** What `isUp` came to, once it has. */
  isReady?: boolean;
  stopping?: Promise<void>;
};

/**
 * Engines that start before their lease is ready. None has had a user's command, and only this process knows of them:
 * after a restart they are orphans, and are stopped as such.
 */
export class EnginesAhead {
  readonly #world: World;
  /** By warm device, or by the lease whose browser is booting. */
  readonly #ahead = new Map<string, Ahead>();

  constructor(world: World) {
    this.#world = world;
  }

  owns(engineId: string): boolean {
    return [...this.#ahead.values()].some((ahead) => ahead.engineId === engineId);
  }

  /** The caller holds the device's claim. */
  startForWarmDevice(deviceId: string, access: DeviceAccess): void {
    const { engines, newId } = this.#world;
    if (this.#ahead.has(deviceId)) return;
    const engineId = newId("engine");
    this.#start(deviceId, { engineId, access }, async (signal) => {
      await engines.start(engineId, access, signal);
      await engines.rehearse(engineId, access, signal);
    });
  }

  /** A browser boots about as fast as an engine starts, so they do it side by side. The engine can reach nothing yet. */
  startForBootingBrowser({ id, deviceId = "" }: LeaseRecord): void {
    if (this.#ahead.has(id) || this.#ahead.has(deviceId)) return;
    this.#start(id, { engineId: id }, (signal) => this.#world.engines.startUnbound(id, signal));
  }

  /** The engine that a lease is to have, if that is not one of its own name. */
  offerTo({ id, deviceId = "" }: LeaseRecord): string | undefined {
    const warm = this.#ahead.has(id) ? undefined : this.#ahead.get(deviceId);
    return warm?.stopping ? undefined : warm?.engineId;
  }

  /** Hands over a warm device's engine if that needs no wait, and no more work. `record` makes it the lease's. */
  handOverAtOnce(
    { id, deviceId = "" }: LeaseRecord,
    access: DeviceAccess,
    record: (engineId: string) => void,
  ): boolean {
    const warm = this.#ahead.has(id) ? undefined : this.#ahead.get(deviceId);
    // An iOS engine has its runner still to warm up.
    if (
      !warm?.isReady ||
      warm.cancel.signal.aborted ||
      access.platform === "ios" ||
      !isDeepStrictEqual(warm.access, access)
    )
      return false;
    record(warm.engineId);
    return this.#ahead.delete(deviceId);
  }

  /** Returns whether the lease's engine is ready. From here on it is the lease's to stop, either way. */
  async handOver(
    { id, engineId, deviceId = "" }: LeaseRecord,
    access: DeviceAccess,
    signal: AbortSignal,
  ): Promise<boolean> {
    const key = engineId === undefined ? id : deviceId;
    const ahead = this.#ahead.get(key);
    if (!ahead) return false;
    signal.addEventListener("abort", () => ahead.cancel.abort());
    const isUp = await ahead.isUp;
    if (ahead.cancel.signal.aborted) return this.drop(key).then(() => false);
    this.#ahead.delete(key);
    if (isUp && !ahead.access) this.#world.engines.bind(ahead.engineId, access);
    return isUp && isDeepStrictEqual(ahead.access ?? access, access);
  }

  /** Returns once the engine of that device or lease is gone, if it has one here. */
  async drop(key: string): Promise<void> {
    const ahead = this.#ahead.get(key);
    if (!ahead) return;
    ahead.cancel.abort();
    ahead.stopping ??= ahead.isUp.then(() => stopEngine(this.#world, ahead.engineId));
    try {
      await ahead.stopping;
      if (this.#ahead.get(key) === ahead) this.#ahead.delete(key);
    } catch (error) {
      ahead.stopping = undefined;
      throw error;
    }
  }

  async dropWarmOnes(): Promise<void> {
    await Promise.all([...this.#ahead].flatMap(([key, { access }]) => (access ? [this.drop(key)] : [])));
  }

  #start(key: string, engine: Pick<Ahead, "engineId" | "access">, start: (signal: AbortSignal) => Promise<void>): void {
    const { clock, log } = this.#world;
    const cancel = new AbortController();
    const isUp = withDeadline(
      clock,
      { ms: ENGINE_START_MS, what: "Starting the engine", signal: cancel.signal },
      start,
    ).then(
      () => true,
      (err: unknown) => {
        if (!cancel.signal.aborted) log.warn({ err, engine: engine.engineId }, "an engine did not start ahead");
        return false;
      },
    );
    const ahead: Ahead = { ...engine, cancel, isUp };
    void isUp.then((isReady) => Object.assign(ahead, { isReady }));
    this.#ahead.set(key, ahead);
  }
}
