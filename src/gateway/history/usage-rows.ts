/** Adds to the table `usage`. */

import { sql } from "kysely";
import { SUMMED, summed, type UsageEntry } from "../../contract/usage-sums.ts";
import type { Queries } from "../store/database.ts";
import { inChunks } from "../store/rows.ts";

/** The sources of rows. Any other is the id of a host, whose latest minutes are replaced each time that it is asked. */
export const SOURCES = { settled: "hosts", own: "gateway" };
export const USAGE_LOCK = "usage";
export const ADDING = sql.raw(`ON CONFLICT (source, at, "user", platform, shape) DO UPDATE SET
  ${SUMMED.map((name) => `"${name}" = usage."${name}" + excluded."${name}"`).join(", ")},
  "longestWaitMs" = CASE WHEN excluded."longestWaitMs" > usage."longestWaitMs"
    THEN excluded."longestWaitMs" ELSE usage."longestWaitMs" END`);

export async function addUsage(db: Queries, source: string, entries: UsageEntry[]): Promise<void> {
  // One statement may not change a row twice.
  const alike = Map.groupBy(entries, ({ at, user, platform, shape }) => JSON.stringify([at, user, platform, shape]));
  const rows = [...alike.values()].flatMap((same) => {
    const sums = summed((name) => same.reduce((sum, entry) => sum + entry[name], 0));
    const longestWaitMs = Math.max(...same.map((entry) => entry.longestWaitMs));
    return same.slice(0, 1).map((first) => ({ ...first, ...sums, longestWaitMs, source }));
  });
  for (const chunk of inChunks(rows)) await db.insertInto("usage").values(chunk).modifyEnd(ADDING).execute();
}
