/** Who keeps asking for a device without taking a turn. They are not in the line, so this is read from the refusals. */
import type { Lease } from "../../src/contract/api.ts";
import type { HostEvent } from "../../src/contract/status.ts";
import { normalizeName } from "../../src/contract/text.ts";

/** A client that waits asks again every few seconds. */
const STILL_WAITING_MS = 30_000;
const CURED_BY_WAITING = ["simulator_capacity", "pressure", "service_restarting", "too_many_leases"];

/** `lease` is the last request, and `clients` how many ask for the same. */
type Waiter = { key: string; lease: Lease; clients: number };

function laneOf({ ownerUserId, lane }: Lease): string {
  return `${ownerUserId}/${lane}`;
}

function wishOf({ ownerUserId, seat, label, shape }: Lease): string {
  return JSON.stringify([ownerUserId, seat?.name, label, shape.platform, normalizeName(shape.deviceType)]);
}

/**
 * A client that keeps its lane waits until that lane gets another answer. One that takes a new lane each time cannot
 * be followed, so its requests count as one client, who waits until its user gets any device.
 */
export function waitersIn(events: HostEvent[], now: number): Waiter[] {
  const requests = events
    .flatMap(({ type, lease, wait, reason = "" }) =>
      lease ? [{ lease, type, isRefused: type === "lease.refused" && !wait && CURED_BY_WAITING.includes(reason) }] : [],
    )
    .toSorted((a, b) => Date.parse(a.lease.createdAt) - Date.parse(b.lease.createdAt));
  const grants = requests.filter(({ type }) => type === "lease.booting" || type === "lease.acquired");
  const isServedSince = ({ ownerUserId, createdAt }: Lease): boolean =>
    grants.some(({ lease }) => lease.ownerUserId === ownerUserId && lease.createdAt >= createdAt);

  const lanes = [...Map.groupBy(requests, ({ lease }) => laneOf(lease)).values()].flatMap((ofLane) => {
    const [last, isKept] = [ofLane.at(-1), ofLane.length > 1];
    if (!last?.isRefused || now - Date.parse(last.lease.createdAt) > STILL_WAITING_MS) return [];
    return isKept || !isServedSince(last.lease) ? [{ lease: last.lease, isKept }] : [];
  });
  return [...Map.groupBy(lanes, ({ lease }) => wishOf(lease))].map(([key, alike]) => ({
    key,
    lease: alike.map(({ lease }) => lease).reduce((a, b) => (a.createdAt > b.createdAt ? a : b)),
    clients: Math.max(1, alike.filter(({ isKept }) => isKept).length),
  }));
}
