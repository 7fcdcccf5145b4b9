import type { Wait } from "../../contract/api.ts";
import { joinedHostIds, PRUNE_EVERY_MS } from "../store/rows.ts";
import { Events } from "./events.ts";
import { FullTimes, LOOK_EVERY_MS } from "./full-times.ts";
import { type EventsPage, hostEvents } from "./host-events.ts";
import { type FeedUses, HostFeed } from "./host-feed.ts";
import { repairLeases } from "./lease-repair.ts";
import { Leases } from "./leases.ts";
import { Usage } from "./usage.ts";
import { USAGE_FEED } from "./usage-feed.ts";

const REPAIR_EVERY_MS = 30_000;

/** `line` gives those who wait their turn. */
type Uses = FeedUses & { line: () => Promise<Wait[]> };

/** What has happened in the fleet. */
export type History = {
  start: () => void;
  events: Events;
  leases: Leases;
  usage: Usage;
  /** The hosts' events, on their way into `events` and `leases`. */
  feed: Pick<HostFeed<EventsPage>, "catchUp" | "liveliest">;
};

export function createHistory({ database, fleet, loops, clock, line }: Uses): History {
  const events = new Events({ database, loops, clock });
  const leases = new Leases({ database, fleet, events, clock });
  const usageFeed = new HostFeed({ database, fleet, loops, clock, feed: USAGE_FEED });
  const usage = new Usage({ database, feed: usageFeed, loops, clock });
  const feed = new HostFeed({ database, fleet, loops, clock, feed: hostEvents({ fleet, events, leases, clock }) });
  const fullTimes = new FullTimes({ database, fleet, clock, line });

  function start(): void {
    for (const part of [events, usageFeed, usage, feed]) part.start();
    loops.every(LOOK_EVERY_MS, "timing how long the fleet is full", () => fullTimes.look());
    loops.every(REPAIR_EVERY_MS, "checking the record of leases", () => repairLeases({ database, fleet, leases }));
    loops.every(PRUNE_EVERY_MS, "pruning leases", () => leases.prune());
    loops.every(PRUNE_EVERY_MS, "forgetting removed hosts' logs", () =>
      database.query((db) => db.deleteFrom("feeds").where("hostId", "not in", joinedHostIds(db)).execute()),
    );
  }

  return { start, events, leases, usage, feed };
}
