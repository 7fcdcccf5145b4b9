import type { DeviceAccess } from "../contract/device.ts";
import { SimhostError } from "../contract/errors.ts";
import type { DaemonStore, LeaseRecord } from "./store.ts";
import type { World } from "./world.ts";

/** The daemon's half of the activation handshake: it claims an identity, and only then may the allocator publish it. */
export class Claims {
  readonly #store: DaemonStore;
  readonly #world: World;

  constructor(store: DaemonStore, world: World) {
    this.#store = store;
    this.#world = world;
  }

  /** The way to the lease's device, which exists only under a claim. */
  require({ deviceId }: LeaseRecord): DeviceAccess {
    const claim = this.#store.claims.get(deviceId ?? "");
    if (claim && claim.finishedAt === undefined) return claim.access;
    throw new SimhostError("device_unclaimed", "The host holds no claim on this device.", "Release it and ask again.");
  }

  async reconcile(deviceId: string): Promise<void> {
    const { allocator, clock } = this.#world;
    const device = await allocator.call("device", { deviceId });
    const claim = this.#store.claims.get(deviceId);
    if (device?.state === "removed" && claim && claim.finishedAt === undefined) {
      this.#store.commit(() => this.#store.claims.put({ ...claim, finishedAt: clock.now() }));
    } else if (device?.state === "claiming" && device.access) {
      const renewed = { deviceId, access: device.access, claimedAt: claim?.claimedAt ?? clock.now() };
      this.#store.commit(() => this.#store.claims.put(renewed));
      await allocator.call("activate", { deviceId, fence: device.fence });
    }
  }
}
