import * as z from "zod";
import { deliveryViewSchema, deploySchema, epochSchema } from "../../contract/operations.ts";
import { systemClock } from "../../system/async/clock.ts";
import type { Database, Migration } from "../../system/db/database.ts";
import { FACTS_SQL } from "../../system/db/facts.ts";
import { recordTableSql } from "../../system/db/record-table.ts";
import { Store } from "../../system/db/store.ts";
import type { Log } from "../../system/fs/log.ts";

const deliverySchema = deliveryViewSchema.omit({ receiver: true }).extend({
  url: z.string(),
  body: z.string(),
  dueAt: z.number(),
  finishedAt: z.number().optional(),
});
export type Delivery = z.infer<typeof deliverySchema>;

export const SUPERVISOR_MIGRATIONS: readonly Migration[] = [
  `${recordTableSql("epochs")} ${recordTableSql("deploys")} ${recordTableSql("outbox")} ${FACTS_SQL}`,
];

export class SupervisorStore extends Store {
  readonly epochs = this.table({ name: "epochs", schema: epochSchema, idOf: ({ epoch }) => String(epoch) });
  readonly deploys = this.table({ name: "deploys", schema: deploySchema, idOf: ({ id }) => id });
  // The rest serves only alerts. Losing some of it can drop or repeat an alert, which is no reason to stop the host.
  readonly outbox = this.table({
    name: "outbox",
    schema: deliverySchema,
    idOf: ({ id }) => id,
    mayLoseLiveRecords: true,
  });
  /** How far the daemon's events had been read when one of them last led to an alert. */
  readonly eventCursor = this.fact("eventCursor", z.number().nullable().catch(null));
  readonly diskIsLow = this.fact("diskIsLow", z.boolean().catch(false));
  readonly diskRefusalAlertedAt = this.fact("diskRefusalAlertedAt", z.number().catch(0));

  constructor(database: Database, log: Log) {
    super(database, systemClock, log);
  }

  /** It comes from the rows' ids, so an epoch that cannot be read still counts. */
  highestEpoch(): number {
    return Number(this.database.all("SELECT max(CAST(id AS INTEGER)) AS epoch FROM epochs")[0]?.epoch ?? 0);
  }
}
