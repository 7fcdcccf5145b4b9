import type { Lease, Principal } from "../../contract/api.ts";
import type { ExpiringToken, HostEvent, Status } from "../../contract/status.ts";
import { isoTime } from "../../contract/text.ts";
import { expiryWarning, firstWarningAt } from "../../contract/token-terms.ts";
import type { Clock } from "../../system/async/clock.ts";
import { Part } from "../../system/part.ts";
import type { GatewayDatabase, Transaction } from "../store/database.ts";
import type { CredentialRow } from "../store/tables.ts";
import { type Audit, GATEWAY } from "./audit.ts";
import { changeCredentials, requireRow, updateRow } from "./credential-rows.ts";
import { type Credentials, stateOf } from "./credentials.ts";

export type Announce = (
  transaction: Transaction,
  event: Pick<HostEvent, "type" | "token" | "reason">,
) => Promise<unknown>;

type Uses = { database: GatewayDatabase; credentials: Credentials; audit: Audit; clock: Clock; announce: Announce };

function tokenOf({ credentialId, userId, expiresAt }: CredentialRow): ExpiringToken {
  return { credentialId, userId, expiresAt: isoTime(Number(expiresAt)) };
}

function warningOf({ credentialId, userId, expiresAt }: CredentialRow): string {
  return expiryWarning("gateway", credentialId, userId, Number(expiresAt));
}

/** Warns of the tokens that are about to expire, and revokes those that have. Hosts are told no time, only the end. */
export class Expiries extends Part<Uses> {
  async keepTime(): Promise<void> {
    const { database, credentials, audit, announce } = this.uses;
    for (const { credentialId } of credentials.all().filter((row) => this.#due(row)))
      await changeCredentials(database, async (transaction, version) => {
        // Another replica may have come first.
        const row = await requireRow(transaction.db, credentialId);
        const due = this.#due(row);
        if (due === "end") {
          await updateRow(transaction.db, credentialId, { state: "expired", endedIn: version, version });
          await audit.record(GATEWAY, "token expired", credentialId, transaction.db);
          await announce(transaction, { type: "token.expired", token: tokenOf(row) });
        } else if (due === "warning") {
          await updateRow(transaction.db, credentialId, { isWarned: 1, version });
          await announce(transaction, { type: "token.expiring", token: tokenOf(row), reason: warningOf(row) });
        }
      });
  }

  /** The caller's own lease warns of the caller's token, or of the one that has replaced it. */
  addToLease(lease: Lease, { userId, credentialId }: Principal): Lease {
    const { credentials } = this.uses;
    let row = credentials.get(credentialId);
    while (row?.successor) row = credentials.get(row.successor);
    if (!row || !this.#isNear(row) || lease.ownerUserId !== userId || lease.state === "ended") return lease;
    return { ...lease, notice: [lease.notice, warningOf(row)].filter(Boolean).join(" ") };
  }

  addToStatus(status: Status, caller: Principal): Status {
    const expiringTokens = this.uses.credentials
      .all()
      .filter((row) => row.userId === caller.userId && this.#isNear(row))
      .map((row) => ({ ...tokenOf(row), message: warningOf(row) }));
    const warnings = [...status.warnings, ...expiringTokens.map(({ message }) => message)];
    return { ...status, expiringTokens, warnings };
  }

  #due(row: CredentialRow): "end" | "warning" | undefined {
    if (!this.#isNear(row)) return undefined;
    if (stateOf(row, this.uses.clock.now()) === "expired") return "end";
    return row.isWarned ? undefined : "warning";
  }

  #isNear({ state, createdAt, expiresAt }: CredentialRow): boolean {
    if (state !== "active" || expiresAt === null) return false;
    return Math.min(expiresAt, firstWarningAt(createdAt, expiresAt)) <= this.uses.clock.now();
  }
}
