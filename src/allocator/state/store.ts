import type { AllocatorEvent } from "../../contract/allocator-protocol.ts";
import type { Device } from "../../contract/allocator-records.ts";
import type { Migration } from "../../system/db/database.ts";
import { EVENT_LOG_SQL } from "../../system/db/event-log.ts";
import { FACTS_SQL } from "../../system/db/facts.ts";
import { fieldSql } from "../../system/db/fair-share.ts";
import { recordTableSql } from "../../system/db/record-table.ts";
import { Store } from "../../system/db/store.ts";
import { STORED } from "./records.ts";

/** The unique indexes make a double booking a failed write, whatever the code above them does. */
export const ALLOCATOR_MIGRATIONS: readonly Migration[] = [
  `${recordTableSql("attempts", { lane: "lane", generation: "generation", device_id: "deviceId" })}
   CREATE INDEX attempts_by_lane ON attempts (lane, generation);
   CREATE UNIQUE INDEX one_live_attempt_per_lane ON attempts (lane) WHERE finished_at IS NULL;
   CREATE UNIQUE INDEX one_holder_per_device ON attempts (device_id) WHERE finished_at IS NULL;
   ${recordTableSql("devices", { udid: "shape.udid" })}
   CREATE UNIQUE INDEX one_borrower_per_device ON devices (udid) WHERE finished_at IS NULL;
   ${recordTableSql("preparations")}
   ${EVENT_LOG_SQL}
   ${FACTS_SQL}`,
];

export class AllocatorStore extends Store {
  readonly attempts = this.table({
    name: "attempts",
    schema: STORED.attempt,
    idOf: ({ key }) => key,
    // The daemon starts each lane's name with its user's.
    ownerSql: "substr(lane, 1, instr(lane, '/'))",
  });
  readonly devices = this.table({ name: "devices", schema: STORED.device, idOf: ({ id }) => id });
  readonly preparations = this.table({
    name: "preparations",
    schema: STORED.preparation,
    idOf: ({ id }) => id,
    // The owner can simply ask again for a download whose record cannot be read.
    mayLoseLiveRecords: true,
  });
  readonly events = this.eventLog(STORED.event);
  readonly bootId = this.fact("bootId", STORED.bootId);
  readonly maintenance = this.fact("maintenance", STORED.maintenance);
  /** What else was running at each platform's last listing. A failed listing keeps it, across a restart too. */
  readonly external = this.fact("external", STORED.external);
  /** The devices that must be left as they are while an update gathers evidence about them. */
  readonly frozenDevices = this.fact("heldDevices", STORED.deviceIds);

  /** It is read from the index, so an attempt that is set aside still counts and its generation is not used again. */
  latestGeneration(lane: string): number {
    const sql = "SELECT max(generation) AS latest FROM attempts WHERE lane = ? AND typeof(generation) = 'integer'";
    return Number(this.database.all(sql, lane)[0]?.latest ?? 0);
  }

  successorOf(deviceId: string): Device | undefined {
    return this.devices.where(`${fieldSql("record", "replaces")} = ?`, deviceId)[0];
  }

  /** Appends an event, inside the caller's commit. */
  announce(type: string, details: Pick<AllocatorEvent, "attemptKey" | "device" | "reason"> = {}): void {
    this.events.append({ at: this.clock.now(), type, ...details });
  }

  prune(): void {
    this.commit(() => {
      for (const table of this.tables) table.prune(this.clock.now());
      this.events.prune();
    });
  }
}
