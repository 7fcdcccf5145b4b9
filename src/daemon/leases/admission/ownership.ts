import type { Principal } from "../../../contract/api.ts";
import { beyondLeaseToken, noSuchLease, SimhostError } from "../../../contract/errors.ts";
import { actsFor } from "../../../contract/roles.ts";
import { leaseTokenEnded } from "../../../contract/token-terms.ts";
import { Part } from "../../../system/part.ts";
import type { Closures } from "../../access/closures.ts";
import type { Credentials } from "../../access/credentials.ts";
import type { Audit } from "../../state/audit.ts";
import { type LeaseRecord, laneKeyOf } from "../../state/records.ts";
import type { DaemonStore } from "../../state/store.ts";
import type { Journal } from "../journal.ts";
import type { KindOf } from "../kind.ts";
import { mayWatch } from "./viewers.ts";

type Uses = {
  store: DaemonStore;
  audit: Audit;
  credentials: Credentials;
  closures: Closures;
  journal: Journal;
  kindOf: KindOf;
};

/** The one place that says who may do what to a lease. The whole team may read a lease, and only its user may change it. */
export class Ownership extends Part<Uses> {
  find(leaseId: string): LeaseRecord {
    const lease = this.uses.store.leases.get(leaseId);
    if (lease) return this.uses.journal.current(lease);
    throw noSuchLease(leaseId);
  }

  /** Any lease for a user's token, and only its own for a lease token. */
  readable(principal: Principal, leaseId: string): LeaseRecord {
    this.requireLiveToken(principal);
    return principal.leaseId ? this.owned(principal, leaseId) : this.find(leaseId);
  }

  /** A lease token ends with its lease. Any other caller passes. */
  requireLiveToken(principal: Principal): void {
    const ended = principal.leaseId && this.owned(principal, principal.leaseId).ended;
    if (ended) throw leaseTokenEnded(ended);
  }

  refuseLeaseToken(principal: Principal, subject: string): SimhostError {
    this.uses.audit.recordSoon(principal, "forbidden", subject);
    return beyondLeaseToken(principal.leaseId ?? "");
  }

  /** The caller's own lease, whether or not it has ended. */
  owned(principal: Principal, leaseId: string): LeaseRecord {
    this.uses.credentials.requireMayChange(principal);
    if (principal.leaseId && !this.#reaches(principal.leaseId, leaseId))
      throw this.refuseLeaseToken(principal, leaseId);
    const lease = this.find(leaseId);
    if (lease.ownerUserId === principal.userId) return lease;
    this.uses.audit.recordSoon(principal, "forbidden", leaseId);
    const hint = "Only that user can change it. The host's owner can end it with `simhost release --force`.";
    throw new SimhostError("forbidden", `Lease ${leaseId} belongs to ${lease.ownerUserId}.`, hint);
  }

  /** The caller's own lease, or the reason why it has ended. */
  requireLive(principal: Principal, leaseId: string): LeaseRecord {
    const lease = this.owned(principal, leaseId);
    if (lease.ended) throw this.uses.journal.tell(lease);
    return lease;
  }

  /** The caller's own lease, if the host is open to that work on it. */
  admit(principal: Principal, leaseId: string, work: "heartbeat" | "command" | "stream"): LeaseRecord {
    return this.#requireOpen(this.requireLive(principal, leaseId), work);
  }

  /** The same for a live view, which the team may open too. */
  admitViewer(principal: Principal, leaseId: string): LeaseRecord {
    const lease = this.readable(principal, leaseId);
    if (actsFor(principal, lease.ownerUserId)) return this.admit(principal, leaseId, "stream");
    this.uses.credentials.requireCurrent(principal);
    if (!mayWatch(principal, lease)) {
      this.uses.audit.recordSoon(principal, "forbidden", leaseId);
      const message = "Only its user and the host's owner can watch this device, because it may be a person's own.";
      throw new SimhostError("forbidden", message);
    }
    if (lease.ended) throw SimhostError.from(lease.ended);
    return this.#requireOpen(lease, "stream");
  }

  #requireOpen(lease: LeaseRecord, work: "heartbeat" | "command" | "stream"): LeaseRecord {
    const { noEngine, endsInMaintenance } = this.uses.kindOf(lease);
    if (noEngine && work !== "heartbeat") throw SimhostError.from(noEngine);
    if (endsInMaintenance) this.uses.closures.requireOpenTo(work);
    return lease;
  }

  inLane(principal: Principal, lane: string): LeaseRecord | undefined {
    const { store, journal, credentials } = this.uses;
    credentials.requireMayChange(principal);
    if (principal.leaseId && this.requireLive(principal, principal.leaseId).lane !== lane)
      throw this.refuseLeaseToken(principal, lane);
    const latest = store.unfinishedIn(laneKeyOf({ ownerUserId: principal.userId, lane })).at(-1);
    const current = latest && journal.current(latest);
    return current?.ended ? undefined : current;
  }

  /** The live members of the groups that were asked for on this lane. */
  groupIn({ userId }: Principal, lane: string): LeaseRecord[] {
    const { store, journal } = this.uses;
    const members = store.leases
      .live()
      .filter(({ ownerUserId, group }) => ownerUserId === userId && group?.lane === lane);
    return members.map((member) => journal.current(member)).filter(({ ended }) => !ended);
  }

  /** A group is one job's, so the token of a live member works for the others too. */
  #reaches(tokensLeaseId: string, leaseId: string): boolean {
    if (tokensLeaseId === leaseId) return true;
    const own = this.uses.store.leases.get(tokensLeaseId);
    return own?.group?.leaseIds.includes(leaseId) === true && !this.uses.journal.current(own).ended;
  }

  /** Why the lane's last lease was taken from it, the first time that anyone asks. */
  takeUntoldEnd({ userId }: Principal, lane: string): SimhostError | undefined {
    const lease = this.uses.store.untoldIn(userId, lane);
    return lease && this.uses.journal.tell(lease);
  }
}
