import { readFileSync, writeFileSync } from "node:fs";
import { DatabaseSync } from "node:sqlite";
import { afterAll, expect, onTestFinished, test } from "vitest";
import { allocatorProtocol } from "../../src/contract/allocator-protocol.ts";
import { daemonProtocol } from "../../src/contract/daemon-protocol.ts";
import { frontendProtocol } from "../../src/contract/frontend-protocol.ts";
import { gatewayProtocol } from "../../src/contract/gateway-protocol.ts";
import { supervisorProtocol } from "../../src/contract/supervisor-protocol.ts";
import { connectDaemon } from "../../src/daemon/client.ts";
import { TEARDOWN_MS } from "../../src/daemon/devices/horizon.ts";
import { readInstallId } from "../../src/home/config-file.ts";
import { Home } from "../../src/home/paths.ts";
import { runningProcess } from "../../src/home/service-record.ts";
import { setSetting } from "../../src/home/settings.ts";
import { sha256 } from "../../src/system/ids.ts";
import { InstantHost } from "../support/host.ts";
import { PIXEL_SHAPE } from "../support/user.ts";
import { reasonOf, withUsers } from "./subjects.ts";

// The promises that no platform changes, so they run once, on devices that take no time. The cases share one lease.

const unstarted = new InstantHost().configure();
afterAll(() => unstarted.dispose());
const { host, alice, bob, allocator } = await withUsers(unstarted);
const [home, lane, shape] = [new Home(host.home), "main", PIXEL_SHAPE];

const existing = async () => (await alice.acquire({ lane })).lease;
const devices = async () => (await alice.status()).devices;

test("lost responses", async () => {
  const [request, hangUp] = [{ shape, lane, attemptKey: "lost" }, new AbortController()];
  const finishBoot = host.stallBoots();
  const abandoned = alice.http("POST", "/v1/leases", request, { signal: hangUp.signal }).catch(() => "lost");
  await expect.poll(() => alice.leases()).toHaveLength(1);
  hangUp.abort();
  expect(await abandoned).toBe("lost");
  finishBoot();

  const { lease } = await alice.acquire(request);
  expect(await alice.leases()).toMatchObject([{ id: lease.id, state: "active" }]);
  expect(await devices()).toHaveLength(1);
});

test("identity spoofing", async () => {
  const { id } = await existing();
  const claimed = { tenantId: readInstallId(home.hostConfig), userId: "alice", credentialId: alice.credentialId };
  const headers = {
    "x-simhost-principal": Buffer.from(JSON.stringify(claimed)).toString("base64url"),
    "x-simhost-credential": home.credential("daemon", "client"),
    "x-agent-device-tenant": "alice",
    "x-agent-device-token": alice.token,
  };
  const params = {
    session: lane,
    command: "snapshot",
    token: alice.token,
    flags: { tenant: "alice" },
    meta: { ...claimed, sessionExplicit: true },
  };
  const asAlice = async (more) =>
    (await bob.http("POST", "/rpc", { method: "agent_device.command", params: { ...params, ...more } }, { headers }))
      .body;

  expect([reasonOf(await asAlice()), reasonOf(await asAlice({ flags: { leaseId: id } }))]).toEqual([
    "lease_not_found",
    "forbidden",
  ]);
  expect((await bob.http("DELETE", `/v1/leases/${id}`, undefined, { headers })).status).toBe(403);
  const partial = { principal: { userId: "alice" }, leaseId: id };
  await expect(connectDaemon(home, "client").call("release", partial)).rejects.toMatchObject({
    reason: "invalid_request",
  });
});

test("authorization", async () => {
  const { id: leaseId } = await existing();
  expect((await bob.lease(leaseId)).ownerUserId).toBe("alice");
  for (const reply of [
    await bob.command(lane, "close", [], { leaseId }),
    await bob.rpc("lease.heartbeat", { leaseId }),
    await bob.rpc("lease.release", { leaseId }),
    await bob.rpc("lease.allocate", { session: "x", deviceKey: `web:desktop:${leaseId}` }),
  ]) {
    expect(reasonOf(reply)).toBe("forbidden");
  }
  expect((await (await host.user("alice")).command(lane, "open")).result.ok).toBe(true);
});

test("long-command renewal", async () => {
  const { id: key } = await existing();
  const [daemon, hoursMs] = [connectDaemon(home, "admin"), 3 * 3_600_000];
  expect((await allocator.call("lookup", { key })).expiresAt).toBeLessThan(Date.now() + hoursMs);

  // The allocator is frozen before scripts get their longer limit, so the daemon cannot renew ahead of the command.
  const { pid } = await runningProcess(home, "allocator");
  process.kill(pid, "SIGSTOP");
  onTestFinished(() => process.kill(pid, "SIGCONT"));
  setSetting(home, "commands.maxScriptSeconds", hoursMs / 1000);
  await daemon.call("reloadConfig", {});
  const script = alice.command(lane, "batch", [], { batchSteps: [{ command: "snapshot" }] });
  // A short command is covered already, and overtakes it.
  expect((await alice.command(lane, "wait", ["500"])).result.ok).toBe(true);
  const thawedAt = Date.now();
  process.kill(pid, "SIGCONT");

  const { receivedAt } = (await script).result.data;
  expect(receivedAt, "the script waited for the allocator").toBeGreaterThanOrEqual(thawedAt);
  expect((await allocator.call("lookup", { key })).expiresAt).toBeGreaterThan(receivedAt + hoursMs + TEARDOWN_MS);
});

