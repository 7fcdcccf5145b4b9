import * as z from "zod";
import type { Deploy, Epoch } from "../contract/operations.ts";
import { deliveryViewSchema, deploySchema, epochSchema } from "../contract/operations.ts";
import { Changes } from "../system/changes.ts";
import { systemClock } from "../system/clock.ts";
import type { Database, Migration } from "../system/database.ts";
import { FACTS_SQL, Fact } from "../system/facts.ts";
import { RecordTable, recordTableSql } from "../system/record-table.ts";

const deliverySchema = deliveryViewSchema.omit({ receiver: true }).extend({
  url: z.string(),
  body: z.string(),
  dueAt: z.number(),
  finishedAt: z.number().optional(),
});
export type Delivery = z.infer<typeof deliverySchema>;

/** Epochs and deploys are kept this long. */
export const KEEP_RECORDS_MS = 365 * 24 * 3_600_000;

export const SUPERVISOR_MIGRATIONS: readonly Migration[] = [
  `${recordTableSql("epochs")} ${recordTableSql("deploys")} ${recordTableSql("outbox")} ${FACTS_SQL}`,
];

export class SupervisorStore {
  readonly epochs: RecordTable<Epoch>;
  readonly deploys: RecordTable<Deploy>;
  readonly outbox: RecordTable<Delivery>;
  /** The last of the daemon's events that led to an alert. */
  readonly eventCursor: Fact<number>;
  readonly diskIsLow: Fact<boolean>;
  readonly diskRefusalAlertedAt: Fact<number>;
  readonly changes = new Changes(systemClock);
  readonly #database: Database;

  constructor(database: Database) {
    this.#database = database;
    this.epochs = new RecordTable(database, "epochs", epochSchema, ({ epoch }) => String(epoch));
    this.deploys = new RecordTable(database, "deploys", deploySchema, ({ id }) => id);
    this.outbox = new RecordTable(database, "outbox", deliverySchema, ({ id }) => id);
    this.eventCursor = new Fact(database, "eventCursor", z.number());
    this.diskIsLow = new Fact(database, "diskIsLow", z.boolean());
    this.diskRefusalAlertedAt = new Fact(database, "diskRefusalAlertedAt", z.number());
  }

  /** The only way to write. */
  commit<T>(work: () => T): T {
    const result = this.#database.transaction(work, () => {
      for (const part of [
        this.epochs,
        this.deploys,
        this.outbox,
        this.eventCursor,
        this.diskIsLow,
        this.diskRefusalAlertedAt,
      ])
        part.reload();
    });
    this.changes.notify();
    return result;
  }
}
