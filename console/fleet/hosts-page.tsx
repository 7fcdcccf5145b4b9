import type { JSX } from "preact";
import { useEffect, useState } from "preact/hooks";
import type { Status } from "../../src/contract/status.ts";
import { useHost } from "../host/use-host.tsx";
import { usePolled } from "../host/use-polled.ts";
import { HostCard } from "./host-card.tsx";

const SHOWN_AT_ONCE = 24;
const EVERY_MS = 5000;

function Count({ name, count, tone }: { name: string; count: number; tone: string }): JSX.Element {
  return (
    <li class={`panel tile ${count > 0 ? tone : "plain"}`}>
      <span class="quiet dot">{name}</span>
      <p>
        <strong>{count.toLocaleString()}</strong>
      </p>
    </li>
  );
}

/** The gateway lists only so many hosts, so it does the searching. */
function useHostsNamed(typed: string): { found?: Status; problem?: string } {
  const { api, status, connections } = useHost();
  const path = typed ? `/v1/status?${new URLSearchParams({ host: typed })}` : undefined;
  const read = (signal: AbortSignal): Promise<Status> => api.call("GET", path ?? "", undefined, signal);
  const { value, problem, refresh } = usePolled({ key: path, read, everyMs: EVERY_MS, restartOn: connections });
  useEffect(refresh, [status]);
  return typed ? { found: value ?? status, problem } : { found: status };
}

export function HostsPage(): JSX.Element | null {
  const { status } = useHost();
  const [typed, setTyped] = useState(new URLSearchParams(location.search).get("host") ?? "");
  const [most, setMost] = useState(SHOWN_AT_ONCE);
  const { found, problem } = useHostsNamed(typed.trim());
  if (!status || !found) return null;
  const { hostCounts: counts, capacity } = status;
  const hosts = found.hosts ?? [];
  const total = Object.values(counts ?? {}).reduce((sum, count) => sum + count, 0);
  const hasUnlisted = found === status ? total > hosts.length : found.isCut;
  return (
    <section class="usage" aria-labelledby="hosts">
      <div class="heading">
        <h2 id="hosts">
          <a href="/">Overview</a> / Hosts
        </h2>
        {total > 0 && (
          <input
            type="search"
            class="find-host"
            aria-label="Find a host"
            placeholder="Find a host"
            maxLength={63}
            value={typed}
            onInput={(event): void => setTyped(event.currentTarget.value)}
          />
        )}
      </div>
      {counts && (
        <ul class="tiles" aria-label="Hosts by state">
          <Count name="Online" count={counts.online} tone="good" />
          <Count name="Draining" count={counts.draining} tone="warn" />
          <Count name="Cut off" count={counts.unreachable} tone="bad" />
          <Count name="Free slots" count={capacity.free ?? 0} tone="accent" />
        </ul>
      )}
      {problem && (
        <p class="problem" role="alert">
          {problem}
        </p>
      )}
      {!counts && <p class="panel empty">This is a single host. A gateway lists its hosts here.</p>}
      {counts && total === 0 && (
        <p class="panel empty">
          No host has joined. The gateway's owner can invite one with <code>simhost gateway hosts invite NAME</code>.
        </p>
      )}
      {total > 0 && hosts.length === 0 && <p class="panel empty">No host has that in its name.</p>}
      <ul class="cards" aria-label="Hosts">
        {hosts.slice(0, most).map((host) => (
          <HostCard key={host.name} host={host} leases={found.leases.filter((lease) => lease.host === host.name)} />
        ))}
      </ul>
      {hosts.length > most ? (
        <button type="button" class="show-more" onClick={(): void => setMost(most + SHOWN_AT_ONCE)}>
          Show more hosts
        </button>
      ) : (
        hasUnlisted && <p class="quiet">Not everything is listed. Type more of a host's name to find it.</p>
      )}
    </section>
  );
}
