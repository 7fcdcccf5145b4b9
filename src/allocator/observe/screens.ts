import { type Device, isWithheldIdle } from "../../contract/allocator-records.ts";
import { noSuchDevice, SimhostError } from "../../contract/errors.ts";
import type { Drivers } from "../../drivers/driver.ts";
import { type Clock, withDeadline } from "../../system/async/clock.ts";
import { Part } from "../../system/part.ts";
import { isInService } from "../policy/capacity.ts";
import type { AllocatorStore } from "../state/store.ts";
import { Observed } from "./observed.ts";

const FRESH_MS = 2000;
/** What fits in one local message. */
const MAX_BYTES = 10 * 2 ** 20;
const TAKE_MS = 10_000;

type Uses = { store: AllocatorStore; drivers: Drivers; clock: Clock };

/** Pictures of devices' screens, taken by the drivers so that no lease notices. All who watch share one picture. */
export class Screens extends Part<Uses> {
  /** By device and activation number, so that a reused device never shows the screen of its previous lease. */
  readonly #pictures = new Map<string, Observed<Buffer>>();

  async of(deviceId: string, maxAgeMs: number = FRESH_MS): Promise<Buffer> {
    const { store, drivers, clock } = this.uses;
    const keyOf = ({ id, fence: activation }: Device): string => `${id}/${activation}`;
    const running = store.devices.live().filter((device) => isInService(device) || isWithheldIdle(device));
    for (const key of this.#pictures.keys())
      if (!running.some((device) => keyOf(device) === key)) this.#pictures.delete(key);
    const device = running.find(({ id }) => id === deviceId);
    const access = device?.access;
    if (!access) throw noSuchDevice();

    const read = (): Promise<Buffer> =>
      withDeadline(clock, { ms: TAKE_MS, what: "Taking a screenshot" }, (signal) =>
        drivers[access.platform].screenshot(access, signal),
      );
    const picture = this.#pictures.get(keyOf(device)) ?? new Observed({ clock, read });
    this.#pictures.set(keyOf(device), picture);
    await picture.refresh(maxAgeMs);
    if (picture.error || !picture.value || picture.value.length > MAX_BYTES)
      throw new SimhostError("screen_unavailable", "The host could not take a picture of the device's screen.");
    return picture.value;
  }
}
