import type { UsageQuery, UsageReport } from "../../contract/usage.ts";
import { periodStart, usageReportOf } from "../../contract/usage-report.ts";
import { ANY_PLATFORM, QUARTER_MS, SUMMED } from "../../contract/usage-sums.ts";
import type { Clock } from "../../system/async/clock.ts";
import type { Database } from "../../system/db/database.ts";
import type { DaemonStore } from "../state/store.ts";

const SUMS = `${SUMMED.map((name) => `total(${name}) AS ${name}`).join(", ")}, max(longestWaitMs) AS longestWaitMs`;
const QUARTER = `at - at % ${QUARTER_MS}`;

type Uses = { store: DaemonStore; database: Database; clock: Clock };

/** Reads what has been counted. */
export function readUsageReport({ store, database, clock }: Uses, query: UsageQuery): UsageReport {
  const now = clock.now();
  const [from, { by = "user" }] = [periodStart(query, now), query];
  const [key, order] = by === "day" ? [QUARTER, "key"] : [by, "heldMs DESC, key"];
  const counted = {
    sums: database.all(`SELECT ${key} AS key, ${SUMS} FROM usage WHERE at >= ? GROUP BY 1 ORDER BY ${order}`, from),
    fullByPlatform: database.all(
      "SELECT platform, total(ms) AS ms FROM full_times WHERE at >= ? GROUP BY 1 ORDER BY 2 DESC, 1",
      from,
    ),
    fullByQuarter: database.all(
      `SELECT ${QUARTER} AS quarter, total(ms) AS ms FROM full_times WHERE at >= ? AND platform = ? GROUP BY 1 ORDER BY 1`,
      from,
      ANY_PLATFORM,
    ),
    whileFull: database.all(`SELECT ${SUMS} FROM full_times JOIN usage USING (at, platform) WHERE at >= ?`, from),
    fullTimesSince: store.fullTimesSince.get(),
  };
  return usageReportOf(counted, query, now);
}
