import { isHostsOwnUser } from "../../contract/fleet.ts";
import type { HostEvent } from "../../contract/status.ts";
import { isoTime } from "../../contract/text.ts";
import type { Clock } from "../../system/async/clock.ts";
import type { Fleet, HostView } from "../hosts/fleet.ts";
import { EVENTS_LOCK, type Events, type Sourced } from "./events.ts";
import type { Feed, Page } from "./host-feed.ts";
import type { Leases } from "./leases.ts";

const MAX_EVENTS_OF_PAGE = 200;
const MAX_EVENT_LENGTH = 16_384;
/** The gateway tells of the fleet's tokens, hosts and line itself. */
const NOT_THE_HOSTS = /^(token|host|turn)\./;

export type EventsPage = Page & { events: HostEvent[]; missed: boolean };
type Uses = { fleet: Fleet; events: Events; leases: Leases; clock: Clock };

/** A refusal by one host is a single try. It is news only for the host's own users. */
function isSingleTry({ type, lease }: HostEvent): boolean {
  return type === "lease.refused" && !isHostsOwnUser(lease?.ownerUserId ?? "");
}

function underName({ name }: HostView, { seq: _seq, lease, ...event }: HostEvent): Sourced["event"] {
  return { ...event, host: name, lease: lease && { ...lease, host: name } };
}

/** Hosts' events go into the fleet's log, and keep its record of leases current. */
export function hostEvents({ fleet, events, leases, clock }: Uses): Feed<EventsPage> {
  return {
    name: EVENTS_LOCK,
    async ask(link, cursor, { waitMs, timeoutMs }): Promise<EventsPage | undefined> {
      // What a host did before it joined is not the fleet's.
      const query = cursor === undefined ? { waitMs: 0 } : { after: Number(cursor), waitMs };
      const page = await link.call("follow", query, { timeoutMs });
      if (!Number.isSafeInteger(page.cursor) || page.cursor < 0) throw new Error("Its log has no such place.");
      if (String(page.cursor) === cursor) return undefined;
      const kept = page.events
        .slice(0, MAX_EVENTS_OF_PAGE)
        .filter((event) => JSON.stringify(event).length <= MAX_EVENT_LENGTH);
      return {
        events: kept,
        missed: page.missed || kept.length < page.events.length,
        cursor: String(page.cursor),
        size: kept.length,
      };
    },

    async merge(transaction, pages): Promise<void> {
      const heard = pages.flatMap(({ host, page }) => {
        const gap = page.missed ? [{ seq: 0, at: isoTime(clock.now()), type: "events.missed" }] : [];
        return [...gap, ...page.events].map((event: HostEvent) => ({ host, event }));
      });
      const news = heard.filter(({ host, event }) => {
        const hostOfLease = event.lease && fleet.hostOfLease(event.lease.id);
        return !NOT_THE_HOSTS.test(event.type) && !isSingleTry(event) && (hostOfLease ?? host) === host;
      });
      const told = news.flatMap(({ host, event: { type, lease } }) =>
        lease && type !== "lease.refused" ? { host, lease } : [],
      );
      await leases.write(transaction.db, told);
      const hostIds = await leases.hostIdsOf(
        transaction.db,
        news.flatMap(({ event }) => event.lease?.id ?? []),
      );
      const own = news.filter(({ host, event }) => (hostIds.get(event.lease?.id ?? "") ?? host.id) === host.id);
      await events.append(
        transaction,
        own.map(({ host, event }) => ({ source: host.id, event: underName(host, event) })),
      );
      // Whoever hears an event and then reads the status must find the change in it.
      for (const { host } of own) fleet.markChanged(host);
    },
  };
}
