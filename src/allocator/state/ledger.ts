import {
  type Attempt,
  type Device,
  type DeviceState,
  type EndReason,
  isWithheldIdle,
} from "../../contract/allocator-records.ts";
import type { ExternalDevice } from "../../contract/device.ts";
import { isCuredByWaiting, type Refusal } from "../../contract/refusals.ts";
import type { SeatChoice } from "../../contract/seats.ts";
import type { ResolvedShape } from "../../contract/shape.ts";
import type { Borrowed, Drivers } from "../../drivers/driver.ts";
import type { Clock } from "../../system/async/clock.ts";
import type { NewId } from "../../system/ids.ts";
import { Part } from "../../system/part.ts";
import { isBorrowed, MAX_NAMED_BLOCKERS, withoutSeats } from "../policy/capacity.ts";
import { provisioningFailed } from "../policy/refusals.ts";
import type { AllocatorStore } from "./store.ts";

const MAX_DEVICES_PER_ATTEMPT = 3;

type SeatNotes = Pick<NonNullable<Device["seat"]>, "lookalikes" | "request">;

type Uses = { store: AllocatorStore; drivers: Drivers; clock: Clock; newId: NewId };

/** Every change to attempts and devices, with its event. Each method runs inside the caller's commit. */
export class Ledger extends Part<Uses> {
  record(attempt: Attempt): Attempt {
    const reason = attempt.endReason ?? attempt.refusal?.reason;
    this.uses.store.announce(`attempt.${attempt.state}`, { attemptKey: attempt.key, reason });
    return this.uses.store.attempts.put(attempt);
  }

  move(device: Device, state: DeviceState, changes: Partial<Device> = {}): Device {
    const now = this.uses.clock.now();
    const moved = this.uses.store.devices.put({
      ...device,
      ...changes,
      state,
      since: now,
      fence: state === "claiming" ? device.fence + 1 : device.fence,
      finishedAt: state === "removed" ? now : undefined,
    });
    this.#note(isWithheldIdle(moved) ? "device.withheld" : `device.${state}`, moved, moved.problem);
    return moved;
  }

  plan(shape: ResolvedShape, holder?: string, changes: Partial<Device> = {}): Device {
    const id = this.uses.newId(shape.platform);
    return this.move(
      { id, shape, holder, state: "planned", since: 0, fence: 0, reused: false, unsettled: false },
      "planned",
      changes,
    );
  }

  /** Reserves a warm device for the attempt, or plans a new one. Either is validated before the grant. */
  reserve(attempt: Attempt, shape: ResolvedShape, warm?: Device, changes: Partial<Device> = {}): Attempt {
    const holder = attempt.key;
    const recheck = this.#isReusable(shape) ? "claiming" : "validating";
    // A warm device that is not ready yet has its validation ahead of it, so it needs no second one.
    const device = !warm
      ? this.plan(shape, holder, changes)
      : warm.state === "ready"
        ? this.move(warm, recheck, { holder })
        : this.uses.store.devices.put({ ...warm, holder });
    return this.record({
      ...attempt,
      state: "pending",
      shape,
      deviceId: device.id,
      devicesTried: attempt.devicesTried + 1,
    });
  }

  /** Reserves a device that was booted by hand. It only needs a claim, and no other device may stand in for it. */
  lend(attempt: Attempt, { shape, access }: Borrowed): Attempt {
    const { id } = this.move(this.plan(shape, attempt.key), "claiming", { access });
    return this.record({ ...attempt, shape, deviceId: id, devicesTried: MAX_DEVICES_PER_ATTEMPT });
  }

  /** Reserves a simulator of the default set. `discard` puts no other in its place. An adopted one only needs a claim. */
  seat(attempt: Attempt, shape: ResolvedShape, choice: SeatChoice, notes: SeatNotes): Attempt {
    const planned = this.plan(shape, attempt.key, { seat: { ...choice, ...notes, started: false } });
    if (choice.origin === "adopted")
      this.move(planned, "claiming", { access: this.uses.drivers.ios.seats.accessTo(shape.udid ?? "") });
    return this.record({
      ...attempt,
      shape,
      seat: choice,
      deviceId: planned.id,
      devicesTried: MAX_DEVICES_PER_ATTEMPT,
    });
  }

