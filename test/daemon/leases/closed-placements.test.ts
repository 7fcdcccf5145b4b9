import { expect, test } from "vitest";
import { PHONE, ScriptedDaemon } from "../../simulation/scripted-daemon.ts";

const USER = { tenantId: "team", userId: "fleet:alice", credentialId: "fleet:alice-0" };
const CLOSED = { reason: "placement_closed" };

async function fleetsHost(settings) {
  const host = await ScriptedDaemon.start(settings);
  const placed = (placement) => ({ userId: USER.userId, lane: "work", placement });
  return Object.assign(host, {
    placed,
    place: (placement, request, limit) =>
      host.acquire({ attemptKey: undefined, ...request }, { ...USER, placement, limit }),
    vacate: (placement, more) => host.request("vacate", { ...placed(placement), ...more }),
  });
}

test("a fleet's user gets a new lease only under a number that is open, even after a restart", async () => {
  const host = await fleetsHost();
  await expect(host.place(undefined)).rejects.toMatchObject(CLOSED);
  await expect(host.place(1, { findsOnly: true })).rejects.toMatchObject(CLOSED);
  expect(await host.vacate(2, { key: "late" })).toMatchObject({ state: "vacant", hasKeyLease: false });
  await expect(host.place(2, { attemptKey: "late" })).rejects.toMatchObject(CLOSED);
  host.daemon.crash();
  await expect(host.place(2, { attemptKey: "late" })).rejects.toMatchObject(CLOSED);
  expect(host.daemonDatabase.all("SELECT id FROM leases")).toEqual([]);

  const { lease } = await host.place(3, { attemptKey: "late" });
  expect(await host.vacate(3, { key: "late" })).toMatchObject({ state: "held", hasKeyLease: true });
  expect((await host.place(3, { findsOnly: true })).lease.id).toBe(lease.id);
  // Neither a late request nor an old list of a gateway's reaches the lease of a later placement.
  await expect(host.place(2, { findsOnly: true })).rejects.toMatchObject(CLOSED);
  await host.request("giveUp", { lanes: [host.placed(2)] });
  expect((await host.vacate(3)).state).toBe("held");

  expect(await host.request("giveUp", { lanes: [host.placed(3)] })).toEqual({ highestClosedPlacement: 3 });
  expect((await host.request("lease", { principal: USER, leaseId: lease.id })).ended.reason).toBe("host_lost");
});

test("a group holds its lane until its last member has gone, and an end is told once", async () => {
  const host = await fleetsHost();
  const request = { shapes: [PHONE, PHONE], lane: "work", ttlMs: 5000 };
  const { leases } = await host.request("acquireGroup", { principal: { ...USER, placement: 1 }, request });
  await host.request("release", { principal: USER, leaseId: leases[0].id });
  expect((await host.vacate(1, { lane: "work#1" })).state).toBe("vacant");
  expect((await host.vacate(1)).state).toBe("held");
  await host.run(6000);
  expect((await host.vacate(1)).state).toBe("vacant");
  const member = { lane: "work#2" };
  expect((await host.vacate(1, member)).untold.reason).toBe("expired");
  expect((await host.vacate(1, { ...member, takesUntold: true })).untold.reason).toBe("expired");
  expect((await host.vacate(1, member)).untold).toBeUndefined();
});

test("the stricter of the host's limit and the gateway's holds", async () => {
  const host = await fleetsHost();
  host.hostConfig.leases.limits = [{ users: "*", maxTtlSeconds: 60, maxAgeSeconds: 1000 }];
  const { lease } = await host.place(1, {}, { users: "alice", maxTtlSeconds: 30, maxAgeSeconds: 2000 });
  const { endsByAgeAt, createdAt } = host.daemonRecord("leases", lease.id);
  expect([lease.ttlMs, endsByAgeAt - createdAt]).toEqual([30_000, 1_000_000]);
  const renewal = host.request("renew", { principal: USER, leaseId: lease.id, ttlMs: 45_000 });
  await expect(renewal).rejects.toMatchObject({ reason: "limit_exceeded" });
});
