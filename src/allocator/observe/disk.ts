import type { AllocatorConfig } from "../../contract/config.ts";
import { FULL_BELOW_BYTES, type Refusal } from "../../contract/refusals.ts";
import type { Platform } from "../../contract/shape.ts";
import { formatBytes } from "../../contract/text.ts";
import type { Drivers } from "../../drivers/driver.ts";
import { Part } from "../../system/part.ts";
import { diskUse } from "../../system/process/disk-use.ts";
import type { Machine } from "../../system/process/machine.ts";
import { isManaged, isStarting } from "../policy/capacity.ts";
import type { AllocatorStore } from "../state/store.ts";

type Uses = { store: AllocatorStore; drivers: Drivers; machine: Machine; config: () => AllocatorConfig };

/** Says whether the disk has room for more, above the floor of free space that the owner has set. */
export class Disk extends Part<Uses> {
  space(): { freeBytes: number; floorBytes: number } {
    return { freeBytes: this.uses.machine.freeDiskBytes(), floorBytes: this.uses.config().disk.floorBytes };
  }

  async usedBy(deviceId: string, signal: AbortSignal): Promise<number> {
    const { store, drivers } = this.uses;
    const device = store.devices.get(deviceId);
    const folder =
      device?.access && isManaged(device) && drivers[device.shape.platform].folderOf(device, device.access);
    return folder ? diskUse(folder, signal) : 0;
  }

  isBelowFloor(): boolean {
    const { freeBytes, floorBytes } = this.space();
    return freeBytes < floorBytes;
  }

  isFull(): boolean {
    return this.space().freeBytes < FULL_BELOW_BYTES;
  }

  /** Refuses a new device or download that does not fit. `ownId` names its record, so that it is not counted twice. */
  refusalOf(kind: "device" | "download", platform: Platform, ownId?: string): Refusal | undefined {
    const { store, drivers, machine, config } = this.uses;
    const downloadBytes = (of: Platform): number => drivers[of].downloader?.bytes ?? 0;
    // A device may write its share at any time until its boot ends, so the free space does not show that share yet.
    const growing = store.devices.live().filter((one) => one.id !== ownId && (one.unsettled || isStarting(one)));
    const downloads = store.preparations.live().filter(({ id }) => id !== ownId);
    const underWay = [
      ...growing.map(({ shape }) => drivers[shape.platform].deviceBytes),
      ...downloads.map(({ request }) => downloadBytes(request.platform)),
    ];
    const { floorBytes } = config().disk;
    const neededAlone = floorBytes + (kind === "device" ? drivers[platform].deviceBytes : downloadBytes(platform));
    const neededBytes = underWay.reduce((sum, bytes) => sum + bytes, neededAlone);
    const freeBytes = machine.freeDiskBytes(kind === "download" ? drivers[platform].downloader?.volume() : undefined);
    if (freeBytes >= neededBytes) return undefined;
    return {
      reason: "disk_low",
      message: `The host has ${formatBytes(freeBytes)} of disk free, and a new ${kind} needs ${formatBytes(neededBytes)}. That includes ${formatBytes(floorBytes)} that must stay free, and room for any boots and downloads under way.`,
      hint: `The host's owner should free some space or lower disk.floorBytes. ${freeBytes < neededAlone ? "Waiting will not help." : "It may fit once the boots and downloads under way have ended."}`,
      freeBytes,
      neededBytes,
    };
  }
}
