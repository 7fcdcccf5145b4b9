import type { Device, DeviceState, Refusal } from "../contract/allocator-protocol.ts";
import type { Platform } from "../contract/shape.ts";
import { formatBytes } from "../contract/text.ts";
import { driverFor, type World } from "./world.ts";

/** A device may write its share at any time until its boot ends, so free space does not show it yet. */
const STILL_GROWING: readonly DeviceState[] = ["creating", "booting", "resetting"];

/** Refuses unless the floor would still stand after one more device and all those in flight. */
export function diskRefusal(world: World, devices: readonly Device[], platform: Platform): Refusal | undefined {
  const bytesOf = (of: Platform): number => driverFor(world, of).deviceBytes;
  const inFlight = devices.filter(({ state, unsettled }) => unsettled || STILL_GROWING.includes(state));
  const { floorBytes } = world.config().disk;
  const neededBytes = inFlight.reduce(
    (sum, { shape }) => sum + bytesOf(shape.platform),
    floorBytes + bytesOf(platform),
  );
  const freeBytes = world.machine.freeDiskBytes();
  if (freeBytes >= neededBytes) return undefined;
  return {
    reason: "disk_low",
    message: `The host has ${formatBytes(freeBytes)} of disk free, and a new device needs ${formatBytes(neededBytes)}, counting the floor of ${formatBytes(floorBytes)} and devices that are starting.`,
    hint: "The host's owner must free some space or lower disk.floorBytes. Waiting will not help.",
    freeBytes,
    neededBytes,
  };
}

export function isBelowFloor(world: World): boolean {
  return world.machine.freeDiskBytes() < world.config().disk.floorBytes;
}
