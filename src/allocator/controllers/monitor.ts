import type { Device } from "../../contract/allocator-records.ts";
import type { AllocatorConfig } from "../../contract/config.ts";
import type { ExternalDevice } from "../../contract/device.ts";
import { hasReason, messageOf, SimhostError } from "../../contract/errors.ts";
import type { Fault } from "../../contract/faults.ts";
import { PLATFORMS, type Platform } from "../../contract/shape.ts";
import { formatDuration } from "../../contract/text.ts";
import type { Driver, Drivers, Inventory } from "../../drivers/driver.ts";
import { type Clock, withDeadline } from "../../system/async/clock.ts";
import { Part } from "../../system/part.ts";
import { Observed } from "../observe/observed.ts";
import { isBorrowed, isInService, type Occupancy, perPlatform, withoutSeats } from "../policy/capacity.ts";
import type { Ledger } from "../state/ledger.ts";
import type { AllocatorStore } from "../state/store.ts";

const IDLE_INSPECT_EVERY_MS = 30_000;
const FRESH_FOR_ADMISSION_MS = 1000;
const ADMISSION_WAIT_MS = 3000;
/** Devices of the other platforms that were booted by hand take slots too, but a slow count of them is not waited for. */
const OTHER_PLATFORMS_WAIT_MS = 250;
const SLOW_LISTING_MS = 10_000;
/** The time alone could have passed while the machine slept, with no chance for the driver to reconnect. */
const OFFLINE_LISTINGS = 3;

/** The ids in a driver's root of which the ledger has no record that it can read. */
type Strangers = string[];

type Uses = { store: AllocatorStore; ledger: Ledger; drivers: Drivers; clock: Clock; config: () => AllocatorConfig };