  /** A validated device goes to the attempt that reserved it, or else into the warm pool. */
  publish(device: Device): void {
    const attempt = this.attemptOf(device);
    this.move(device, attempt ? "leased" : device.withheld ? "quarantined" : "ready", {
      seat: device.seat && { ...device.seat, started: true },
    });
    if (attempt) this.record({ ...attempt, state: "granted", shape: device.shape, access: device.access });
  }

  refuse(attempt: Attempt, refusal: Refusal): Attempt {
    return this.#finish({ ...attempt, state: "refused", refusal: this.withDevicesByHand(refusal) });
  }

  /** A user who has to wait is told of the devices that were booted by hand, since the host never shuts those down. */
  withDevicesByHand(refusal: Refusal): Refusal {
    const { external, devices } = this.uses.store;
    if (!isCuredByWaiting(refusal)) return refusal;
    const all = withoutSeats(Object.values(external.get() ?? {}).flat(), devices.live());
    const inTheWay = refusal.external ?? (refusal.pressure ? all : []);
    const others = all.filter(({ udid }) => !inTheWay.some((device) => device.udid === udid));
    const byHand = {
      external: [...inTheWay, ...others].slice(0, MAX_NAMED_BLOCKERS),
      bystanders: others.map(({ udid }) => udid),
    };
    return { ...refusal, ...byHand };
  }

  end(attempt: Attempt, endReason: EndReason): Attempt {
    return this.#finish({ ...attempt, state: "ended", endReason });
  }

  /** Gives up a device. A lease on it ends; an attempt that was waiting for it gets another. */
  discard(device: Device, problem: string, endReason: EndReason = "device_died"): void {
    const attempt = this.attemptOf(device);
    this.#remove(device, problem);
    if (!attempt) return;
    if (attempt.state === "granted") this.end(attempt, endReason);
    else if (attempt.devicesTried < MAX_DEVICES_PER_ATTEMPT) this.reserve(attempt, device.shape);
    else this.refuse(attempt, provisioningFailed(problem));
  }

  /** Like `discard`, for a device that still runs but cannot be reached. */
  discardOffline(device: Device, problem: string): void {
    const attempt = this.attemptOf(device);
    if (attempt?.state === "granted") this.uses.store.attempts.put({ ...attempt, wentOffline: true });
    this.discard(device, problem);
  }

  /** Gives up a device whose boot failed, and plans a cold one in its place. Returns false if no try is left. */
  retryCold(device: Device, problem: string): boolean {
    const attempt = this.attemptOf(device);
    if (device.cold || (attempt?.devicesTried ?? 0) >= MAX_DEVICES_PER_ATTEMPT) return false;
    const { shape, reused, withheld, replaces } = device;
    this.#remove({ ...device, replaces: undefined }, problem);
    if (attempt) this.reserve(attempt, shape, undefined, { cold: true });
    else this.plan(shape, undefined, { cold: true, reused, withheld, replaces });
    return true;
  }

  /** Gives up a device, and with it the attempt that was waiting for it. */
  fail(device: Device, refusal: Refusal): void {
    const attempt = this.attemptOf(device);
    this.#remove(device, refusal.message);
    if (attempt) this.refuse(attempt, refusal);
  }

