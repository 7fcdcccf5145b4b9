/** What room is left for a request once those who come first have had theirs. Pure functions, like the rest of the ledger. */

import type { Demand } from "../../contract/allocator-protocol.ts";
import type { Refusal } from "../../contract/refusals.ts";
import { openAmong, type ReservedRoom, type SlotCounts } from "../../contract/reserved-slots.ts";
import { PLATFORMS, type Platform, sameUdid } from "../../contract/shape.ts";
import { describeReservation, patternsIn, type Reservation } from "../../contract/sharing.ts";
import {
  capacityRefusal,
  type Dimension,
  dimensionsOf,
  limitsOn,
  type Occupancy,
  obtainableSlots,
  perPlatform,
} from "./capacity.ts";
import { takenRefusal } from "./refusals.ts";
import { classOf, emptySlots, type Use } from "./reservations.ts";

type Wanted = Demand["shapes"][number] & { isForSeat?: boolean };
type Asking = Omit<Demand, "shapes"> & { shapes: Wanted[] };

export type Room = {
  occupancy: Occupancy;
  /** By the setting of each limit. */
  free: Record<string, number>;
  /** The devices that were booted by hand, and are spoken for. They take no slot. */
  lent: string[];
  uses: Use[];
};

/** What stops a demand: a limit, perhaps because of the slots that are `kept` under it, or a lent device that is taken. */
type Shortage = { limit: Dimension; kept?: Reservation[] } | { udid: string };

export function roomIn(occupancy: Occupancy, now: number, taken: Pick<Room, "lent" | "uses">): Room {
  const limits = PLATFORMS.flatMap((platform) => dimensionsOf(occupancy, platform));
  const free = Object.fromEntries(limits.map((limit) => [limit.setting, obtainableSlots(limit, now)]));
  return { occupancy, free, ...taken };
}

/** The empty reserved slots under a limit. One that is for any platform counts toward the host's total only. */
function keptUnder({ setting }: Dimension, platform: Platform, empty: Reservation[]): Reservation[] {
  return setting === "capacity.running" ? empty : empty.filter((slot) => slot.platform === platform);
}

/** How many more devices a class could get, on each platform and in all, without the slots that are reserved for others. */
export function slotsOpenTo(className: string, { occupancy, free, uses }: Room): SlotCounts {
  const { reserved } = occupancy.limits;
  const before = emptySlots(reserved, uses);
  const emptyAfterFillingItsOwn = (platforms: readonly Platform[]): Reservation[] =>
    emptySlots(reserved, [...uses, ...platforms.flatMap((platform) => before.map(() => ({ className, platform })))]);
  const openUnder = (limit: Dimension, platform: Platform, after: Reservation[]): number => {
    const [slots, forOthers] = [free[limit.setting] ?? 0, keptUnder(limit, platform, after).length];
    return openAmong(slots, { own: keptUnder(limit, platform, before).length - forOthers, forOthers });
  };
  const byPlatform = perPlatform((platform) => {
    const after = emptyAfterFillingItsOwn([platform]);
    return Math.min(...dimensionsOf(occupancy, platform).map((limit) => openUnder(limit, platform, after)));
  });
  const [, , wholeHost] = dimensionsOf(occupancy, "web");
  return { ...byPlatform, all: openUnder(wholeHost, "web", emptyAfterFillingItsOwn(PLATFORMS)) };
}

/** Undefined while no reserved slot is empty. */
export function reservedRoomIn({ occupancy, free, uses }: Room): ReservedRoom | undefined {
  const byEntry = Map.groupBy(emptySlots(occupancy.limits.reserved, uses), (entry) => entry);
  if (byEntry.size === 0) return undefined;
  const freeOn = (platform: Platform): number => {
    const [running, managed] = dimensionsOf(occupancy, platform);
    return Math.min(free[running.setting] ?? 0, free[managed.setting] ?? 0);
  };
  return {
    free: { ...perPlatform(freeOn), all: free["capacity.running"] ?? 0 },
    empty: [...byEntry].map(([{ users, platform }, slots]) => ({
      users: patternsIn(users),
      platform,
      count: slots.length,
    })),
  };
}

