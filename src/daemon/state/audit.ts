import {
  type Actor,
  type AuditEntry,
  type AuditQuery,
  auditEntrySchema,
  MAX_SUBJECT_LENGTH,
} from "../../contract/audit.ts";
import type { HostConfig } from "../../contract/config.ts";
import { SIGN_IN_ACTION } from "../../contract/console.ts";
import { isoTime } from "../../contract/text.ts";
import type { Clock } from "../../system/async/clock.ts";
import type { Database } from "../../system/db/database.ts";
import { trimFairly } from "../../system/db/fair-share.ts";
import { Part } from "../../system/part.ts";

export const AUDIT_SQL = `CREATE TABLE audit (
  at TEXT NOT NULL, userId TEXT NOT NULL, actedByCredentialId TEXT, action TEXT NOT NULL, subject TEXT NOT NULL
) STRICT;
CREATE INDEX audit_by_time ON audit (at);`;

/** For routine entries, and again for all others, so that a flood of the one never pushes out the other. */
const MAX_ENTRIES = 1_000_000;
const IS_ROUTINE = `(action LIKE 'command %' OR action LIKE 'stream %' OR action IN
  ('renew', 'acquire again', 'acquire refused', 'artifact download', 'artifact preview', 'upload', 'forbidden',
   '${SIGN_IN_ACTION}'))`;
/** On a disk that stays full, commands go on and their oldest entries are lost. */
const MAX_UNSAVED = 10_000;
const HOUR_MS = 3_600_000;
/** For what the host does by itself. No user can have this name. */
export const HOST: Actor = { userId: "(host)" };

type Uses = { maxEntries?: number; database: Database; clock: Clock; config: () => HostConfig };

/** Who did what, with which credential. A command's arguments may hold passwords, so only its name is kept. */
export class Audit extends Part<Uses> {
  readonly #recordedAt = new Map<string, number>();
  #unsaved: AuditEntry[] = [];
  #lost = 0;

  /** Call it inside the commit of the change that it tells of. */
  record(actor: Actor, action: string, subject: string): void {
    this.#insert(this.#entry(actor, action, subject));
  }

  /** For device commands and downloads, which are too frequent to wait for the disk. */
  recordSoon(actor: Actor, action: string, subject: string): void {
    if (this.#unsaved.push(this.#entry(actor, action, subject)) <= MAX_UNSAVED) return;
    this.#unsaved.shift();
    this.#lost++;
  }

  /** For renewals, which come every few seconds for as long as a lease lasts. The first in each hour stands for the rest. */
  recordHourly(actor: Actor, action: string, subject: string): void {
    const [key, now] = [`${actor.credentialId} ${action} ${subject}`, this.uses.clock.monotonic()];
    if (now - (this.#recordedAt.get(key) ?? -HOUR_MS) < HOUR_MS) return;
    this.#recordedAt.set(key, now);
    this.recordSoon(actor, action, subject);
  }

  save(): void {
    if (this.#unsaved.length === 0) return;
    this.uses.database.transaction(() => {
      if (this.#lost > 0) this.record(HOST, "audit lost", `${this.#lost} entries, while the disk was full`);
      for (const entry of this.#unsaved) this.#insert(entry);
    });
    [this.#unsaved, this.#lost] = [[], 0];
  }

  /** The newest entries that match, oldest first. */
  read({ userId, subject, since = "", until = "9", limit }: AuditQuery): AuditEntry[] {
    this.save();
    const sql = `SELECT * FROM audit WHERE at BETWEEN ? AND ? AND userId = coalesce(?, userId) AND subject = coalesce(?, subject)
                 ORDER BY at DESC, rowid DESC LIMIT ?`;
    const rows = this.uses.database.all(sql, since, until, userId ?? null, subject ?? null, limit);
    return rows.map((row) => auditEntrySchema.parse(row)).reverse();
  }

  /** Entries that must go before their time, to keep the table bounded, leave an entry that says so. */
  prune(): void {
    const { database, clock, config, maxEntries = MAX_ENTRIES } = this.uses;
    for (const [key, at] of this.#recordedAt) if (clock.monotonic() - at >= HOUR_MS) this.#recordedAt.delete(key);
    database.transaction(() => {
      database.run("DELETE FROM audit WHERE at < ?", isoTime(clock.now() - config().audit.keepDays * 24 * HOUR_MS));
      if (Number(database.all("SELECT count(*) AS count FROM audit")[0]?.count) <= maxEntries) return;
      for (const [kind, condition] of Object.entries({ routine: IS_ROUTINE, other: `NOT ${IS_ROUTINE}` })) {
        const entries = { table: "audit", among: condition, owner: "userId", newestFirst: "rowid DESC" };
        // A tenth goes at once, so that this seldom happens.
        for (const userId of trimFairly(database, entries, maxEntries, Math.floor(maxEntries * 0.9)))
          this.record(HOST, "audit trimmed", `the oldest ${kind} entries of ${userId}`);
      }
    });
  }

  #entry({ userId, credentialId }: Actor, action: string, subject: string): AuditEntry {
    const at = isoTime(this.uses.clock.now());
    return {
      at,
      userId,
      actedByCredentialId: credentialId ?? null,
      action,
      subject: subject.slice(0, MAX_SUBJECT_LENGTH),
    };
  }

  #insert({ at, userId, actedByCredentialId, action, subject }: AuditEntry): void {
    const sql = "INSERT INTO audit (at, userId, actedByCredentialId, action, subject) VALUES (?, ?, ?, ?, ?)";
    this.uses.database.run(sql, at, userId, actedByCredentialId, action, subject);
  }
}
