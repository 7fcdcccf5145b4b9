import type { JSX } from "preact";
import type { HostEvent } from "../../src/contract/status.ts";
import { useNow } from "../host/clock.ts";
import { useHost } from "../host/use-host.tsx";
import { clock, holderOf, since } from "../words.ts";
import { describeEvent } from "./event-text.ts";
import { waitersIn } from "./waiters.ts";

const SHOWN = 10;

type Line = { seq: number; at: string; text: string; label?: string; isRefusal: boolean; times: number };

/** Newest first. Clients that wait are refused again and again, so a run of refusals has one line for each of them. */
function linesOf(events: HostEvent[]): Line[] {
  const lines: Line[] = [];
  for (const event of events.toReversed()) {
    const [text, label, isRefusal] = [describeEvent(event), event.lease?.label, event.type === "lease.refused"];
    if (!text) continue;
    const run = isRefusal ? lines.slice(lines.findLastIndex((line) => !line.isRefusal) + 1) : [];
    const same = run.find((line) => line.text === text && line.label === label);
    if (same) same.times++;
    else lines.push({ seq: event.seq, at: event.at, text, label, isRefusal, times: 1 });
  }
  return lines.slice(0, SHOWN);
}

export function Activity({ events }: { events: HostEvent[] }): JSX.Element {
  const lines = linesOf(events);
  return (
    <section class="panel" aria-labelledby="activity">
      <h2 id="activity">Recent activity</h2>
      {lines.length === 0 && <p class="quiet nothing">Nothing has happened yet.</p>}
      <ol class="rows">
        {lines.map(({ seq, at, text, label, times }) => (
          <li key={seq}>
            <time class="quiet" dateTime={at}>
              {clock(at)}
            </time>
            <span>
              {text}
              {times > 1 && ` (${times} times)`}
              {label && <span class="quiet"> · {label}</span>}
            </span>
          </li>
        ))}
      </ol>
    </section>
  );
}

export function Waiting({ events }: { events: HostEvent[] }): JSX.Element {
  const now = useNow();
  const line = useHost().status?.line ?? [];
  const waiters = waitersIn(events, now);
  return (
    <section class="panel" aria-labelledby="waiting">
      <h2 id="waiting">Waiting</h2>
      {line.length + waiters.length === 0 && <p class="quiet nothing">Nobody is waiting for a device.</p>}
      <ul class="rows">
        {line.map((wait, index) => (
          <li key={`${wait.ownerUserId}/${wait.lane}`}>
            <div>
              <p>
                {index + 1}. <strong>{holderOf(wait)}</strong> wants{" "}
                {wait.shapes.map(({ deviceType }) => deviceType).join(" and ")}
                {wait.label && <span class="quiet"> · {wait.label}</span>}
              </p>
              <p class="quiet small">
                In line for {since(wait.since, now)}. {wait.cause}
              </p>
            </div>
          </li>
        ))}
        {waiters.map(({ key, lease, clients }) => (
          <li key={key}>
            <div>
              <p>
                <strong>{holderOf(lease)}</strong> wants {lease.shape.deviceType}
                {clients > 1 && ` (${clients} clients)`}
                {lease.label && <span class="quiet"> · {lease.label}</span>}
              </p>
              <p class="quiet small">
                Takes no turn. Last asked {since(lease.createdAt, now)} ago. {lease.ended?.message}
              </p>
            </div>
          </li>
        ))}
      </ul>
    </section>
  );
}
