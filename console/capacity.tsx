import type { JSX } from "preact";
import type { Status } from "../src/contract/api.ts";
import { PLATFORM_NAMES } from "./words.ts";

const MAX_SEGMENTS = 24;

function Tile({ name, used, limit }: { name: string; used: number; limit: number }): JSX.Element {
  const segments = Math.min(Math.max(limit, 1), MAX_SEGMENTS);
  const filled = Math.ceil((used / Math.max(limit, 1)) * segments);
  const free = Math.max(0, limit - used);
  return (
    <li class={`panel tile ${free === 0 && limit > 0 ? "full" : ""}`}>
      <span class="quiet">{name}</span>
      <p>
        <strong>{used}</strong> <span class="quiet">of {limit}</span>
        <span class="free">{limit === 0 ? "off" : free === 0 ? "full" : `${free} free`}</span>
      </p>
      <div class="segments" aria-hidden="true">
        {Array.from({ length: segments }, (_, index) => (
          <i key={index} class={index < filled ? "on" : ""} />
        ))}
      </div>
    </li>
  );
}

export function Capacity({ status: { capacity } }: { status: Status }): JSX.Element {
  return (
    <ul class="tiles" aria-label="Capacity">
      <Tile name="All devices" {...capacity.running} />
      {(["ios", "android", "web"] as const).map((platform) => (
        <Tile key={platform} name={PLATFORM_NAMES[platform]} {...capacity.platforms[platform].running} />
      ))}
    </ul>
  );
}
