import type { Capacity, Offer } from "../../contract/device.ts";
import { FLEET_PREFIX, type FleetHost } from "../../contract/fleet.ts";
import { limitedTo, openAmong, type ReservedRoom, type SlotCounts } from "../../contract/reserved-slots.ts";
import type { Platform } from "../../contract/shape.ts";
import { isAmongUsers } from "../../contract/sharing.ts";
import type { HostView } from "./fleet.ts";

type Slots = Capacity["running"];

const NO_HOST = { reason: "host_unreachable", message: "No host of the fleet is linked to the gateway." };

export function stateOf({ link, isDraining }: HostView): FleetHost["state"] {
  return link ? (isDraining ? "draining" : "online") : "unreachable";
}

function sumOf(all: Slots[]): Slots {
  const sum = (name: keyof Slots): number => all.reduce((total, one) => total + one[name], 0);
  return { used: sum("used"), limit: sum("limit") };
}

/** The fleet has a cause for offering nothing only if every host has one. That of a host with slots says the most. */
function offerOf(offers: (Offer & { running: Slots })[]): Offer {
  const free = offers.reduce((total, offer) => total + (offer.free ?? 0), 0);
  if (offers.length === 0) return { free, unavailable: NO_HOST };
  if (offers.some(({ unavailable }) => !unavailable)) return { free };
  return { free, unavailable: (offers.find(({ running }) => running.limit > 0) ?? offers[0])?.unavailable };
}

function withPlatforms(
  whole: Omit<Capacity, "platforms">,
  of: (platform: Platform) => Capacity["platforms"][Platform],
): Capacity {
  return { ...whole, platforms: { ios: of("ios"), android: of("android"), web: of("web") } };
}

function summed(all: Capacity[]): Capacity {
  const reserved = all.reduce((total, one) => total + (one.reserved ?? 0), 0) || undefined;
  return withPlatforms({ running: sumOf(all.map(({ running }) => running)), ...offerOf(all), reserved }, (platform) => {
    const each = all.map(({ platforms }) => platforms[platform]);
    return {
      running: sumOf(each.map(({ running }) => running)),
      managed: sumOf(each.map(({ managed }) => managed)),
      ...offerOf(each),
    };
  });
}

/**
 * A host may also make room by moving a lease between two entries that name its user. This does not see that, and then
 * counts too few.
 */
function slotsOpenTo(userId: string, { free, empty }: ReservedRoom): SlotCounts {
  type Entries = ReservedRoom["empty"];
  const count = (entries: Entries): number => entries.reduce((total, entry) => total + entry.count, 0);
  const named = empty.filter(({ users }) => isAmongUsers(users, FLEET_PREFIX + userId));
  const open = (slots: number, kept: Entries, own: Entries): number =>
    openAmong(slots, { own: count(own), forOthers: count(kept) - count(own) });
  const on = (name: Platform): number => {
    const only = (entries: Entries): Entries => entries.filter(({ platform }) => platform === name);
    const usable = named.filter(({ platform = name }) => platform === name);
    return Math.min(open(free[name], only(empty), only(named)), open(free.all, empty, usable));
  };
  return { ios: on("ios"), android: on("android"), web: on("web"), all: open(free.all, empty, named) };
}

/**
 * As the host last reported it, but with nothing free while the fleet can place nothing there. With `forUser`, the slots
 * that are reserved for others do not count as free.
 */
export function capacityOfHost(host: HostView, forUser?: string): Capacity {
  const [reported = summed([]), room, state] = [host.status?.capacity, host.status?.reservedRoom, stateOf(host)];
  if (state === "online") return room && forUser ? limitedTo(slotsOpenTo(forUser, room), reported) : reported;
  const unavailable =
    state === "draining"
      ? { reason: "service_restarting", message: `Host ${host.name} is draining, and takes no new leases.` }
      : { reason: "host_unreachable", message: `Host ${host.name} is not linked to the gateway.` };
  return withPlatforms({ ...reported, free: 0, unavailable }, (platform) => {
    const slots = reported.platforms[platform];
    return slots.running.limit > 0 ? { ...slots, free: 0, unavailable } : slots;
  });
}

/** That of the hosts which can be reached. */
export function capacityOfFleet(hosts: readonly HostView[], forUser?: string): Capacity {
  return summed(hosts.filter(({ link }) => link).map((host) => capacityOfHost(host, forUser)));
}
