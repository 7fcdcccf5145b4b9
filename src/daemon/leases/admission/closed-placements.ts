import type { Principal } from "../../../contract/api.ts";
import type { DaemonProtocol } from "../../../contract/daemon-protocol.ts";
import { SimhostError, toProblem } from "../../../contract/errors.ts";
import { isFleetUser } from "../../../contract/fleet.ts";
import type { Input, Output } from "../../../contract/protocol.ts";
import { Part } from "../../../system/part.ts";
import type { LeaseRecord } from "../../state/records.ts";
import type { DaemonStore } from "../../state/store.ts";
import type { Journal } from "../journal.ts";

const REMEMBERED = 1000;

type PlacedLane = Input<DaemonProtocol, "giveUp">["lanes"][number];

function isWithin({ placement = 0 }: LeaseRecord, latest: number): boolean {
  return placement <= latest;
}

export function notPlacedHere(): SimhostError {
  return new SimhostError("placement_closed", "The gateway has not placed this lane on this host.");
}

/**
 * Lets a gateway take a lane away from this host for certain. It numbers each placement, and a number that is closed
 * makes no lease, however late its request comes. Closing too many is safe: the gateway then places the lane afresh.
 */
export class ClosedPlacements extends Part<{ store: DaemonStore; journal: Journal }> {
  /** Every number up to this one is closed. */
  #floor = this.#highestClosed();
  readonly #closed = new Set<number>();

  /** Call it in the same synchronous step that writes a new lease, or that gives the request the lane's `existing` one. */
  requireOpenTo(principal: Principal, existing: LeaseRecord | undefined, findsOnly = false): void {
    if (!isFleetUser(principal.userId)) return;
    const { placement } = principal;
    // A late request must not bind its key to the lease of a later placement, or raise that lease's idle limit.
    const isOpen = existing
      ? placement === undefined || isWithin(existing, placement)
      : placement !== undefined && !findsOnly && placement > this.#floor && !this.#closed.has(placement);
    if (!isOpen) throw notPlacedHere();
  }

  vacate({ key, takesUntold, ...placed }: Input<DaemonProtocol, "vacate">): Output<DaemonProtocol, "vacate"> {
    const { store, journal } = this.uses;
    const isHeld = this.#heldIn(placed).length > 0;
    if (!isHeld) this.#close(placed.placement);
    const ended = store.untoldIn(placed.userId, placed.lane);
    return {
      state: isHeld ? "held" : "vacant",
      hasKeyLease: key === undefined ? undefined : this.#hasLease(`${placed.userId}/${key}`),
      untold: ended && (takesUntold ? toProblem(journal.tell(ended)) : ended.ended),
    };
  }

  /** The list may be an old one, and the lanes placed here again since. The gateway tells the users. */
  giveUp(lanes: PlacedLane[]): Output<DaemonProtocol, "giveUp"> {
    const { store, journal } = this.uses;
    for (const placed of lanes.toSorted((a, b) => b.placement - a.placement)) {
      this.#close(placed.placement);
      for (const lease of this.#heldIn(placed)) journal.end(store.reread(lease), "host_lost");
      const untold = store.untoldIn(placed.userId, placed.lane);
      if (untold && isWithin(untold, placed.placement)) journal.tell(untold);
    }
    return { highestClosedPlacement: this.#highestClosed() };
  }

  /** The lane's lease, and the members of the groups that were asked for on it, unless they are of a later placement. */
  #heldIn({ userId, lane, placement }: PlacedLane): LeaseRecord[] {
    const { store, journal } = this.uses;
    return store.leases
      .live()
      .filter((one) => one.ownerUserId === userId && (one.lane === lane || one.group?.lane === lane))
      .filter((one) => isWithin(one, placement))
      .map((one) => journal.current(one))
      .filter(({ ended }) => !ended);
  }

  /** What cannot be read may have had a device. */
  #hasLease(keyId: string): boolean {
    const { attemptKeys, leases } = this.uses.store;
    const known = attemptKeys.get(keyId);
    if (!known) return attemptKeys.isSetAside(keyId);
    const lease = leases.get(known.leaseId);
    return lease ? !lease.refusal || lease.deviceId !== undefined : leases.isSetAside(known.leaseId);
  }

  #highestClosed(): number {
    return this.uses.store.highestClosedPlacement.get() ?? 0;
  }

  #close(placement: number): void {
    const { store } = this.uses;
    if (placement > this.#highestClosed()) store.commit(() => store.highestClosedPlacement.set(placement));
    if (placement > this.#floor) this.#closed.add(placement);
    if (this.#closed.size <= REMEMBERED) return;
    this.#floor = Math.min(...this.#closed);
    this.#closed.delete(this.#floor);
  }
}
