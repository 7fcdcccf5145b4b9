import type { AuditEntry, AuditQuery } from "../../contract/audit.ts";
import { type Actor, MAX_SUBJECT_LENGTH } from "../../contract/audit.ts";
import { isoTime } from "../../contract/text.ts";
import { DAY_MS } from "../../contract/usage-sums.ts";
import type { Clock } from "../../system/async/clock.ts";
import { Part } from "../../system/part.ts";
import type { GatewayDatabase, Queries } from "../store/database.ts";
import { prune } from "../store/rows.ts";

const MAX_ENTRIES = 1_000_000;

/** For what the gateway does by itself. No user can have this name. */
export const GATEWAY: Actor = { userId: "(gateway)" };

/** Who changed the fleet's tokens, hosts and settings, who signed in to its console, and who was refused a device. What users do with devices is in the audit of each host. */
export class Audit extends Part<{ database: GatewayDatabase; clock: Clock; keepDays: () => number }> {
  /** Orders the entries of one millisecond. */
  #serial = 0;

  /** Inside a transaction, pass its `db`, so that the entry commits with the change that it tells of. */
  async record(actor: Actor, action: string, subject: string, inside?: Queries): Promise<void> {
    const entry = {
      at: this.uses.clock.now(),
      serial: this.#serial++,
      userId: actor.userId,
      actedByCredentialId: actor.credentialId ?? null,
      action,
      subject: subject.slice(0, MAX_SUBJECT_LENGTH),
    };
    const insert = (db: Queries): Promise<unknown> => db.insertInto("audit").values(entry).execute();
    await (inside ? insert(inside) : this.uses.database.query(insert));
  }

  /** The newest entries that match, oldest first. */
  async read({ userId, subject, since, until, limit }: AuditQuery): Promise<AuditEntry[]> {
    const rows = await this.uses.database.query((db) =>
      db
        .selectFrom("audit")
        .select(["at", "userId", "actedByCredentialId", "action", "subject"])
        .where((row) => row.and({ userId, subject }))
        .where("at", ">=", since ? Date.parse(since) : 0)
        .where("at", "<=", until ? Date.parse(until) : Number.MAX_SAFE_INTEGER)
        .orderBy("at", "desc")
        .orderBy("serial", "desc")
        .limit(limit)
        .execute(),
    );
    return rows.map((row) => ({ ...row, at: isoTime(row.at) })).reverse();
  }

  async prune(): Promise<void> {
    const { database, clock, keepDays } = this.uses;
    const limits = { before: clock.now() - keepDays() * DAY_MS, max: MAX_ENTRIES };
    await database.query((db) => prune(db, { table: "audit", owner: "userId", age: "at" }, limits));
  }
}
