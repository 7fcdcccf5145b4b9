import type { Attempt, Device, DeviceState, EndReason, Refusal } from "../contract/allocator-protocol.ts";
import type { ResolvedShape } from "../contract/shape.ts";
import type { Borrowed } from "../drivers/driver.ts";
import { isBorrowed } from "./capacity.ts";
import type { AllocatorStore } from "./store.ts";
import { driverFor, type World } from "./world.ts";

const MAX_DEVICES_PER_ATTEMPT = 3;

export function provisioningFailed(cause: string): Refusal {
  return {
    reason: "provisioning_failed",
    message: `The device did not start: ${cause}`,
    hint: "Ask again with a new key. If it keeps failing, tell the host's owner.",
  };
}

/** Every change to attempts and devices, with its event. Each method runs inside the caller's commit. */
export class Ledger {
  readonly #store: AllocatorStore;
  readonly #world: World;

  constructor(store: AllocatorStore, world: World) {
    this.#store = store;
    this.#world = world;
  }

  record(attempt: Attempt): Attempt {
    const reason = attempt.endReason ?? attempt.refusal?.reason;
    const at = this.#world.clock.now();
    this.#store.events.append({ at, type: `attempt.${attempt.state}`, attemptKey: attempt.key, reason });
    return this.#store.attempts.put(attempt);
  }

  move(device: Device, state: DeviceState, changes: Partial<Device> = {}): Device {
    const now = this.#world.clock.now();
    const { id, shape, fence } = device;
    const moved = this.#store.devices.put({
      ...device,
      ...changes,
      state,
      since: now,
      fence: state === "claiming" ? fence + 1 : fence,
      finishedAt: state === "removed" ? now : undefined,
    });
    const { holder: attemptKey, problem: reason, access } = moved;
    this.#store.events.append({ at: now, type: `device.${state}`, device: { id, shape, access }, attemptKey, reason });
    return moved;
  }

  plan(shape: ResolvedShape, holder?: string): Device {
    const id = this.#world.newId(shape.platform);
    return this.move(
      { id, shape, holder, state: "planned", since: 0, fence: 0, reused: false, unsettled: false },
      "planned",
    );
  }

  /** Reserves a spare for the attempt, or plans a new device. Either is validated before the grant. */
  reserve(attempt: Attempt, shape: ResolvedShape, spare?: Device): Attempt {
    const holder = attempt.key;
    const reusable = driverFor(this.#world, shape.platform).reset !== undefined;
    const recheck = reusable ? "claiming" : "validating";
    // A validation that began before the attempt came is about to end, and is as good as a new one.
    const device = !spare
      ? this.plan(shape, holder)
      : spare.state === "ready"
        ? this.move(spare, recheck, { holder })
        : this.#store.devices.put({ ...spare, holder });
    return this.record({
      ...attempt,
      state: "pending",
      shape,
      deviceId: device.id,
      devicesTried: attempt.devicesTried + 1,
    });
  }

  /** Reserves an unmanaged device. It has no lifecycle of ours, so it starts at its claim, and has no substitute. */
  lend(attempt: Attempt, { shape, access }: Borrowed): Attempt {
    const { id } = this.move(this.plan(shape, attempt.key), "claiming", { access });
    return this.record({ ...attempt, shape, deviceId: id, devicesTried: MAX_DEVICES_PER_ATTEMPT });
  }

  /** A validated device goes to its holder, or into the pool. */
  publish(device: Device): void {
    const attempt = this.holderOf(device);
    this.move(device, attempt ? "leased" : "ready");
    if (attempt) this.record({ ...attempt, state: "granted", access: device.access });
  }

  refuse(attempt: Attempt, refusal: Refusal): Attempt {
    return this.#finish({ ...attempt, state: "refused", refusal });
  }

  end(attempt: Attempt, endReason: EndReason): Attempt {
    return this.#finish({ ...attempt, state: "ended", endReason });
  }

  /** Gives up a device. A lease on it ends; an attempt that was waiting for it gets another. */
  discard(device: Device, problem: string, endReason: EndReason = "device_died"): void {
    const attempt = this.holderOf(device);
    this.#remove(device, problem);
    if (!attempt) return;
    if (attempt.state === "granted") this.end(attempt, endReason);
    else if (attempt.devicesTried < MAX_DEVICES_PER_ATTEMPT) this.reserve(attempt, device.shape);
    else this.refuse(attempt, provisioningFailed(problem));
  }

  /** Gives up a device, and with it the attempt that was waiting for it. */
  fail(device: Device, refusal: Refusal): void {
    const attempt = this.holderOf(device);
    this.#remove(device, refusal.message);
    if (attempt) this.refuse(attempt, refusal);
  }

  holderOf({ holder }: Device): Attempt | undefined {
    return holder === undefined ? undefined : this.#store.attempts.get(holder);
  }

  #remove(device: Device, problem?: string): void {
    const nothingOfOurs = device.state === "planned" || isBorrowed(device);
    this.move(device, nothingOfOurs ? "removed" : "removing", { holder: undefined, problem });
  }

  #finish(attempt: Attempt): Attempt {
    const device = attempt.deviceId === undefined ? undefined : this.#store.devices.get(attempt.deviceId);
    if (device?.holder === attempt.key) {
      const reusable = driverFor(this.#world, device.shape.platform).reset !== undefined;
      if (reusable && device.state === "leased" && !isBorrowed(device))
        this.move(device, "resetting", { holder: undefined, reused: true });
      else this.#remove(device);
    }
    return this.record({ ...attempt, finishedAt: this.#world.clock.now() });
  }
}