/** Compares each platform's listing with the ledger: devices that died, that came back, and that are not ours. */
export class Monitor extends Part<Uses> {
  readonly #listings = perPlatform((platform) => {
    const { store, drivers, clock } = this.uses;
    const read = (): Promise<Strangers> => this.#inspect(drivers[platform]);
    return new Observed({ clock, read, onChange: (): void => store.changes.notify() });
  });
  readonly #bootTimes = new Map<Platform, Inventory["bootedAt"]>();
  /** When each device was first seen down. */
  readonly #downSince = new Map<string, number>();
  /** The devices that have been seen offline, and not running since. */
  readonly #offline = new Map<string, { since: number; listings: number }>();

  tick(): void {
    const { store, drivers } = this.uses;
    for (const platform of PLATFORMS) {
      const intervalMs = this.#intervalMs(drivers[platform]);
      // While hand-booted devices take slots, somebody may be waiting for them to go.
      const watched =
        store.devices.live().some(({ shape }) => shape.platform === platform) ||
        Boolean(store.external.get()?.[platform]?.length);
      void this.#listings[platform].refresh(watched ? intervalMs : Math.max(intervalMs, IDLE_INSPECT_EVERY_MS));
    }
  }

  async refreshForAdmission(asked: Platform[], maxAgeMs: number = FRESH_FOR_ADMISSION_MS): Promise<void> {
    const refresh = (platform: Platform): Promise<void> =>
      asked.includes(platform)
        ? this.#listings[platform].refreshWithin(maxAgeMs, ADMISSION_WAIT_MS)
        : this.#listings[platform].refreshUnlessSlow(maxAgeMs, OTHER_PLATFORMS_WAIT_MS);
    await Promise.all(PLATFORMS.map(refresh));
  }

  /** Whether the platform has been listed, and its folder is still there. Otherwise what else runs on it is unknown. */
  hasListed(platform: Platform): boolean {
    if (hasReason(this.#listings[platform].error, "folder_missing")) return false;
    return this.uses.store.external.get()?.[platform] !== undefined;
  }

  /**
   * Only a finished row is ever set aside, and a device's row is finished only by its removal. A device can come back
   * after that, so a listing must also show no trace of it. Throws if there is no such listing.
   */
  async isProvenRemoved(deviceId: string, platform: Platform): Promise<boolean> {
    if (!this.uses.store.devices.isSetAside(deviceId)) return false;
    const listing = this.#listings[platform];
    await listing.refresh(0);
    if (listing.error) throw new SimhostError("inventory_unavailable", messageOf(listing.error));
    return listing.value?.includes(deviceId) === false;
  }

  occupancy(): Occupancy {
    const { store, config } = this.uses;
    const { ios = [], android = [], web = [] } = store.external.get() ?? {};
    const devices = store.devices.live();
    return {
      limits: config().capacity,
      devices: devices.filter((device) => !isBorrowed(device)),
      external: { ios: withoutSeats(ios, devices), android, web },
    };
  }

  bootedByHand(): ExternalDevice[] {
    return Object.values(this.occupancy().external).flat();
  }

  warnings(): string[] {
    return PLATFORMS.flatMap((platform) => {
      const { value: strangers = [] } = this.#listings[platform];
      return strangers.map(
        (id) => `${id} is among the host's ${platform} devices, but has no record that can be read. It is left alone.`,
      );
    });
  }

  faults(): Fault[] {
    return PLATFORMS.flatMap((subject) => {
      const message = this.troubleListing(subject);
      return message ? [{ job: "listing devices", subject, message }] : [];
    });
  }

  troubleListing(platform: Platform): string | undefined {
    const { error, readingForMs } = this.#listings[platform];
    if (error && !hasReason(error, "platform_unavailable"))
      return `Listing ${platform} devices failed: ${messageOf(error)}`;
    if (readingForMs < SLOW_LISTING_MS) return undefined;
    return `Listing ${platform} devices has had no answer for ${formatDuration(readingForMs)}.`;
  }

  bootedAt({ id, shape }: Device): number | undefined {
    return this.#bootTimes.get(shape.platform)?.get(id);
  }

  #intervalMs({ timing }: Driver): number {
    const { intervalSeconds } = this.uses.config().health;
    return intervalSeconds === null ? timing.inspectEveryMs : intervalSeconds * 1000;
  }

  async #inspect(driver: Driver): Promise<Strangers> {
    const { store, clock } = this.uses;
    const before = store.devices.live().filter(({ shape }) => shape.platform === driver.platform);
    const deadline = { ms: driver.timing.callMs, what: `Listing ${driver.platform} devices` };
    const inventory = await withDeadline(clock, deadline, (signal) => driver.inspect(signal));

    this.#bootTimes.set(driver.platform, inventory.bootedAt);
    for (const device of before) this.#checkHealth(device, inventory, driver);
    for (const notes of [this.#offline, this.#downSince])
      for (const id of notes.keys()) if (!store.devices.findLive(id)) notes.delete(id);
    const expected = new Set(before.map(({ id }) => id));
    const unrecorded = [...inventory.devices.keys()].filter((id) => !expected.has(id) && !this.#recognize(id));
    const running = unrecorded.filter((id) => ["running", "offline"].includes(inventory.devices.get(id) ?? ""));
    // The listing may still show a simulator that we shut down meanwhile. One that we left running does count.
    const wereOurs = before.filter(({ id, seat }) => seat && !store.devices.get(id)?.seat?.leftRunning);
    const byHand = withoutSeats(inventory.external, [...wereOurs, ...store.devices.live()]);
    const external = [...byHand, ...running.map((id) => ({ udid: id, name: id, holders: [] }))];

    const known = store.external.get();
    if (JSON.stringify(external) !== JSON.stringify(known?.[driver.platform])) {
      store.commit(() => {
        store.external.set({ ...known, [driver.platform]: external });
        store.announce("capacity.changed");
      });
    }
    return unrecorded;
  }

  /** A device is dead only once two listings in a row show it stopped. A single listing may catch it between states. */
  #checkHealth(before: Device, { devices, external }: Inventory, driver: Driver): void {
    const { store, ledger, clock } = this.uses;
    const now = clock.monotonic();
    const stillLent = external.some(({ udid }) => udid === before.shape.udid);
    const health = devices.get(before.id) ?? (stillLent ? "running" : "stopped");
    const device = store.devices.get(before.id);
    const unchanged = device?.state === before.state && device.fence === before.fence;
    const downSince = this.#downSince.get(before.id) ?? now;
    this.#downSince.delete(before.id);
    const isJudged = unchanged && isInService(device) && !store.frozenDevices.get()?.includes(device.id);
    if (!isJudged || health === "running") return void this.#offline.delete(before.id);
    if (health === "offline") this.#noteOffline(device, now);
    if (health === "erased")
      store.commit(() => ledger.discard(device, "Something other than simhost erased it.", "device_erased"));
    if (health !== "stopped") return;
    if (now - downSince < this.#intervalMs(driver)) this.#downSince.set(device.id, downSince);
    else store.commit(() => ledger.discard(device, "It stopped running."));
  }

  /** The driver gets a while to bring the device back, and a restart of the device's system gets that long to finish. */
  #noteOffline(device: Device, now: number): void {
    const { store, ledger, config } = this.uses;
    const { since = now, listings = 0 } = this.#offline.get(device.id) ?? {};
    this.#offline.set(device.id, { since, listings: listings + 1 });
    if (listings + 1 < OFFLINE_LISTINGS || now - since < config().health.offlineSeconds * 1000) return;
    store.commit(() => ledger.discardOffline(device, `It was offline for ${formatDuration(now - since)}.`));
  }

  /** Whether the ledger knows a listed device. If its create took effect after we gave up on it, it is removed again. */
  #recognize(id: string): boolean {
    const { store, ledger } = this.uses;
    const device = store.devices.get(id);
    if (device?.state === "removed") {
      store.commit(() => ledger.move(device, "removing", { problem: "It appeared after its removal." }));
    }
    return device !== undefined;
  }
}
