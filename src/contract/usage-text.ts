/** A usage report in words, for the CLI and the console alike. */
import type { UsageAmounts, UsageReport } from "./usage.ts";

/** A host that is full for less of its time than this has only brief peaks. */
const RARELY_FULL = 0.01;

/** Finer than `formatDuration`, since these amounts are compared with each other. */
export function formatSeconds(seconds: number): string {
  if (seconds < 120) return `${Math.round(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return `${(seconds / 3600).toFixed(seconds < 360_000 ? 1 : 0)} h`;
}

export function idleShare({ deviceSeconds, idleSeconds }: UsageAmounts): string {
  return `${deviceSeconds > 0 ? Math.round((100 * idleSeconds) / deviceSeconds) : 0}%`;
}

export type Verdict = { answer: "No" | "Not yet" | "Probably"; why: string };

/** Whether the team needs another machine. */
export function verdictOf({ full, until }: UsageReport): Verdict {
  const knownSeconds = Math.max(0, Date.parse(until) - Date.parse(full.knownSince)) / 1000;
  const period = `the ${formatSeconds(knownSeconds)} on record`;
  if (full.seconds === 0) return { answer: "No", why: `The host was never full in ${period}.` };

  const wasFull = `The host was full for ${formatSeconds(full.seconds)} of ${period}`;
  if (full.refusals === 0 && full.waitSeconds === 0)
    return { answer: "No", why: `${wasFull}, but nobody was refused or waited then.` };

  const refused = `${full.refusals} ${full.refusals === 1 ? "request was" : "requests were"} refused`;
  const cost = `${wasFull}. In that time ${refused}, and people waited ${formatSeconds(full.waitSeconds)} in all.`;
  if (full.seconds < knownSeconds * RARELY_FULL) return { answer: "Not yet", why: `${cost} Such peaks are rare.` };
  if (full.silentSeconds >= Math.max(full.waitSeconds, full.seconds / 2)) {
    const waste = `Meanwhile leases that had long been unused held slots for ${formatSeconds(full.silentSeconds)}.`;
    return { answer: "Not yet", why: `${cost} ${waste} Have those released sooner.` };
  }
  return { answer: "Probably", why: `${cost} If the machine has unused memory and cores, raise its capacity first.` };
}
