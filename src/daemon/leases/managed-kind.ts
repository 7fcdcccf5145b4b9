import type { DeviceAccess } from "../../contract/device.ts";
import { toProblem } from "../../contract/errors.ts";
import { type Clock, withDeadline } from "../../system/async/clock.ts";
import type { Log } from "../../system/fs/log.ts";
import { Part } from "../../system/part.ts";
import type { Closures } from "../access/closures.ts";
import type { Claims } from "../devices/claims.ts";
import type { DeviceProcesses } from "../devices/device-processes.ts";
import { type Engines, startEngine, startsAtFirstCommand, stopEngine, WARM_UP_MS } from "../devices/engines.ts";
import { FINISH_RECORDING_MS } from "../devices/horizon.ts";
import type { WarmEngines } from "../devices/warm-engines.ts";
import { engineIdOf, type LeaseRecord } from "../state/records.ts";
import type { LeaseKind } from "./kind.ts";
import type { Losses } from "./losses.ts";
import type { Streams } from "./streams.ts";

type Uses = {
  closures: Closures;
  losses: Losses;
  streams: Streams;
  deviceProcesses: DeviceProcesses;
  claims: Claims;
  engines: Engines;
  warmEngines: WarmEngines;
  clock: Clock;
  log: Log;
};

/** The usual lease: a device that the host provides, driven through an engine of its own. */
export class ManagedKind extends Part<Uses> implements LeaseKind {
  readonly endsInMaintenance = true;
  readonly passesSlotOn = true;
  readonly hints = {
    askAgain: "Ask again shortly. If you gave an attempt key, use a new one.",
    laneInUse:
      "Use another lane, or add --wait to wait for that run. If that process was killed, the lane is free within a minute.",
    afterEnd: "The device and its data are gone. Ask again to get a new device.",
  };
  /** The leases whose recordings are being finished. */
  readonly #finishing = new Set<string>();

  termsOf(): Record<string, never> {
    return {};
  }

  withAttempt(lease: LeaseRecord): LeaseRecord {
    return lease;
  }

  async whileBooting(): Promise<void> {}

  stalledRefusal(): undefined {}

  takeGrant(lease: LeaseRecord, record: (lease: LeaseRecord, isUsable: boolean) => void): void {
    const { claims, warmEngines } = this.uses;
    const [deviceId, access] = [lease.deviceId ?? "", claims.accessOf(lease)];
    const recordUsable = (engineId: string): void => record({ ...lease, engineId }, true);
    // A simulator's runner and screen may have changed while it was warm, and a browser has its preferences to take.
    const isDeviceReady = access !== undefined && access.platform !== "ios" && !lease.web;
    if (isDeviceReady && warmEngines.handOverIfUp(deviceId, access, recordUsable)) return;
    const engineId = lease.engineId ?? warmEngines.engineIdFor(deviceId);
    record({ ...lease, engineId }, isDeviceReady && startsAtFirstCommand(access) && engineId === undefined);
  }

  async makeUsable(lease: LeaseRecord, access: DeviceAccess, signal: AbortSignal): Promise<void> {
    const { engines, warmEngines, deviceProcesses, clock } = this.uses;
    const engineId = engineIdOf(lease);
    if (lease.web) await (await deviceProcesses.ensure(lease.id, access)).client.call("prefer", lease.web, { signal });
    await withDeadline(clock, { ms: WARM_UP_MS, what: "Warming the engine up", signal }, async (bounded) => {
      const isUp = await warmEngines.handOver(lease, access, bounded);
      if (startsAtFirstCommand(access)) {
        // A warm device's engine that is not up may be halfway through its rehearsal.
        if (!isUp && lease.engineId !== undefined) await stopEngine(this.uses, engineId);
        return;
      }
      if (!isUp) await startEngine(this.uses, engineId, access, bounded);
      await engines.warmUp(engineId, access, { isLent: lease.request.udid !== undefined }, bounded);
    });
  }

  async tearDown(lease: LeaseRecord): Promise<boolean> {
    const { closures, streams, warmEngines } = this.uses;
    await streams.closeAll(lease);
    // An update is gathering evidence of this device and its engine. The lane is woken when the host reopens.
    if (lease.acquiredAt !== undefined && closures.isClosedForUpdate()) return false;
    await this.#keepCaptures(lease);
    await warmEngines.stop(lease.deviceId ?? "");
    await stopEngine(this.uses, engineIdOf(lease));
    return true;
  }

  noticeFor(): string | undefined {
    return this.uses.closures.notice();
  }

  noticeOfSlowRemoval(_problem: string | undefined, { id }: LeaseRecord): string | undefined {
    if (!this.#finishing.has(id)) return undefined;
    return "The host is still finishing a recording. If `simhost artifacts` does not list it within two minutes, this lease's notice will say why.";
  }

  async #keepCaptures(lease: LeaseRecord): Promise<void> {
    const { losses, engines, clock, log } = this.uses;
    const { access } = lease;
    if (!access) return;
    this.#finishing.add(lease.id);
    try {
      await withDeadline(clock, { ms: FINISH_RECORDING_MS, what: "Finishing it" }, (signal) =>
        engines.finishCaptures(engineIdOf(lease), access, signal),
      );
    } catch (error) {
      log.warn({ err: error, lease: lease.id }, "a recording was lost");
      losses.note(lease, `A recording or trace was lost when its lease ended. ${toProblem(error).message}`);
    } finally {
      this.#finishing.delete(lease.id);
    }
  }
}
