/** Turns what a host or a gateway has counted into what users read. */

import { isoTime } from "./text.ts";
import type { Usage, UsageAmounts, UsageQuery, UsageReport, UsageRow } from "./usage.ts";
import { ANY_PLATFORM, bucketOf, DAY_MS, QUARTER_MS } from "./usage-sums.ts";

const DEFAULT_PERIOD_MS = 7 * DAY_MS;
const QUARTERS = DAY_MS / QUARTER_MS;

type Row = Record<string, unknown>;

/** The rows of a period, as a database has summed them. */
export type Counted = {
  /** The amounts for each `key`: a user, a shape or, for days, a quarter of an hour. */
  sums: Row[];
  /** The `ms` in which each `platform` was full. */
  fullByPlatform: Row[];
  /** The `ms` of each `quarter` in which any was, oldest first. */
  fullByQuarter: Row[];
  /** The amounts of the platforms that were full at the time. */
  whileFull: Row[];
  fullTimesSince: number | undefined;
};

/** Gives the hour of a time, such as `2027-01-31T09`. */
type HourOf = (at: number) => string;

function hourIn(timeZone: string): HourOf {
  // Swedish writes dates as ISO 8601 does.
  const format = new Intl.DateTimeFormat("sv-SE", { timeZone, dateStyle: "short", timeStyle: "short" });
  return (at): string => format.format(at).replace(" ", "T").slice(0, "2027-01-31T09".length);
}

function sum(rows: Row[], name: string): number {
  return rows.reduce((total, row) => total + Number(row[name]), 0);
}

function seconds(ms: number): number {
  return Math.max(0, Math.round(ms / 1000));
}

function amountsOf(rows: Row[]): UsageAmounts {
  return {
    leases: sum(rows, "leases"),
    deviceSeconds: seconds(sum(rows, "heldMs")),
    idleSeconds: seconds(sum(rows, "heldMs") - sum(rows, "usedMs")),
    waitSeconds: seconds(sum(rows, "waitMs")),
    refusals: sum(rows, "refusals"),
  };
}

function rowsOf(sums: Row[], keyOf: (row: Row) => string): UsageRow[] {
  return [...Map.groupBy(sums, keyOf)].map(([key, rows]) => ({ key, ...amountsOf(rows) }));
}

function fullOf(
  { fullByPlatform, fullByQuarter, whileFull }: Counted,
  hourOf: HourOf,
): Omit<UsageReport["full"], "knownSince"> {
  const isAny = ({ platform }: Row): boolean => platform === ANY_PLATFORM;
  const hours = Map.groupBy(fullByQuarter, ({ quarter }) => hourOf(Number(quarter)));
  const { waitSeconds, refusals } = amountsOf(whileFull);
  return {
    seconds: seconds(sum(fullByPlatform.filter(isAny), "ms")),
    platforms: fullByPlatform
      .filter((row) => !isAny(row) && Number(row.ms) > 0)
      .map(({ platform, ms }) => ({ platform: String(platform), seconds: seconds(Number(ms)) })),
    hours: [...hours].map(([hour, rows]) => ({ hour, seconds: seconds(sum(rows, "ms")) })),
    waitSeconds,
    refusals,
    silentSeconds: seconds(sum(whileFull, "silentMs")),
  };
}

/** The period begins with the row that `since` falls in. */
export function periodStart({ since }: UsageQuery, now: number): number {
  return bucketOf(since === undefined ? now - DEFAULT_PERIOD_MS : Date.parse(since), now).from;
}

export function usageReportOf(counted: Counted, query: UsageQuery, now: number): UsageReport {
  const { by, timeZone = Intl.DateTimeFormat().resolvedOptions().timeZone } = query;
  const [{ sums, fullTimesSince = now }, from, hourOf] = [counted, periodStart(query, now), hourIn(timeZone)];
  const dayOf = (row: Row): string => hourOf(Number(row.key)).slice(0, "2027-01-31".length);
  const longestWaitMs = sums.reduce((longest, row) => Math.max(longest, Number(row.longestWaitMs)), 0);
  return {
    rows: rowsOf(sums, by === "day" ? dayOf : (row): string => String(row.key)),
    total: { ...amountsOf(sums), longestWaitSeconds: seconds(longestWaitMs) },
    full: { knownSince: isoTime(Math.min(now, Math.max(from, fullTimesSince))), ...fullOf(counted, hourOf) },
    since: isoTime(from),
    until: isoTime(now),
    timeZone,
  };
}

export function lastDayStart(now: number): number {
  return (Math.floor(now / QUARTER_MS) - QUARTERS + 1) * QUARTER_MS;
}

/** For each quarter of an hour, the most leases that were held at once, and the requests that were refused. */
export function lastDayOf(
  held: { from: number; until: number | null }[],
  refused: { at: number; count: number }[],
  now: number,
): Usage {
  const first = lastDayStart(now);
  const buckets = Array.from({ length: QUARTERS }, (_, index) => ({
    at: isoTime(first + index * QUARTER_MS),
    leases: 0,
    refusals: 0,
  }));
  const indexOf = (at: number): number => Math.min(QUARTERS - 1, Math.max(0, Math.floor((at - first) / QUARTER_MS)));
  for (const { at, count } of refused) {
    const bucket = buckets[indexOf(at)];
    if (bucket) bucket.refusals += count;
  }
  const changes = held.flatMap(({ from, until }): [at: number, by: number][] => [
    [from, 1],
    [until ?? Number.MAX_SAFE_INTEGER, -1],
  ]);
  changes.sort(([a, aBy], [b, bBy]) => a - b || aBy - bBy);

  let leased = 0;
  for (const [index, [at, by]] of changes.entries()) {
    leased += by;
    const until = changes[index + 1]?.[0] ?? at;
    for (const bucket of buckets.slice(indexOf(at), indexOf(until) + 1))
      bucket.leases = Math.max(bucket.leases, leased);
  }
  return { buckets };
}
