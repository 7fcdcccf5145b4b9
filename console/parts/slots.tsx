import type { JSX } from "preact";
import type { Status } from "../../src/contract/status.ts";

const MAX_SEGMENTS = 24;

const WHY_NONE: Record<string, string> = {
  service_restarting: "closed",
  pressure: "too busy",
  disk_low: "disk low",
};

export type Slots = Omit<Status["capacity"], "platforms">;

export function describeFree({ running, free = 0, unavailable }: Slots): string {
  if (running.limit === 0) return "off";
  if (unavailable) return WHY_NONE[unavailable.reason] ?? "unavailable";
  return free === 0 ? "no room" : `${free} free`;
}

export function toneOf({ running, free }: Slots): string {
  return running.limit === 0 ? "plain" : free ? "accent" : "warn";
}

export function Segments({ running: { used, limit } }: Pick<Slots, "running">): JSX.Element {
  const segments = Math.min(Math.max(limit, 1), MAX_SEGMENTS);
  const filled = Math.ceil((used / Math.max(limit, 1)) * segments);
  return (
    <div class="segments" aria-hidden="true">
      {Array.from({ length: segments }, (_, index) => (
        <i key={index} class={index < filled ? "on" : ""} />
      ))}
    </div>
  );
}
