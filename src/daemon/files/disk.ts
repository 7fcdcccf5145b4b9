import type { AllocatorCaller } from "../../contract/allocator-protocol.ts";
import { SimhostError } from "../../contract/errors.ts";
import { FULL_BELOW_BYTES, type Refusal } from "../../contract/refusals.ts";
import { formatBytes } from "../../contract/text.ts";

/** The allocator has the one reading of the disk, and of its floor. */
function spaceOf(allocator: AllocatorCaller): Promise<{ freeBytes: number; floorBytes: number }> {
  return allocator.call("disk", {}, { timeoutMs: 10_000 });
}

/** Users' files respect the floor that devices do. */
export async function requireDiskRoom(allocator: AllocatorCaller, what: string, sizeBytes: number): Promise<void> {
  const { freeBytes, floorBytes } = await spaceOf(allocator);
  if (freeBytes - sizeBytes >= floorBytes) return;
  throw new SimhostError(
    "disk_low",
    `The host has ${formatBytes(freeBytes)} of disk free, and ${what} would leave less than the ${formatBytes(floorBytes)} that must stay free.`,
    "The host's owner should free some space or lower disk.floorBytes.",
  );
}

/** For a device that has booted but cannot be used. Each tool reports a full disk in its own words, or in none. */
export async function refusalIfDiskIsFull(allocator: AllocatorCaller): Promise<Refusal | undefined> {
  const { freeBytes } = await spaceOf(allocator);
  if (freeBytes >= FULL_BELOW_BYTES) return undefined;
  const message = "The device booted, but the host's disk is too full to start its automation engine.";
  return { reason: "disk_low", message, hint: "The host's owner should free some space.", freeBytes };
}
