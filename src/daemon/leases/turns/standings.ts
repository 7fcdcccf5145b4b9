import type { Demand } from "../../../contract/allocator-protocol.ts";
import type { Wait } from "../../../contract/api.ts";
import type { HostConfig } from "../../../contract/config.ts";
import { Limits } from "../../../contract/limits.ts";
import { inOrder, waitView, withinAllowance } from "../../../contract/turns.ts";
import { Part } from "../../../system/part.ts";
import { type LeaseRecord, laneKeyOf, type WaitRecord } from "../../state/records.ts";
import type { DaemonStore } from "../../state/store.ts";
import { ableToUseSlot, demandOf, type Place } from "./line.ts";

const NEWEST = Number.MAX_SAFE_INTEGER;

/** Where each wait and each request stands at this moment. It only reads. */
export class Standings extends Part<{ store: DaemonStore; config: () => HostConfig }> {
  /** The wait that has this ticket, until it is spent. */
  waitOf(ticket: string | undefined): WaitRecord | undefined {
    return this.uses.store.waits.findLive(ticket);
  }

  /** A lane has one wait at most. */
  waitIn(lane: Pick<Place, "ownerUserId" | "lane">): WaitRecord | undefined {
    return this.uses.store.waits.live().find((wait) => laneKeyOf(wait) === laneKeyOf(lane));
  }

  placeOf({ ticket, ownerUserId, inSeat, lane, request, group }: LeaseRecord): Place {
    const { arrival = NEWEST, rank = NEWEST } = this.waitOf(ticket) ?? {};
    const wanted = group ? { lane: group.lane, shapes: group.shapes, isGroup: true } : { lane, shapes: [request] };
    return { ownerUserId, inSeat, ...wanted, arrival, rank };
  }

  /** The waits that would take a slot now, the first to be served first. */
  line(): WaitRecord[] {
    const held = this.#held();
    const byUser = Map.groupBy(ableToUseSlot(this.uses.store.waits.live(), held), ({ ownerUserId }) => ownerUserId);
    const allowed = [...byUser].flatMap(([ownerUserId, own]) => {
      const limits = new Limits(this.uses.config(), { ownerUserId });
      const counted = held.filter((lease) => lease.ownerUserId === ownerUserId && limits.counts(lease));
      return withinAllowance(own, limits.maxLeases - counted.length);
    });
    return inOrder(allowed);
  }

  /** The line, and then the waits that something other than a slot holds up. */
  view(): Wait[] {
    const stillAsking = this.uses.store.waits.live().filter(({ isLapsed }) => !isLapsed);
    return [...new Set([...this.line(), ...stillAsking])].map(waitView);
  }

  aheadOf(place: Place): WaitRecord[] {
    const others = this.#othersInLine(place);
    const order = inOrder([...others, place]);
    return order.slice(0, order.indexOf(place)) as WaitRecord[];
  }

  /** What the allocator must leave room for. A request that takes no turn is the newest of all, and seats are outside the turns. */
  demandsBefore(lease: LeaseRecord): Demand[] | undefined {
    if (lease.seat || this.uses.store.waits.live().length === 0) return undefined;
    const place = this.placeOf(lease);
    const ahead = lease.takesTurns ? this.aheadOf(place) : this.#othersInLine(place);
    return ahead.map((wait) => demandOf(wait, lease.ticket !== undefined));
  }

  /** How many leases the request's user would have with it, counting that user's older waits as served. */
  leasesWith(lease: LeaseRecord): number {
    const { store, config } = this.uses;
    const [{ ownerUserId, lane, arrival, shapes }, limits] = [this.placeOf(lease), new Limits(config(), lease)];
    const older = ableToUseSlot(lease.seat ? [] : store.waits.live(), this.#held()).filter(
      (wait) => wait.ownerUserId === ownerUserId && wait.arrival < arrival && wait.lane !== lane,
    );
    const own = store.leases
      .live()
      .filter((one) => one.ownerUserId === ownerUserId && !one.ended && limits.counts(one));
    const apartFromWaits = own.filter(({ ticket }) => !older.some(({ id }) => id === ticket));
    return apartFromWaits.length + older.flatMap((wait) => wait.shapes).length + shapes.length;
  }

  #othersInLine(place: Place): WaitRecord[] {
    return this.line().filter((wait) => laneKeyOf(wait) !== laneKeyOf(place));
  }

  /** A wait's own request still counts as that wait, until the allocator has admitted it. */
  #held(): LeaseRecord[] {
    return this.uses.store.leases.live().filter(({ ended, ticket }) => !ended && !this.waitOf(ticket));
  }
}
