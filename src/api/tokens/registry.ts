import type { Principal } from "../../contract/api.ts";
import { SimhostError } from "../../contract/errors.ts";
import { type Credential, credentialSchema } from "../../contract/frontend-protocol.ts";
import type { Role } from "../../contract/roles.ts";
import { isoTime } from "../../contract/text.ts";
import { noSuchToken, restrictionOf, tokenExpired, tokenRefused } from "../../contract/token-terms.ts";
import { credentialIdOf } from "../../contract/tokens.ts";
import type { Database, Migration, Row } from "../../system/db/database.ts";
import { sameSecret, sha256 } from "../../system/ids.ts";
import { Part } from "../../system/part.ts";
import type { Tokens } from "./authenticators.ts";
import type { LeaseGrant } from "./lease-tokens.ts";

export const FRONTEND_MIGRATIONS: readonly Migration[] = [
  `CREATE TABLE credentials (
     credentialId TEXT PRIMARY KEY,
     userId TEXT NOT NULL,
     tokenHash TEXT NOT NULL,
     state TEXT NOT NULL,
     createdAt TEXT NOT NULL,
     replaces TEXT
   ) STRICT;`,
  {
    // A table of its own, since 0.4.0 cannot write to one that has gained columns.
    additive: `CREATE TABLE token_terms (
       credentialId TEXT PRIMARY KEY,
       role TEXT NOT NULL DEFAULT 'user',
       expiresAt INTEGER,
       lastUsedAt INTEGER,
       hasExpired INTEGER NOT NULL DEFAULT 0,
       isUnconfirmed INTEGER NOT NULL DEFAULT 0
     ) STRICT;`,
  },
  {
    additive: `CREATE TABLE console_secrets (
       secretHash TEXT PRIMARY KEY,
       kind TEXT NOT NULL,
       credentialId TEXT NOT NULL,
       expiresAt INTEGER NOT NULL
     ) STRICT;`,
  },
];

const WITH_TERMS = "credentials LEFT JOIN token_terms USING (credentialId)";
/** Stands before the hash of a token that has a role or an expiry. A release that knows of neither then matches no token to it. */
const HAS_TERMS = "terms:";

export type Terms = { role?: Role; expiresAt?: number | null };

/** The stored states are those of 0.4.0, to which an expired token is a revoked one, and an unconfirmed one a retired one. */
function stateOf({ state, expiresAt, hasExpired, isUnconfirmed }: Row): unknown {
  const shown = state === "retired" && isUnconfirmed ? "unconfirmed" : state;
  const hasLapsed = typeof expiresAt === "number" && expiresAt <= Date.now();
  return hasExpired || (hasLapsed && (shown === "active" || shown === "unconfirmed")) ? "expired" : shown;
}

function timeOf(ms: unknown): string | null {
  return typeof ms === "number" ? isoTime(ms) : null;
}

/** Why a token that was once good is not, where its user can do something about that. */
function refusalOf(row: Row): SimhostError | undefined {
  const state = stateOf(row);
  if (state === "expired") return tokenExpired("host", Number(row.expiresAt));
  if (state !== "unconfirmed") return undefined;
  const message = "The host was restored from a backup, and its owner has not confirmed this token.";
  return new SimhostError(
    "unauthorized",
    message,
    `Ask the owner to run \`simhost tokens confirm ${row.credentialId}\`.`,
  );
}

function termsOf({ role, expiresAt }: Row): Pick<Principal, "role" | "expiresAt"> {
  return { role: restrictionOf(role), expiresAt: timeOf(expiresAt) ?? undefined };
}

function isTokenOf({ tokenHash }: Row, token: string): boolean {
  return sameSecret(String(tokenHash).replace(HAS_TERMS, ""), sha256(token));
}

/** Holds only hashes. A token has 192 random bits, so a fast hash is enough. */
export class TokenRegistry extends Part<{ database: Database; tenantId: string }> implements Tokens {
  readonly #unsavedUses = new Map<string, number>();

