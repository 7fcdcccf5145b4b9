import { existsSync, renameSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { Home } from "../../src/home/paths.ts";
import { processesNaming } from "../support/commands.ts";
import { InstantHost, TestHost } from "../support/host.ts";
import { ANY_PORT } from "../support/ports.ts";
import { LOCAL_PAGES, saveName, startSite } from "../support/site.ts";
import { PIXEL_SHAPE } from "../support/user.ts";

const site = await startSite();

async function hostWithPage(settings, options) {
  const host = await TestHost.start({ ...LOCAL_PAGES, ...settings }, options);
  const alice = await host.user("alice");
  const { lease } = await alice.acquire({ lane: "work", attemptKey: "first" });
  await saveName(alice, "work", site.url, "kept");
  return { host, alice, lease };
}

test("after kill -9 of each process, the same lease drives the same page, in a home too deep for socket paths", async () => {
  const { host, alice, lease } = await hostWithPage({}, { home: `${"deep folder/".repeat(12)}home` });
  await host.killEngine(lease.id);
  for (const service of ["frontend", "daemon", "allocator", "supervisor", "daemon"]) {
    await host.kill(service);
    expect(await alice.pageText("work"), service).toContain("memory: kept");
    expect(await alice.acquire({ lane: "work", attemptKey: "first" })).toMatchObject({
      lease: { id: lease.id, device: lease.device },
    });
  }
  await alice.cli("release", lease.id);
  expect(host.remains()).toEqual([]);
});

test("a second start is refused; a dead supervisor's children keep serving, and the next start adopts them @slow", async () => {
  const { host, alice, lease } = await hostWithPage({ listen: ANY_PORT });
  const { supervisor, ...children } = (await host.json("status")).processes;
  for (const flags of [[], ["--detach", "--listen", "127.0.0.1:0"]]) {
    const second = await host.cli("start", ...flags);
    expect([second.code, second.stderr]).toEqual([1, expect.stringContaining(`pid ${supervisor.pid}`)]);
  }
  expect(`https://${await host.json("config", "get", "listen")}`).toBe(host.url);
  process.kill(supervisor.pid, "SIGKILL");
  expect(await alice.pageText("work")).toContain("memory: kept");
  expect((await host.json("status")).processes).toEqual({ supervisor: null, ...children });
  await host.cli("config", "set", "capacity.running", "1");
  expect((await alice.acquire()).reason).toBe("simulator_capacity");
  expect((await host.cli("start", "--detach", "--listen", `127.0.0.1:${site.port}`)).code).toBe(1);
  expect(await alice.pageText("work")).toContain("memory: kept");
  await host.start();
  expect((await host.json("status")).processes).toMatchObject({
    allocator: children.allocator,
    daemon: children.daemon,
  });

  // An engine's folder that cannot be removed does not hold the slot.
  rmSync(join(host.home, "engines/.simhost-root"));
  await alice.http("DELETE", `/v1/leases/${lease.id}`);
  expect([(await alice.status()).capacity.running.used, processesNaming(lease.id)]).toEqual([0, []]);
});

test("stop keeps leased devices for the next start, and stop --release does not @slow", async () => {
  const { host, alice } = await hostWithPage();
  const { url } = host;
  expect(await host.json("stop")).toMatchObject({ stopped: true, keptLeases: 1 });
  expect(processesNaming(`.js ${host.home}`).filter(({ command }) => !command.includes("device.js"))).toEqual([]);
  await host.start();
  expect(host.url).toBe(url);
  expect(await alice.pageText("work")).toContain("memory: kept");

  await host.cli("stop");
  await host.cli("stop", "--release");
  expect(processesNaming(host.home)).toEqual([]);
  expect(host.remains()).toEqual([]);
});

test.each(["daemon", "allocator"])(
  "kill -9 of the %s in mid-boot still gives one lease and one device",
  async (service) => {
    const host = await InstantHost.start({ "capacity.running": 1 });
    const alice = await host.user("alice");
    const finishBoot = host.stallBoots();
    const first = alice.http("POST", "/v1/leases", { shape: PIXEL_SHAPE, attemptKey: "once" });
    await expect.poll(() => host.remains().length).toBeGreaterThan(0);
    await host.kill(service);
    finishBoot();
    await first;

    const { outcome, lease } = await alice.acquire({ attemptKey: "once" });
    expect(outcome).toBe("acquired");
    expect((await alice.command("once", "open")).result.ok).toBe(true);
    expect((await host.json("status")).devices).toMatchObject([{ id: lease.device.id, state: "leased" }]);
    await alice.cli("release", lease.id);
    expect(host.remains()).toEqual([]);
  },
);

test("an idle lease expires and leaves nothing, and its lane's next call says so, once @slow", async () => {
  const host = await TestHost.start(LOCAL_PAGES);
  const alice = await host.user("alice");
  const { lease } = await alice.acquire({ lane: "brief", ttlMs: 3000 });
  await alice.command("brief", "open", [site.url]);
  // The idle limit does not run during a command.
  expect(await alice.command("brief", "wait", ["4000"])).toMatchObject({ result: { ok: true } });
  expect((await alice.http("GET", `/v1/leases/${lease.id}`)).body.state).toBe("active");

  await expect.poll(() => host.remains()).toEqual([]);
  const open = () => alice.command("brief", "open", [site.url], { platform: "web" });
  expect((await open()).error.data.details.reason).toBe("expired");
  expect((await open()).result.ok).toBe(true);
});

test("a foreground start installs on first use, and stops on a signal @slow", async () => {
  const host = TestHost.forTest();
  const running = host.launch("start", "--json", "--listen", "127.0.0.1:0");
  await expect.poll(() => running.stdout).toContain("\n");
  expect(existsSync(running.json.caFile)).toBe(true);
  expect((await host.json("status")).processes.supervisor.pid).toBe(running.child.pid);
  running.child.kill("SIGINT");
  expect((await running.finished).code).toBe(0);
  expect(processesNaming(host.home)).toEqual([]);
});

test("a start that cannot listen says so, and leaves no process and no saved address @slow", async () => {
  const taken = createServer().listen(0, "127.0.0.1");
  onTestFinished(() => void taken.close());
  await expect.poll(() => taken.address()).toBeTruthy();
  const host = TestHost.forTest();
  const result = await host.cli("start", "--detach", "--listen", `127.0.0.1:${taken.address().port}`);
  expect(result.code).toBe(1);
  expect(result.stderr).toMatch(/cannot listen.*EADDRINUSE[\s\S]*--listen/);
  await expect.poll(() => processesNaming(host.home)).toEqual([]);
  expect(await host.json("config", "get", "listen")).toBe("127.0.0.1:7410");
});

test("without the daemon's database, its leases' devices are given back and the warm one is claimed anew", async () => {
  const host = await InstantHost.start({ warm: [{ ...PIXEL_SHAPE, count: 1 }] });
  const alice = await host.user("alice");
  await alice.acquire({ lane: "work", shape: { platform: "web", deviceType: "Desktop" } });
  const states = async () => (await alice.status()).devices?.map(({ state }) => state).sort();
  await expect.poll(states).toEqual(["leased", "warm"]);
  const warm = (await alice.status()).devices.find(({ state }) => state === "warm");

  const database = new Home(host.home).database("daemon");
  renameSync(database, `${database}.damaged`);
  await host.kill("daemon");
  await expect.poll(states).toEqual(["warm"]);
  expect((await alice.acquire({ lane: "work" })).lease.device.id).toBe(warm.id);
});
