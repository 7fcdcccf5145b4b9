import type { Resolution } from "../../contract/allocator-protocol.ts";
import type { AllocatorConfig } from "../../contract/config.ts";
import { hasReason, messageOf, toProblem } from "../../contract/errors.ts";
import type { Refusal } from "../../contract/refusals.ts";
import { refusalOf } from "../../contract/refusals.ts";
import { PLATFORMS, type Platform, type ResolvedShape, sameUdid } from "../../contract/shape.ts";
import type { Borrowed, Drivers } from "../../drivers/driver.ts";
import { type Clock, withDeadline } from "../../system/async/clock.ts";
import { Part } from "../../system/part.ts";
import type { Monitor } from "../controllers/monitor.ts";
import { isManaged } from "../policy/capacity.ts";
import { listingFailed, takenRefusal } from "../policy/refusals.ts";
import type { AllocatorStore } from "../state/store.ts";

const LOOK_MS = 12_000;

type Uses = { store: AllocatorStore; monitor: Monitor; drivers: Drivers; clock: Clock; config: () => AllocatorConfig };

function refuse(reason: string, message: string, hint: string): Resolution {
  return { refusal: { reason, message, hint } };
}

/** Leases of devices that were booted by hand. A user names such a device by its UDID or serial. */
export class Lending extends Part<Uses> {
  async find(platform: Platform, udid: string): Promise<Resolution | Borrowed> {
    const managed = this.uses.store.devices.live().filter(isManaged);
    if (managed.some(({ id, access }) => sameUdid(udid, id) || sameUdid(udid, access?.id))) {
      const message = `${udid} is a managed device, and cannot be asked for by name.`;
      return refuse("managed_identity", message, "Ask for a model with --device.");
    }
    if (!this.#isAllowed(udid)) {
      const hint = "Ask for a model with --device, or have the host's owner add it to the setting unmanaged.allow.";
      return refuse("device_unavailable", `The host does not lend out ${udid}.`, hint);
    }
    try {
      const borrowed = await this.#look(platform, udid);
      const hint = "The host never boots a device that it does not manage. Ask the host's owner to boot it.";
      return borrowed ?? refuse("device_unavailable", `No ${platform} device ${udid} is running.`, hint);
    } catch (error) {
      if (hasReason(error, "device_unavailable")) return { refusal: toProblem(error) };
      return { refusal: refusalOf(listingFailed(`The host could not look for ${udid}: ${messageOf(error)}`)) };
    }
  }

  refusalIfTaken({ udid }: ResolvedShape): Refusal | undefined {
    const device = this.uses.store.devices.live().find(({ shape }) => shape.udid === udid);
    if (!device) return undefined;
    if (!device.withheld || device.holder !== undefined) return takenRefusal(`${udid} is leased.`, device.holder);
    const message = `${udid} is in maintenance. ${device.withheld.reason}`;
    return { reason: "device_unavailable", message, hint: "Ask the host's owner." };
  }

  async lendable(): Promise<ResolvedShape[]> {
    const { monitor, config } = this.uses;
    if (config().unmanaged.allow.length === 0) return [];
    await monitor.refreshForAdmission(["ios", "android"]);
    const { external } = monitor.occupancy();
    const looks = PLATFORMS.flatMap((platform) =>
      external[platform].filter(({ udid }) => this.#isAllowed(udid)).map(({ udid }) => this.#look(platform, udid)),
    );
    return (await Promise.all(looks)).flatMap((borrowed) => borrowed?.shape ?? []);
  }

  #isAllowed(udid: string): boolean {
    return this.uses.config().unmanaged.allow.some((allowed) => sameUdid(allowed, udid));
  }

  #look(platform: Platform, udid: string): Promise<Borrowed | undefined> {
    const { drivers, clock } = this.uses;
    const deadline = { ms: LOOK_MS, what: `Looking for ${udid}` };
    return withDeadline(clock, deadline, async (signal) => drivers[platform].borrow?.(udid, signal));
  }
}
