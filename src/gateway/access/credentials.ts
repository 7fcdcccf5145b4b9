import type { Tokens } from "../../api/tokens/authenticators.ts";
import type { LeaseGrant } from "../../api/tokens/lease-tokens.ts";
import type { Principal } from "../../contract/api.ts";
import type { SimhostError } from "../../contract/errors.ts";
import type { Credential } from "../../contract/frontend-protocol.ts";
import { isoTime } from "../../contract/text.ts";
import { restrictionOf, tokenExpired, tokenRefused } from "../../contract/token-terms.ts";
import { credentialIdOf } from "../../contract/tokens.ts";
import type { Clock } from "../../system/async/clock.ts";
import { sameSecret, sha256 } from "../../system/ids.ts";
import { Part } from "../../system/part.ts";
import type { GatewayDatabase } from "../store/database.ts";
import type { CredentialRow } from "../store/tables.ts";
import { Contact } from "./contact.ts";

/** A token counts as expired from that instant, before it is recorded. A rotation ends the old token's expiry. */
export function stateOf({ state, expiresAt }: CredentialRow, now: number): CredentialRow["state"] {
  return state === "active" && expiresAt !== null && expiresAt <= now ? "expired" : state;
}

export function describeCredential(row: CredentialRow, now: number): Credential {
  const timeOf = (ms: number | null): string | null => (ms === null ? null : isoTime(ms));
  return {
    credentialId: row.credentialId,
    userId: row.userId,
    state: stateOf(row, now),
    createdAt: isoTime(row.createdAt),
    role: restrictionOf(row.role) ?? "user",
    expiresAt: timeOf(row.expiresAt),
    lastUsedAt: timeOf(row.lastUsedAt),
  };
}

/** This replica's copy of all credentials, so that no request needs the database. */
export class Credentials extends Part<{ database: GatewayDatabase; clock: Clock; fleetId: string }> implements Tokens {
  readonly contact = new Contact({ clock: this.uses.clock, read: (): Promise<void> => this.#read() });
  readonly #rows = new Map<string, CredentialRow>();
  readonly #unsavedUses = new Map<string, number>();
  readonly #listeners = new Set<() => void>();
  #version = 0;

  /** The last change that this copy holds. */
  get version(): number {
    return this.#version;
  }

  all(): CredentialRow[] {
    return [...this.#rows.values()];
  }

  get(credentialId: string): CredentialRow | undefined {
    return this.#rows.get(credentialId);
  }

  onChange(listener: () => void): void {
    this.#listeners.add(listener);
  }

  catchUp(): Promise<void> | undefined {
    return this.contact.catchUp();
  }

  authenticate(token: string): Principal | undefined {
    const row = this.#rowOf(token);
    return row?.state === "active" ? this.underTerms(this.#principal(row)) : undefined;
  }

  /** For whatever stands for a token only while that is active. */
  activePrincipal(credentialId: string): Principal | undefined {
    const row = this.get(credentialId);
    return row?.state === "active" ? this.#principal(row) : undefined;
  }

  principalOf({ credentialId, leaseId }: LeaseGrant): Principal | undefined {
    const row = this.get(credentialId);
    return row?.state === "active" || row?.state === "retired" ? { ...this.#principal(row), leaseId } : undefined;
  }

  whyRefused(token: string): SimhostError {
    const row = this.#rowOf(token);
    return row?.state === "expired"
      ? tokenExpired("gateway", Number(row.expiresAt))
      : tokenRefused("gateway", token !== "");
  }

  underTerms(principal: Principal): Principal {
    const row = this.get(principal.credentialId);
    if (!row || row.state === "revoked") throw tokenRefused("gateway", true);
    if (stateOf(row, this.uses.clock.now()) === "expired") throw tokenExpired("gateway", Number(row.expiresAt));
    const expiresAt = row.expiresAt === null ? undefined : isoTime(row.expiresAt);
    return { ...principal, role: restrictionOf(row.role), expiresAt };
  }

  isUsable(credentialId: string): boolean {
    const row = this.get(credentialId);
    return row !== undefined && stateOf(row, this.uses.clock.now()) === "active";
  }

  noteUse(credentialId: string): void {
    this.#unsavedUses.set(credentialId, this.uses.clock.now());
  }

  /** One statement for each, so that two replicas never wait for each other's rows. */
  async saveUses(): Promise<void> {
    for (const [credentialId, lastUsedAt] of [...this.#unsavedUses]) {
      await this.uses.database.query((db) =>
        db
          .updateTable("credentials")
          .set({ lastUsedAt })
          .where("credentialId", "=", credentialId)
          .where((row) => row.or([row("lastUsedAt", "is", null), row("lastUsedAt", "<", lastUsedAt)]))
          .execute(),
      );
      if (this.#unsavedUses.get(credentialId) === lastUsedAt) this.#unsavedUses.delete(credentialId);
    }
  }

  async #read(): Promise<void> {
    const since = (version: number): Promise<CredentialRow[]> =>
      this.uses.database.query((db) =>
        db.selectFrom("credentials").selectAll().where("version", ">=", version).orderBy("version").execute(),
      );
    let rows = await since(this.#version);
    // The last change is gone, so the database has been restored from a backup.
    if (rows.length === 0 && this.#version > 0) {
      rows = await since(0);
      this.#rows.clear();
    }
    for (const row of rows) this.#rows.set(row.credentialId, row);
    const version = rows.at(-1)?.version ?? 0;
    if (version === this.#version) return;
    this.#version = version;
    for (const listener of this.#listeners) listener();
  }

  #rowOf(token: string): CredentialRow | undefined {
    const row = this.get(credentialIdOf(token) ?? "");
    return row && sameSecret(row.tokenHash, sha256(token)) ? row : undefined;
  }

  #principal({ userId, credentialId }: CredentialRow): Principal {
    return { tenantId: this.uses.fleetId, userId, credentialId };
  }
}
