import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { InMemoryTransport } from "@modelcontextprotocol/sdk/inMemory.js";
import { expect, onTestFinished, test, vi } from "vitest";
import { connectDaemon } from "../../src/daemon/client.ts";
import { Home } from "../../src/home/paths.ts";
import { runningProcess } from "../../src/home/service-record.ts";
import { DeviceServer } from "../../src/mcp/server.ts";
import { sleep, systemClock } from "../../src/system/async/clock.ts";
import { identify, isAlive, signalIfAlive } from "../../src/system/process/processes.ts";
import { BASE_ENV, SIMHOST } from "../support/commands.ts";
import { InstantHost } from "../support/host.ts";
import { sdkOf } from "../support/streams.ts";

test("an agent gets a managed device and a seat simulator, hears what it lost, and leaves nothing behind @slow", async () => {
  const host = await InstantHost.withStandIns({ "capacity.web.running": 1 }).start();
  const alice = await host.user("alice");
  const agent = new Client({ name: "agent", version: "1" });
  await agent.connect(
    new StdioClientTransport({ command: process.execPath, args: [SIMHOST, "mcp"], env: { ...BASE_ENV, ...host.env } }),
  );
  onTestFinished(() => agent.close());
  const progress = [];
  const call = async (name, input = {}, signal = undefined) => {
    const options = { onprogress: ({ message }) => progress.push(message), resetTimeoutOnProgress: true, signal };
    const { structuredContent, isError } = await agent.callTool({ name, arguments: input }, undefined, options);
    return { isError, ...structuredContent };
  };
  const pixel = { platform: "web", device: "Pixel 8" };

  expect((await agent.listTools()).tools.map(({ name }) => name)).toEqual([
    "catalog",
    "plan",
    "acquire",
    "drive",
    "screenshot",
    "status",
    "release",
  ]);
  expect((await call("catalog")).platforms.map(({ platform }) => platform)).toContain("web");
  expect([await call("plan", pixel), await call("plan", { platform: "ios", seat: true })]).toMatchObject([
    { outcome: "planned" },
    { choice: "create" },
  ]);
  expect(await call("acquire", { platform: "web" })).toMatchObject({ isError: true, reason: "invalid_request" });

  const { lease, pageUrl, howToDrive } = await call("acquire", { ...pixel, label: "checkout" });
  expect(pageUrl).toBe(`${host.url}/leases/${lease.id}`);
  expect([howToDrive.includes(`connect ${lease.id}`), howToDrive.includes("sht_")]).toEqual([true, false]);
  expect(await call("acquire", { ...pixel, waitSeconds: 0 })).toMatchObject({
    isError: true,
    outcome: "waiting",
    hint: expect.stringContaining("waitSeconds"),
  });

  // A wait names the holder as progress. It must outlast the host's first answer, however busy the machine is.
  const giveUp = new AbortController();
  const waiting = call("acquire", { ...pixel, waitSeconds: 120 }, giveUp.signal).catch(() => "cancelled");
  await expect.poll(() => progress).toContainEqual(expect.stringContaining('"checkout"'));
  giveUp.abort();
  expect(await waiting).toBe("cancelled");

  await host.cli("release", lease.id, "--force");
  await expect.poll(async () => (await call("status")).yours).toMatchObject([{ lost: { reason: "force_released" } }]);
  expect([(await call("release", { leaseId: lease.id })).outcome, (await call("status")).yours]).toEqual([
    "released",
    [],
  ]);

  const seat = await call("acquire", { platform: "ios", seat: true });
  expect(host.tools.simulators()).toMatchObject([{ udid: seat.lease.device.id, state: "Booted" }]);
  await call("acquire", pixel);
  const { eventsAfter } = await alice.status();
  await agent.close();

  // By a release, and not by running out.
  const endings = async () =>
    (await connectDaemon(new Home(host.home), "admin").call("follow", { after: eventsAfter, waitMs: 0 })).events.filter(
      ({ type }) => type === "lease.ended",
    );
  await expect.poll(endings).toMatchObject([{ reason: "released" }, { reason: "released" }]);
  await expect.poll(() => host.tools.simulators()).toMatchObject([{ state: "Shutdown" }]);
});

