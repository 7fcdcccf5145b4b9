import type { EventQuery } from "../../contract/protocol.ts";
import type { AllocatorStore } from "../state/store.ts";

const QUICK_CHECK_MS = 20;

/**
 * The allocator's events, for the daemon's long poll. A warm device's check takes a few milliseconds, and waking the
 * daemon meanwhile only slows it, so its start and its end go out in one page.
 */
export async function nextEvents(
  { events, changes, devices }: AllocatorStore,
  { after = events.head(), waitMs }: EventQuery,
  signal: AbortSignal,
): ReturnType<AllocatorStore["events"]["read"]> {
  const areChecked = (): boolean => devices.live().every(({ state }) => state !== "validating");
  await changes.until(() => events.head() !== after, waitMs, signal);
  await changes.until(areChecked, Math.min(waitMs, QUICK_CHECK_MS), signal);
  return events.read({ after, waitMs: 0 });
}
