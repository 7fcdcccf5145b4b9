import { OWNER_USER_ID, type Principal } from "../../contract/api.ts";
import { actsFor } from "../../contract/roles.ts";
import type { Status } from "../../contract/status.ts";
import { expiryWarning } from "../../contract/token-terms.ts";
import type { Clock } from "../../system/async/clock.ts";
import { Part } from "../../system/part.ts";
import type { CredentialRecord, Expiry } from "../state/records.ts";
import type { DaemonStore } from "../state/store.ts";
import { type Credentials, expiringToken, pendingExpiry } from "./credentials.ts";

function warningOf(credentialId: string, { userId, at }: Expiry): string {
  return expiryWarning("host", credentialId, userId, at);
}

/** Warns of the tokens that are about to expire, and revokes those that have. */
export class Expiries extends Part<{ store: DaemonStore; credentials: Credentials; clock: Clock }> {
  keepTime(): void {
    const { store, credentials } = this.uses;
    for (const record of store.credentials.live()) {
      const [{ id }, expiry] = [record, this.#near(record)];
      if (pendingExpiry(record) && credentials.isRevoked(id)) credentials.revoke(id);
      else if (expiry && !expiry.isAnnounced)
        store.commit(() => {
          store.credentials.put({ ...record, expiry: { ...expiry, isAnnounced: true } });
          store.announce({ type: "token.expiring", token: expiringToken(id, expiry), reason: warningOf(id, expiry) });
        });
    }
  }

  /** For the notice of a lease that the token controls. */
  warningFor(credentialId: string): string | undefined {
    const record = this.uses.credentials.find(credentialId);
    const expiry = record && this.#near(record);
    return expiry && warningOf(credentialId, expiry);
  }

  /** The status as one caller sees it. The owner is warned of everyone's tokens. */
  addTo(status: Status, caller: Principal): Status {
    const expiringTokens = this.uses.store.credentials.live().flatMap((record) => {
      const expiry = this.#near(record);
      if (!expiry || !(expiry.userId === caller.userId || actsFor(caller, OWNER_USER_ID))) return [];
      return { ...expiringToken(record.id, expiry), message: warningOf(record.id, expiry) };
    });
    return {
      ...status,
      expiringTokens,
      warnings: [...status.warnings, ...expiringTokens.map(({ message }) => message)],
    };
  }

  #near(record: CredentialRecord): Expiry | undefined {
    const expiry = pendingExpiry(record);
    return expiry && expiry.warnFrom <= this.uses.clock.now() ? expiry : undefined;
  }
}
