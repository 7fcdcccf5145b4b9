import type { AllocatorCaller } from "../../contract/allocator-protocol.ts";
import { type Device, isPersonal } from "../../contract/allocator-records.ts";
import { BOUNDED } from "../../contract/daemon-protocol.ts";
import type { Capacity, EpochFence, Maintenance } from "../../contract/device.ts";
import type { Problem } from "../../contract/errors.ts";
import type { Fault } from "../../contract/faults.ts";
import { withNewerFields } from "../../contract/protocol.ts";
import type { ReservedRoom } from "../../contract/reserved-slots.ts";
import { PLATFORMS } from "../../contract/shape.ts";
import type { Status } from "../../contract/status.ts";
import { isoTime } from "../../contract/text.ts";
import type { Loops } from "../../system/async/loops.ts";
import { Part } from "../../system/part.ts";
import { type Closures, isResumed } from "../access/closures.ts";
import { deviceStateView, deviceView } from "../devices/views.ts";
import type { WarmEngines } from "../devices/warm-engines.ts";
import type { Leases } from "../leases/leases.ts";
import type { Standings } from "../leases/turns/standings.ts";
import type { HolderScanner } from "../seats/scanner.ts";
import { heavyView, seatView } from "../seats/views.ts";
import type { DaemonStore } from "../state/store.ts";

type Uses = {
  store: DaemonStore;
  closures: Closures;
  leases: Leases;
  standings: Standings;
  warmEngines: WarmEngines;
  loops: Loops;

  scanner: HolderScanner;
  allocator: AllocatorCaller;
  settingWarnings: () => string[];
};

/** The host's fence goes up before the allocator hears of the epoch, and stands until after it is complete. */
function maintenanceView(fence: EpochFence | undefined, allocator: Maintenance | undefined): Status["maintenance"] {
  if (!fence) return allocator && allocator.phase !== "complete" ? allocator : null;
  const { epoch, graceEndsAt, pauseReason } = fence;
  // A pause that ends while leases remain never reaches the allocator, and drains nothing.
  const beforeAllocator = isResumed(fence) && fence.closedTo === "allocation" ? "resuming" : "draining";
  const phase = allocator?.epoch === epoch ? allocator.phase : beforeAllocator;
  return { epoch, phase, graceEndsAt: graceEndsAt === undefined ? undefined : isoTime(graceEndsAt), pauseReason };
}

/** The daemon closes before the allocator does, and for a pause or an update the allocator may not close at all. */
function capacityView(capacity: Capacity, closure: Problem | undefined): Capacity {
  if (!closure) return capacity;
  const unavailable = { reason: closure.reason, message: closure.message };
  const platforms = { ...capacity.platforms };
  for (const name of PLATFORMS) {
    const platform = platforms[name];
    if (platform.running.limit > 0) platforms[name] = { ...platform, free: 0, unavailable };
  }
  return { ...capacity, free: 0, unavailable, platforms };
}

/** The allocator knows nothing of a simulator's runner, which takes minutes more. A closed host launches none. */
function stateOf(device: Device, { warmEngines, closures }: Uses): string {
  const state = deviceStateView(device);
  const awaitsRunner = device.shape.platform === "ios" && closures.isOpen() && !warmEngines.isUp(device.id);
  return state === "warm" && awaitsRunner ? "booting" : state;
}

export class HostStatus extends Part<Uses> {
  /** Those of the front end and the supervisor, as the supervisor last told them. */
  faultsAbove: Fault[] = [];

  /** With `forUser`, the slots that are reserved for others do not count as free. */
  async read(forUser?: string): Promise<Status & { reservedRoom?: ReservedRoom }> {
    const { store, closures, leases, standings, loops, scanner, allocator, settingWarnings } = this.uses;
    const eventsAfter = store.events.head();
    const {
      capacity,
      reservedRoom,
      devices,
      external,
      latestEpoch,
      warnings,
      faults = [],
    } = await withNewerFields({ withOffers: true, forClass: forUser }, (input) =>
      allocator.call("status", input, BOUNDED),
    );
    const ownFaults = [...loops.faults(), ...this.faultsAbove];
    return {
      capacity: capacityView(capacity, closures.whyClosed()),
      reservedRoom,
      eventsAfter,
      maintenance: maintenanceView(closures.activeEpoch(), latestEpoch),
      warnings: [
        ...warnings,
        ...ownFaults.map(({ message }) => message),
        ...store.setAside.warnings(),
        ...settingWarnings(),
      ],
      faults: [...faults, ...ownFaults],
      external: await scanner.nameHolders(external),
      seats: store.seats.live().map(seatView),
      heavy: store.heavy.live().map(heavyView),
      leases: leases.list(),
      line: standings.view(),
      devices: devices.map((device) => ({
        ...deviceView(device),
        state: stateOf(device, this.uses),
        bootedAt: device.bootedAt === undefined ? undefined : isoTime(device.bootedAt),
        leaseId: device.holder,
        personal: isPersonal(device) || undefined,
        problem: device.problem ?? device.withheld?.reason,
        reason: device.seat?.uncertain ? "uncertain_create" : undefined,
      })),
    };
  }
}
