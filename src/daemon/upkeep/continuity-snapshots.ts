import type { AllocatorCaller } from "../../contract/allocator-protocol.ts";
import { type Device, isWithheldIdle } from "../../contract/allocator-records.ts";
import type { Capture, Snapshot } from "../../contract/continuity.ts";
import type { DeviceAccess } from "../../contract/device.ts";
import { sameUdid } from "../../contract/shape.ts";
import { isoTime } from "../../contract/text.ts";
import type { Clock } from "../../system/async/clock.ts";
import { fieldSql } from "../../system/db/fair-share.ts";
import type { NewId } from "../../system/ids.ts";
import { Part } from "../../system/part.ts";
import type { Closures } from "../access/closures.ts";
import { type EngineReport, type Engines, startEngine, startsAtFirstCommand, stopEngine } from "../devices/engines.ts";
import type { KindOf } from "../leases/kind.ts";
import { engineIdOf } from "../state/records.ts";
import type { DaemonStore } from "../state/store.ts";

const PROBE_MS = 150_000;

/** Of this process, for continuity evidence. */
export type DaemonIdentity = { installId: string; version: string; incarnation: string; pid: number };

type Uses = {
  identity: DaemonIdentity;
  store: DaemonStore;
  closures: Closures;
  kindOf: KindOf;
  allocator: AllocatorCaller;
  engines: Engines;
  clock: Clock;
  newId: NewId;
};

/** Continuity snapshots, from what the allocator's drivers and the engines can be seen to do now. */
export class ContinuitySnapshots extends Part<Uses> {
  readonly #probeEngines = new Set<string>();

  isUsing(engineId: string): boolean {
    return this.#probeEngines.has(engineId);
  }

  /** `only` picks devices by name, platform id or lease. A device that is named is captured in any state. */
  async take(only: string[] | undefined): Promise<Capture[]> {
    const { devices } = await this.uses.allocator.call("status", {});
    const isNamed = ({ id, access, holder: leaseId }: Device): boolean =>
      [id, access?.id, leaseId].some((own) => only?.some((name) => sameUdid(name, own)));
    const isReady = (device: Device): boolean => ["ready", "leased"].includes(device.state) || isWithheldIdle(device);
    const live = devices.filter(only ? isNamed : isReady);
    const [sole] = live.length === 0 && only?.length === 1 ? only : [];
    return Promise.all((sole === undefined ? live : await this.#removed(sole)).map((device) => this.#capture(device)));
  }

  /** A device that died in a deploy may be gone by the second capture, which should then say so. */
  async #removed(name: string): Promise<Device[]> {
    const { store, allocator } = this.uses;
    const isNamed = `id = ?1 OR ${fieldSql("record", "access.id")} = ?1`;
    const [lease] = store.leases.where(`${isNamed} ORDER BY rowid DESC LIMIT 1`, name);
    const device = await allocator.call("device", { deviceId: lease?.deviceId ?? name });
    return device?.state === "removed" ? [device] : [];
  }

  async #capture({ id: name, shape, access, holder: attemptKey, state }: Device): Promise<Capture> {
    const { identity, store, kindOf, allocator, engines, clock } = this.uses;
    const lease = store.leases.live().findLast(({ deviceId }) => deviceId === name);
    const probe = await allocator.call("probe", { deviceId: name }, { timeoutMs: PROBE_MS });
    const own = lease && !kindOf(lease).noEngine ? await engines.report(engineIdOf(lease)) : undefined;
    const isYetToStart = startsAtFirstCommand(shape) && own?.status === "lost" && own.pid === undefined;
    const engine = own && !isYetToStart ? own : await this.#reportOfIdle(name, access);
    const pids = { daemon: identity.pid, runner: engine.pid, coreSimulatorService: probe.servicePid };
    const snapshot: Snapshot = {
      udid: access?.id,
      runtimeDeviceType: `${shape.platform} ${shape.platform === "web" ? shape.osVersion.split(".")[0] : shape.osVersion} / ${shape.deviceType}`,
      hostIdentity: identity.installId,
      automobileVersion: identity.version,
      workerIncarnation: identity.incarnation,
      processSupervisor: "simhost",
      processIds: Object.fromEntries(
        Object.entries(pids).filter((role): role is [string, number] => role[1] !== undefined),
      ),
      coreSimulatorDataRoot: probe.dataRoot,
      bootedSince: probe.bootedAt === undefined ? undefined : isoTime(probe.bootedAt),
      lifecycleState: probe.lifecycleState,
      responsive: probe.responsive,
      reportingStatus: engine.status,
      activeWork:
        Boolean(lease ?? attemptKey) ||
        !["ready", "quarantined"].includes(state) ||
        this.uses.closures.activeEpoch() !== undefined,
      platform: shape.platform,
      capturedAt: isoTime(clock.now()),
      dataFingerprint: probe.dataFingerprint,
      bootId: probe.bootId,
    };
    return { name, leaseId: lease?.id, snapshot };
  }

  /** A device that has had no command may have no engine, so one is started for it under its claim. It is sent no command. */
  async #reportOfIdle(deviceId: string, access: DeviceAccess | undefined): Promise<EngineReport> {
    const { store, engines, newId } = this.uses;
    if (!access || !store.claims.findLive(deviceId)) return { status: "unknown" };
    const id = newId("probe");
    this.#probeEngines.add(id);
    try {
      await startEngine(this.uses, id, access);
      return await engines.report(id);
    } catch {
      return { status: "lost" };
    } finally {
      this.#probeEngines.delete(id);
      await stopEngine(this.uses, id);
    }
  }
}
