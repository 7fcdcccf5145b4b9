import { expect, test } from "vitest";
import { TestGateway } from "../support/gateway.ts";
import { TestHost } from "../support/host.ts";
import { TestPostgres } from "../support/postgres.ts";
import { PIXEL, TestUser } from "../support/user.ts";

const leasesOn = (host) => host.records("daemon", "leases").filter(({ state }) => state === "active");
const renew = async (user, { id }) => (await user.http("POST", `/v1/leases/${id}/renew`)).status;
const rotated = async (replica, { credentialId }) =>
  new TestUser(replica, await replica.ask("rotateToken", { credentialId }));

test("through any replica, a rotation keeps a lease and its lease token, and a revocation ends both @slow", async () => {
  const gateway = await TestGateway.start({ replicas: 2, hosts: 1, Host: TestHost });
  const [one, two] = gateway.replicas;
  const alice = await one.user("alice");
  const { lease } = await alice.acquire();
  const { leaseToken } = (await alice.http("POST", `/v1/leases/${lease.id}/renew?leaseToken=true`)).body;
  const job = new TestUser(two, { token: leaseToken });
  const { url } = (await alice.http("POST", `/v1/leases/${lease.id}/live`)).body;
  const openTicket = async (replica) => (await replica.as(alice).http("GET", url.replace(/^wss:..[^/]+/, ""))).status;
  // The first is let in, and then told that the route is a WebSocket.
  expect([await openTicket(two), await openTicket(one)]).toEqual([400, 401]);

  const next = await rotated(two, alice);
  expect([await renew(alice, lease), await renew(next, lease), await renew(job, lease)]).toEqual([401, 200, 200]);

  const revoked = await one.json("gateway", "tokens", "revoke", next.credentialId);
  expect([revoked.unreachedHosts, leasesOn(gateway.hosts[0])]).toEqual([[], []]);
  expect([await renew(next, lease), (await renew(job, lease)) === 200]).toEqual([401, false]);
});

test("a host that was away applies revocations and rotations in the order in which they were made @slow", async () => {
  const gateway = await TestGateway.start({ hosts: 1 });
  const [host] = gateway.hosts;
  const [laptop, stolen] = [await gateway.user("alice"), await rotated(gateway, await gateway.user("alice"))];
  const [kept, lost] = [(await laptop.acquire()).lease, (await stolen.acquire()).lease];
  await host.cli("stop");

  const { stdout } = await gateway.cli("gateway", "tokens", "revoke", stolen.credentialId);
  const next = await rotated(gateway, laptop);
  await gateway.ask("revokeToken", { credentialId: laptop.credentialId });
  await gateway.untilLinked(await host.start());

  expect(stdout).toMatch(/not reached.*host-1/);
  await expect.poll(() => renew(next, kept)).toBe(200);
  expect((await next.lease(lost.id)).ended.reason).toBe("authorization_revoked");
});

test("a token that is about to expire warns its user, and its lease ends with it @slow", async () => {
  const gateway = await TestGateway.start({ hosts: 1 });
  const alice = await gateway.user("alice", { expiresAt: Date.now() + 16_000 });
  const { lease } = await alice.acquire();

  await expect.poll(async () => (await alice.lease(lease.id)).notice).toContain(alice.credentialId);
  expect((await alice.status()).expiringTokens).toMatchObject([{ credentialId: alice.credentialId }]);

  await expect.poll(() => leasesOn(gateway.hosts[0])).toEqual([]);
  expect((await alice.http("GET", "/v1/me")).body.message).toContain("expired");
});

test("hosts and leases outlive the move to PostgreSQL, and then its outage, which refuses only new leases @slow", async () => {
  const [gateway, postgres] = [await TestGateway.start({ hosts: 1 }), await TestPostgres.start()];
  const alice = await gateway.user("alice");
  const { lease } = await alice.acquire();
  await gateway.stop();
  gateway.env.SIMHOST_DATABASE_URL = await postgres.newDatabase();
  expect((await gateway.json("gateway", "move-to-postgres")).rows).toBeGreaterThan(0);
  await gateway.start();
  await expect.poll(() => renew(alice, lease)).toBe(200);

  await postgres.kill();
  const refused = await alice.cli("acquire", ...PIXEL, "--json");
  expect([refused.code, refused.json.reason, await renew(alice, lease)]).toEqual([75, "database_unavailable", 200]);

  await postgres.start();
  expect((await alice.json("acquire", ...PIXEL, "--wait", "60")).outcome).toBe("acquired");
});
