import { randomBytes } from "node:crypto";
import type { Principal } from "../../contract/api.ts";
import { SIGN_IN_LIMITS } from "../../contract/console.ts";
import type { Database } from "../../system/db/database.ts";
import { sha256 } from "../../system/ids.ts";
import { Part } from "../../system/part.ts";
import type { Sessions } from "./authenticators.ts";

const KINDS = {
  code: { prefix: "shc_", lifeMs: SIGN_IN_LIMITS.codeMs },
  session: { prefix: "shs_", lifeMs: SIGN_IN_LIMITS.sessionMs },
};
type Kind = keyof typeof KINDS;

export function kindOfSecret(secret: string): Kind | undefined {
  return (["code", "session"] as const).find((kind) => secret.startsWith(KINDS[kind].prefix));
}

export function newSecret(kind: Kind): { secret: string; lifeMs: number } {
  return { secret: KINDS[kind].prefix + randomBytes(24).toString("hex"), lifeMs: KINDS[kind].lifeMs };
}

export class ConsoleSessions extends Part<{ database: Database; tenantId: string }> implements Sessions {
  issueCode({ credentialId }: Principal): string {
    return this.uses.database.transaction(() => this.#add("code", credentialId));
  }

  spend(code: string): string | undefined {
    return this.uses.database.transaction(() => {
      const principal = this.principalOf(code);
      this.#delete(code);
      return principal && this.#add("session", principal.credentialId);
    });
  }

  end(session: string): void {
    this.uses.database.transaction(() => this.#delete(session));
  }

  principalOf(secret: string): Principal | undefined {
    const sql = `SELECT userId, credentialId FROM console_secrets JOIN credentials USING (credentialId)
                 WHERE secretHash = ? AND state = 'active' AND expiresAt > ?`;
    const [row] = this.uses.database.all(sql, sha256(secret), Date.now());
    return row && { tenantId: this.uses.tenantId, userId: String(row.userId), credentialId: String(row.credentialId) };
  }

  #add(kind: Kind, credentialId: string): string {
    const { secret, lifeMs } = newSecret(kind);
    const { database } = this.uses;
    const row = [sha256(secret), kind, credentialId, Date.now() + lifeMs];
    database.run("INSERT INTO console_secrets (secretHash, kind, credentialId, expiresAt) VALUES (?, ?, ?, ?)", ...row);
    const prune = `DELETE FROM console_secrets WHERE expiresAt < ? OR rowid IN
      (SELECT rowid FROM console_secrets WHERE kind = ? AND credentialId = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)`;
    database.run(prune, Date.now(), kind, credentialId, SIGN_IN_LIMITS.perToken);
    return secret;
  }

  #delete(secret: string): void {
    this.uses.database.run("DELETE FROM console_secrets WHERE secretHash = ?", sha256(secret));
  }
}
