import type { JSX } from "preact";
import type { Status } from "../../src/contract/status.ts";
import { describeFree, Segments, type Slots, toneOf } from "../parts/slots.tsx";
import { PLATFORM_NAMES } from "../words.ts";

function Tile({ name, slots }: { name: string; slots: Slots }): JSX.Element {
  const { used, limit } = slots.running;
  return (
    <li class={`panel tile ${toneOf(slots)}`} title={slots.unavailable?.message}>
      <span class="quiet">{name}</span>
      <p>
        <strong>{used}</strong> <span class="quiet">of {limit}</span>
        <span class="free">{describeFree(slots)}</span>
      </p>
      <Segments running={slots.running} />
    </li>
  );
}

export function Capacity({ status: { capacity } }: { status: Status }): JSX.Element {
  return (
    <ul class="tiles" aria-label="Capacity">
      <Tile name="All devices" slots={capacity} />
      {(["ios", "android", "web"] as const).map((platform) => (
        <Tile key={platform} name={PLATFORM_NAMES[platform]} slots={capacity.platforms[platform]} />
      ))}
    </ul>
  );
}
