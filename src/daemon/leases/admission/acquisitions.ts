import type { AcquireRequest, GroupOutcome, Lease, Outcome, Principal, RefusedOutcome } from "../../../contract/api.ts";
import { attemptOf, type KeyedAttempt } from "../../../contract/attempt-keys.ts";
import type { HostConfig } from "../../../contract/config.ts";
import { withLanesPast } from "../../../contract/endings.ts";
import { toProblem } from "../../../contract/errors.ts";
import { Limits } from "../../../contract/limits.ts";
import type { Refusal } from "../../../contract/refusals.ts";
import {
  ALLOCATOR_SILENT,
  EMPTY_GROUP,
  ONLY_FOR_WEB,
  RETRY_AFTER_MS,
  rejection,
  WAIT_CANCELLED,
} from "../../../contract/refusals.ts";
import type { ShapeRequest } from "../../../contract/shape.ts";
import { isWorthATurn, memberLaneOf } from "../../../contract/turns.ts";
import type { KnownPreferences } from "../../../contract/web-preferences.ts";
import type { Clock } from "../../../system/async/clock.ts";
import type { NewId } from "../../../system/ids.ts";
import { Part } from "../../../system/part.ts";
import type { Closures } from "../../access/closures.ts";
import type { Credentials } from "../../access/credentials.ts";
import type { Audit } from "../../state/audit.ts";
import { type LeaseRecord, laneKeyOf, type WaitRecord } from "../../state/records.ts";
import type { DaemonStore } from "../../state/store.ts";
import { type Journal, withinTether } from "../journal.ts";
import type { KindOf, LeaseKind } from "../kind.ts";
import type { Attendance } from "../turns/attendance.ts";
import type { Retries } from "../turns/retries.ts";
import type { Standings } from "../turns/standings.ts";
import type { AttemptKeys } from "./attempt-keys.ts";
import type { ClosedPlacements } from "./closed-placements.ts";
import { conflictIn } from "./lane-conflicts.ts";
import type { Ownership } from "./ownership.ts";

const BOOTING_RETRY_MS = 1000;

type LeaseRequest = Omit<AcquireRequest, "shape" | "web"> & {
  web?: KnownPreferences;
  shape: ShapeRequest;
  /** Set for a group, whose first is `shape`. */
  shapes?: ShapeRequest[];
  origin: LeaseRecord["origin"];
  /** Answers `booting` as soon as the request has a slot. */
  skipsBoot?: boolean;
  findsOnly?: boolean;
  seat?: LeaseRecord["seat"];
  inSeat?: LeaseRecord["inSeat"];
};

/** A lease for each device that a request wants, none of them written yet. */
type Asked = [first: LeaseRecord, ...others: LeaseRecord[]];

type Uses = {
  store: DaemonStore;
  audit: Audit;
  credentials: Credentials;
  closures: Closures;
  journal: Journal;
  ownership: Ownership;
  attemptKeys: AttemptKeys;
  closedPlacements: ClosedPlacements;
  standings: Standings;
  attendance: Attendance;
  retries: Retries;
  kindOf: KindOf;
  clock: Clock;
  newId: NewId;
  config: () => HostConfig;
};

function unavailable(message: string, { hints }: LeaseKind): Refusal {
  return { reason: "service_restarting", message, hint: hints.askAgain, retryAfterMs: RETRY_AFTER_MS };
}

const SEAT_GONE: Refusal = {
  reason: "owner_unavailable",
  message: "The process of the seat that asked has exited.",
  hint: "Ask again from a live seat, or from outside any.",
};

