import type { Device } from "../../contract/allocator-records.ts";
import type { AllocatorConfig } from "../../contract/config.ts";
import { describeShape, PLATFORMS, type ResolvedShape, sameResolvedShape } from "../../contract/shape.ts";
import type { Clock } from "../../system/async/clock.ts";
import { Part } from "../../system/part.ts";
import type { Catalogs } from "../observe/catalogs.ts";
import type { Disk } from "../observe/disk.ts";
import type { PressureGauge } from "../observe/pressure.ts";
import {
  cheapestToLose,
  dimensionsOf,
  freeSlots,
  isDisposable,
  isInService,
  isLeaving,
  isWarm,
  type Occupancy,
  warmOfShape,
} from "../policy/capacity.ts";
import type { Ledger } from "../state/ledger.ts";
import type { Mode } from "../state/mode.ts";
import type { AllocatorStore } from "../state/store.ts";
import type { Reclaimer } from "./delete-device/reclaimer.ts";
import type { Monitor } from "./monitor.ts";
import type { Starter } from "./start-device/starter.ts";

/** How long a reset device that no warm shape asks for waits to be used again. */
const REUSED_IDLE_MS = 30 * 60_000;
/** A refill waits this long after a grant, so that its boot does not slow the holder's first command. */
const FIRST_COMMAND_MS = 500;
const PRESSURE_FRESH_MS = 15_000;

type Target = { shape: ResolvedShape; count: number };
type Wanted = { targets: Target[]; unresolved: { platform: string; why: string }[] };

/** A warm device that takes the last slot under some limit. A request for another shape would wait for its removal. */
function inTheLastSlot(occupancy: Occupancy): Device | undefined {
  if (!occupancy.devices.some((device) => isWarm(device) && !device.reused)) return undefined;
  const crowded = PLATFORMS.flatMap((platform) => dimensionsOf(occupancy, platform)).filter(
    (dimension) => freeSlots(dimension, ({ state }) => state !== "removing") < 1,
  );
  return cheapestToLose(crowded.flatMap(({ devices }) => devices.filter((device) => isWarm(device) && !device.reused)));
}

type Uses = {
  store: AllocatorStore;
  ledger: Ledger;
  mode: Mode;
  catalogs: Catalogs;
  disk: Disk;
  gauge: PressureGauge;
  monitor: Monitor;
  reclaimer: Reclaimer;
  starter: Starter;
  clock: Clock;
  config: () => AllocatorConfig;
};

/** Keeps the configured shapes booted, one step at a time. */
export class WarmPool extends Part<Uses> {
  /** Returns true when there is nothing more to do for now. */
  converge(): boolean {
    const { store, ledger, mode, catalogs, disk, gauge, monitor, reclaimer, config } = this.uses;
    const warm = store.devices.live().filter(isWarm);
    if (!mode.keepsWarmDevices()) {
      const unwanted = store.devices.live().filter(isDisposable);
      for (const device of unwanted) store.commit(() => ledger.discard(device, "The host is closing."));
      return unwanted.length === 0;
    }
    if (disk.isBelowFloor()) {
      reclaimer.freeSpace();
      return !reclaimer.canFreeSpace();
    }

    if (warm.length === 0 && config().warm.length === 0) return true;
    const wanted = this.#wanted();
    const surplus = this.#surplus(wanted, warm) ?? inTheLastSlot(monitor.occupancy());
    if (surplus) {
      store.commit(() => ledger.discard(surplus, "It is not needed as a warm device."));
      return false;
    }

    if (wanted.targets.length > 0) void gauge.sample.refresh(PRESSURE_FRESH_MS);
    const next = this.#nextToWarm(wanted);
    if (next) store.commit(() => ledger.plan(next));
    const stillLooking =
      (wanted.targets.length > 0 && gauge.sample.isPending) ||
      config().warm.some(({ platform }) => catalogs.isPending(platform));
    return !next && !stillLooking;
  }

  warnings(): string[] {
    return this.#wanted().unresolved.map(({ why }) => why);
  }

  #wanted(): Wanted {
    const wanted: Wanted = { targets: [], unresolved: [] };
    for (const { count, ...request } of this.uses.config().warm) {
      const resolution = this.uses.catalogs.resolveKnown(request);
      if ("refusal" in resolution) {
        const why = `${describeShape(request)} cannot be kept warm. ${resolution.refusal.message}`;
        const isUnlisted = resolution.refusal.reason === "inventory_unavailable";
        wanted.unresolved.push({ platform: isUnlisted ? request.platform : "", why });
        continue;
      }
      const same = wanted.targets.find(({ shape }) => sameResolvedShape(shape, resolution.shape));
      if (same) same.count += count;
      else wanted.targets.push({ shape: resolution.shape, count });
    }
    return wanted;
  }

  #surplus({ targets, unresolved }: Wanted, warm: Device[]): Device | undefined {
    const now = this.uses.clock.now();
    const isSurplus = (device: Device): boolean => {
      // Without a listing we cannot tell which devices the settings ask for.
      if (unresolved.some(({ platform }) => platform === device.shape.platform)) return false;
      const count = targets.find(({ shape }) => sameResolvedShape(shape, device.shape))?.count ?? 0;
      if (warmOfShape(warm, device.shape).length <= count) return false;
      return !device.reused || Math.abs(now - device.since) > REUSED_IDLE_MS;
    };
    return cheapestToLose(warm.filter(isSurplus));
  }

  /** Warming waits until no other device is starting, so a refill after a reboot is gradual. */
  #nextToWarm({ targets }: Wanted): ResolvedShape | undefined {
    const { disk, gauge, monitor, starter, clock } = this.uses;
    const occupancy = monitor.occupancy();
    const { devices } = occupancy;
    const isOnItsWay = (device: Device): boolean => !isLeaving(device) && !isInService(device);
    const isJustGranted = ({ state, since }: Device): boolean =>
      state === "leased" && Math.abs(clock.now() - since) < FIRST_COMMAND_MS;
    if (devices.some(isOnItsWay) || devices.some(isJustGranted) || gauge.pressureOn("warm")) return undefined;

    const canWarm = ({ shape, count }: Target): boolean =>
      warmOfShape(devices, shape).length < count &&
      monitor.hasListed(shape.platform) &&
      !starter.isFailing(shape) &&
      dimensionsOf(occupancy, shape.platform).every((dimension) => freeSlots(dimension, () => true) >= 2) &&
      !disk.refusalOf("device", shape.platform);
    // Every shape gets its first device before any gets a second.
    const byWarmCount = (a: Target, b: Target): number =>
      warmOfShape(devices, a.shape).length - warmOfShape(devices, b.shape).length;
    return targets.filter(canWarm).sort(byWarmCount)[0]?.shape;
  }
}