test("renewal", async () => {
  const lease = await existing();
  const { result } = await alice.rpc("lease.heartbeat", { leaseId: lease.id });
  const renewed = (await alice.http("POST", `/v1/leases/${lease.id}/renew`, { ttlMs: 2 * 3_600_000 })).body;

  expect(result.data.lease.expiresAt).toBeGreaterThan(Date.parse(lease.expiresAt));
  await expect
    .poll(async () => (await allocator.call("lookup", { key: lease.id })).expiresAt)
    .toBeGreaterThan(Date.parse(renewed.expiresAt));
});

test("low disk", async () => {
  const { id } = await existing();
  await host.set({ "disk.floorBytes": 1e15 });
  const { error } = await bob.command("other", "open", [], { platform: "web" });
  const announced = { sha256: sha256("app"), sizeBytes: 3, fileName: "app.apk", artifactType: "file" };

  expect(error.data).toMatchObject({ retriable: false, details: { reason: "disk-low" } });
  expect(error.data.details).not.toHaveProperty("retryAfterMs");
  expect(reasonOf((await bob.http("POST", "/upload/preflight", announced)).body)).toBe("disk-low");
  expect((await alice.http("POST", `/v1/leases/${id}/renew`)).status).toBe(200);
  await host.set({ "disk.floorBytes": 0 });
});

test("concurrent requester lanes", async () => {
  const first = await existing();
  await host.set({ "capacity.web.managed": 2 });
  const { lease: second } = await bob.acquire({ shape, lane });

  expect(second.device.id).not.toBe(first.device.id);
  expect((await alice.acquire({ shape, lane: "third" })).blockers.leases).toMatchObject([
    { id: first.id },
    { id: second.id },
  ]);
  await bob.http("DELETE", `/v1/leases/${second.id}`);
  expect((await alice.http("POST", `/v1/leases/${first.id}/renew`)).status).toBe(200);
});

test("cancellation", async () => {
  const kept = await existing();
  host.stallBoots();
  const asking = bob.acquire({ shape, lane: "unwanted" });
  await expect.poll(() => bob.leases()).toHaveLength(2);
  await bob.http("POST", "/v1/cancel", { lane: "unwanted" });

  expect(await asking).toMatchObject({ outcome: "rejected", reason: "cancelled" });
  await expect.poll(devices).toMatchObject([{ leaseId: kept.id }]);
});

test("revoke/request races", async () => {
  const { id } = await existing();
  const doomed = await host.user("alice");
  const [userId, credentialId] = [host.nameOf("alice"), host.nameOf(doomed.credentialId)];
  const principal = { tenantId: readInstallId(home.hostConfig), userId, credentialId };
  let answered = 0;
  const hammer = async () => {
    for (let round = 0; round < 5000; round++, answered++) {
      const reply = await doomed.command(lane, "apps");
      if (reply.error?.data.code === "UNAUTHORIZED") return "refused";
    }
  };
  const racing = Promise.all([hammer(), hammer()]);
  await expect.poll(() => answered).toBeGreaterThan(1);
  await host.askFrontend("revokeToken", { credentialId: doomed.credentialId });

  expect(await racing).toEqual(["refused", "refused"]);
  const forwarded = connectDaemon(home, "client").call("renew", { principal, leaseId: id });
  await expect(forwarded).rejects.toMatchObject({ reason: "authorization_revoked" });
  const audit = await connectDaemon(home, "admin").call("audit", { limit: 10_000 });
  const revokedAt = audit.findLast(({ action }) => action === "revoke").at;
  expect(audit.filter(({ at, actedByCredentialId }) => actedByCredentialId === credentialId && at > revokedAt)).toEqual(
    [],
  );
});

test("public-admin denial", async () => {
  const adminMethods = [
    daemonProtocol,
    allocatorProtocol,
    frontendProtocol,
    supervisorProtocol,
    gatewayProtocol,
  ].flatMap(({ methods }) => Object.keys(methods).filter((name) => methods[name].capability === "admin"));
  for (const name of adminMethods) {
    expect(reasonOf(await alice.rpc(name, {})), name).toBe("forbidden");
    for (const path of [`/v1/${name}`, `/admin/${name}`])
      expect((await alice.http("POST", path, {})).status, path).toBe(404);
  }
  // Nor does the front end's own credential reach one.
  await expect(connectDaemon(home, "client").call("fenceEpoch", { epoch: 1 })).rejects.toMatchObject({
    reason: "forbidden",
  });
  expect((await alice.json("maintenance", "run")).reason).toBe("forbidden");
});

test("corrupted state", async () => {
  const { lease } = await bob.acquire();
  await host.cli("stop");

  const garbage = () => Buffer.from("not a database ".repeat(500));
  for (const [service, damage] of [
    ["allocator", (intact) => Buffer.from(intact).fill(0xa5, 4096)],
    ["allocator", () => Buffer.alloc(0)],
    ["daemon", garbage],
    ["supervisor", garbage],
  ]) {
    const file = home.database(service);
    const connection = new DatabaseSync(file);
    connection.exec("PRAGMA wal_checkpoint(TRUNCATE)");
    connection.close();
    const intact = readFileSync(file);
    writeFileSync(file, damage(intact));

    const { code, stderr } = await host.cli("start", "--detach");
    expect([code, stderr]).toEqual([
      1,
      expect.stringMatching(`${service}.db is damaged.*Nothing was changed or deleted`),
    ]);
    expect(readFileSync(file).equals(damage(intact))).toBe(true);
    writeFileSync(file, intact);
  }

  await host.start();
  expect(await bob.lease(lease.id)).toMatchObject({ state: "active", device: lease.device });
});
