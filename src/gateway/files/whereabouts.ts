import type { Principal } from "../../contract/api.ts";
import { leaseTokenEnded } from "../../contract/token-terms.ts";
import type { Leases } from "../history/leases.ts";
import type { Fleet, HostView } from "../hosts/fleet.ts";

/** A lease token works on its lease's host alone, which knows whether that lease has ended. */
export async function hostOfLeaseToken(leases: Leases, leaseId: string): Promise<HostView> {
  const host = await leases.hostOf(leaseId);
  if (host) return host;
  throw leaseTokenEnded();
}

/** Where the user holds devices, the one that was last used first. It needs no database. */
export function hostsInUse(
  fleet: Fleet,
  { userId }: Principal,
  only: { lane?: string; platform?: unknown } = {},
): HostView[] {
  const { lane, platform } = only;
  const held = fleet
    .all()
    .flatMap((host) =>
      (host.status?.leases ?? [])
        .filter(
          (lease) =>
            lease.ownerUserId === userId &&
            lease.lane === (lane ?? lease.lane) &&
            lease.shape.platform === (platform ?? lease.shape.platform),
        )
        .map(({ lastActiveAt }) => ({ host, lastActiveAt })),
    );
  // Hosts' clocks may differ, which at worst changes who is asked first.
  return [...new Set(held.sort((a, b) => b.lastActiveAt.localeCompare(a.lastActiveAt)).map(({ host }) => host))];
}
