import type { JSX } from "preact";
import type { CatalogReply, Status } from "../src/contract/api.ts";
import { PLATFORM_NAMES } from "./words.ts";

const MAX_SEGMENTS = 24;

/** `room` is what the whole machine has left, which no platform can exceed. */
function Tile({ name, used, limit, room }: { name: string; used: number; limit: number; room: number }): JSX.Element {
  const segments = Math.min(Math.max(limit, 1), MAX_SEGMENTS);
  const filled = Math.ceil((used / Math.max(limit, 1)) * segments);
  const free = Math.max(0, Math.min(limit - used, room));
  return (
    <li class={`panel tile ${free === 0 && limit > 0 ? "full" : ""}`}>
      <span class="quiet">{name}</span>
      <p>
        <strong>{used}</strong> <span class="quiet">of {limit}</span>
        <span class="free">{limit === 0 ? "off" : free === 0 ? "no room" : `${free} free`}</span>
      </p>
      <div class="segments" aria-hidden="true">
        {Array.from({ length: segments }, (_, index) => (
          <i key={index} class={index < filled ? "on" : ""} />
        ))}
      </div>
    </li>
  );
}

export function Capacity({
  status: { capacity },
  catalog,
}: {
  status: Status;
  catalog: CatalogReply["platforms"];
}): JSX.Element {
  const isOff = (name: string): boolean =>
    catalog.some(({ platform, problem }) => platform === name && problem?.reason === "platform_unavailable");
  const room = capacity.running.limit - capacity.running.used;
  return (
    <ul class="tiles" aria-label="Capacity">
      <Tile name="All devices" room={room} {...capacity.running} />
      {(["ios", "android", "web"] as const).map((platform) => (
        <Tile
          key={platform}
          room={room}
          name={PLATFORM_NAMES[platform]}
          {...capacity.platforms[platform].running}
          {...(isOff(platform) && { limit: 0 })}
        />
      ))}
    </ul>
  );
}
