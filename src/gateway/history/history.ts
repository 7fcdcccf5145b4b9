import type { Wait } from "../../contract/api.ts";
import { Part } from "../../system/part.ts";
import type { HostView } from "../hosts/fleet.ts";
import { joinedHostIds, PRUNE_EVERY_MS } from "../store/rows.ts";
import { Events } from "./events.ts";
import { FullTimes, LOOK_EVERY_MS } from "./full-times.ts";
import { hostEvents } from "./host-events.ts";
import { type FeedUses, HostFeed } from "./host-feed.ts";
import { repairLeases } from "./lease-repair.ts";
import { Leases } from "./leases.ts";
import { Usage } from "./usage.ts";

const REPAIR_EVERY_MS = 30_000;

/** What has happened in the fleet. `line` gives those who wait their turn. */
export class History extends Part<FeedUses & { line: () => Promise<Wait[]> }> {
  readonly events = new Events(this.uses);
  readonly leases = new Leases({ ...this.uses, events: this.events });
  readonly usage = new Usage(this.uses);
  readonly #feed = new HostFeed({
    ...this.uses,
    feed: hostEvents({ ...this.uses, events: this.events, leases: this.leases }),
  });

  start(): void {
    const { database, loops } = this.uses;
    const fullTimes = new FullTimes(this.uses);
    this.events.start();
    this.usage.start();
    this.#feed.start();
    loops.every(LOOK_EVERY_MS, "timing how long the fleet is full", () => fullTimes.look());
    loops.every(REPAIR_EVERY_MS, "checking the record of leases", () =>
      repairLeases({ ...this.uses, leases: this.leases }),
    );
    loops.every(PRUNE_EVERY_MS, "pruning leases", () => this.leases.prune());
    loops.every(PRUNE_EVERY_MS, "forgetting removed hosts' logs", () =>
      database.query((db) => db.deleteFrom("feeds").where("hostId", "not in", joinedHostIds(db)).execute()),
    );
  }

  liveliest(): HostView[] {
    return this.#feed.liveliest();
  }

  /** Merges the latest events of these hosts now. */
  catchUp(hosts: readonly HostView[]): Promise<void> {
    return this.#feed.catchUp(hosts);
  }
}