/** A server in this process, which answers within a second where the real one takes 45. */
async function hastyAgent(user) {
  const [server, agent] = [new DeviceServer(sdkOf(user), undefined, 1000), new Client({ name: "agent", version: "1" })];
  const [ours, theirs] = InMemoryTransport.createLinkedPair();
  await Promise.all([server.mcp.connect(ours), agent.connect(theirs)]);
  onTestFinished(() => server.close());
  const call = async (name, input = {}) => (await agent.callTool({ name, arguments: input })).structuredContent;
  const acquireUntil = (outcome, input) =>
    vi.waitFor(async () => {
      const answer = await call("acquire", { platform: "web", device: "Pixel 8", ...input });
      expect(answer).toMatchObject(outcome);
      return answer;
    }, 60_000);
  return { server, call, acquireUntil };
}

test("a slow boot is answered with booting and goes on, and asking again gets that same device @slow", async () => {
  const host = await InstantHost.start({ "capacity.running": 1 });
  const [alice, finishBoots] = [await host.user("alice"), host.stallBoots()];
  const { acquireUntil } = await hastyAgent(alice);
  const { lease } = await acquireUntil({ outcome: "booting" });
  finishBoots();
  await expect.poll(() => alice.leases()).toMatchObject([{ id: lease.id, state: "active" }]);
  await acquireUntil({ outcome: "acquired", lease: { id: lease.id } });
  // An hour's wait for a slot is answered in time too.
  await acquireUntil({ outcome: "waiting", reason: "simulator_capacity" }, { waitSeconds: 3600 });
});

test("a boot that nobody comes back for ends with release or with the server, and a frozen host is answered for @slow", async () => {
  const host = await InstantHost.start();
  const alice = await host.user("alice");
  const { server, call, acquireUntil } = await hastyAgent(alice);
  host.stallBoots();
  const { lease } = await acquireUntil({ outcome: "booting" });
  await expect.poll(async () => (await call("status")).yours).toMatchObject([{ leaseId: lease.id }]);
  await call("release", { leaseId: lease.id });
  await expect.poll(async () => (await alice.lease(lease.id)).ended).toBeDefined();

  const { lease: second } = await acquireUntil({ outcome: "booting" });
  await server.close();
  expect((await alice.lease(second.id)).ended).toBeDefined();

  const { pid } = await host.apiProcess();
  process.kill(pid, "SIGSTOP");
  const answer = await call("catalog").finally(() => process.kill(pid, "SIGCONT"));
  expect(answer).toMatchObject({ reason: "timeout", message: expect.stringContaining("more than 1 s") });
});

test("with the host frozen, a second signal ends the server, and the lease is left to its tether @slow", async () => {
  const host = await InstantHost.start();
  const agent = new Client({ name: "agent", version: "1" });
  const transport = new StdioClientTransport({
    command: process.execPath,
    args: [SIMHOST, "mcp"],
    env: { ...BASE_ENV, ...host.env },
  });
  await agent.connect(transport);
  await agent.callTool({ name: "acquire", arguments: { platform: "web", device: "Pixel 8" } });
  const { pid } = await runningProcess(new Home(host.home), "daemon");
  const server = await identify(transport.pid);

  process.kill(pid, "SIGSTOP");
  try {
    // Fewer tries than the server's own deadline would need.
    for (let tries = 0; tries < 24 && (await isAlive(server)); tries++) {
      await signalIfAlive(server, "SIGTERM");
      await sleep(systemClock, 250);
    }
    expect(await isAlive(server)).toBe(false);
  } finally {
    process.kill(pid, "SIGCONT");
  }
});

test("an agent keeps its place in the line from one call to the next, and leaves it when it exits @slow", async () => {
  const host = await InstantHost.start({ "capacity.running": 1 });
  const [alice, bob] = [await host.user("alice"), await host.user("bob")];
  await bob.acquire();
  const { server, acquireUntil } = await hastyAgent(alice);
  const waitOnce = () => acquireUntil({ outcome: "waiting", turn: { ahead: 0 } }, { waitSeconds: 60 });
  const { turn } = await waitOnce();
  await bob.acquire({ lane: "later", turn: true });
  expect((await waitOnce()).turn.ticket).toBe(turn.ticket);
  await server.close();
  expect((await bob.status()).line.map(({ ownerUserId }) => ownerUserId)).not.toContain("alice");
});
