/** The sums in which a host and a gateway keep usage. */

import * as z from "zod";
import type { Capacity } from "./device.ts";
import { describeShape, PLATFORMS, type Platform } from "./shape.ts";

/** In `full_times`, the time in which at least one platform was full. */
export const ANY_PLATFORM = "any";

export const MINUTE_MS = 60_000;
export const DAY_MS = 86_400_000;
/** Every time zone's hours and days begin at one of these. */
export const QUARTER_MS = 15 * MINUTE_MS;
export const KEEP_USAGE_MS = 400 * DAY_MS;

/** Rows are by the minute, and are merged into wider ones as they age. */
export const AGEING = [
  { afterMs: DAY_MS, widthMs: QUARTER_MS },
  { afterMs: 32 * DAY_MS, widthMs: 4 * QUARTER_MS },
];

const amount = z.number().min(0).max(1e12);
const name = z.string().max(400);

export const usageEntrySchema = z.object({
  at: z.number().int().min(0).max(1e14),
  user: name,
  platform: name,
  shape: name,
  leases: amount,
  heldMs: amount,
  usedMs: amount,
  silentMs: amount,
  waitMs: amount,
  refusals: amount,
  longestWaitMs: amount,
});
export type UsageEntry = z.infer<typeof usageEntrySchema>;

export const SUMMED = ["leases", "heldMs", "usedMs", "silentMs", "waitMs", "refusals"] as const;
export type Amounts = Omit<UsageEntry, "at" | keyof Account>;
export type Account = { user: string; platform: string; shape: string };
/** An instant if `from` equals `until`. */
export type Span = { from: number; until: number };

/** Only names from the catalog become a shape's key, so that typos cannot fill the table. */
export function accountFor(
  user: string,
  platform: Platform,
  resolved?: { deviceType: string; osVersion?: string },
): Account {
  // A browser has a new version every few weeks, which nobody asks for.
  const osVersion = platform === "web" ? undefined : resolved?.osVersion;
  return {
    user,
    platform,
    shape: describeShape({ platform, deviceType: resolved?.deviceType ?? "unresolved", osVersion }),
  };
}

/** The times of the row that holds the instant. */
export function bucketOf(at: number, now: number): Span {
  const widthMs = AGEING.findLast(({ afterMs }) => at < now - afterMs)?.widthMs ?? MINUTE_MS;
  const from = Math.floor(at / widthMs) * widthMs;
  return { from, until: from + widthMs };
}

/** The rows that the span touches, each with its share of the span. */
export function* sharesOf({ from, until }: Span, now: number): Generator<{ at: number; share: number }> {
  if (from === until) return yield { at: bucketOf(from, now).from, share: 1 };
  for (let start = Math.max(from, now - KEEP_USAGE_MS); start < until; ) {
    const bucket = bucketOf(start, now);
    yield { at: bucket.from, share: (Math.min(until, bucket.until) - start) / (until - from) };
    start = bucket.until;
  }
}

export function summed(read: (name: (typeof SUMMED)[number]) => number): Omit<Amounts, "longestWaitMs"> {
  return Object.fromEntries(SUMMED.map((one) => [one, read(one)])) as Omit<Amounts, "longestWaitMs">;
}

/** Spreads the amounts evenly over the span. */
export function entriesOf(account: Account, span: Span, amounts: Partial<Amounts>, now: number): UsageEntry[] {
  const { longestWaitMs = 0 } = amounts;
  return [...sharesOf(span, now)].map(({ at, share }) => ({
    at,
    ...account,
    ...summed((one) => (amounts[one] ?? 0) * share),
    longestWaitMs,
  }));
}

/** Maintenance, a low disk and a missing runtime also leave nothing free, but another machine is not their cure. */
export function fullPlatforms({ platforms }: Capacity, wanted: Platform[][]): string[] {
  // The slots that are free may be reserved for others, or too few for a group.
  const keptOutOf = wanted.filter((names) => names.every((name) => platforms[name].free !== 0)).flat();
  const full = PLATFORMS.filter((name) => {
    const { free, unavailable } = platforms[name];
    return keptOutOf.includes(name) || (free === 0 && (!unavailable || unavailable.reason === "pressure"));
  });
  return full.length > 0 ? [ANY_PLATFORM, ...full] : [];
}
