import { type Lease, type RefusedOutcome, TETHER_MS } from "../../contract/api.ts";
import type { HostConfig } from "../../contract/config.ts";
import { type Ending, endingOf, isVoluntary } from "../../contract/endings.ts";
import { type Problem, SimhostError } from "../../contract/errors.ts";
import { Limits } from "../../contract/limits.ts";
import type { Refusal } from "../../contract/refusals.ts";
import { refusedOutcome, rejection } from "../../contract/refusals.ts";
import type { HeavyCommand } from "../../contract/seats.ts";
import { isoTime } from "../../contract/text.ts";
import { waitView } from "../../contract/turns.ts";
import type { Clock } from "../../system/async/clock.ts";
import { Part } from "../../system/part.ts";
import type { Closures } from "../access/closures.ts";
import type { Credentials } from "../access/credentials.ts";
import type { Expiries } from "../access/expiries.ts";
import type { Audit } from "../state/audit.ts";
import type { LeaseRecord } from "../state/records.ts";
import type { DaemonStore } from "../state/store.ts";
import type { Activity } from "./activity.ts";
import type { FleetContact } from "./fleet-contact.ts";
import type { KindOf } from "./kind.ts";
import type { Waits } from "./turns/waits.ts";
import { leaseView } from "./views.ts";

/** The least that a tethered lease has, from its grant, for its first renewal. */
const FIRST_RENEWAL_MS = 12_000;
/** A lease is warned this long before the greatest age, or halfway there if that is later. */
const AGE_NOTICE_MS = 3_600_000;

type Uses = {
  store: DaemonStore;
  audit: Audit;
  activity: Activity;
  credentials: Credentials;
  expiries: Expiries;
  closures: Closures;
  contact: FleetContact;
  waits: Waits;
  kindOf: KindOf;
  /** For a refusal to name, since a build may be the load. */
  runningHeavy: () => HeavyCommand[];
  /** Hears each change once it is on disk. */
  onChange: (before: LeaseRecord | undefined, after: LeaseRecord) => void;
  clock: Clock;
  config: () => HostConfig;
};

export function withinTether(tethered: boolean, ttlMs: number): number {
  return tethered ? Math.min(ttlMs, TETHER_MS) : ttlMs;
}

/** Every change of a lease's state: on disk with its event before the step that it leads to. */
export class Journal extends Part<Uses> {
  view(lease: LeaseRecord): Lease {
    // A loss stays in the notice after the lease has ended.
    const notice = [this.noticeFor(lease), ...lossesOf(lease)].filter(Boolean).join(" ") || undefined;
    const { activity } = this.uses;
    return { ...leaseView(activity.applyTo(lease), activity.runningCommand(lease.id) !== undefined), notice };
  }

