import type { Device, DeviceState } from "../../contract/allocator-records.ts";
import type { Loops } from "../../system/async/loops.ts";
import { Part } from "../../system/part.ts";
import { isInService } from "../policy/capacity.ts";
import type { Mode } from "../state/mode.ts";
import type { AllocatorStore } from "../state/store.ts";
import type { Remover } from "./delete-device/remover.ts";
import type { SeatStarter } from "./start-device/seat-starter.ts";
import type { Starter } from "./start-device/starter.ts";
import type { Steps } from "./steps.ts";

const RETRY_WAIT_MS = 25_000;

type Uses = {
  store: AllocatorStore;
  mode: Mode;
  steps: Steps;
  starter: Starter;
  seatStarter: SeatStarter;
  remover: Remover;
  loops: Loops;
};

/** Carries each device toward its next state. It reads only the record, so recovery is no special case. */
export class Lifecycle extends Part<Uses> {
  readonly #nextStep: Record<DeviceState, (device: Device) => void> = {
    planned: (device) => this.uses.starter.makeRoomAndCreate(device),
    // No call is under way, so we crashed during the create and cannot know how far it got.
    creating: (device) => this.uses.starter.giveUp(device, "Its creation was interrupted."),
    booting: (device) => this.uses.starter.boot(device),
    claiming: () => undefined,
    validating: (device) => this.uses.starter.validate(device),
    ready: () => undefined,
    leased: () => undefined,
    resetting: (device) => this.uses.starter.reset(device),
    removing: (device) => this.uses.remover.remove(device),
    quarantined: (device) => (device.withheld ? undefined : this.uses.remover.remove(device)),
    removed: () => undefined,
  };

  advance(): void {
    const { store, mode, steps, seatStarter, loops } = this.uses;
    // The devices that somebody is waiting for boot first.
    const devices = store.devices
      .live()
      .filter((device) => !isInService(device) || steps.isRunning(device.id))
      .sort((a, b) => Number(a.holder === undefined) - Number(b.holder === undefined));
    steps.forgetRemoved();
    loops.each("taking a device's next step", devices, ({ id }) => {
      const device = store.devices.get(id);
      if (!device || !steps.isDue(id) || mode.isFrozen(id)) return;
      // Maintenance leaves seats alone.
      if (!device.seat && mode.isDrained()) return;
      if (steps.isRunning(id)) steps.abortIfOutdated(device);
      else if (!device.seat || !seatStarter.handleStuck(device)) this.#nextStep[device.state](device);
    });
  }

  /** Tries a quarantined device's removal now, and returns the device as that left it. */
  async retryRemoval(deviceId: string, signal: AbortSignal): Promise<Device> {
    const { store, steps, remover } = this.uses;
    const before = remover.retry(deviceId);
    this.advance();
    await store.changes.until(() => !steps.isRunning(deviceId), RETRY_WAIT_MS, signal);
    return store.devices.get(deviceId) ?? before;
  }

  /** No managed device has a step under way or to come, except the retries of quarantined devices. */
  isSettled(): boolean {
    const { store, steps } = this.uses;
    return (
      steps.busyDevices().every(({ seat }) => seat) &&
      store.devices.live().every((device) => device.seat || isInService(device) || device.state === "quarantined")
    );
  }
}
