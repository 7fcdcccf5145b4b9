/** What the waits ask of the allocator, as pure functions of the recorded waits and leases. */

import type { Demand } from "../../../contract/allocator-protocol.ts";
import { isOverdue, memberLaneOf } from "../../../contract/turns.ts";
import { type LeaseRecord, laneKeyOf, type WaitRecord } from "../../state/records.ts";

/** A wait, or a request that would become one. */
export type Place = Pick<WaitRecord, "ownerUserId" | "inSeat" | "lane" | "shapes" | "isGroup" | "arrival" | "rank">;

/** The waits to which a free slot would be of any use. The others hold up nobody. */
export function ableToUseSlot(waits: readonly WaitRecord[], leases: readonly LeaseRecord[]): WaitRecord[] {
  const taken = new Set(leases.flatMap((lease) => [laneKeyOf(lease), laneKeyOf({ ...lease, ...lease.group })]));
  const isLaneTaken = ({ ownerUserId, lane, shapes, isGroup }: WaitRecord): boolean =>
    [lane, ...(isGroup ? shapes : []).map((_, index) => memberLaneOf(lane, index))].some((one) =>
      taken.has(laneKeyOf({ ownerUserId, lane: one })),
    );
  return waits.filter(
    (wait) => !wait.isLapsed && !isLaneTaken(wait) && wait.refusal.reason !== "inventory_unavailable",
  );
}

/** The lane by which the allocator knows the place. */
export function demandLaneOf(place: Place): string {
  return laneKeyOf({ ...place, lane: place.isGroup ? memberLaneOf(place.lane, 0) : place.lane });
}

export function demandOf(wait: WaitRecord, mayBeOverdue: boolean): Demand {
  const shapes = wait.shapes.map(({ platform, udid }) => ({ platform, udid }));
  return { lane: demandLaneOf(wait), shapes, isOverdue: mayBeOverdue && isOverdue(wait) };
}
