import type { Principal } from "../../contract/api.ts";
import { newTokenAction, OWNER } from "../../contract/audit.ts";
import { beyondRole, SimhostError } from "../../contract/errors.ts";
import type { ExpiringToken } from "../../contract/status.ts";
import { isoTime } from "../../contract/text.ts";
import { firstWarningAt, tokenRotated } from "../../contract/token-terms.ts";
import type { Clock } from "../../system/async/clock.ts";
import { Part } from "../../system/part.ts";
import { type Audit, HOST } from "../state/audit.ts";
import type { CredentialRecord, Expiry } from "../state/records.ts";
import type { DaemonStore } from "../state/store.ts";

type NewCredential = { userId: string; credentialId: string; role?: string; expiresAt?: number };
type Transfer = { userId: string; from: string; to: string; expiresAt?: number; leavesLeases?: boolean };

/** A rotation ends the old token's expiry, so that its running jobs go on. The new token's expiry then ends them. */
export function pendingExpiry({ revoked, successor, expiry }: CredentialRecord): Expiry | undefined {
  return revoked || successor !== undefined ? undefined : expiry;
}

export function expiringToken(credentialId: string, { userId, at }: Expiry): ExpiringToken {
  return { credentialId, userId, expiresAt: isoTime(at) };
}

/** The daemon's own word on credentials. A request that the front end let through a moment ago still stops here. */
export class Credentials extends Part<{ store: DaemonStore; audit: Audit; clock: Clock }> {
  readonly #watched = new Map<AbortController, string>();

