import { MINUTE_MS, type UsageEntry, usageEntrySchema } from "../../contract/usage-sums.ts";
import type { Database } from "../../system/db/database.ts";

const ENTRIES_AT_ONCE = 2000;

/** For a gateway. A page ends with a whole minute, and the minute before the current one may still grow. */
export function readUsageFrom(
  database: Database,
  from: number,
  countedUntil: number,
): { entries: UsageEntry[]; settledBefore: number } {
  const [last] = database.all(`SELECT at FROM usage WHERE at >= ? ORDER BY at LIMIT 1 OFFSET ${ENTRIES_AT_ONCE}`, from);
  const until = last ? Number(last.at) + 1 : Number.MAX_SAFE_INTEGER;
  const rows = database.all("SELECT * FROM usage WHERE at >= ? AND at < ?", from, until);
  const openFrom = (Math.floor(countedUntil / MINUTE_MS) - 1) * MINUTE_MS;
  return {
    entries: rows.flatMap((row) => usageEntrySchema.safeParse(row).data ?? []),
    settledBefore: Math.min(until, openFrom),
  };
}
