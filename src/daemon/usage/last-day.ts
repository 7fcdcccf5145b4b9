import type { Usage } from "../../contract/usage.ts";
import { lastDayOf, lastDayStart } from "../../contract/usage-report.ts";
import type { Clock } from "../../system/async/clock.ts";
import type { Database } from "../../system/db/database.ts";
import { Part } from "../../system/part.ts";

const FRESH_MS = 4000;

/** The last day, from the leases' own records. */
function usageOf(database: Database, now: number): Usage {
  const rows = database.all(
    `SELECT record ->> '$.acquiredAt' AS acquiredAt, finished_at AS finishedAt, record ->> '$.ended.reason' AS reason
     FROM leases WHERE (finished_at IS NULL OR finished_at >= ?) AND json_valid(record)`,
    lastDayStart(now),
  );
  const held = rows
    .filter(({ acquiredAt }) => acquiredAt !== null)
    .map(({ acquiredAt, finishedAt }) => ({
      from: Number(acquiredAt),
      until: finishedAt === null ? null : Number(finishedAt),
    }));
  const refused = rows
    .filter(
      ({ acquiredAt, finishedAt, reason }) => acquiredAt === null && finishedAt !== null && reason !== "cancelled",
    )
    .map(({ finishedAt }) => ({ at: Number(finishedAt), count: 1 }));
  return lastDayOf(held, refused, now);
}

/** However many consoles are open, they share one reading of the day's records. */
export class UsageHistory extends Part<{ database: Database; clock: Clock }> {
  #last: { at: number; usage: Usage } | undefined;

  read(): Usage {
    const at = this.uses.clock.monotonic();
    if (!this.#last || at - this.#last.at > FRESH_MS)
      this.#last = { at, usage: usageOf(this.uses.database, this.uses.clock.now()) };
    return this.#last.usage;
  }
}
