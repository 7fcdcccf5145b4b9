import { namedLeaseId, stockSession } from "../../agent-device/sessions.ts";
import type { Fields, StockCommand } from "../../agent-device/wire.ts";
import type { Principal } from "../../contract/api.ts";
import { isRecord } from "../../contract/parse.ts";
import { Part } from "../../system/part.ts";
import type { Fleet, HostView } from "../hosts/fleet.ts";
import type { Holdings } from "../placement/holdings.ts";

const LENDERS_ASKED = 8;

/** The stock client's two listings, across the fleet. */
export class StockListings extends Part<{ fleet: Fleet; holdings: Holdings }> {
  async sessions({ userId }: Principal): Promise<Fields[]> {
    const { fleet, holdings } = this.uses;
    await Promise.all([
      fleet.refreshChanged(),
      holdings.hostsOf(userId).then(
        (hosts) => fleet.refresh(hosts),
        () => undefined,
      ),
    ]);
    const own = fleet.all().flatMap(({ status }) =>
      (status?.leases ?? [])
        .filter(({ ownerUserId }) => ownerUserId === userId)
        .map((lease) => {
          const lent = status?.devices.find(({ leaseId, personal }) => personal && leaseId === lease.id);
          return { lease, id: lent?.id ?? lease.id, createdAt: Date.parse(lease.createdAt) };
        }),
    );
    return own.map(({ lease, id, createdAt }) => stockSession(lease.lane, id, lease.shape, createdAt));
  }

  /** `ask` gives one host's own listing. The session's host has its device, and a few others may have devices to lend. */
  async devices(
    principal: Principal,
    request: StockCommand,
    ask: (host: HostView) => Promise<Fields | undefined>,
  ): Promise<Fields[]> {
    const { fleet, holdings } = this.uses;
    const [leaseId, lane] = [namedLeaseId(request), request.session];
    const own = await Promise.allSettled([
      leaseId === undefined ? undefined : holdings.hostOf(principal, leaseId, "read"),
      lane === undefined ? undefined : holdings.hostOfLane(principal.userId, lane),
    ]);
    const lenders = fleet
      .all()
      .filter(({ link, isDraining, status }) => link && !isDraining && status?.external.length);
    const hosts = new Set([
      ...own.flatMap((one) => (one.status === "fulfilled" && one.value) || []),
      ...lenders.slice(0, LENDERS_ASKED),
    ]);
    const listings = await Promise.all([...hosts].map((host) => ask(host).catch(() => undefined)));
    const devices = listings.flatMap((listing): unknown => listing?.devices ?? []).filter(isRecord);
    return [...new Map(devices.map((device) => [device.id, device])).values()];
  }
}
