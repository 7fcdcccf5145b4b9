import type { Lease } from "../../contract/api.ts";
import { clip } from "../../contract/errors.ts";
import { type FleetHost, HOST_STATES, isHostsOwnUser } from "../../contract/fleet.ts";
import type { Status } from "../../contract/status.ts";
import { capacityOfFleet, capacityOfHost, stateOf } from "../hosts/capacity.ts";
import type { HostView } from "../hosts/fleet.ts";

const MOST = { hosts: 200, leases: 500, devices: 600, external: 100, warnings: 20, warningsOfHost: 3, named: 5 };

/** Each host's live leases. */
export type Held = Map<HostView, Lease[]>;

/** Takes from each list in turn, so that no host crowds out the others. What is taken keeps its order. */
function fairly<T>(lists: T[][], most: number): T[] {
  const counts = lists.map(() => 0);
  for (let left = most, round = 0, before = -1; left > 0 && left !== before; round++) {
    before = left;
    for (const [index, list] of lists.entries())
      if (left > 0 && round < list.length) [counts[index], left] = [round + 1, left - 1];
  }
  return lists.flatMap((list, index) => list.slice(0, counts[index]));
}

/** If there are too many, the caller's own are the last to be left out. */
export function listLeases(
  held: Held,
  userId: string,
  { label, most }: { label?: string; most: number },
): { leases: Lease[]; isCut?: true } {
  const lists = [...held].map(([{ link, name }, leases]) => {
    const wanted = leases.filter((lease) => label === undefined || lease.label?.toLowerCase() === label.toLowerCase());
    const notice = `Host ${name} is cut off from the gateway (host_unreachable), so this lease cannot be used now, and may have ended.`;
    return link ? wanted : wanted.map((lease) => ({ ...lease, notice }));
  });
  const those = (isOwn: boolean): Lease[][] =>
    lists.map((leases) => leases.filter(({ ownerUserId }) => (ownerUserId === userId) === isOwn));
  const isCut = lists.reduce((count, { length }) => count + length, 0) > most;
  const oldestFirst = (leases: Lease[]): Lease[] =>
    leases.sort((a, b) => Date.parse(a.createdAt) - Date.parse(b.createdAt));
  if (!isCut) return { leases: oldestFirst(lists.flat()) };
  const own = oldestFirst(fairly(those(true), most));
  return { leases: [...own, ...oldestFirst(fairly(those(false), most - own.length))], isCut };
}

function hostView(host: HostView, leases: number | undefined, forUser?: string): FleetHost {
  return {
    name: host.name,
    state: stateOf(host),
    capacity: capacityOfHost(host, forUser),
    leases,
    release: host.release,
  };
}

export function countHosts(hosts: readonly HostView[]): Record<FleetHost["state"], number> {
  const counts = { online: 0, draining: 0, unreachable: 0 };
  for (const host of hosts) counts[stateOf(host)]++;
  return counts;
}

const NATURALLY = new Intl.Collator("en", { numeric: true });

/** Those that need looking after come first, so that they are the last to be left out. */
function inOrder(hosts: HostView[]): HostView[] {
  const rank = (host: HostView): number => HOST_STATES.indexOf(stateOf(host));
  return hosts.toSorted((a, b) => rank(b) - rank(a) || NATURALLY.compare(a.name, b.name));
}

/** For the gateway's owner, by name. */
export function listHosts(hosts: HostView[], most: number): FleetHost[] {
  const ofFleet = ({ status }: HostView): number | undefined =>
    status?.leases.filter(({ ownerUserId }) => !isHostsOwnUser(ownerUserId)).length;
  const listed = inOrder(hosts).slice(0, most);
  return listed.sort((a, b) => NATURALLY.compare(a.name, b.name)).map((host) => hostView(host, ofFleet(host)));
}

function warningsOf(hosts: HostView[]): string[] {
  const away = hosts.flatMap(({ link, name }) => (link ? [] : name));
  const names =
    away.slice(0, MOST.named).join(", ") + (away.length > MOST.named ? ` and ${away.length - MOST.named} more` : "");
  const ofHosts = hosts.map(({ link, name, status }) =>
    (link && status ? status.warnings : []).slice(0, MOST.warningsOfHost).map((warning) => `${name}: ${clip(warning)}`),
  );
  return [...(away.length > 0 ? [`Cut off from the gateway: ${names}.`] : []), ...fairly(ofHosts, MOST.warnings)];
}

type FleetStatus = Omit<Status, "eventsAfter">;

/** The capacity, the counts and the warnings are always the whole fleet's. The lists are those of the hosts in `held`. */
export function statusOf(all: HostView[], held: Held, userId: string): FleetStatus {
  const [hosts, linked] = [inOrder([...held.keys()]), all.filter(({ link }) => link)];
  const { leases, isCut } = listLeases(held, userId, { most: MOST.leases });
  const listed = new Set(leases.map(({ id }) => id));
  const devicesOf = (isListed: boolean): Status["devices"][] =>
    hosts.map(({ name, status }) =>
      (status?.devices ?? [])
        .filter(({ leaseId = "" }) => listed.has(leaseId) === isListed)
        .slice(0, MOST.devices)
        .map((device) => ({ ...device, host: name })),
    );
  const leased = fairly(devicesOf(true), MOST.leases);
  // A device whose lease was left out would seem to have none.
  const others = devicesOf(false).map((some) => some.filter(({ leaseId }) => !isCut || leaseId === undefined));
  const devices = [...leased, ...fairly(others, MOST.devices - leased.length)];
  const external = hosts.map(({ status }) => status?.external ?? []);
  const isLong =
    hosts.length > MOST.hosts ||
    leased.length + others.flat().length > devices.length ||
    external.flat().length > MOST.external;
  return {
    capacity: capacityOfFleet(all, userId),
    hosts: hosts.slice(0, MOST.hosts).map((host) => hostView(host, held.get(host)?.length, userId)),
    hostCounts: countHosts(all),
    leases,
    devices,
    external: fairly(external, MOST.external),
    // While any host is open, so is the fleet.
    maintenance: (linked.every(({ status }) => status?.maintenance) && linked[0]?.status?.maintenance) || null,
    warnings: warningsOf(all),
    seats: [],
    heavy: [],
    isCut: isCut || isLong || undefined,
  };
}