  /** One that `replaces` another is pending until its rotation completes. One already known is left as it is. */
  register(userId: string, token: string, { role = "user", expiresAt = null }: Terms = {}, replaces?: string): string {
    const credentialId = credentialIdOf(token);
    if (!credentialId)
      throw new SimhostError(
        "invalid_config",
        `The token of ${userId} is damaged.`,
        "Delete secrets/owner.token in the home, and start the host again.",
      );
    const sql = `INSERT OR IGNORE INTO credentials (credentialId, userId, tokenHash, state, createdAt, replaces)
                 VALUES (?, ?, ?, ?, ?, ?)`;
    const state = replaces ? "pending" : "active";
    const hasTerms = role !== "user" || expiresAt !== null;
    const hash = (hasTerms ? HAS_TERMS : "") + sha256(token);
    this.#commit((database) => {
      database.run(sql, credentialId, userId, hash, state, new Date().toISOString(), replaces ?? null);
      if (hasTerms)
        database.run(
          "INSERT INTO token_terms (credentialId, role, expiresAt) VALUES (?, ?, ?)",
          credentialId,
          role,
          expiresAt,
        );
    });
    return credentialId;
  }

  list(): Credential[] {
    const rows = this.uses.database.all(
      `SELECT * FROM ${WITH_TERMS} WHERE state != 'pending' ORDER BY credentials.rowid`,
    );
    return rows.map((row) =>
      credentialSchema.parse({
        ...row,
        state: stateOf(row),
        role: row.role ?? undefined,
        expiresAt: timeOf(row.expiresAt),
        lastUsedAt: timeOf(this.#unsavedUses.get(String(row.credentialId)) ?? row.lastUsedAt),
      }),
    );
  }

  /** Each token's state as every release reads it. */
  storedStates(): { credentialId: string; state: string }[] {
    const rows = this.uses.database.all(
      "SELECT credentialId, state FROM credentials WHERE state != 'pending' ORDER BY rowid",
    );
    return rows.map((row) => ({ credentialId: String(row.credentialId), state: String(row.state) }));
  }

  require(credentialId: string): Credential {
    const credential = this.list().find((candidate) => candidate.credentialId === credentialId);
    if (credential) return credential;
    throw noSuchToken("host");
  }

  isUsable(credentialId: string): boolean {
    const row = this.#rowOf(credentialId);
    return row !== undefined && stateOf(row) === "active";
  }

  pendingRotations(): { credentialId: string; replaces: string }[] {
    const rows = this.uses.database.all("SELECT * FROM credentials WHERE state = 'pending'");
    return rows.map((row) => ({ credentialId: String(row.credentialId), replaces: String(row.replaces) }));
  }

  completeRotation(newId: string, oldId: string): void {
    const sql = `UPDATE credentials SET state = iif(credentialId = ?1, 'active', 'retired')
                 WHERE credentialId = ?1 OR (credentialId = ?2 AND state = 'active')`;
    this.#write(sql, newId, oldId);
  }

  retire(credentialId: string): void {
    this.#write("UPDATE credentials SET state = 'retired' WHERE credentialId = ? AND state = 'active'", credentialId);
  }

  abandonRotation(newId: string): void {
    this.#commit((database) => {
      database.run("DELETE FROM credentials WHERE credentialId = ? AND state = 'pending'", newId);
      database.run("DELETE FROM token_terms WHERE credentialId NOT IN (SELECT credentialId FROM credentials)");
    });
  }

  beginRevocation(credentialId: string): void {
    const sql = "UPDATE credentials SET state = 'revoking' WHERE credentialId = ? AND state != 'revoked'";
    this.#write(sql, credentialId);
  }

  /** Begins the revocation of each token whose time is up, so that no change of the clock brings it back. Returns whether there was one. */
  beginExpiries(): boolean {
    const sql = `SELECT * FROM ${WITH_TERMS} WHERE expiresAt <= ? AND NOT hasExpired AND state IN ('active', 'retired')`;
    const lapsed = this.uses.database.all(sql, Date.now()).filter((row) => stateOf(row) === "expired");
    for (const { credentialId = "" } of lapsed)
      this.#commit((database) => {
        database.run("UPDATE token_terms SET hasExpired = 1 WHERE credentialId = ?", credentialId);
        database.run("UPDATE credentials SET state = 'revoking' WHERE credentialId = ?", credentialId);
      });
    return lapsed.length > 0;
  }

  /** For a registry from a backup: no token works until it is confirmed, and nothing that was made from one is kept. */
  suspendAll(): void {
    this.#commit((database) => {
      database.run(`INSERT INTO token_terms (credentialId, isUnconfirmed) SELECT credentialId, 1 FROM credentials WHERE state = 'active'
                    ON CONFLICT DO UPDATE SET isUnconfirmed = 1`);
      database.run("UPDATE credentials SET state = 'retired' WHERE state = 'active'");
      const others =
        "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT IN ('credentials', 'token_terms')";
      for (const { name } of database.all(others)) database.run(`DELETE FROM "${String(name).replaceAll('"', '""')}"`);
    });
  }

  confirm(credentialId: string): void {
    if (this.require(credentialId).state !== "unconfirmed") return;
    this.#commit((database) => {
      database.run("UPDATE token_terms SET isUnconfirmed = 0 WHERE credentialId = ?", credentialId);
      database.run("UPDATE credentials SET state = 'active' WHERE credentialId = ?", credentialId);
    });
  }

  /** Only in memory, so that no request waits for the disk. */
  noteUse(credentialId: string): void {
    this.#unsavedUses.set(credentialId, Date.now());
  }

  saveUses(): void {
    if (this.#unsavedUses.size === 0) return;
    // During an update two front ends write.
    const sql = `INSERT INTO token_terms (credentialId, lastUsedAt) VALUES (?1, ?2)
                 ON CONFLICT DO UPDATE SET lastUsedAt = max(coalesce(lastUsedAt, 0), ?2)`;
    const { database } = this.uses;
    database.transaction(() => {
      for (const use of this.#unsavedUses) database.run(sql, ...use);
    });
    this.#unsavedUses.clear();
  }

  pendingRevocations(): string[] {
    return this.storedStates().flatMap(({ credentialId, state }) => (state === "revoking" ? [credentialId] : []));
  }

  completeRevocation(credentialId: string): void {
    this.#write("UPDATE credentials SET state = 'revoked' WHERE credentialId = ?", credentialId);
  }

  #write(sql: string, ...parameters: (string | null)[]): void {
    this.#commit((database) => database.run(sql, ...parameters));
  }

  #commit(work: (database: Database) => void): void {
    const { database } = this.uses;
    database.transaction(() => work(database));
    database.checkpoint();
  }

  #rowOf(credentialId: string): Row | undefined {
    return this.uses.database.all(`SELECT * FROM ${WITH_TERMS} WHERE credentialId = ?`, credentialId)[0];
  }

  authenticate(token: string): Principal | undefined {
    const credentialId = credentialIdOf(token) ?? "";
    const row = this.#rowOf(credentialId);
    if (!row || stateOf(row) !== "active" || !isTokenOf(row, token)) return undefined;
    return { tenantId: this.uses.tenantId, userId: String(row.userId), credentialId, ...termsOf(row) };
  }

  whyRefused(token: string): SimhostError {
    const row = this.#rowOf(credentialIdOf(token) ?? "");
    return (row && isTokenOf(row, token) && refusalOf(row)) || tokenRefused("host", token !== "");
  }

  underTerms(principal: Principal): Principal {
    const row = this.#rowOf(principal.credentialId);
    if (!row) throw new SimhostError("unauthorized", "The host does not accept this token.");
    const refusal = refusalOf(row);
    if (refusal) throw refusal;
    return { ...principal, ...termsOf(row) };
  }

  principalOf({ credentialId, leaseId }: LeaseGrant): Principal | undefined {
    const sql = "SELECT userId FROM credentials WHERE credentialId = ? AND state IN ('active', 'retired')";
    const [issuer] = this.uses.database.all(sql, credentialId);
    return issuer && { tenantId: this.uses.tenantId, userId: String(issuer.userId), credentialId, leaseId };
  }
}
