import { OWNER } from "../../contract/audit.ts";
import type { Ending } from "../../contract/endings.ts";
import { CUT_OFF_GRACE_MS, isFleetUser } from "../../contract/fleet.ts";
import { LINK_PING_MS } from "../../contract/link-wire.ts";
import type { Clock } from "../../system/async/clock.ts";
import { Part } from "../../system/part.ts";
import { type Audit, HOST } from "../state/audit.ts";
import type { LeaseRecord } from "../state/records.ts";
import type { DaemonStore } from "../state/store.ts";
import type { Activity } from "./activity.ts";

/** A longer silence was a break, whatever the front end says. It may have died. */
const BREAK_AFTER_MS = 2 * LINK_PING_MS;
/** After a restart of the daemon, a break counts from up to this much earlier. */
const SAVE_EVERY_MS = 10_000;

function isOfFleet({ ownerUserId }: LeaseRecord): boolean {
  return isFleetUser(ownerUserId);
}

/**
 * When the host last heard its gateway. The idle limits of the fleet's leases stand still from then, for a limited time.
 * If it turns out that the link was up all along, that time counts after all.
 */
export class FleetContact extends Part<{ store: DaemonStore; audit: Audit; activity: Activity; clock: Clock }> {
  /** On the monotonic clock. */
  #heardAt = this.#lastSaved();

  /** Why the lease must end, if its fleet is no longer this host's. */
  endingOf(lease: LeaseRecord): Ending | undefined {
    const state = this.uses.store.fleet.get()?.state;
    if (state === undefined || state === "joined" || !isOfFleet(lease)) return undefined;
    return state === "left" ? "host_left" : "host_removed";
  }

  /** Whether the lease, which is past its idle limit, would not be without the time since the gateway was heard. */
  excuses(lease: LeaseRecord): boolean {
    if (!isOfFleet(lease) || this.uses.store.fleet.get()?.state !== "joined") return false;
    return this.#credited(lease).expiresAt > this.uses.clock.now();
  }

  /** Whether a lease ends as soon as the gateway is heard. */
  wantsNews(): boolean {
    const { store, activity, clock } = this.uses;
    const isDue = (lease: LeaseRecord): boolean => !lease.ended && activity.applyTo(lease).expiresAt <= clock.now();
    return store.leases.live().some((lease) => isOfFleet(lease) && isDue(lease));
  }

  noteMembership(state: "joined" | "left" | "removed"): void {
    const { store, audit, clock } = this.uses;
    if ((store.fleet.get()?.state ?? "left") === state) return;
    store.commit(() => {
      store.fleet.set({ state, heardAt: clock.now() });
      const action = { joined: "join", left: "leave", removed: "removed" }[state];
      audit.record(state === "removed" ? HOST : OWNER, action, "fleet");
    });
    this.#heardAt = clock.monotonic();
  }

  noteHeard({ agoMs, isAfterBreak }: { agoMs: number; isAfterBreak: boolean }): void {
    const { store, activity, clock } = this.uses;
    const [fleet, heardAt] = [store.fleet.get(), clock.monotonic() - agoMs];
    if (fleet?.state !== "joined" || heardAt <= this.#heardAt) return;
    const leases = store.leases.live().filter((lease) => isOfFleet(lease) && !lease.ended);
    const wasBreak = isAfterBreak || heardAt - this.#heardAt > BREAK_AFTER_MS;
    if (leases.length > 0 && (wasBreak || Math.abs(clock.now() - fleet.heardAt) >= SAVE_EVERY_MS))
      store.commit(() => {
        store.fleet.set({ ...fleet, heardAt: clock.now() - Math.round(agoMs) });
        for (const lease of wasBreak ? leases : [])
          store.leases.put(this.#credited(lease.state === "active" ? activity.applyTo(lease) : lease));
      });
    this.#heardAt = heardAt;
  }

  /** The lease without the idle time that fell after the gateway was last heard, up to the limit. */
  #credited(lease: LeaseRecord): LeaseRecord {
    const { clock } = this.uses;
    const silentMs = Math.round(clock.monotonic() - this.#heardAt);
    const stoodMs = Math.min(silentMs, CUT_OFF_GRACE_MS);
    const stoodUntil = clock.now() - silentMs + stoodMs;
    const later = (idleFrom: number): number => Math.max(idleFrom, Math.min(idleFrom + stoodMs, stoodUntil));
    const { lastActiveAt, expiresAt, ttlMs } = lease;
    return { ...lease, lastActiveAt: later(lastActiveAt), expiresAt: later(expiresAt - ttlMs) + ttlMs };
  }

  /** A restart must not begin the grace anew, since the gateway counts on its end. */
  #lastSaved(): number {
    const { store, clock } = this.uses;
    return clock.monotonic() - Math.max(0, clock.now() - (store.fleet.get()?.heardAt ?? 0));
  }
}
