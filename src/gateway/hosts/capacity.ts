import type { Capacity, Offer } from "../../contract/device.ts";
import type { FleetHost } from "../../contract/fleet.ts";
import type { Platform } from "../../contract/shape.ts";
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
  return withPlatforms({ running: sumOf(all.map(({ running }) => running)), ...offerOf(all) }, (platform) => {
    const each = all.map(({ platforms }) => platforms[platform]);
    return {
      running: sumOf(each.map(({ running }) => running)),
      managed: sumOf(each.map(({ managed }) => managed)),
      ...offerOf(each),
    };
  });
}

/** As the host last reported it, but with nothing free while the fleet can place nothing there. */
export function capacityOfHost(host: HostView): Capacity {
  const [reported = summed([]), state] = [host.status?.capacity, stateOf(host)];
  if (state === "online") return reported;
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
export function capacityOfFleet(hosts: readonly HostView[]): Capacity {
  return summed(hosts.filter(({ link }) => link).map(capacityOfHost));
}
