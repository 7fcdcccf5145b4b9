import type { Principal } from "../contract/api.ts";
import { SimhostError } from "../contract/errors.ts";
import { type Credential, credentialSchema } from "../contract/frontend-protocol.ts";
import { credentialIdOf, newToken } from "../contract/tokens.ts";
import type { Database } from "../system/database.ts";
import { sameSecret, sha256 } from "../system/ids.ts";

export const FRONTEND_MIGRATIONS: readonly string[] = [
  `CREATE TABLE credentials (
     credentialId TEXT PRIMARY KEY,
     userId TEXT NOT NULL,
     tokenHash TEXT NOT NULL,
     state TEXT NOT NULL,
     createdAt TEXT NOT NULL
   ) STRICT;`,
];

/** Holds only hashes. A token has 192 random bits, so a fast hash is enough. */
export class TokenRegistry {
  readonly #database: Database;
  readonly #tenantId: string;

  constructor(database: Database, tenantId: string) {
    this.#database = database;
    this.#tenantId = tenantId;
  }

  create(userId: string): { credentialId: string; token: string } {
    const token = newToken();
    return { credentialId: this.register(userId, token), token };
  }

  /** Leaves a credential that is already known as it is, whatever its state. */
  register(userId: string, token: string): string {
    const credentialId = credentialIdOf(token);
    if (!credentialId)
      throw new SimhostError("invalid_config", `The token of ${userId} is damaged.`, "Delete its file.");
    const insert = "INSERT OR IGNORE INTO credentials VALUES (?, ?, ?, 'active', ?)";
    this.#database.transaction(() =>
      this.#database.run(insert, credentialId, userId, sha256(token), new Date().toISOString()),
    );
    return credentialId;
  }

  list(): Credential[] {
    return this.#database.all("SELECT * FROM credentials ORDER BY rowid").map((row) => credentialSchema.parse(row));
  }

  authenticate(authorization: string | undefined): Principal {
    const token = /^Bearer +(\S+)$/i.exec(authorization ?? "")?.[1];
    const credentialId = credentialIdOf(token ?? "") ?? "";
    const [row] = this.#database.all(
      "SELECT * FROM credentials WHERE credentialId = ? AND state = 'active'",
      credentialId,
    );
    if (token && row && sameSecret(String(row.tokenHash), sha256(token))) {
      return { tenantId: this.#tenantId, userId: String(row.userId), credentialId };
    }
    throw new SimhostError(
      "unauthorized",
      token ? "The host does not accept this token." : "The request has no bearer token.",
      "Ask the host's owner to run `simhost tokens create YOUR_NAME`, and give the invitation to `simhost login`.",
    );
  }
}
