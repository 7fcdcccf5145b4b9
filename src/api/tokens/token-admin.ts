import { readFileSync } from "node:fs";
import { OWNER_USER_ID } from "../../contract/api.ts";
import type { DaemonProtocol } from "../../contract/daemon-protocol.ts";
import { hasReason, messageOf, SimhostError } from "../../contract/errors.ts";
import type { Credential } from "../../contract/frontend-protocol.ts";
import type { Caller } from "../../contract/protocol.ts";
import { spelledAsKnown } from "../../contract/text.ts";
import { notWorking, sameLifeAs } from "../../contract/token-terms.ts";
import { credentialIdOf, newToken } from "../../contract/tokens.ts";
import { Mutex } from "../../system/async/mutex.ts";
import { writePrivateFile } from "../../system/fs/files.ts";
import type { Terms, TokenRegistry } from "./registry.ts";

const COMPARE_EVERY_MS = 30_000;

const COPY_MS = 120_000;

export type NewToken = Pick<Credential, "userId" | "credentialId" | "role" | "expiresAt"> & { token: string };

/** Changes that span the registry and the daemon: record the intent, call the daemon, record the outcome. */
export class TokenAdmin {
  readonly #registry: TokenRegistry;
  readonly #daemon: Caller<DaemonProtocol>;
  readonly #ownerTokenFile: string;
  readonly #onEnded: () => void;
  readonly #mutex = new Mutex();
  #comparedAt: number | undefined;

  constructor(
    registry: TokenRegistry,
    daemon: Caller<DaemonProtocol>,
    ownerTokenFile: string,
    onEnded: () => void = (): void => undefined,
  ) {
    this.#onEnded = onEnded;
    this.#registry = registry;
    this.#daemon = daemon;
    this.#ownerTokenFile = ownerTokenFile;
    registry.register(OWNER_USER_ID, this.#ownerToken());
  }

  /** A new token for `owner`, with no role and no expiry, also replaces the owner's CLI's own if that no longer works. */
  async create(typedName: string, terms: Terms = {}): Promise<NewToken> {
    const userId = spelledAsKnown(
      typedName,
      this.#registry.list().map((known) => known.userId),
    );
    const [role, expiresAt] = [terms.role === "user" ? undefined : terms.role, terms.expiresAt ?? undefined];
    const token = newToken();
    // The audit comes first, so that no token works without an entry.
    await this.#daemon.call("noteCredential", { userId, credentialId: credentialIdOf(token) ?? "", role, expiresAt });
    const credentialId = this.#registry.register(userId, token, terms);
    const suitsOwner = userId === OWNER_USER_ID && role === undefined && expiresAt === undefined;
    if (suitsOwner && !this.#registry.isUsable(this.ownerCredentialId())) this.#saveOwnerToken(token);
    return { ...this.#registry.require(credentialId), token };
  }

  /** The old credential is retired last, so a failure at any step leaves it working. The new one has its role. */
  rotate(oldId: string, signal: AbortSignal, askedExpiry?: number | null): Promise<NewToken> {
    return this.#exclusively(async () => {
      await this.#finishPending();
      await this.untilRevocationsAgree();
      const old = this.#registry.require(oldId);
      if (old.state !== "active") throw notWorking("host", old);
      const { userId, role } = old;
      const expiresAt = (askedExpiry === undefined ? sameLifeAs(old, Date.now()) : askedExpiry) ?? undefined;
      if (expiresAt !== undefined && oldId === this.ownerCredentialId()) {
        const hint = "For another token that does, run `simhost tokens create owner --expires 90d`.";
        throw new SimhostError("invalid_request", "The token that the owner's CLI uses cannot expire.", hint);
      }
      const token = newToken();
      const credentialId = this.#registry.register(userId, token, { role, expiresAt }, oldId);
      const leavesLeases = role !== "user" || undefined;
      await this.#daemon.call("transferControl", { userId, from: oldId, to: credentialId, expiresAt, leavesLeases });
      // A caller that has gone would never see the new token.
      signal.throwIfAborted();
      if (oldId === this.ownerCredentialId()) this.#saveOwnerToken(token);
      this.#registry.completeRotation(credentialId, oldId);
      this.#onEnded();
      return { ...this.#registry.require(credentialId), token };
    });
  }

  /** Lets a token from a backup work again. Confirming a working token changes nothing. */
  confirm(credentialId: string): Promise<Credential> {
    return this.#exclusively(async () => {
      await this.untilRevocationsAgree();
      if (this.#registry.require(credentialId).state === "unconfirmed") {
        await this.#daemon.call("noteOwnerAction", { action: "confirm token", subject: credentialId });
        this.#registry.confirm(credentialId);
      }
      const credential = this.#registry.require(credentialId);
      if (credential.state !== "active") throw notWorking("host", credential);
      return credential;
    });
  }