  /** Gives up a seat's simulator without a shutdown. It counts as booted by hand at once, so its slot never looks free. */
  leaveRunning(device: Device, reason: string): void {
    const { store } = this.uses;
    const { id, shape, access, seat } = device;
    if (!seat || !shape.udid) return;
    const byHand = { udid: shape.udid, name: seat.simulatorName, holders: [], lookalikes: seat.lookalikes };
    store.external.set({ ...store.external.get(), ios: [...this.#byHandBut(shape.udid), byHand] });
    store.announce("device.left_running", { device: { id, shape, access }, attemptKey: seat.lastHolder, reason });
    this.move(device, "removed", { unsettled: false, problem: undefined, seat: { ...seat, leftRunning: reason } });
  }

  /** An adopted simulator is still in the last count of those booted by hand, and leaves it with its shutdown. */
  noteRemoved(device: Device): void {
    const { store } = this.uses;
    const known = store.external.get();
    if (device.seat?.started && known?.ios) store.external.set({ ...known, ios: this.#byHandBut(device.shape.udid) });
    this.move(device, "removed", { unsettled: false });
  }

  #byHandBut(udid: string | undefined): ExternalDevice[] {
    return (this.uses.store.external.get()?.ios ?? []).filter((one) => one.udid !== udid);
  }

  /** Stops granting a device. Its holder keeps it and is told. An attempt that is still waiting for it gets another. */
  withhold(device: Device, reason: string): void {
    const attempt = this.attemptOf(device);
    const withheld = {
      reason,
      since: this.uses.clock.now(),
      used: device.withheld?.used ?? device.state === "leased",
    };
    if (attempt?.state === "granted") {
      this.#note("device.maintenance", this.uses.store.devices.put({ ...device, withheld }), reason);
      this.record({ ...attempt, withheldReason: reason });
    } else if (device.state === "ready" || device.state === "quarantined") {
      this.#note("device.maintenance", this.move(device, "quarantined", { withheld }), reason);
    } else this.discard(device, `An update may have disturbed it: ${reason}`);
  }

  /** Undoes `withhold`. An idle device that was leased before is not clean, so it is treated like a released one. */
  reinstate(device: Device): void {
    const attempt = this.attemptOf(device);
    const proven = this.uses.store.devices.put({ ...device, withheld: undefined, replaces: undefined });
    this.#note("device.proven", proven);
    if (attempt) this.record({ ...attempt, withheldReason: undefined });
    else if (device.withheld?.used) this.#giveBack(proven, true);
    else if (device.state === "quarantined") this.move(proven, "claiming");
  }

  /** The successor counts as reused, which keeps it for the next request even if no warm shape asks for it. */
  replace(device: Device): Device {
    this.#remove(device, "It is being replaced.");
    const withheld = {
      reason: "It replaces another device, and has not passed the continuity gate yet.",
      since: this.uses.clock.now(),
      used: false,
    };
    return this.plan(device.shape, undefined, { withheld, replaces: device.id, reused: true });
  }

  attemptOf({ holder }: Device): Attempt | undefined {
    return holder === undefined ? undefined : this.uses.store.attempts.get(holder);
  }

  #note(type: string, { id, shape, access, holder }: Device, reason?: string): void {
    this.uses.store.announce(type, { device: { id, shape, access }, attemptKey: holder, reason });
  }

  /** A borrowed device is not ours to remove, and its record is all that keeps it withheld. */
  #remove(device: Device, problem?: string): void {
    if (isBorrowed(device) && device.withheld) return void this.move(device, "quarantined", { holder: undefined });
    const neverStarted = device.seat && !device.seat.started && !device.unsettled;
    const nothingOfOurs = device.state === "planned" || isBorrowed(device) || neverStarted;
    const seat = device.seat && { ...device.seat, lastHolder: device.holder ?? device.seat.lastHolder };
    this.move(device, nothingOfOurs ? "removed" : "removing", {
      holder: undefined,
      withheld: undefined,
      seat,
      problem,
    });
  }

  #giveBack(device: Device, wasLeased: boolean): void {
    if (device.seat) this.#remove(device);
    else if (wasLeased && device.withheld) this.move(device, "quarantined", { holder: undefined });
    else if (wasLeased && this.#isReusable(device.shape) && !isBorrowed(device))
      this.move(device, "resetting", { holder: undefined, reused: true });
    else this.#remove(device);
  }

  #isReusable({ platform }: ResolvedShape): boolean {
    return this.uses.drivers[platform].reset !== undefined;
  }

  #finish(attempt: Attempt): Attempt {
    const device = attempt.deviceId === undefined ? undefined : this.uses.store.devices.get(attempt.deviceId);
    if (device?.holder === attempt.key) this.#giveBack(device, device.state === "leased");
    return this.record({ ...attempt, finishedAt: this.uses.clock.now() });
  }
}
