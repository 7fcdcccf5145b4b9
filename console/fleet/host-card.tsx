import type { JSX } from "preact";
import { useState } from "preact/hooks";
import type { Lease } from "../../src/contract/api.ts";
import { pagePath } from "../../src/contract/console.ts";
import type { FleetHost } from "../../src/contract/fleet.ts";
import { Prose } from "../parts/prose.tsx";
import { describeFree, Segments, toneOf } from "../parts/slots.tsx";
import { holderOf, PLATFORM_NAMES } from "../words.ts";

const LEASES_AT_FIRST = 4;
const STATES: Record<FleetHost["state"], { name: string; tone: string }> = {
  online: { name: "online", tone: "good" },
  draining: { name: "draining", tone: "warn" },
  unreachable: { name: "cut off", tone: "bad" },
};

export function HostCard({ host, leases }: { host: FleetHost; leases: Lease[] }): JSX.Element {
  const { name, state, release, capacity, leases: held = leases.length } = host;
  const [showsAll, setShowsAll] = useState(false);
  const shown = showsAll ? leases : leases.slice(0, LEASES_AT_FIRST);
  const platforms = (["ios", "android", "web"] as const).flatMap((platform) => {
    const { used, limit } = capacity.platforms[platform].running;
    return limit > 0 ? `${PLATFORM_NAMES[platform]}\u00a0${used}/${limit}` : [];
  });
  return (
    <li class="panel facts host" aria-label={name}>
      <div class="title">
        <h3>{name}</h3>
        <span class={`pill dot ${STATES[state].tone}`}>{STATES[state].name}</span>
      </div>
      <p class="quiet small">{[`Release ${release}`, ...platforms].join(" · ")}</p>
      {capacity.running.limit > 0 && (
        <div class={state === "online" ? toneOf(capacity) : "plain"}>
          <p class="title">
            <span>
              {capacity.running.used} of {capacity.running.limit} running{state === "unreachable" && " when last heard"}
            </span>
            {state === "online" && <span class="free">{describeFree(capacity)}</span>}
          </p>
          <Segments running={capacity.running} />
        </div>
      )}
      {state === "online" && capacity.unavailable && (
        <p class="quiet small">
          <Prose text={capacity.unavailable.message} />
        </p>
      )}
      {held === 0 && <p class="quiet small">No leases</p>}
      <ul class="rows small" aria-label={`Leases on ${name}`}>
        {shown.map((lease) => (
          <li key={lease.id}>
            <span>
              <strong>{holderOf(lease)}</strong>
              {lease.label && <span class="quiet"> · {lease.label}</span>}
            </span>
            <a href={pagePath(lease.id)}>{lease.shape.deviceType}</a>
          </li>
        ))}
      </ul>
      {held > leases.length ? (
        <a class="more" href={`/hosts?${new URLSearchParams({ host: name })}`}>
          Show its {held === 1 ? "lease" : `${held} leases`}
        </a>
      ) : (
        leases.length > LEASES_AT_FIRST && (
          <button type="button" class="show-more" aria-expanded={showsAll} onClick={(): void => setShowsAll(!showsAll)}>
            {showsAll ? "Show fewer" : `Show all ${held} leases`}
          </button>
        )
      )}
    </li>
  );
}