  /** The registry goes first. A token is audited before it is registered, so the copies have no token without its entry. */
  copyWithDaemon(copyRegistry: () => void, daemonPath: string): Promise<unknown> {
    return this.#exclusively(async () => {
      await this.#finishPending();
      this.#registry.saveUses();
      copyRegistry();
      return this.#daemon.call("copyState", { path: daemonPath }, { timeoutMs: COPY_MS });
    });
  }

  /** Returns only when both the daemon and the registry hold the revocation. The front end refuses from the start. */
  revoke(credentialId: string): Promise<Credential> {
    this.#registry.require(credentialId);
    this.#registry.beginRevocation(credentialId);
    this.#onEnded();
    return this.#exclusively(async () => {
      await this.#finishPending().catch((error: unknown) => {
        const hint =
          "The token is already refused. The host goes on trying to end its leases; run this again to be sure.";
        throw new SimhostError("service_restarting", `The revocation is not confirmed. ${messageOf(error)}`, hint);
      });
      return this.#registry.require(credentialId);
    });
  }

  /** Completes or undoes whatever a crash or a failure left half done. */
  resume(): Promise<void> {
    return this.#exclusively(async () => {
      await this.#finishPending();
      if (performance.now() - (this.#comparedAt ?? Number.NEGATIVE_INFINITY) > COMPARE_EVERY_MS)
        await this.#compareRevocations();
    });
  }

  /** No token is accepted before this has returned once, since the registry alone may have lost a revocation. */
  async untilRevocationsAgree(): Promise<void> {
    if (this.#comparedAt === undefined) await this.#compareRevocations();
  }

  ownerCredentialId(): string {
    return credentialIdOf(this.#ownerToken()) ?? "";
  }

  /** The registry and the daemon each record a revocation. If a damaged file or an old backup has lost one, the other wins. */
  async #compareRevocations(): Promise<void> {
    const answer = await this.#daemon
      .call("revokedCredentials", {})
      // During an update the daemon may be of a release that cannot say.
      .catch((error: unknown) => (hasReason(error, "not_found") ? undefined : Promise.reject(error)));
    const inDaemon = new Set(answer);
    this.#beginExpiries();
    for (const { credentialId, state } of answer ? this.#registry.storedStates() : []) {
      if (inDaemon.has(credentialId) && state !== "revoked") this.#registry.completeRevocation(credentialId);
      if (!inDaemon.has(credentialId) && state === "revoked")
        await this.#daemon.call("revokeCredential", { credentialId });
    }
    this.#comparedAt = performance.now();
  }

  #beginExpiries(): void {
    if (this.#registry.beginExpiries()) this.#onEnded();
  }

  async #finishPending(): Promise<void> {
    this.#beginExpiries();
    for (const { credentialId, replaces } of this.#registry.pendingRotations()) {
      // Nobody has seen the new token, unless it is already in the owner's file.
      if (credentialId === this.ownerCredentialId()) this.#registry.completeRotation(credentialId, replaces);
      else {
        await this.#daemon.call("undoTransfer", { from: replaces, to: credentialId });
        this.#registry.abandonRotation(credentialId);
      }
    }
    for (const credentialId of this.#registry.pendingRevocations()) {
      await this.#daemon.call("revokeCredential", { credentialId });
      this.#registry.completeRevocation(credentialId);
    }
  }

  #exclusively<T>(work: () => Promise<T>): Promise<T> {
    return this.#mutex.run("tokens", undefined, work);
  }

  #ownerToken(): string {
    return readFileSync(this.#ownerTokenFile, "utf8").trim();
  }

  #saveOwnerToken(token: string): void {
    writePrivateFile(this.#ownerTokenFile, `${token}\n`);
  }
}
