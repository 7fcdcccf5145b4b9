import type { AttemptRequest, Demand, PreviewRequest, Resolution } from "../../contract/allocator-protocol.ts";
import type { Attempt } from "../../contract/allocator-records.ts";
import type { Offer } from "../../contract/device.ts";
import type { Refusal } from "../../contract/refusals.ts";
import { refusalOf } from "../../contract/refusals.ts";
import type { ReservedRoom, SlotCounts } from "../../contract/reserved-slots.ts";
import { type Platform, type ResolvedShape, type ShapeRequest, sameResolvedShape } from "../../contract/shape.ts";
import { type Borrowed, lookalikesOf } from "../../drivers/driver.ts";
import type { Clock } from "../../system/async/clock.ts";
import { Part } from "../../system/part.ts";
import type { Reclaimer } from "../controllers/delete-device/reclaimer.ts";
import type { Monitor } from "../controllers/monitor.ts";
import type { Catalogs } from "../observe/catalogs.ts";
import type { DefaultSet, SeatLook } from "../observe/default-set.ts";
import type { Disk } from "../observe/disk.ts";
import type { PressureGauge } from "../observe/pressure.ts";
import {
  capacityRefusal,
  dimensionsOf,
  exhaustedDimension,
  isWarm,
  obtainableSlots,
  warmOfShape,
} from "../policy/capacity.ts";
import { listingFailed, noOffer, pressureRefusal } from "../policy/refusals.ts";
import { classOf } from "../policy/reservations.ts";
import {
  dueIn,
  type Room,
  refusalForRoom,
  refusalForSize,
  reservedRoomIn,
  roomIn,
  slotsOpenTo,
} from "../policy/room.ts";
import type { Ledger } from "../state/ledger.ts";
import type { Mode } from "../state/mode.ts";
import type { AllocatorStore } from "../state/store.ts";
import type { Lending } from "./lending.ts";

const PRESSURE_FRESH_MS = 1000;
const CLOSED_RETRY_AFTER_MS = 15_000;

/** What there is for a request: a shape to provide, a device to lend, or the simulators that a seat may get. */
type Found = Provided | SeatLook;
type Provided = Resolution | Borrowed;

type Uses = {
  store: AllocatorStore;
  ledger: Ledger;
  mode: Mode;
  catalogs: Catalogs;
  defaultSet: DefaultSet;
  disk: Disk;
  gauge: PressureGauge;
  monitor: Monitor;
  reclaimer: Reclaimer;
  lending: Lending;
  clock: Clock;
};