  /** A token counts as revoked from the instant that it expires, before that is recorded. */
  isRevoked(credentialId: string): boolean {
    const record = this.find(credentialId);
    return record !== undefined && (record.revoked || this.#hasLapsed(record));
  }

  find(credentialId: string): CredentialRecord | undefined {
    return this.uses.store.credentials.findLive(credentialId);
  }

  noteNew({ userId, credentialId: id, role, expiresAt }: NewCredential): void {
    const { store, audit } = this.uses;
    store.commit(() => {
      audit.record(OWNER, newTokenAction(userId, role), id);
      if (expiresAt !== undefined)
        store.credentials.put({ id, revoked: false, expiry: this.#expiry(userId, expiresAt) });
    });
  }

  revokedIds(): string[] {
    return this.uses.store.credentials.live().flatMap(({ id, revoked }) => (revoked ? [id] : []));
  }

  requireUnrevoked(principal: Principal): void {
    if (this.isRevoked(principal.credentialId)) throw this.#refusal(principal.credentialId);
  }

  requireMayChange(principal: Principal): void {
    this.requireUnrevoked(principal);
    if (principal.role) throw beyondRole(principal.role);
  }

  /** Aborts the work if its credential is revoked, until the function that it returns is called. */
  watch(principal: Principal, work: AbortController): () => void {
    this.requireUnrevoked(principal);
    this.#watched.set(work, principal.credentialId);
    return (): void => void this.#watched.delete(work);
  }

  /** The same, for work that also ends when `signal` aborts. */
  async watching<T>(principal: Principal, signal: AbortSignal, run: (signal: AbortSignal) => Promise<T>): Promise<T> {
    const revocation = new AbortController();
    const unwatch = this.watch(principal, revocation);
    try {
      return await run(AbortSignal.any([signal, revocation.signal]));
    } finally {
      unwatch();
    }
  }

  /** The credential whose revocation ends a new lease. A request may still arrive under one that was rotated. */
  controllerFor({ credentialId }: Pick<Principal, "credentialId">): string {
    // The chain has no loop: nothing is transferred to a credential that has a successor, and an undo clears one.
    const { successor } = this.uses.store.credentials.get(credentialId) ?? {};
    return successor === undefined ? credentialId : this.controllerFor({ credentialId: successor });
  }

  /** For work that would never finish by itself, and so must not outlast a rotation. */
  requireCurrent(principal: Principal): void {
    this.requireUnrevoked(principal);
    if (this.controllerFor(principal) === principal.credentialId) return;
    throw tokenRotated(principal.credentialId);
  }

  /** The point at which a revocation takes effect. It is never undone. */
  revoke(credentialId: string): void {
    const { store, audit } = this.uses;
    const record = this.find(credentialId);
    if (record?.revoked) return;
    const expiry = record && this.#hasLapsed(record) ? record.expiry : undefined;
    store.commitForGood(() => {
      audit.record(expiry ? HOST : OWNER, expiry ? "token expired" : "revoke", credentialId);
      store.credentials.put({ id: credentialId, revoked: true, expiry });
      if (expiry) store.announce({ type: "token.expired", token: expiringToken(credentialId, expiry) });
    });
    for (const [work, under] of this.#watched) if (under === credentialId) work.abort(this.#refusal(credentialId));
  }

  /** Puts all of the user's live leases under `to`, in one transaction. A token that only reads takes none. */
  transferControl({ userId, from, to, expiresAt, leavesLeases }: Transfer): void {
    const { credentials, leases } = this.uses.store;
    if (this.isRevoked(to)) throw this.#refusal(to);
    // A repeat must not take along the leases that the user has made since, under other tokens.
    if (credentials.get(from)?.successor === to) return;
    // Its undo came first.
    if (credentials.get(to)?.successor !== undefined)
      throw new SimhostError("credential_inactive", `The rotation to ${to} was abandoned.`);
    if (this.isRevoked(from)) this.revoke(from);
    const moving = (leavesLeases ? [] : leases.live()).filter(
      (lease) => lease.ownerUserId === userId && !this.isRevoked(lease.controlCredentialId),
    );
    const inherited = Object.fromEntries(moving.map(({ id, controlCredentialId }) => [id, controlCredentialId]));
    this.uses.store.commit(() => {
      this.uses.audit.record(OWNER, `rotate to ${to}`, from);
      credentials.put({ id: from, revoked: this.isRevoked(from), expiry: this.find(from)?.expiry, successor: to });
      credentials.put({
        id: to,
        revoked: false,
        inherited,
        expiry: expiresAt === undefined ? undefined : this.#expiry(userId, expiresAt),
      });
      for (const lease of moving) leases.put({ ...lease, controlCredentialId: to });
    });
  }

  /** Gives each lease back to the credential that had it. It is safe to repeat, and to call if no transfer came. */
  undoTransfer(from: string, to: string): void {
    const { credentials, leases } = this.uses.store;
    const { inherited = {} } = credentials.get(to) ?? {};
    this.uses.store.commit(() => {
      this.uses.audit.record(OWNER, `abandon rotation to ${to}`, from);
      credentials.put({ id: from, revoked: this.isRevoked(from), expiry: this.find(from)?.expiry });
      credentials.put({ id: to, revoked: this.isRevoked(to), successor: from });
      for (const lease of leases.live()) {
        if (lease.controlCredentialId === to)
          leases.put({ ...lease, controlCredentialId: inherited[lease.id] ?? from });
      }
    });
  }

  #hasLapsed(record: CredentialRecord): boolean {
    return (pendingExpiry(record)?.at ?? Number.POSITIVE_INFINITY) <= this.uses.clock.now();
  }

  #expiry(userId: string, at: number): Expiry {
    return {
      userId,
      at,
      warnFrom: firstWarningAt(this.uses.clock.now(), at),
      isAnnounced: false,
    };
  }

  #refusal(credentialId: string): SimhostError {
    const { expiry } = this.find(credentialId) ?? {};
    const what = expiry ? `expired at ${isoTime(expiry.at)}` : "has been revoked";
    const hint = "The host's owner can make a new token with `simhost tokens create USER`.";
    return new SimhostError("authorization_revoked", `The token with id ${credentialId} ${what}.`, hint);
  }
}
