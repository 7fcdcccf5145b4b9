import type { AllocatorCaller } from "../../contract/allocator-protocol.ts";
import type { Device } from "../../contract/allocator-records.ts";
import type { DeviceAccess } from "../../contract/device.ts";
import { SimhostError } from "../../contract/errors.ts";
import type { Clock } from "../../system/async/clock.ts";
import type { Loops } from "../../system/async/loops.ts";
import type { WorkQueue } from "../../system/async/work-queue.ts";
import type { Log } from "../../system/fs/log.ts";
import { Part } from "../../system/part.ts";
import type { Closures } from "../access/closures.ts";
import type { Claim, LeaseRecord } from "../state/records.ts";
import type { DaemonStore } from "../state/store.ts";
import type { WarmEngines } from "./warm-engines.ts";

const ON_ITS_WAY_TO_A_LEASE = ["claiming", "validating", "leased"];

/** Claims that other automation daemons on this machine respect. */
export interface PeerClaims {
  /** Returns who has claimed the device instead, if anybody has. It is safe to repeat. */
  take(deviceId: string, access: DeviceAccess): Promise<string | undefined>;
  drop(deviceId: string, access: DeviceAccess): Promise<void>;
}

type Uses = {
  store: DaemonStore;
  closures: Closures;
  warmEngines: WarmEngines;
  allocator: AllocatorCaller;
  peerClaims: PeerClaims;
  clock: Clock;
  log: Log;
  loops: Loops;
};

/** The daemon's half of the activation handshake: it claims an identity, and only then may the allocator publish it. */
export class Claims extends Part<Uses> {
  readonly #queue: WorkQueue = this.uses.loops.queue("claiming a device", (deviceId) => this.#reconcile(deviceId));
  #wasOpen = true;

  wake(deviceId: string): void {
    this.#queue.wake(deviceId);
  }

  /** Warm devices have engines only while the host is open, so each claim is looked at again when that changes. */
  followClosures(): void {
    const isOpen = this.uses.closures.isOpen();
    if (isOpen !== this.#wasOpen) for (const { deviceId } of this.uses.store.claims.live()) this.wake(deviceId);
    this.#wasOpen = isOpen;
  }

  /** Clears each failed engine away, so that the next look at its claim starts another. The failure shows meanwhile. */
  retryWarmEngines(): void {
    const { warmEngines, loops } = this.uses;
    loops.each("starting a warm device's engine", warmEngines.failures(), async ({ id, error, isDue }) => {
      if (isDue) {
        await warmEngines.stop(id);
        this.wake(id);
      }
      throw error;
    });
  }

  /** The way to the lease's device, which exists only under a claim. */
  accessOf({ deviceId }: LeaseRecord): DeviceAccess | undefined {
    return this.uses.store.claims.findLive(deviceId)?.access;
  }

  require(lease: LeaseRecord): DeviceAccess {
    const access = this.accessOf(lease);
    if (access) return access;
    throw new SimhostError(
      "device_unclaimed",
      "The host has lost its claim on this device.",
      "Release the lease and ask again.",
    );
  }

  /** A claim ends only on the allocator's word that the device is removed. Having no record of it is not that. */
  async #reconcile(deviceId: string): Promise<void> {
    const { allocator, clock, peerClaims, warmEngines } = this.uses;
    const device = await allocator.call("device", { deviceId });
    const isRemoved = device ? device.state === "removed" : await this.#isProvenRemoved(deviceId);
    const claim = this.uses.store.claims.findLive(deviceId);
    const isOpen = this.uses.closures.isOpen();
    if (device?.state === "ready" && claim && isOpen) warmEngines.start(deviceId, claim.access);
    else if (!isOpen || !ON_ITS_WAY_TO_A_LEASE.includes(device?.state ?? "")) await warmEngines.stop(deviceId);

    if (isRemoved && claim) {
      await peerClaims.drop(deviceId, claim.access);
      this.uses.store.commit(() => this.uses.store.claims.put({ ...claim, finishedAt: clock.now() }));
    } else if (device?.access && (device.state === "claiming" || (device.state === "ready" && !claim))) {
      // A ready device is without its claim only if our database was lost.
      await this.#activate(device, device.access, claim);
    }
  }

  /** The allocator cannot return a record that it cannot read, but it may still know that the device is gone. */
  async #isProvenRemoved(deviceId: string): Promise<boolean> {
    const platform = this.uses.store.claims.findLive(deviceId)?.access.platform;
    return platform !== undefined && this.uses.allocator.call("provenRemoved", { deviceId, platform });
  }

  async #activate(
    { id: deviceId, fence: activation, seat }: Device,
    access: DeviceAccess,
    earlier: Claim | undefined,
  ): Promise<void> {
    const { allocator, clock, peerClaims, log } = this.uses;
    // A reset emulator may come back on another serial.
    if (earlier && earlier.access.id !== access.id) await peerClaims.drop(deviceId, earlier.access);
    this.uses.store.commit(() =>
      this.uses.store.claims.put({ deviceId, access, claimedAt: earlier?.claimedAt ?? clock.now() }),
    );
    // Ours is the authority. The other is a courtesy, so only a rival's claim stops us, and no failure to write one.
    // A seat drives its simulator with local tools, which that claim would lock out.
    const conflict = await (seat ? Promise.resolve(undefined) : peerClaims.take(deviceId, access)).catch(
      (err: unknown) => {
        log.warn({ err, device: deviceId }, "the ordinary claim could not be taken");
        return undefined;
      },
    );
    await allocator.call("activate", { deviceId, fence: activation, conflict: conflict?.slice(0, 500) });
  }
}
