/** The one capacity ledger, as pure functions of the recorded devices and the last listing. */

import { type Device, isPersonal } from "../../contract/allocator-records.ts";
import type { CapacityLimits } from "../../contract/config.ts";
import type { Capacity, ExternalDevice } from "../../contract/device.ts";
import { RETRY_AFTER_MS, type Refusal } from "../../contract/refusals.ts";
import { type Platform, type ResolvedShape, sameResolvedShape } from "../../contract/shape.ts";

export const MAX_NAMED_BLOCKERS = 32;
/** A removal that has run this long is no reason to expect a free slot soon. */
const STALLED_REMOVAL_MS = 15_000;

export type Occupancy = {
  limits: CapacityLimits;
  /** Oldest first. */
  devices: readonly Device[];
  external: Record<Platform, readonly ExternalDevice[]>;
};

/** One limit, and all that counts toward it. */
export type Dimension = { setting: string; limit: number; devices: Device[]; external: readonly ExternalDevice[] };

/** The three limits that a device of the platform counts toward, narrowest first. */
export function dimensionsOf(occupancy: Occupancy, platform: Platform): [Dimension, Dimension, Dimension] {
  const { limits, devices, external } = occupancy;
  const own = devices.filter(({ shape }) => shape.platform === platform);
  const { managed, running } = limits[platform];
  return [
    { setting: `capacity.${platform}.running`, limit: running, devices: own, external: external[platform] },
    { setting: `capacity.${platform}.managed`, limit: managed, devices: own.filter(isManaged), external: [] },
    {
      setting: "capacity.running",
      limit: limits.running,
      devices: [...devices],
      external: Object.values(external).flat(),
    },
  ];
}

export function perPlatform<T>(make: (platform: Platform) => T): Record<Platform, T> {
  return { ios: make("ios"), android: make("android"), web: make("web") };
}

export function freeSlots({ limit, devices, external }: Dimension, counts: (device: Device) => boolean): number {
  return limit - external.length - devices.filter(counts).length;
}

/** A device holds a slot from just before its creation until its removal is confirmed. */
function holdsSlot({ state }: Device): boolean {
  return state !== "planned";
}

/** A device that was booted by hand and is lent to a user. It runs anyway, so it counts as external and not as ours. */
export function isBorrowed({ shape, seat }: Device): boolean {
  return shape.udid !== undefined && !seat;
}

/** A seat's simulator is in the same listing as those booted by hand, and must not count twice. */
export function withoutSeats(listed: ExternalDevice[], devices: readonly Device[]): ExternalDevice[] {
  return listed.filter(({ udid }) => !devices.some(({ seat, shape }) => seat && shape.udid === udid));
}

export function isManaged(device: Device): boolean {
  return !isPersonal(device);
}

/** A seat's simulator counts toward `running` only. */
export function limitsOn(occupancy: Occupancy, platform: Platform, forSeat: boolean): Dimension[] {
  return dimensionsOf(occupancy, platform).filter(({ setting }) => !(forSeat && setting.endsWith(".managed")));
}

export function isInService({ state }: Device): boolean {
  return state === "ready" || state === "leased";
}

export function isStarting({ state }: Device): boolean {
  return state === "creating" || state === "booting" || state === "resetting";
}

export function isLeaving({ state }: Device): boolean {
  return state === "removing" || state === "quarantined";
}

/** A warm device is leased to nobody, so it can be granted or evicted. It may still be starting. */
export function isWarm(device: Device): boolean {
  return device.holder === undefined && !isLeaving(device) && !device.withheld;
}

export function warmOfShape(devices: readonly Device[], shape: ResolvedShape): Device[] {
  return devices.filter((device) => isWarm(device) && sameResolvedShape(device.shape, shape));
}

/** What a host that is closing removes. A borrowed device that is withheld keeps its record, and so stays withheld. */
export function isDisposable(device: Device): boolean {
  return isWarm(device) || (device.holder === undefined && device.withheld !== undefined && !isBorrowed(device));
}

