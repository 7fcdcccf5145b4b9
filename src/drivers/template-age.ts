import { statSync, utimesSync } from "node:fs";

/** Every shape that anyone asks for leaves a template of several GiB, so one that goes unused counts as stale. */
const UNUSED_MS = 7 * 24 * 3_600_000;

export function markUsed(recordFile: string): void {
  utimesSync(recordFile, new Date(), new Date());
}

export function isLongUnused(recordFile: string): boolean {
  return Date.now() - (statSync(recordFile, { throwIfNoEntry: false })?.mtimeMs ?? 0) > UNUSED_MS;
}