function takeOne(room: Room, className: string, { platform, udid, isForSeat = false }: Wanted): Room | Shortage {
  if (udid !== undefined)
    return room.lent.some((other) => sameUdid(other, udid)) ? { udid } : { ...room, lent: [...room.lent, udid] };
  const limits = limitsOn(room.occupancy, platform, isForSeat);
  const freeIn = ({ setting }: Dimension): number => room.free[setting] ?? 0;
  const limit = limits.findLast((one) => freeIn(one) < 1);
  if (limit) return { limit };
  const { reserved } = room.occupancy.limits;
  const uses = [...room.uses, { className, platform }];
  const [before, after] = [emptySlots(reserved, room.uses), emptySlots(reserved, uses)];
  for (const one of limits) {
    const kept = keptUnder(one, platform, after);
    const fillsItsOwn = kept.length < keptUnder(one, platform, before).length;
    if (!fillsItsOwn && freeIn(one) <= kept.length) return { limit: one, kept };
  }
  const less = Object.fromEntries(limits.map((one) => [one.setting, freeIn(one) - 1]));
  return { ...room, uses, free: { ...room.free, ...less } };
}

/** A group that does not fit yet still takes what there is, or single requests would take each slot as it came free. */
function take(before: Room, { lane, shapes }: Asking): { room: Room; shortage?: Shortage } {
  let [room, shortage]: [Room, Shortage | undefined] = [before, undefined];
  for (const shape of shapes) {
    const after = takeOne(room, classOf(lane), shape);
    if ("free" in after) room = after;
    else shortage ??= after;
  }
  return { room, shortage };
}

/** The demands of the line that may be admitted now, in any order. */
export function dueIn(room: Room, line: readonly Demand[]): Demand[] {
  const due: Demand[] = [];
  let left = room;
  for (const demand of line) {
    const taken = take(left, demand);
    left = taken.room;
    if (taken.shortage) continue;
    due.push(demand);
    if (demand.isOverdue) break;
  }
  return due;
}

function behindOthers({ occupancy }: Room, { shapes: [first] }: Demand): Refusal {
  if (!first || first.udid !== undefined) return takenRefusal("That device goes to somebody who has waited longer.");
  const [, , wholeHost] = dimensionsOf(occupancy, first.platform);
  const message = "The free slots go to those who are ahead in the line.";
  return { ...capacityRefusal(wholeHost), message, hint: "Ask again later" };
}

function refusalOf(shortage: Shortage, { shapes }: Asking): Refusal {
  if ("udid" in shortage) return takenRefusal(`${shortage.udid} is leased.`);
  const { limit, kept } = shortage;
  const tooFew = `Too few slots are free for all ${shapes.length} devices (${limit.setting}).`;
  if (!kept) return { ...capacityRefusal(limit), ...(shapes.length > 1 && { message: tooFew }) };
  const rules = [...new Set(kept)].map(describeReservation).join(", and ");
  const message = `The free slots are reserved for other users: capacity.reserved keeps ${rules}.`;
  return { ...capacityRefusal(limit), message };
}

/** Why a group would not fit even on an empty host. */
export function refusalForSize({ limits }: Occupancy, demand: Demand): Refusal | undefined {
  if (demand.shapes.length < 2) return undefined;
  const emptyHost = { limits, devices: [], external: perPlatform(() => []) };
  const { shortage } = take(roomIn(emptyHost, 0, { lent: [], uses: [] }), demand);
  if (!shortage || "udid" in shortage) return undefined;
  const { limit, kept = [] } = shortage;
  if (limit.limit === 0) return capacityRefusal(limit);
  const reserved = kept.length > 0 ? `, and capacity.reserved keeps ${kept.length} of those for other users` : "";
  return {
    reason: "group_too_large",
    message: `These ${demand.shapes.length} devices can never run together: ${limit.setting} is ${limit.limit}${reserved}.`,
    hint: "Ask for fewer, or ask the host's owner to change that setting.",
  };
}

/** Why the demand has to wait, if it does. */
export function refusalForRoom(room: Room, demand: Asking, ahead: readonly Demand[]): Refusal | undefined {
  const { shortage } = take(room, demand);
  if (shortage) return refusalOf(shortage, demand);
  return dueIn(room, [...ahead, demand]).includes(demand) ? undefined : behindOthers(room, demand);
}
