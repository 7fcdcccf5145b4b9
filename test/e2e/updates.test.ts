import { execFileSync, spawnSync } from "node:child_process";
import { once } from "node:events";
import { readdirSync, readFileSync, rmSync, symlinkSync, unlinkSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { ENGINE_PACKAGES } from "../../src/agent-device/packages.ts";
import { Home } from "../../src/home/paths.ts";
import { readPin } from "../../src/home/pin.ts";
import { readManifest } from "../../src/home/release.ts";
import { readAllocatorConfig } from "../../src/home/settings.ts";
import { connectSupervisor } from "../../src/supervisor/client.ts";
import { launch, processesNaming, ROOT, succeeded } from "../support/commands.ts";
import { Crashes } from "../support/crashes.ts";
import { TestHost } from "../support/host.ts";
import { offlineNpm, Packer, replacing, withEnginePin, withMigration } from "../support/releases.ts";
import { LOCAL_PAGES, saveName, startSite } from "../support/site.ts";

const [site, packer] = [await startSite(), new Packer()];
const VERSION = readManifest().version;

/** Every service of the host runs the given release, and nothing is wrong. */
async function expectRelease(host, version) {
  const { release, processes, warnings } = await host.json("status");
  expect([release.version, warnings]).toEqual([version, []]);
  const ofRelease = processesNaming(`${release.root}/dist/programs/`).map(({ pid }) => pid);
  expect(ofRelease).toEqual(expect.arrayContaining(Object.values(processes).map(({ pid }) => pid)));
}

/** With this, an update skips its trial of a web device. The devices that are leased carry on. */
const WEB_OFF = { "capacity.web.running": 0 };

/** A host with a browser whose page holds a name in memory, which no reload or new device would show. */
async function hostWithPage(prepare = offlineNpm) {
  const host = TestHost.forTest().configure(LOCAL_PAGES);
  const prepared = prepare(host);
  await host.start();
  const alice = await host.user("alice");
  const { lease } = await alice.acquire({ lane: "work" });
  await saveName(alice, "work", site.url, "kept");
  const expectRunning = async (version) => {
    await expectRelease(host, version);
    expect(await alice.pageText("work")).toContain("memory: kept");
  };
  return { host, alice, lease, expectRunning, prepared };
}

async function startRegistry(...tarballs) {
  const manifests = tarballs.map((file) => JSON.parse(execFileSync("tar", ["-xzOf", file, "package/package.json"])));
  const server = createServer((request, response) => {
    const at = manifests.findIndex(({ name }) => request.url.replace(".tgz", "") === `/${name}`);
    if (at < 0) return response.writeHead(404).end();
    if (request.url.endsWith(".tgz")) return response.end(readFileSync(tarballs[at]));
    const { name, version } = manifests[at];
    const dist = { tarball: `http://${request.headers.host}/${name}.tgz` };
    response.end(JSON.stringify({ name, versions: { [version]: { ...manifests[at], dist } } }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}/`;
}

test("a page's state survives an update and a rollback, and nothing older is put back", async () => {
  const registry = await startRegistry(packer.pack("9.0.0"));
  const { host, alice, lease, expectRunning } = await hostWithPage((unstarted) => offlineNpm(unstarted, registry));
  const engine = host.enginePid(lease.id);
  expect((await host.json("rollback")).reason).toBe("no_previous_release");

  const { capacity } = readAllocatorConfig(new Home(host.home));
  await host.set(WEB_OFF);

  // A job that sends one command after another only waits.
  let isUpdating = true;
  const job = (async () => {
    while (isUpdating) expect(await alice.pageText("work")).toContain("memory: kept");
  })();
  await succeeded(host.cli("update", "--to", "9.0.0")).finally(() => (isUpdating = false));
  await job;
  await expectRunning("9.0.0");
  expect([host.enginePid(lease.id), (await host.cli("--version")).stdout]).toEqual([engine, "9.0.0\n"]);

  const [fired, hired] = [await host.user("fired"), await host.user("hired")];
  await host.cli("tokens", "revoke", fired.credentialId);
  await succeeded(host.cli("rollback"));
  await expectRunning(VERSION);
  // The saved copy of the release has all that a new device and its engine need.
  await host.set({ "capacity.web.running": capacity.web.running });
  await alice.acquire({ lane: "later" });
  await saveName(alice, "later", site.url, "new");
  expect([(await fired.http("GET", "/v1/me")).status, (await hired.http("GET", "/v1/me")).status]).toEqual([401, 200]);
});

test("an update may bring another engine and a migration, and there is a way back even if it no longer starts @slow", async () => {
  const { host, lease, alice, expectRunning } = await hostWithPage();
  const engine = host.enginePid(lease.id);
  await succeeded(host.cli("update", "--to", packer.pack("9.0.0")));
  await host.set(WEB_OFF);

  // The update waits for the command that is under way.
  const edits = [withEnginePin("0.21.99"), withMigration({ additive: "CREATE TABLE newer (id TEXT)" })];
  const tarball = packer.pack("9.1.0", { edits, engineVersion: "0.21.99" });
  const command = alice.command("work", "wait", ["text", "never", "5000"]);
  await succeeded(host.cli("update", "--to", tarball));
  expect((await command).error.message).toContain("never");
  expect([undefined, engine]).not.toContain(host.enginePid(lease.id));
  await expectRunning("9.1.0");

  await host.set({ "capacity.web.running": 2 });
  const { lease: later } = await alice.acquire();
  await succeeded(host.cli("rollback"));
  await expectRunning("9.0.0");
  expect((await alice.lease(later.id)).state).toBe("active");
  expect(readdirSync(join(host.home, "releases")).filter((name) => name.startsWith("release-"))).toHaveLength(2);

  // The way back from a release that no longer starts.
  await host.cli("stop");
  rmSync(readPin(new Home(host.home)).current.root, { recursive: true });
  expect((await host.cli("start", "--detach")).stderr).toContain("simhost rollback");
  await succeeded(host.cli("rollback"));
  await host.start();
  await expectRunning("9.1.0");
});

test("a release that does not fit is refused with nothing changed @slow", async () => {
  const { host, alice } = await hostWithPage();
  const before = (await host.json("status")).processes;
  const unfit = [
    [replacing("src/contract/allocator-protocol.ts", "{ min: 1, max: 1 }", "{ min: 2, max: 2 }"), "allocator protocol"],
    [replacing("src/home/config-file.ts", "CONFIG_VERSION = 1", "CONFIG_VERSION = 2"), "version 2"],
    [withEnginePin("0.21.99"), "0.21.99"],
    [withMigration("CREATE TABLE newer (id TEXT)"), "no way back"],
    [withMigration({ additive: "DELETE FROM leases" }), "would lose sight of live leases"],
  ];
  for (const [index, [edit, cause]] of unfit.entries()) {
    const result = await host.cli("update", "--to", packer.pack(`8.${index}.0`, { edits: [edit] }), "--json");
    expect(result).toMatchObject({
      code: 1,
      json: { reason: "incompatible_release", message: expect.stringContaining(cause) },
    });
  }
  expect((await host.cli("update", "--to", "latest")).code).toBe(2);

  await host.set({ ...WEB_OFF, "updates.drainSeconds": 0 });
  const hangUp = new AbortController();
  const params = { session: "work", command: "wait", positionals: ["100000"] };
  const command = alice
    .http("POST", "/rpc", { method: "agent_device.command", params }, { signal: hangUp.signal })
    .catch(() => "abandoned");
  expect((await host.json("update", "--to", packer.pack("9.0.0"))).reason).toBe("host_busy");
  hangUp.abort();
  expect([await command, (await host.json("status")).processes]).toEqual(["abandoned", before]);
  expect(readdirSync(join(host.home, "releases"))).toEqual([".simhost-root"]);
});

test("a release that cannot drive a web device is refused with the cause, before the host is closed @slow", async () => {
  const { host, expectRunning } = await hostWithPage();
  const before = (await host.json("status")).processes;
  for (const [index, program] of ["device", "daemon"].entries()) {
    const programs = { [program]: 'throw new Error("broken on purpose");' };
    expect(await host.json("update", "--to", packer.pack(`6.${index}.0`, { programs }))).toMatchObject({
      reason: "incompatible_release",
      message: expect.stringMatching(/could not drive a web device.*broken on purpose/),
    });
    const { done } = (await host.json("deploys")).deploys.at(-1);
    expect(done.map(({ step }) => step)).not.toContain("drain");
  }
  await expectRunning(VERSION);
  expect([(await host.json("status")).processes, processesNaming(join(host.home, "releases"))]).toEqual([before, []]);
});

test("a supervisor that dies during the trial leaves nothing of the trial behind @slow", async () => {
  const { host, expectRunning } = await hostWithPage();
  const releases = join(host.home, "releases");
  const asking = host.launch("update", "--to", packer.pack("9.0.0"));
  const hasPage = () => processesNaming(releases).some(({ command }) => command.includes("--type=renderer"));
  await expect.poll(() => hasPage() || asking.stdout + asking.stderr, { timeout: 100_000 }).toBe(true);
  const findLinks = [`/tmp/simhost-${process.getuid()}`, "-lname", `${releases}/*`];
  const socketLinks = () => spawnSync("find", findLinks, { encoding: "utf8" }).stdout;
  expect(socketLinks()).not.toBe("");
  asking.child.kill();
  await host.kill("supervisor");
  await expect.poll(() => host.records("supervisor", "deploys")).toEqual([]);
  expect([processesNaming(releases), readdirSync(releases), socketLinks()]).toEqual([[], [".simhost-root"], ""]);
  await expectRunning(VERSION);
});

test("a release that does not come up is undone @slow", async () => {
  const { host, expectRunning } = await hostWithPage();
  const before = (await host.json("status")).processes;
  await host.set({ ...WEB_OFF, "updates.probationSeconds": 3 });
  const broken = {
    daemon: 'throw new Error("broken on purpose");',
    supervisor: 'setTimeout(() => process.exit(3), 1500); await import("./supervisor.bundle.js");',
  };
  for (const [index, [program, code]] of Object.entries(broken).entries()) {
    const result = await host.cli("update", "--to", packer.pack(`7.${index}.0`, { programs: { [program]: code } }));
    expect([result.code, result.stderr]).toEqual([
      1,
      expect.stringContaining(`was undone, and the host runs ${VERSION} again. The ${program} ended`),
    ]);
    await expectRunning(VERSION);
    expect((await host.json("status")).processes.supervisor).toEqual(before.supervisor);
  }
});

/** A host with a page, whose supervisor can be killed at the steps of an update. */
async function hostThatCrashes() {
  const { prepared: crashes, ...world } = await hostWithPage((unstarted) => new Crashes(offlineNpm(unstarted)));
  const { host, alice } = world;
  await host.set(WEB_OFF);
  const isClosed = async () =>
    (await alice.acquire({ shape: { platform: "web", deviceType: "None" } })).reason === "service_restarting";

  /** Runs the command, kills the supervisor at each point in turn, and returns how the last supervisor ended the deploy. */
  async function outcomeOf(args, points) {
    crashes.arm(points);
    const asking = host.launch(...args);
    for (const point of points) {
      await crashes.at(point);
      asking.child.kill();
      if (!point.includes("switch-back"))
        expect(await isClosed(), point).toBe(/drain|capture|switch|hand-over|engines|judge|enforce/.test(point));
      await crashes.restart();
    }
    await expect.poll(() => host.records("supervisor", "deploys")).toEqual([]);
    return (await connectSupervisor(new Home(host.home)).call("deploys", {})).at(-1).outcome;
  }
  return { ...world, crashes, outcomeOf };
}

// Each case has a host and a time limit of its own, so a busy machine cannot run the whole table out of time.
test.each([
  ["after the preflight changes nothing @slow", ["after preflight"], "refused"],
  [
    "after the drain, and again as it reopens, changes nothing @slow",
    ["after drain", "after undoing reopen"],
    "refused",
  ],
  ["before the hand-over is undone @slow", ["before hand-over"], "undone"],
  [
    "at each step back is undone @slow",
    ["after switch", "after undoing switch-back", "after undoing engines"],
    "undone",
  ],
  [
    "at each last step is completed @slow",
    ["hand-over", "engines", "judge", "enforce", "reopen", "tidy"].map((step) => `after ${step}`),
    "switched",
  ],
])("an update that is cut off %s", async (_when, points, outcome) => {
  const { outcomeOf, expectRunning } = await hostThatCrashes();
  expect(await outcomeOf(["update", "--to", packer.pack("9.0.0")], points)).toBe(outcome);
  await expectRunning(outcome === "switched" ? "9.0.0" : VERSION);
});

test("a rollback that is cut off is undone, and the owner's own way out of an update that was cut off stands @slow", async () => {
  const { host, crashes, outcomeOf, expectRunning } = await hostThatCrashes();
  await succeeded(host.cli("update", "--to", packer.pack("9.0.0")));
  expect(await outcomeOf(["rollback"], ["after switch"])).toBe("undone");
  await expectRunning("9.0.0");

  crashes.arm(["after switch"]);
  const asking = host.launch("update", "--to", packer.pack("9.2.0"));
  await crashes.at("after switch");
  asking.child.kill();
  await succeeded(host.cli("rollback"));
  await host.start();
  await expect.poll(() => host.records("supervisor", "deploys")).toEqual([]);
  expect(readPin(new Home(host.home)).current.version).toBe(VERSION);
  await expectRunning(VERSION);
});

test("the way back is the release that was running, even if its files have since been replaced @slow", async () => {
  const engine = Object.entries(ENGINE_PACKAGES).map(([name, version]) => packer.packEmpty(name, version));
  const host = offlineNpm(TestHost.forTest().configure(WEB_OFF), await startRegistry(...engine));
  const checkout = join(host.scratch, "package");
  execFileSync("tar", ["-xzf", packer.pack("9.0.0"), "-C", host.scratch]);
  symlinkSync(join(ROOT, "node_modules"), join(checkout, "node_modules"));
  const cli = (...args) => launch(join(checkout, "bin/simhost.js"), [...args, "--json"], { env: host.env }).finished;
  await succeeded(cli("start", "--detach"));

  const broken = packer.pack("9.0.1", { programs: { daemon: 'throw new Error("broken on purpose");' } });
  execFileSync("tar", ["-xzf", broken, "-C", host.scratch]);
  unlinkSync(join(checkout, "node_modules"));

  expect((await cli("update", "--to", broken)).json.message).toMatch(
    /undone, and the host runs 9.0.0 again.*Error: broken on purpose/,
  );
  await succeeded(cli("stop"));
  await succeeded(cli("start", "--detach"));
  const { release } = (await cli("status")).json;
  expect([release.version, readManifest(join(release.root, "../agent-device")).version]).toEqual([
    "9.0.0",
    ENGINE_PACKAGES["agent-device"],
  ]);
});
