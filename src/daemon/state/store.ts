import * as z from "zod";
import type { HostEvent } from "../../contract/status.ts";
import { isoTime } from "../../contract/text.ts";
import type { Migration } from "../../system/db/database.ts";
import { EVENT_LOG_SQL } from "../../system/db/event-log.ts";
import { FACTS_SQL } from "../../system/db/facts.ts";
import { fieldSql } from "../../system/db/fair-share.ts";
import { recordTableSql } from "../../system/db/record-table.ts";
import { Store } from "../../system/db/store.ts";
import { AUDIT_SQL } from "./audit.ts";
import {
  artifactRecordSchema,
  attemptKeySchema,
  claimSchema,
  credentialRecordSchema,
  heavyTicketSchema,
  type LeaseRecord,
  leaseRecordSchema,
  runCommandSchema,
  seatRecordSchema,
  storedEventSchema,
  storedFenceSchema,
  uploadSchema,
  waitRecordSchema,
} from "./records.ts";
import { USAGE_SQL } from "./usage-tables.ts";

const [LABEL, WAS_GRANTED] = [
  `${fieldSql("record", "label")} COLLATE NOCASE`,
  `${fieldSql("record", "acquiredAt")} NOT NULL`,
];

export const DAEMON_MIGRATIONS: readonly Migration[] = [
  `${recordTableSql("leases", { owner: "ownerUserId", lane: "lane", ended: "ended", untold: "untold" })}
   CREATE UNIQUE INDEX one_lease_per_lane ON leases (owner, lane) WHERE ended IS NULL;
   CREATE INDEX untold_ends ON leases (owner, lane) WHERE untold = 1;
   ${recordTableSql("attempt_keys")}
   ${recordTableSql("claims")}
   ${recordTableSql("credentials")}
   ${recordTableSql("uploads")}
   ${recordTableSql("artifacts")}
   ${AUDIT_SQL}
   ${EVENT_LOG_SQL}
   ${FACTS_SQL}`,
  { additive: `${recordTableSql("seats")} ${recordTableSql("heavy")}` },
  { additive: `CREATE INDEX granted_leases ON leases (${LABEL}) WHERE ${WAS_GRANTED};` },
  { additive: recordTableSql("waits") },
  { additive: USAGE_SQL },
];

const idOf = ({ id }: { id: string }): string => id;
/** A file whose record cannot be read is never served and never deleted. */
const OF_FILES = { idOf, mayLoseLiveRecords: true, ownerSql: fieldSql("record", "ownerUserId") };

export class DaemonStore extends Store {
  readonly leases = this.table({ name: "leases", schema: leaseRecordSchema, idOf, ownerSql: "owner" });
  readonly attemptKeys = this.table({
    name: "attempt_keys",
    schema: attemptKeySchema,
    idOf,
    ownerSql: "substr(id, 1, instr(id, '/'))",
    mayLoseLiveRecords: true,
  });
  /** A wait that cannot be read only loses its place. */
  readonly waits = this.table({
    name: "waits",
    schema: waitRecordSchema,
    idOf,
    ownerSql: fieldSql("record", "ownerUserId"),
    mayLoseLiveRecords: true,
  });
  readonly claims = this.table({ name: "claims", schema: claimSchema, idOf: (claim) => claim.deviceId });
  readonly credentials = this.table({ name: "credentials", schema: credentialRecordSchema, idOf });
  readonly uploads = this.table({ name: "uploads", schema: uploadSchema, ...OF_FILES });
  readonly artifacts = this.table({ name: "artifacts", schema: artifactRecordSchema, ...OF_FILES });
  readonly seats = this.table({ name: "seats", schema: seatRecordSchema, idOf });
  readonly heavy = this.table({ name: "heavy", schema: heavyTicketSchema, idOf });
  /** The hand-booted devices that a seat's lead has been told of. */
  readonly toldLeads = this.fact("toldLeads", z.array(z.object({ udid: z.string(), seat: z.string() })));
  readonly runCommands = this.fact("runCommands", z.array(runCommandSchema));
  readonly events = this.eventLog(storedEventSchema);
  /** By setting that the owner has set, the hash of its value. */
  readonly settingHashes = this.fact("settingHashes", z.record(z.string(), z.string()));
  readonly allocatorCursor = this.fact("allocatorCursor", z.number());
  /** When the host began to record the times at which it is full. */
  readonly fullTimesSince = this.fact("fullTimesSince", z.number());
  readonly highestClosedPlacement = this.fact("highestClosedPlacement", z.number());
  /** Set once the host has joined a fleet. `heardAt` is about when it last heard the gateway, while the fleet has leases here. */
  readonly fleet = this.fact("fleet", z.object({ state: z.enum(["joined", "left", "removed"]), heardAt: z.number() }));
  readonly epoch = this.fact("epoch", storedFenceSchema);
  /** The id of the update or rollback for which the host is closed. */
  readonly closedForDeploy = this.fact("heldForDeploy", z.string().nullable());

  /** Call it inside the commit of the change that it tells of. */
  announce(event: Omit<HostEvent, "seq" | "at">): void {
    this.events.append({ at: isoTime(this.clock.now()), ...event });
  }

  /** The lease as it is now. Call it after every `await`. */
  reread(lease: LeaseRecord): LeaseRecord {
    return this.leases.get(lease.id) ?? lease;
  }

  /** The lease's group as it is now, or else the lease alone. A group that was turned away at once has only its first. */
  membersOf(lease: LeaseRecord): LeaseRecord[] {
    return (lease.group?.leaseIds ?? [lease.id]).flatMap((id) =>
      id === lease.id ? lease : (this.leases.get(id) ?? []),
    );
  }

  /** The lane's leases that still have a step to take, oldest first. At most the last has not ended. */
  unfinishedIn(laneKey: string): LeaseRecord[] {
    const slash = laneKey.indexOf("/");
    const [userId, name] = [laneKey.slice(0, slash), laneKey.slice(slash + 1)];
    return this.leases.live().filter(({ lane, ownerUserId }) => lane === name && ownerUserId === userId);
  }

  /** The newest leases that have had a device, oldest first. */
  grantedLeases(label: string | undefined, limit: number): LeaseRecord[] {
    const [among, labels] = label === undefined ? ["", []] : [`AND ${LABEL} = ?`, [label]];
    const newest = `SELECT rowid FROM leases INDEXED BY granted_leases WHERE ${WAS_GRANTED} ${among} ORDER BY rowid DESC LIMIT ?`;
    return this.leases.where(`rowid IN (${newest}) ORDER BY rowid`, ...labels, limit);
  }

  untoldIn(ownerUserId: string, lane: string): LeaseRecord | undefined {
    return this.leases.where("owner = ? AND lane = ? AND untold = 1", ownerUserId, lane)[0];
  }

  prune(now: number): void {
    this.commit(() => {
      for (const table of this.tables) table.prune(now);
      this.events.prune("lease.ownerUserId");
    });
  }
}
