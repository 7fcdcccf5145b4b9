import { hasReason } from "../../contract/errors.ts";
import type { Fleet, HostView } from "../hosts/fleet.ts";
import type { GatewayDatabase } from "../store/database.ts";
import type { Leases } from "./leases.ts";

/** For each host and each pass. */
const REPAIRED_AT_ONCE = 50;
const ANSWER_MS = 5000;
/** A host lets anyone of the fleet read a lease. */
const READER = { tenantId: "fleet", userId: "gateway", credentialId: "gateway", role: "viewer" } as const;
const FORGOTTEN = { reason: "lease_not_found", message: "Its host has no record of this lease any more." };
const HOST_GONE = { reason: "host_removed", message: "Its host is no longer in the fleet." };

type Uses = { database: GatewayDatabase; fleet: Fleet; leases: Leases };

async function repairOn({ leases }: Uses, host: HostView, recorded: Set<string>): Promise<void> {
  const { link, status } = host;
  if (!link || !status) return;
  const reported = new Set(status.leases.map(({ id }) => id));
  for (const lease of status.leases.filter(({ id }) => !recorded.has(id)).slice(0, REPAIRED_AT_ONCE))
    await leases.note(host, lease);
  // A report may be older than a lease, so only the host's answer about that lease ends it.
  for (const leaseId of [...recorded.difference(reported)].slice(0, REPAIRED_AT_ONCE)) {
    const lease = await link
      .call("lease", { principal: READER, leaseId }, { timeoutMs: ANSWER_MS })
      .catch(async (error: unknown) => {
        if (!hasReason(error, "lease_not_found")) throw error;
        const last = await leases.find(leaseId);
        return last && { ...last, state: "ended" as const, ended: FORGOTTEN };
      });
    if (lease?.id === leaseId) await leases.note(host, lease);
  }
}

/** Brings the record of leases in line with the hosts' reports, in case events were missed. */
export async function repairLeases(uses: Uses): Promise<void> {
  const { database, fleet, leases } = uses;
  const rows = await database.query((db) =>
    db
      .selectFrom("leases")
      .leftJoin("hosts", "hosts.id", "leases.hostId")
      .select(["leases.id", "hostId", "hosts.state"])
      .where("endedAt", "is", null)
      .execute(),
  );
  fleet.agreeOnLeases(new Map(rows.map(({ id, hostId }) => [id, hostId])));
  for (const hostId of new Set(rows.flatMap(({ hostId, state }) => (state === "joined" ? [] : hostId))))
    await database.transaction((transaction) => leases.endAll(transaction, hostId, HOST_GONE));
  const byHost = Map.groupBy(
    rows.filter(({ state }) => state === "joined"),
    ({ hostId }) => hostId,
  );
  // A host that fails is tried again in the next pass.
  await Promise.allSettled(
    fleet.all().map((host) => repairOn(uses, host, new Set(byHost.get(host.id)?.map(({ id }) => id)))),
  );
}
