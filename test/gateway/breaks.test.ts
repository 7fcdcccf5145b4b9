import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { droppableNetwork } from "../support/console.ts";
import { startCounting } from "../support/counting.ts";
import { TestGateway } from "../support/gateway.ts";
import { TestHost } from "../support/host.ts";
import { sdkOf } from "../support/streams.ts";
import { PIXEL, TestUser } from "../support/user.ts";

/** Starts a `run` with a short idle limit. The function that it returns lets its command use the device, and end. */
async function startRun(user) {
  const script = "echo $SIMHOST_LEASE_ID; until [ -e go ]; do sleep 0.2; done; agent-device wait 1";
  const run = user.launch("run", ...PIXEL, "--ttl", "8", "--", "sh", "-c", script);
  onTestFinished(() => void run.child.kill());
  await expect.poll(() => run.stdout).toContain("lease-");
  const leaseId = run.stdout.trim();
  return async () => {
    writeFileSync(join(user.host.scratch, "go"), "");
    expect((await run.finished).code, run.text).toBe(0);
    expect((await user.lease(leaseId)).ended.reason).toBe("released");
  };
}

/** A load balancer that sends everything to the first of the replicas that accepts it. Returns its address. */
async function startBalancer(replicas) {
  const sockets = [];
  const server = createServer(async (client) => {
    sockets.push(client.on("error", () => {}));
    for (const { url } of replicas) {
      const upstream = connect(Number(new URL(url).port), "127.0.0.1").on("error", () => {});
      sockets.push(upstream);
      if (!(await once(upstream, "connect").catch(() => undefined))) continue;
      upstream.on("close", () => client.end());
      return client.pipe(upstream).pipe(client);
    }
    client.destroy();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return `https://127.0.0.1:${server.address().port}`;
}

test("a connection and a run outlive a host that is cut off for longer than the run's idle limit @slow", async () => {
  const gateway = await TestGateway.start();
  const [host, network] = [await gateway.newHost({}, TestHost).start(), await droppableNetwork(gateway)];
  await gateway.admit(host, host.name, network.url);
  await gateway.untilLinked(host);
  const alice = await gateway.user("alice");
  const { expectCounting, notices } = await startCounting(alice, sdkOf(alice));
  const finishRun = await startRun(alice);

  network.drop();
  await expect.poll(async () => (await alice.status()).hosts).toMatchObject([{ state: "unreachable" }]);
  expect((await alice.cli("status")).stdout).toMatch(/^lease-.* host_unreachable/m);
  expect((await alice.command("work", "snapshot")).error.data).toMatchObject({ retriable: true });
  network.mend();

  await expectCounting();
  await finishRun();
  expect(notices).toEqual([]);
});

test("commands on a lease say that its host is away, and a run exits 75 once that host is removed @slow", async () => {
  const gateway = await TestGateway.start({ hosts: 1 });
  const [[host], alice] = [gateway.hosts, await gateway.user("alice")];
  const { lease } = await alice.acquire({ lane: "work" });
  const run = alice.launch("run", ...PIXEL, "--", "sh", "-c", "echo began; sleep 600");
  onTestFinished(() => void run.child.kill());
  await expect.poll(() => run.stdout).toContain("began");

  await host.cli("stop");
  await expect.poll(async () => (await alice.status()).hosts).toMatchObject([{ state: "unreachable" }]);
  const away = { code: 1, json: { reason: "host_unreachable" } };
  for (const words of [
    ["renew", lease.id],
    ["release", lease.id],
    ["cancel", "--lane", "work"],
    ["connect", lease.id],
  ])
    expect(await alice.cli(...words, "--json"), words[0]).toMatchObject(away);

  await gateway.ask("removeHost", { name: host.name });
  expect(await run.finished).toMatchObject({ code: 75, stderr: expect.stringContaining("host_removed") });
  expect(await alice.cli("renew", lease.id, "--json")).toMatchObject({ code: 1, json: { reason: "host_removed" } });
  await gateway.stop();
  expect(await alice.cli("renew", lease.id, "--json")).toMatchObject(away);
  // Only a running host can remove the devices.
  await host.start();
});

test("a run exits 75 once its host has been away for longer than its lease could last @slow", async () => {
  const gateway = TestGateway.forTest();
  const windTo = gateway.useWoundClock();
  await gateway.startFleet({ hosts: 1 });
  const [[host], alice] = [gateway.hosts, await gateway.user("alice")];
  const run = alice.launch("run", ...PIXEL, "--", "sh", "-c", "echo began; sleep 600");
  onTestFinished(() => void run.child.kill());
  await expect.poll(() => run.stdout).toContain("began");

  await host.cli("stop");
  await expect.poll(async () => (await alice.status()).hosts).toMatchObject([{ state: "unreachable" }]);
  // The gateway times a silence only from its next look at the hosts, so time must go on passing.
  let hours = 0;
  const leasesAnHourLater = () => {
    windTo(++hours * 3_600_000);
    return alice.leases();
  };
  await expect.poll(leasesAnHourLater, { timeout: 60_000, interval: 1000 }).toEqual([]);
  expect(await run.finished).toMatchObject({ code: 75, stderr: expect.stringContaining("host_lost") });
  // Only a running host can remove the devices.
  await host.start();
});

test("a connection and a run outlive the replica that they began on @slow", async () => {
  const gateway = await TestGateway.start({ replicas: 2, hosts: 1, Host: TestHost });
  const balanced = { ...gateway, url: await startBalancer(gateway.replicas) };
  const alice = new TestUser(balanced, await gateway.ask("createToken", { userId: "alice" }));
  const { expectCounting, notices } = await startCounting(alice, sdkOf(alice));
  const finishRun = await startRun(alice);

  await gateway.kill();

  // Only a renewal through the other replica can take the run's lease a whole idle limit further.
  const expiry = async () => Date.parse((await alice.leases()).find(({ tethered }) => tethered).expiresAt);
  const before = await expiry();
  await expect.poll(expiry).toBeGreaterThan(before + 8000);
  await expectCounting();
  await finishRun();
  expect(notices).toEqual([]);
});
