import { createHmac, randomBytes } from "node:crypto";
import { readIfPresent, writePrivateFile } from "../../system/fs/files.ts";
import { sameSecret } from "../../system/ids.ts";

/** The lease that a token is for, and the credential under which the token was asked for. */
export type LeaseGrant = { credentialId: string; leaseId: string };

/**
 * A lease token is what a job gets in place of its user's token. It is signed and not stored, so a release that knows
 * nothing of lease tokens cannot take one for a user's. The daemon refuses it once its lease has ended.
 */
export class LeaseTokens {
  readonly #save: (key: string) => void;
  #key: string | undefined;

  constructor(key: string | undefined, save: (key: string) => void = (): void => undefined) {
    this.#key = key;
    this.#save = save;
    // A host must start on a full disk too. Then the first token makes the key.
    try {
      this.#ensureKey();
    } catch {}
  }

  static inFile(keyFile: string): LeaseTokens {
    return new LeaseTokens(readIfPresent(keyFile), (key) => writePrivateFile(keyFile, key));
  }

  issue({ credentialId, leaseId }: LeaseGrant): string {
    const claims = `shl.${credentialId}.${leaseId}`;
    return `${claims}.${createHmac("sha256", this.#ensureKey()).update(claims).digest("hex")}`;
  }

  /** Undefined for anything that this host did not issue. */
  verify(token: string): LeaseGrant | undefined {
    const [kind, credentialId = "", leaseId = ""] = token.split(".");
    const grant = { credentialId, leaseId };
    return kind === "shl" && this.#key && sameSecret(this.issue(grant), token) ? grant : undefined;
  }

  #ensureKey(): string {
    if (this.#key) return this.#key;
    const key = randomBytes(32).toString("hex");
    this.#save(key);
    this.#key = key;
    return key;
  }
}
