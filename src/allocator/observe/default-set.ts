import type { Device } from "../../contract/allocator-records.ts";
import { hasReason, messageOf, toProblem } from "../../contract/errors.ts";
import type { Refusal } from "../../contract/refusals.ts";
import { refusalOf } from "../../contract/refusals.ts";
import type { SeatDriver, Simulator } from "../../drivers/driver.ts";
import { type Clock, withDeadline } from "../../system/async/clock.ts";
import type { NewId } from "../../system/ids.ts";
import { Part } from "../../system/part.ts";
import { isManaged } from "../policy/capacity.ts";
import { listingFailed } from "../policy/refusals.ts";
import { type SeatInventory, type SeatRequest, type Selection, selectSimulator } from "../policy/seat-selection.ts";
import type { AllocatorStore } from "../state/store.ts";
import type { Catalogs } from "./catalogs.ts";
import type { FailedSimulators } from "./failed-simulators.ts";

/** The CLI looks twice, to plan and then to acquire. Both looks must fit in the 20 seconds that a request may take. */
const LOOK_MS = 8000;

/** A look at the default device set, to be decided from later. */
export type SeatLook = { seen: Omit<SeatInventory, "reserved" | "unfit"> } | { refusal: Refusal };

type Uses = {
  store: AllocatorStore;
  catalogs: Catalogs;
  failedSimulators: FailedSimulators;
  seats: SeatDriver;
  clock: Clock;
  newId: NewId;
};

/** The simulators that Xcode sees, and that seats lease. */
export class DefaultSet extends Part<Uses> {
  /** The UDIDs that `tidy` is deleting now. No seat may get one of them. */
  readonly beingDeleted = new Set<string>();

  async look(): Promise<SeatLook> {
    try {
      const [catalog, simulators] = await Promise.all([this.uses.catalogs.recent("ios", LOOK_MS), this.#list()]);
      return catalog.problem ? { refusal: refusalOf(catalog.problem) } : { seen: { catalog, simulators } };
    } catch (error) {
      if (hasReason(error, "platform_unavailable")) return { refusal: toProblem(error) };
      return { refusal: refusalOf(listingFailed(`The host could not list the simulators: ${messageOf(error)}`)) };
    }
  }

  /**
   * The choice depends on what is reserved at this instant, so call it in the commit that acts on it. The reservation
   * that the choice would replace does not count.
   */
  select(look: SeatLook, request: SeatRequest, replaced?: Device): Selection {
    if ("refusal" in look) return look;
    const simulators = look.seen.simulators.filter(({ udid }) => !this.beingDeleted.has(udid));
    const newName = this.uses.newId("simhost");
    const unfit = this.uses.failedSimulators.unfit();
    const reserved = this.reserved().filter(({ id }) => id !== replaced?.id);
    return selectSimulator({ ...look.seen, simulators, reserved, unfit }, request, newName);
  }

  reserved(): Device[] {
    return this.uses.store.devices.live().filter((device) => !isManaged(device));
  }

  find(udid: string): Promise<Simulator | undefined> {
    const { clock, seats } = this.uses;
    return withDeadline(clock, { ms: LOOK_MS, what: "simctl's listing" }, (signal) => seats.find(udid, signal));
  }

  #list(): Promise<Simulator[]> {
    const { clock, seats } = this.uses;
    return withDeadline(clock, { ms: LOOK_MS, what: "simctl's listing" }, (signal) => seats.list(signal));
  }
}