/** A ready device is worth more than one that is still starting, and a new device more than a reused one. */
export function cheapestToLose(warm: Device[]): Device | undefined {
  const worth = ({ reused, state }: Device): number => (state === "ready" ? 2 : 0) + (reused ? 0 : 1);
  return warm.toSorted((a, b) => worth(a) - worth(b))[0];
}

/** The slots that a new request could get, counting those that evictions and removals under way will open. */
export function obtainableSlots(dimension: Dimension, now: number): number {
  const staysTaken = (device: Device): boolean =>
    device.state === "removing" ? now - device.since > STALLED_REMOVAL_MS : !isWarm(device);
  return Math.max(0, freeSlots(dimension, staysTaken));
}

/** The limit that refuses a new request: one that neither evictions nor removals under way will open. */
export function exhaustedDimension(
  occupancy: Occupancy,
  platform: Platform,
  now: number,
  forSeat = false,
): Dimension | undefined {
  const full = limitsOn(occupancy, platform, forSeat).filter((dimension) => obtainableSlots(dimension, now) === 0);
  // If a platform's limit equals the global one, name the global setting, which is the one that the owner would change.
  return full.find(({ setting, limit }) => setting === "capacity.running" && limit === full[0]?.limit) ?? full[0];
}

type NextStep = { step: "create" | "wait" } | { step: "evict"; victim: Device } | { step: "refuse"; full: Dimension };

/** What must happen before a planned device may exist. Those planned earlier go first. */
export function roomFor(occupancy: Occupancy, planned: Device): NextStep {
  const plannedSince = new Set(occupancy.devices.slice(occupancy.devices.indexOf(planned)));
  const isAhead = (device: Device): boolean => holdsSlot(device) || !plannedSince.has(device);
  let step: "create" | "wait" = "create";
  for (const dimension of limitsOn(occupancy, planned.shape.platform, Boolean(planned.seat))) {
    if (freeSlots(dimension, isAhead) > 0) continue;
    step = "wait";
    if (freeSlots(dimension, (device) => isAhead(device) && device.state !== "removing") > 0) continue;
    const victim = cheapestToLose(dimension.devices.filter((device) => isWarm(device) && isAhead(device)));
    return victim ? { step: "evict", victim } : { step: "refuse", full: dimension };
  }
  return { step };
}

function describeStuck({ id, shape, seat, state, withheld }: Device): string {
  if (seat?.uncertain)
    return `simctl never confirmed creating ${id}, which keeps its slot until the host's owner runs \`simhost simulator resolve ${id}\`.`;
  const why = withheld ? "is in maintenance" : `is not yet ${seat ? "shut down" : "removed"}`;
  return `${seat?.simulatorName ?? shape.deviceType} (${id}) ${why}${state === "quarantined" ? ": see `simhost status`" : ""}.`;
}

export function capacityRefusal({ setting, limit, devices, external }: Dimension, askingKey?: string): Refusal {
  if (limit === 0) {
    const hint = `The host's owner can raise it with \`simhost config set ${setting} N\`.`;
    return {
      reason: "simulators_disabled",
      message: `These devices are switched off: the setting ${setting} is 0.`,
      hint,
    };
  }
  const stuck = devices.filter(isLeaving).slice(0, MAX_NAMED_BLOCKERS).map(describeStuck);
  const slots = limit === 1 ? "The only slot is taken" : `All ${limit} slots are taken`;
  return {
    reason: "simulator_capacity",
    message: [`${slots} (${setting}).`, ...stuck].join(" "),
    external: [...external],
    retryAfterMs: RETRY_AFTER_MS,
    holders: devices
      .flatMap(({ holder }) => (holder && holder !== askingKey ? [holder] : []))
      .slice(0, MAX_NAMED_BLOCKERS),
  };
}

export function describeCapacity(occupancy: Occupancy): Capacity {
  const usage = (dimension: Dimension): Capacity["running"] => ({
    used: dimension.limit - freeSlots(dimension, holdsSlot),
    limit: dimension.limit,
  });
  const platforms = perPlatform((platform) => {
    const [running, managed] = dimensionsOf(occupancy, platform);
    return { running: usage(running), managed: usage(managed) };
  });
  return { running: usage(dimensionsOf(occupancy, "web")[2]), platforms };
}