/** Turns a user's request into a journal entry, or finds the entry that it already has, and waits for the outcome. */
export class Acquisitions extends Part<Uses> {
  /** Answers within `waitMs`. Giving up, by that or by `signal`, abandons only the wait. */
  async acquire(principal: Principal, request: LeaseRequest, waitMs: number, signal: AbortSignal): Promise<Outcome> {
    const { clock } = this.uses;
    if (request.web && !(request.shapes ?? [request.shape]).some(({ platform }) => platform === "web"))
      return rejection(ONLY_FOR_WEB);
    const giveUpAt = clock.monotonic() + waitMs;
    const entered = await this.#admit(principal, request, signal);
    if ("outcome" in entered) return entered;
    const outcome = await this.outcomeOf(entered, giveUpAt - clock.monotonic(), signal, request.skipsBoot);
    if (outcome.outcome !== "acquired" || !request.tethered || outcome.lease.ended) return outcome;
    return { ...outcome, lease: this.#tellLanesPast(principal, outcome.lease) };
  }

  /** The first member stands for the group, since all of them are refused together or become active together. */
  async acquireGroup(
    principal: Principal,
    request: Omit<LeaseRequest, "shape"> & { shapes: ShapeRequest[] },
    waitMs: number,
    signal: AbortSignal,
  ): Promise<GroupOutcome> {
    const { store, journal, ownership } = this.uses;
    const [shape] = request.shapes;
    if (!shape) return rejection(EMPTY_GROUP);
    const outcome = await this.acquire(principal, { ...request, shape }, waitMs, signal);
    if (!("lease" in outcome)) return outcome;
    const { lease: first, ...rest } = outcome;
    const isTold = outcome.outcome === "acquired" && request.tethered;
    const others = store
      .membersOf(ownership.find(first.id))
      .slice(1)
      .map((member) => journal.view(member));
    return {
      ...rest,
      leases: [first, ...others.map((one) => (isTold && !one.ended ? this.#tellLanesPast(principal, one) : one))],
    };
  }

  async #admit(
    principal: Principal,
    request: LeaseRequest,
    signal: AbortSignal,
  ): Promise<LeaseRecord | RefusedOutcome> {
    const { attemptKeys, standings, attendance, retries } = this.uses;
    const attempt = attemptOf(request);
    const replayed = attemptKeys.replay(principal, attempt);
    if (replayed) return replayed;
    const wait = retries.waitFor(principal, request.turn, request.lane);
    if (!wait) return this.#enter(principal, request, this.#newLeases(principal, request), attempt);

    using _asking = attendance.asking(wait);
    const asked = this.#newLeases(principal, request, wait);
    const [[tried], held] = [asked, this.#heldFor(principal, asked)];
    const refusal =
      this.#refusalFor(request, asked, held) ?? (held.length > 0 ? undefined : await retries.preview(tried));
    // The same key may have been answered, or the wait cancelled, while we looked.
    const answered = attemptKeys.replay(principal, attempt);
    if (answered) return answered;
    const current = standings.waitOf(wait.id);
    if ((this.#heldFor(principal, asked).length === 0 && !current) || signal.aborted) return rejection(WAIT_CANCELLED);
    if (current && refusal && isWorthATurn(refusal)) return retries.refuse(current, tried, refusal, attempt);
    return this.#enter(principal, request, this.#newLeases(principal, request, wait), attempt);
  }

  /** Says so if the lane's last lease was taken from it. That waits for the grant, so that no refusal swallows it. */
  #tellLanesPast(principal: Principal, lease: Lease): Lease {
    const untold = this.uses.ownership.takeUntoldEnd(principal, lease.lane);
    if (!untold) return lease;
    return this.#tellLanesPast(principal, withLanesPast(lease, untold));
  }

  async outcomeOf(entered: LeaseRecord, waitMs: number, signal: AbortSignal, skipsBoot = false): Promise<Outcome> {
    const { store, journal, kindOf } = this.uses;
    const isDecided = (): boolean => {
      const { refusal, acquiredAt, stalled, state } = store.reread(entered);
      return (refusal ?? acquiredAt ?? stalled) !== undefined || (skipsBoot && state !== "requested");
    };
    await store.changes.until(isDecided, waitMs, signal);

    let lease = journal.current(entered);
    // Nothing has been admitted, so `booting` would be a guess. The refusal also cancels the request.
    if (lease.state === "requested" && !signal.aborted) {
      const isAloneInLane = store.unfinishedIn(laneKeyOf(lease)).length === 1;
      const why = isAloneInLane
        ? ALLOCATOR_SILENT.message
        : "The host is still cleaning up after the lane's last lease.";
      lease = journal.refuse(lease, unavailable(why, kindOf(lease)));
    }
    const stalled = kindOf(lease).stalledRefusal(lease);
    // A run ends at this answer, so nobody is left to resume its boot.
    if (stalled && lease.tethered) lease = journal.refuse(lease, stalled);
    if (lease.refusal) return lease.refusal;
    if (lease.acquiredAt !== undefined) return { outcome: "acquired", lease: journal.view(lease) };
    if (stalled) return rejection(stalled);
    return { outcome: "booting", lease: journal.view(lease), retryAfterMs: BOOTING_RETRY_MS };
  }

  /** The leases in the request's lane, and in its members' lanes, oldest first. */
  #heldFor(principal: Principal, asked: Asked): LeaseRecord[] {
    const { ownership } = this.uses;
    const lane = asked[0].group?.lane ?? asked[0].lane;
    const inLanes = [...new Set([lane, ...asked.map((one) => one.lane)])].flatMap(
      (one) => ownership.inLane(principal, one) ?? [],
    );
    const ofGroup = ownership.groupIn(principal, lane).filter(({ id }) => !inLanes.some((one) => one.id === id));
    return [...inLanes, ...ofGroup];
  }

  /** Why the host takes no such request now. */
  #refusalFor(request: LeaseRequest, asked: Asked, held: LeaseRecord[]): Refusal | undefined {
    const { closures, standings, kindOf, config } = this.uses;
    const [[fresh], [existing]] = [asked, held];
    // Asking again for a lane's lease is a heartbeat, which goes on during the grace.
    const isHeartbeat =
      existing && (!kindOf(existing).endsInMaintenance || closures.activeEpoch()?.closedTo !== "everything");
    const closedForUpkeep = isHeartbeat ? undefined : closures.allocationRefusal();
    if (closedForUpkeep) return closedForUpkeep;
    const limits = new Limits(config(), fresh);
    const tooLong = request.origin === "stock" || fresh.tethered ? undefined : limits.refusalOfTtl(request.ttlMs);
    if (existing) return conflictIn(held, asked, kindOf(existing)) ?? tooLong;
    const platforms = asked.map((one) => one.request.platform);
    const overLimit = tooLong ?? limits.refusalOf(platforms, standings.leasesWith(fresh));
    return overLimit ?? (closures.isStopping ? unavailable("The host is stopping.", kindOf(fresh)) : undefined);
  }

  /** Returns the first of the request's leases. */
  #enter(principal: Principal, request: LeaseRequest, asked: Asked, attempt?: KeyedAttempt): LeaseRecord {
    const { store, audit, journal, closures, ownership, attemptKeys } = this.uses;
    const [[fresh], held] = [asked, this.#heldFor(principal, asked)];
    const [existing, ...othersHeld] = held;
    const remember = (): void => attemptKeys.remember(principal, attempt, fresh.id);
    if (!existing && !closures.allocationRefusal()) {
      if (principal.leaseId) throw ownership.refuseLeaseToken(principal, fresh.lane);
      // A tethered lease's command expects a new device, so it gets a notice of the lane's past and not a refusal.
      const [untold] = fresh.tethered
        ? []
        : asked.flatMap(({ lane }) => ownership.takeUntoldEnd(principal, lane) ?? []);
      if (untold) return journal.turnAway(fresh, toProblem(untold), remember);
    }
    this.uses.closedPlacements.requireOpenTo(principal, existing, request.findsOnly);
    // The seat may have exited while a wait's try was being looked at.
    const isSeatGone = fresh.inSeat && !store.seats.findLive(fresh.inSeat.id);
    const refusal = isSeatGone ? SEAT_GONE : this.#refusalFor(request, asked, held);
    if (refusal) return journal.turnAway(fresh, refusal, remember);
    if (!existing) {
      const leases = fresh.group ? asked : [{ ...fresh, supersedes: this.#generationToSupersede(fresh) }];
      return journal.writeTogether(leases, remember)[0] ?? fresh;
    }
    if (existing.tethered && request.origin === "stock") return existing;
    audit.recordHourly(principal, "acquire again", existing.id);
    const ttlMs = fresh.tethered ? undefined : request.ttlMs;
    for (const member of othersHeld) journal.touch(member, ttlMs);
    return journal.touch(existing, ttlMs, () => attemptKeys.remember(principal, attempt, existing.id));
  }

  #newLeases(principal: Principal, request: LeaseRequest, wait?: WaitRecord): Asked {
    const [{ shapes }, lease] = [request, this.#newLease(principal, request, wait)];
    if (!shapes) return [lease];
    const leaseIds = shapes.map((_, index) => (index === 0 ? lease.id : this.uses.newId("lease")));
    const member = (shape: ShapeRequest, index: number): LeaseRecord => ({
      ...lease,
      id: leaseIds[index] ?? lease.id,
      lane: memberLaneOf(lease.lane, index),
      request: shape,
      web: shape.platform === "web" ? lease.web : undefined,
      takesTurns: index === 0 ? lease.takesTurns : undefined,
      group: { lane: lease.lane, leaseIds, shapes },
    });
    return [member(request.shape, 0), ...shapes.map(member).slice(1)];
  }

  #generationToSupersede(lease: LeaseRecord): number | undefined {
    const earlier = this.uses.store.unfinishedIn(laneKeyOf(lease));
    return earlier.length === 1 && this.uses.kindOf(lease).passesSlotOn ? earlier[0]?.generation : undefined;
  }

  #newLease(principal: Principal, request: LeaseRequest, wait?: WaitRecord): LeaseRecord {
    const { store, credentials, clock, newId, config } = this.uses;
    const { userId, credentialId, placement, limit: fleetLimit } = principal;
    const now = clock.now();
    const tethered = request.tethered ?? false;
    const limits = new Limits(config(), { ownerUserId: userId, seat: request.seat, fleetLimit });
    const ttlMs = limits.boundedTtl(withinTether(tethered, request.ttlMs ?? config().leases.idleSeconds * 1000));
    return {
      id: newId("lease"),
      state: "requested",
      ownerUserId: userId,
      createdByCredentialId: credentialId,
      controlCredentialId: credentials.controllerFor(principal),
      lane: wait?.lane ?? request.lane ?? request.attemptKey ?? newId("lane"),
      label: request.label,
      origin: request.origin,
      placement,
      fleetLimit,
      seat: request.seat,
      inSeat: request.inSeat,
      takesTurns: request.turn ? true : undefined,
      ticket: wait?.id,
      request: request.shape,
      web: request.web,
      tethered,
      ttlMs,
      createdAt: now,
      ...limits.ageLimitFrom(now, config().leases.maxAgeSeconds),
      lastActiveAt: now,
      expiresAt: now + ttlMs,
      eventsAfter: store.events.head(),
    };
  }
}