  noticeFor(lease: LeaseRecord): string | undefined {
    const { withheldReason } = lease;
    const doubt =
      withheldReason &&
      `A deploy may have disturbed this device (${withheldReason}) The lease is still yours. To get a device that is known to be intact, release it and ask again.`;
    const ofToken = this.uses.expiries.warningFor(lease.controlCredentialId);
    const notice = [this.uses.kindOf(lease).noticeFor(lease), this.#ageNotice(lease), ofToken, doubt]
      .filter(Boolean)
      .join(" ");
    return (!lease.ended && notice) || lease.leftRunning;
  }

  /** The lease as it stands at this instant: ended, if a time limit has run out or its credential is revoked. */
  current(lease: LeaseRecord): LeaseRecord {
    const current = this.uses.activity.applyTo(this.uses.store.reread(lease));
    if (this.uses.credentials.isRevoked(current.controlCredentialId)) return this.end(current, "authorization_revoked");
    const withItsFleet = this.uses.contact.endingOf(current);
    if (withItsFleet) return this.end(current, withItsFleet);
    if (this.uses.closures.isClosedForUpdate()) return current;
    if (this.uses.clock.now() > this.#endsByAgeAt(current)) return this.end(current, "max_age");
    const isIdle = !current.ended && current.expiresAt <= this.uses.clock.now();
    return isIdle && !this.uses.contact.excuses(current) ? this.end(current, "expired") : current;
  }

  /** `alongside` runs in the same transaction. */
  write(lease: LeaseRecord, alongside?: () => void): LeaseRecord {
    const isNewlyRefused = lease.refusal && !this.uses.store.leases.get(lease.id)?.refusal;
    const written = this.writeTogether(isNewlyRefused ? this.#withItsGroup(lease) : [lease], alongside);
    return written.find(({ id }) => id === lease.id) ?? lease;
  }

  /** For the members of a group, in their order. The first one stands for the group in the line. */
  writeTogether(leases: LeaseRecord[], alongside?: () => void): LeaseRecord[] {
    const { store, waits, onChange } = this.uses;
    const before = leases.map(({ id }) => store.leases.get(id));
    const written = store.commit(() => {
      alongside?.();
      return leases.map((lease, index) => this.#put(before[index], waits.follow(before[index], lease)));
    });
    for (const [index, lease] of written.entries()) onChange(before[index], lease);
    return written;
  }

  /** A member that gets no device takes the others with it. */
  #withItsGroup(refused: LeaseRecord): LeaseRecord[] {
    const { ended, refusal, finishedAt } = refused;
    return this.uses.store.membersOf(refused).map((member): LeaseRecord => {
      if (member === refused || member.ended) return member;
      // The allocator refuses a group whole, so then no member holds anything.
      const holdsNothing = refused.state === "finished" && member.state === "requested";
      return { ...member, ended, refusal, ...(holdsNothing ? { state: "finished", finishedAt } : { state: "ending" }) };
    });
  }

  #put(before: LeaseRecord | undefined, lease: LeaseRecord): LeaseRecord {
    const { store, audit } = this.uses;
    store.leases.put(lease);
    // A wait is told of once, at its first refusal, and a refused group once, by its first member.
    if (lease.ticket && lease.refusal?.turn?.ticket === lease.ticket) return lease;
    if (lease.refusal && lease.deviceId === undefined && lease.id !== (lease.group?.leaseIds[0] ?? lease.id))
      return lease;
    const action = auditActionOf(before, lease);
    const asker = { userId: lease.ownerUserId, credentialId: lease.createdByCredentialId };
    if (action) audit.record(asker, action, lease.id);
    const type = before?.state === lease.state ? undefined : eventTypeOf(lease);
    const wait = lease.refusal?.turn && store.waits.get(lease.refusal.turn.ticket);
    if (type)
      store.announce({ type, lease: this.view(lease), wait: wait && waitView(wait), reason: lease.ended?.reason });
    return lease;
  }

  /** Stores the limit of each lease that has none yet, so that a later change of the setting leaves it alone. */
  fixAgeLimits(): void {
    const { store } = this.uses;
    for (const lease of store.leases.live().filter(({ endsByAgeAt }) => endsByAgeAt === undefined))
      store.commit(() => store.leases.put({ ...lease, endsByAgeAt: this.#endsByAgeAt(lease) }));
  }

  /** Tells followers of the event log, once, that the lease is near the greatest age. */
  warnOfAge(lease: LeaseRecord): void {
    if (!lease.warnedOfAge && this.#ageNotice(lease)) this.noteNotice({ ...lease, warnedOfAge: true });
  }

  noteWithheld(lease: LeaseRecord, withheldReason: string | undefined): void {
    if (lease.withheldReason !== withheldReason) this.noteNotice({ ...lease, withheldReason });
  }

  /** Call it inside a commit. The lease has ended or is about to, so its end says so too. */
  noteLeftRunning(lease: LeaseRecord, leftRunning: string): void {
    const { store } = this.uses;
    const noted = store.leases.put({
      ...lease,
      leftRunning,
      ended: lease.ended && { ...lease.ended, hint: leftRunning },
    });
    store.announce({ type: "lease.notice", lease: this.view(noted) });
  }

  /** The members of a group become active together, once the last of them is ready. */
  publish(lease: LeaseRecord, alongside?: () => void): void {
    const members = this.uses.store.membersOf(lease);
    if (lease.group && members.some((member) => member !== lease && !member.group?.isReady))
      this.write({ ...lease, state: "publishing", group: { ...lease.group, isReady: true } }, alongside);
    else
      this.writeTogether(
        members.map((member) => this.#activated(member)),
        alongside,
      );
  }

  #activated(lease: LeaseRecord): LeaseRecord {
    const now = this.uses.clock.now();
    // A tethered lease's holder may have died during the boot, so that time counts against it.
    const unrenewedMs = Math.min(TETHER_MS, Math.max(0, now - lease.lastActiveAt));
    const leftMs = lease.tethered ? Math.min(lease.ttlMs, TETHER_MS + FIRST_RENEWAL_MS - unrenewedMs) : lease.ttlMs;
    return {
      ...lease,
      state: "active",
      usedMs: 0,
      acquiredAt: now,
      lastUsedAt: now,
      lastActiveAt: now,
      expiresAt: now + leftMs,
    };
  }

  /** Restarts the idle clock. It never shortens the lease. */
  touch(lease: LeaseRecord, ttlMs: number = lease.ttlMs, alongside?: () => void): LeaseRecord {
    const now = this.uses.clock.now();
    const longer = withinTether(
      lease.tethered,
      Math.max(lease.ttlMs, new Limits(this.uses.config(), lease).boundedTtl(ttlMs)),
    );
    // The host sees no command on a device without an engine, so there only a person's renewal tells of a use.
    const lastUsedAt = this.uses.kindOf(lease).noEngine && !lease.tethered ? now : lease.lastUsedAt;
    const touched = { ...lease, ttlMs: longer, lastUsedAt, lastActiveAt: now, expiresAt: now + longer };
    return this.uses.store.commit(() => {
      alongside?.();
      return this.uses.store.leases.put(touched);
    });
  }

  /** From here on nothing starts under the lease. Teardown follows in its lane. */
  end(lease: LeaseRecord, reason: Ending, alongside?: () => void): LeaseRecord {
    if (lease.ended) return lease;
    const ended = this.#endingOf(lease, reason);
    if (lease.acquiredAt === undefined) return this.refuse(lease, ended, alongside);
    const untold = !isVoluntary(reason);
    return this.write({ ...this.uses.activity.applyTo(lease), state: "ending", ended, untold }, alongside);
  }

  /** Stores the outcome of a request that gets no device, and undoes whatever it had begun. */
  refuse(lease: LeaseRecord, refusal: Refusal, alongside?: () => void): LeaseRecord {
    const stored = this.uses.store.reread(lease);
    return stored.ended ? stored : this.write({ ...this.#refused(lease, refusal), state: "ending" }, alongside);
  }

  /** As `refuse`, for a request that holds nothing at the allocator or here. */
  turnAway(lease: LeaseRecord, refusal: Refusal, alongside?: () => void): LeaseRecord {
    const finishedAt = this.uses.clock.now();
    return this.write({ ...this.#refused(lease, refusal), state: "finished", finishedAt }, alongside);
  }

  /** The error that tells a holder why their lease has ended. The lane's next call then starts afresh. */
  tell(lease: LeaseRecord): SimhostError {
    const current = this.uses.store.reread(lease);
    if (current.untold) this.uses.store.commit(() => this.uses.store.leases.put({ ...current, untold: false }));
    const ending = current.ended ?? this.#endingOf(lease, "released");
    return SimhostError.from({ ...ending, message: [ending.message, ...lossesOf(current)].join(" ") });
  }

  /** Stores a change to the lease's notice, and tells followers of the event log. */
  noteNotice(lease: LeaseRecord): void {
    const { store } = this.uses;
    store.commit(() => {
      store.leases.put(lease);
      store.announce({ type: "lease.notice", lease: this.view(lease) });
    });
  }

  /** A lease from before its limit was stored has the limit of today's setting. */
  #endsByAgeAt({ endsByAgeAt, createdAt }: LeaseRecord): number {
    return endsByAgeAt ?? createdAt + this.uses.config().leases.maxAgeSeconds * 1000;
  }

  #ageNotice(lease: LeaseRecord): string | undefined {
    const endsAt = this.#endsByAgeAt(lease);
    if (endsAt - this.uses.clock.now() > Math.min(AGE_NOTICE_MS, (endsAt - lease.createdAt) / 2)) return undefined;
    return `This lease will end at ${isoTime(endsAt)}, even if it is in use, because of the host's ${lease.ageRule ?? "leases.maxAgeSeconds"}. Save your work, and take a new lease.`;
  }

  #endingOf(lease: LeaseRecord, reason: Ending): Problem {
    return endingOf(lease, reason, this.uses.kindOf(lease).hints.afterEnd);
  }

  #refused(lease: LeaseRecord, refusal: Refusal): LeaseRecord {
    const { reason, message, hint } = rejection(refusal);
    return { ...lease, ended: { reason, message, hint }, refusal: this.outcomeOf(lease, refusal) };
  }

  outcomeOf({ eventsAfter }: LeaseRecord, refusal: Refusal): RefusedOutcome {
    const inTheWay = (refusal.holders ?? []).flatMap((id) => this.uses.store.leases.get(id) ?? []);
    const blockers = { leases: inTheWay.map((lease) => this.view(lease)), heavy: this.uses.runningHeavy() };
    return refusedOutcome(refusal, blockers, eventsAfter, this.uses.clock.now());
  }
}

/** A request is audited when it is decided, so that the entry says what became of it. */
function auditActionOf(before: LeaseRecord | undefined, { state, refusal }: LeaseRecord): string | undefined {
  const wasUndecided = before === undefined || before.state === "requested";
  // A cancel has an entry of its own.
  const hasFailed = refusal !== undefined && refusal.reason !== "cancelled";
  if (wasUndecided) return hasFailed ? "acquire refused" : state === "requested" ? undefined : "acquire";
  return hasFailed && !before.refusal ? "acquire failed" : undefined;
}

function lossesOf({ losses = [] }: LeaseRecord): string[] {
  return losses.map(({ text }) => text);
}

/** `lease.ended` comes once the slot is on its way back, so a waiting client that hears it can ask at once. */
function eventTypeOf({ state, deviceId }: LeaseRecord): string | undefined {
  if (state === "finished") return deviceId === undefined ? "lease.refused" : "lease.ended";
  return state === "allocating" ? "lease.booting" : state === "active" ? "lease.acquired" : undefined;
}
