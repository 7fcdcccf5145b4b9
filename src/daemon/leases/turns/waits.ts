import type { RefusedOutcome } from "../../../contract/api.ts";
import {
  isWorthATurn,
  MAX_TIMES_PASSED,
  MAX_WAITS_PER_USER,
  partyOf,
  waitView,
  withTurn,
} from "../../../contract/turns.ts";
import type { Clock } from "../../../system/async/clock.ts";
import type { NewId } from "../../../system/ids.ts";
import { Part } from "../../../system/part.ts";
import type { LeaseRecord, WaitRecord } from "../../state/records.ts";
import type { DaemonStore } from "../../state/store.ts";
import type { Standings } from "./standings.ts";

type Uses = { store: DaemonStore; standings: Standings; clock: Clock; newId: NewId };

/** Every change to a wait's record. Each method runs inside the caller's commit. */
export class Waits extends Part<Uses> {
  /** Follows a change to a request. Returns the request, with a turn in its refusal if it now waits for one. */
  follow(before: LeaseRecord | undefined, lease: LeaseRecord): LeaseRecord {
    const { refusal, takesTurns, ticket, state } = lease;
    if (!takesTurns || before?.ended) return lease;
    const wait = this.uses.standings.waitOf(ticket);
    if (refusal && isWorthATurn(refusal)) {
      const own = wait ?? this.#begin(lease, refusal);
      return own ? { ...lease, refusal: this.noteRefusal(own, lease, refusal) } : lease;
    }
    if (wait && refusal) this.finish(wait, refusal.reason === "cancelled" ? "cancelled" : "refused");
    else if (wait && state !== "requested") this.#serve(wait);
    return lease;
  }

  /** Stores the answer to the wait's latest try, in place of the one before. */
  noteRefusal(
    wait: WaitRecord,
    tried: LeaseRecord,
    refused: RefusedOutcome,
    attempt?: WaitRecord["attempt"],
  ): RefusedOutcome {
    const { store, standings, clock } = this.uses;
    const { shapes, isGroup, inSeat } = standings.placeOf(tried);
    const asked = {
      ...wait,
      shapes,
      isGroup,
      inSeat,
      label: tried.label,
      askedAt: clock.now(),
      isLapsed: false,
      attempt,
    };
    const ahead = standings.aheadOf(asked).length;
    return store.waits.put({ ...asked, refusal: withTurn(refused, { ticket: wait.id, ahead }) }).refusal;
  }

  /** A wait that has lapsed holds up nobody. It gets its place back when it asks again. */
  setLapsed(wait: WaitRecord, isLapsed: boolean): void {
    const { store } = this.uses;
    store.waits.put({ ...wait, isLapsed });
    store.announce({ type: isLapsed ? "turn.left" : "turn.resumed", wait: waitView(wait) });
  }

  finish(wait: WaitRecord, end: "served" | "cancelled" | "lapsed" | "refused"): void {
    const { store, clock } = this.uses;
    const now = clock.now();
    store.waits.put({ ...wait, end, askedAt: wait.isLapsed ? wait.askedAt : now, finishedAt: now });
    if (end !== "served" && !wait.isLapsed) store.announce({ type: "turn.left", wait: waitView(wait) });
  }

  #begin(lease: LeaseRecord, refusal: RefusedOutcome): WaitRecord | undefined {
    const { store, standings, newId } = this.uses;
    const inLane = standings.waitIn(standings.placeOf(lease));
    if (inLane && !inLane.isLapsed) return inLane;
    const own = store.waits.live().filter(({ ownerUserId }) => ownerUserId === lease.ownerUserId);
    const givesWay = inLane ?? (own.length < MAX_WAITS_PER_USER ? undefined : own.find(({ isLapsed }) => isLapsed));
    if (givesWay) this.finish(givesWay, "lapsed");
    else if (own.length >= MAX_WAITS_PER_USER) return undefined;
    const [last, { createdAt }] = [this.#nextNumber(), lease];
    return {
      ...standings.placeOf(lease),
      id: newId("turn"),
      leaseId: lease.id,
      createdAt,
      askedAt: createdAt,
      arrival: last,
      rank: last,
      timesPassed: 0,
      isLapsed: false,
      refusal,
    };
  }

  /** Spends the ticket. Its user has had a turn, so that user's younger waits go behind everybody who is waiting now. */
  #serve(served: WaitRecord): void {
    const { store, standings } = this.uses;
    for (const wait of standings.aheadOf(served)) {
      if (wait.timesPassed < MAX_TIMES_PASSED) store.waits.put({ ...wait, timesPassed: wait.timesPassed + 1 });
    }
    const rank = this.#nextNumber();
    for (const wait of store.waits.live()) {
      if (partyOf(wait) === partyOf(served) && wait.arrival > served.arrival) store.waits.put({ ...wait, rank });
    }
    this.finish({ ...served, isLapsed: false }, "served");
  }

  #nextNumber(): number {
    return this.uses.store.waits.live().reduce((highest, { rank }) => Math.max(highest, rank), 0) + 1;
  }
}