/** Decides whether a new attempt gets a device, and which. */
export class Admission extends Part<Uses> {
  /** Does all the slow reading that `decide` needs, so that `decide` fits in one transaction. */
  async look(request: Pick<AttemptRequest, "shape" | "seat">): Promise<Found> {
    const { defaultSet, gauge, monitor } = this.uses;
    const lookAtMachine = (): Promise<unknown> =>
      Promise.all([monitor.refreshForAdmission([request.shape.platform]), gauge.sample.refresh(PRESSURE_FRESH_MS)]);
    // A warm device is running already, so its grant adds no load and no device. The last listing will do for it.
    const hadWarm = this.#hasWarmFor(request);
    const [found] = await Promise.all([
      request.seat ? defaultSet.look() : this.resolve(request.shape),
      hadWarm ? undefined : lookAtMachine(),
    ]);
    // Another request may have taken the warm device meanwhile.
    if (hadWarm && !this.#hasWarmFor(request)) await lookAtMachine();
    return found;
  }

  /** As `look`, for devices that are wanted together. */
  async lookAtAll(shapes: ShapeRequest[]): Promise<Provided[]> {
    const { gauge, monitor } = this.uses;
    const [found] = await Promise.all([
      Promise.all(shapes.map((shape) => this.resolve(shape))),
      monitor.refreshForAdmission([...new Set(shapes.map(({ platform }) => platform))]),
      gauge.sample.refresh(PRESSURE_FRESH_MS),
    ]);
    return found;
  }

  async preview({ shapes, ...asker }: PreviewRequest): Promise<Refusal | undefined> {
    const refusal = this.refusalFor(asker, await this.lookAtAll(shapes));
    return refusal && this.uses.ledger.withDevicesByHand(refusal);
  }

  due(line: Demand[]): Demand[] {
    return this.#closedRefusal() ? [] : dueIn(this.#room(), this.#stillWaiting(line));
  }

  resolve(request: ShapeRequest): Promise<Resolution | Borrowed> {
    const { catalogs, lending } = this.uses;
    return request.udid === undefined ? catalogs.resolve(request) : lending.find(request.platform, request.udid);
  }

  /** Refuses the attempt or reserves a device for it, inside the caller's commit. */
  decide(attempt: Attempt, request: AttemptRequest, found: Found): Attempt {
    const { ledger } = this.uses;
    if (!("seen" in found)) return this.settle(attempt, found, this.refusalFor(request, [found]));
    const closed = this.#closedRefusal();
    return closed ? ledger.refuse(attempt, closed) : this.#decideForSeat(attempt, request, found);
  }

  /** Why the asker cannot have all of these devices now. */
  refusalFor({ lane, ahead = [] }: Pick<AttemptRequest, "lane" | "ahead">, found: Provided[]): Refusal | undefined {
    const { lending } = this.uses;
    const unresolved = this.#closedRefusal() ?? found.find((one) => "refusal" in one)?.refusal;
    if (unresolved) return unresolved;
    const shapes = found.flatMap((one) => ("shape" in one ? one.shape : []));
    const taken = shapes.map((shape) =>
      shape.udid === undefined ? this.#noSlot(shape.platform) : lending.refusalIfTaken(shape),
    );
    return (
      refusalForSize(this.uses.monitor.occupancy(), { lane, shapes }) ??
      taken.find(Boolean) ??
      refusalForRoom(this.#room(), { lane, shapes }, this.#stillWaiting(ahead)) ??
      this.#toCreate(shapes)
        .map((shape) => this.#cannotCreate(shape))
        .find(Boolean)
    );
  }

  /** Carries out what `refusalFor` has decided, inside the same commit. */
  settle(attempt: Attempt, found: Provided, refusal: Refusal | undefined): Attempt {
    const { store, ledger } = this.uses;
    if ("refusal" in found) return ledger.refuse(attempt, refusal ?? found.refusal);
    const { shape } = found;
    if (refusal) return ledger.refuse({ ...attempt, shape }, refusal);
    if ("access" in found) return ledger.lend(attempt, found);
    const candidates = warmOfShape(store.devices.live(), shape);
    return ledger.reserve(attempt, shape, candidates.find(({ state }) => state === "ready") ?? candidates[0]);
  }

  /** What `decide` would grant of the platform at this moment, by the same tests. */
  offerOf(platform: Platform): Offer {
    const { store, monitor, clock } = this.uses;
    const refusal = this.#closedRefusal() ?? this.#noSlot(platform);
    if (refusal) return refusal.reason === "simulator_capacity" ? { free: 0 } : noOffer(refusal);
    const slots = dimensionsOf(monitor.occupancy(), platform).map((limit) => obtainableSlots(limit, clock.now()));
    const cannotCreate = this.#cannotCreate({ platform });
    if (!cannotCreate) return { free: Math.min(...slots) };
    const warm = store.devices.live().filter((device) => isWarm(device) && device.shape.platform === platform);
    return warm.length > 0 ? { free: Math.min(warm.length, ...slots) } : noOffer(cannotCreate);
  }

  slotsOpenTo(className: string): SlotCounts {
    return slotsOpenTo(className, this.#room());
  }

  reservedRoom(): ReservedRoom | undefined {
    return reservedRoomIn(this.#room());
  }

  /** Adopting a simulator adds no load and takes no new slot, so only a limit of 0 refuses it. */
  #decideForSeat(
    attempt: Attempt,
    { lane, shape: asked, seat }: AttemptRequest,
    look: Extract<SeatLook, { seen: object }>,
  ): Attempt {
    const { ledger, defaultSet, gauge } = this.uses;
    const noSlot =
      this.#noSlot("ios", true) ??
      refusalForRoom(this.#room(), { lane, shapes: [{ platform: "ios", isForSeat: true }] }, []);
    if (noSlot?.reason === "simulators_disabled") return ledger.refuse(attempt, noSlot);
    const selection = defaultSet.select(look, {
      shape: { ...asked, platform: "ios" },
      exact: seat?.exact ?? false,
      avoid: seat?.avoid,
    });
    if ("refusal" in selection) return ledger.refuse(attempt, selection.refusal);

    const { shape, choice } = selection;
    if (choice.origin === "adopted" && seat?.mayAdopt === false) {
      const message = `${choice.simulatorName} is running, and the host has not yet checked whether a process is using it.`;
      return ledger.refuse(attempt, { reason: "simulator_capacity", message, hint: "Ask again", retryAfterMs: 1000 });
    }
    const pressure = gauge.pressureOn("demand");
    const cannotStart = choice.origin === "created" ? this.#cannotCreate(shape) : pressure && pressureRefusal(pressure);
    const refusal = choice.origin === "adopted" ? undefined : (noSlot ?? cannotStart);
    if (refusal) return ledger.refuse({ ...attempt, shape }, refusal);
    const lookalikes = lookalikesOf({ udid: shape.udid, name: choice.simulatorName }, look.seen.simulators);
    const { deviceType, osVersion, udid } = asked;
    const request = { deviceType, osVersion, exact: seat?.exact ?? false, avoid: seat?.avoid };
    return ledger.seat(attempt, shape, choice, { lookalikes, request: udid === undefined ? request : undefined });
  }

  /** The shapes for which no warm device is left, once those before them have theirs. */
  #toCreate(shapes: ResolvedShape[]): ResolvedShape[] {
    return shapes.filter((shape, index) => {
      const earlier = shapes.slice(0, index).filter((other) => sameResolvedShape(other, shape));
      return shape.udid === undefined && warmOfShape(this.uses.store.devices.live(), shape).length <= earlier.length;
    });
  }

  #room(): Room {
    const { store, monitor, clock } = this.uses;
    const lent = store.devices.live().flatMap(({ shape }) => shape.udid ?? []);
    const occupancy = monitor.occupancy();
    const uses = occupancy.devices.flatMap((device) => {
      const lane = this.uses.ledger.attemptOf(device)?.lane;
      return lane === undefined ? [] : { className: classOf(lane), platform: device.shape.platform };
    });
    return roomIn(occupancy, clock.now(), { lent, uses });
  }

  /** The caller may not have heard yet that a demand has been admitted, and it must not count twice. */
  #stillWaiting(line: Demand[]): Demand[] {
    const admitted = new Set(this.uses.store.attempts.live().map(({ lane }) => lane));
    return line.filter(({ lane }) => !admitted.has(lane));
  }

  #closedRefusal(): Refusal | undefined {
    const closedFor = this.uses.mode.closedFor();
    if (!closedFor) return undefined;
    const message = closedFor === "stop" ? "The host is stopping." : "The host is in maintenance.";
    return { reason: "service_restarting", message, hint: "Ask again shortly.", retryAfterMs: CLOSED_RETRY_AFTER_MS };
  }

  #hasWarmFor({ shape, seat }: Pick<AttemptRequest, "shape" | "seat">): boolean {
    const { store, catalogs } = this.uses;
    if (seat || shape.udid !== undefined) return false;
    const known = catalogs.resolveKnown(shape);
    return "shape" in known && warmOfShape(store.devices.live(), known.shape).length > 0;
  }

  #noSlot(platform: Platform, forSeat = false): Refusal | undefined {
    const { monitor, clock } = this.uses;
    if (!monitor.hasListed(platform)) {
      const message =
        monitor.troubleListing(platform) ?? `The host has not yet managed to list its ${platform} devices.`;
      return refusalOf(listingFailed(message));
    }
    const full = exhaustedDimension(monitor.occupancy(), platform, clock.now(), forSeat);
    return full && capacityRefusal(full);
  }

  #cannotCreate({ platform }: Pick<ResolvedShape, "platform">): Refusal | undefined {
    const { disk, gauge, reclaimer } = this.uses;
    // If space can be freed, the request is admitted. The disk is checked again just before the create.
    const diskLow = reclaimer.canFreeSpace() ? undefined : disk.refusalOf("device", platform);
    const pressure = gauge.pressureOn("demand");
    return diskLow ?? (pressure && pressureRefusal(pressure));
  }
}
