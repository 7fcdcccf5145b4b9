import { spawn, spawnSync } from "node:child_process";
import { mkdirSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { connectAllocator } from "../../src/allocator/client.ts";
import { privateServerEnvironment } from "../../src/drivers/android/adb.ts";
import { freePort } from "../../src/drivers/android/ports.ts";
import { HOST_ABI } from "../../src/drivers/android/sdk.ts";
import { Home } from "../../src/home/paths.ts";
import { AGENT_DEVICE, launch, processesNaming } from "../support/commands.ts";
import { TestHost } from "../support/host.ts";
import { ownPort } from "../support/ports.ts";

const ANDROID = ["--platform", "android", "--device", "Pixel 8"];
const IPHONE = { platform: "ios", deviceType: "iPhone 16" };
const SETTINGS_APP = "com.android.settings";

const claimsOf = (host) =>
  readdirSync(join(host.tools.userHome, ".agent-device/device-claims")).filter((name) => name.endsWith(".json"));

test("the stock client drives an emulator through the real engine and adb, and the next lease is clean @slow", async () => {
  const host = await TestHost.withStandIns().start();
  const alice = await host.user("alice");
  const stock = alice.stock("phone", {});
  await stock("connect", "proxy", "--daemon-base-url", host.url);
  expect((await stock.attempt("open", SETTINGS_APP, ...ANDROID, "--physical")).text).toContain(
    "does not offer physical devices",
  );
  const flags = [...ANDROID, "--os", "34", "--image-tag", "google_apis_playstore"];
  const opened = await stock("open", SETTINGS_APP, ...flags, "--json");
  expect(opened).toContain('"imageTag": "google_apis_playstore"');
  expect(opened).not.toContain(host.scratch);
  await stock("press", 'label="Count"');
  expect(await stock("snapshot")).toContain("Taps: 1");
  await stock("screenshot", join(host.scratch, "phone.png"));
  expect(readFileSync(join(host.scratch, "phone.png")).readUInt32BE(16)).toBe(1080);

  const [{ id: serial, bootedAt }] = (await alice.status()).devices;
  expect(bootedAt).toEqual(expect.any(String));

  const bob = await host.user("bob");
  await stock("close");
  await expect.poll(async () => (await alice.status()).devices).toMatchObject([{ id: serial, state: "idle" }]);
  await bob.stock("next")("open", SETTINGS_APP, ...flags);
  expect(await bob.stock("next")("snapshot")).toContain("Taps: 0");
  expect((await bob.status()).leases).toMatchObject([{ device: { id: serial } }]);

  const [{ name }] = (await bob.status()).devices;
  await bob.stock("next")("close");
  await host.cli("stop");
  expect([claimsOf(host), processesNaming(name)]).toEqual([[], []]);
});

test("the owner's run reaches the emulator with plain adb, and an engine that is not driven touches nothing @slow", async () => {
  const host = await TestHost.withStandIns().start();
  const result = await host.cli(
    "run",
    ...ANDROID,
    "--",
    "sh",
    "-c",
    "adb shell getprop ro.build.version.sdk; echo $ANDROID_SERIAL",
  );
  expect(result.stdout).toMatch(/^36\.1\nemulator-5[56]\d\d\n$/);
  const ours =
    /^guest \d+ (getprop($| ro\.build\.version\.sdk)|dumpsys window windows|pm path|service check|cat |echo |sync|reboot)/;
  expect(host.tools.calls(/^guest/).filter((call) => !ours.test(call))).toEqual([]);
});

test("each iOS lease is a new UDID that its engine is confined to, and an outside erase ends it @slow", async () => {
  const host = await TestHost.withStandIns().start();
  const alice = await host.user("alice");
  const set = join(host.home, "allocator/devices/ios-instances");
  expect((await alice.json("plan", "--platform", "ios", "--device", "iphone xs")).shape).toMatchObject({
    deviceType: "iPhone Xs",
    osVersion: "18.6",
  });
  expect(host.tools.calls(/^(?!xcrun simctl list|xcodebuild -version|avdmanager list|emulator -version)/)).toEqual([]);

  const { lease } = await alice.acquire({ shape: IPHONE, lane: "ios" });
  const udid = lease.device.id;
  expect(host.tools.simulators(set)).toMatchObject([{ udid, state: "Booted" }]);
  const [engine] = processesNaming(`SIMHOST_FAMILY=${lease.id}`);
  for (const handed of [`IOS_SIMULATOR_DEVICE_SET=${set}`, `SIMHOST_DEVICE_ID=${udid}`, `HOME=${host.tools.userHome} `])
    expect(engine.command).toContain(handed);
  expect([claimsOf(host).length, (await alice.acquire({ shape: { platform: "ios", udid } })).reason]).toEqual([
    1,
    "managed_identity",
  ]);

  const { stdout } = await host.cli(
    "run",
    "--platform",
    "ios",
    "--device",
    "iPhone 16",
    "--",
    "sh",
    "-c",
    "echo $SIMHOST_UDID $SIMHOST_DEVICE_SET",
  );
  expect(stdout).toMatch(new RegExp(`^(?!${udid})[0-9A-F-]{36} ${set}\n$`));
  expect(host.tools.calls(/^first boot/)).toHaveLength(1);

  await host.set({ "health.intervalSeconds": 600 });
  host.tools.simctl("--set", set, "shutdown", udid);
  await expect.poll(() => host.tools.simulators(set)).toMatchObject([{ state: "Shutdown" }]);
  for (const verb of [
    ["erase", udid],
    ["bootstatus", udid, "-b"],
  ])
    host.tools.simctl("--set", set, ...verb);
  await host.set({ "health.intervalSeconds": 1 });
  await expect
    .poll(async () => (await alice.http("GET", `/v1/leases/${lease.id}`)).body.ended?.reason)
    .toBe("device_erased");
  await expect.poll(() => [host.tools.simulators(set), claimsOf(host)]).toEqual([[], []]);
});

test("a change of Xcode replaces the warm simulators @slow", async () => {
  const host = await TestHost.withStandIns({ warm: [{ ...IPHONE, count: 1 }] }).start();
  const alice = await host.user("alice");
  const warmIds = async () =>
    (await alice.status()).devices.filter(({ state }) => state === "warm").map(({ id }) => id);
  await expect.poll(warmIds).toHaveLength(1);
  const [before] = await warmIds();
  host.tools.write("xcode.json", { build: "18A1", runtimes: { "26.4.1": "23E254" } });
  await alice.http("GET", "/v1/catalog");
  await expect.poll(warmIds).toEqual([expect.not.stringMatching(before)]);
});

test("a simulator booted by hand is counted and named, and lent only with leave, to one holder, untouched @slow", async () => {
  const host = TestHost.withStandIns({ "capacity.ios.running": 1, "health.intervalSeconds": 1 });
  const udid = await host.tools.bootByHand("My iPhone");
  host.beforeDispose = () => host.tools.simctl("shutdown", udid);
  await host.start();
  const [alice, bob] = [await host.user("alice"), await host.user("bob")];
  // On a busy machine the first listing may not be in yet.
  await expect
    .poll(() => alice.acquire({ shape: IPHONE }))
    .toMatchObject({
      hint: expect.stringContaining("My iPhone"),
      blockers: { external: expect.arrayContaining([{ udid, name: "My iPhone", holders: [] }]) },
    });
  const byUdid = ["acquire", "--platform", "ios", "--udid", udid.toLowerCase(), "--wait", "30"];
  expect((await alice.json(...byUdid)).hint).toContain("unmanaged.allow");

  await host.cli("config", "set", "unmanaged.allow", JSON.stringify([udid]));
  const changes = () => host.tools.calls(new RegExp(` (boot|bootstatus|shutdown|erase|delete) ${udid}|${udid} alert`));
  const changesBefore = changes();
  const { lease } = await alice.json(...byUdid);
  expect(lease).toMatchObject({ device: { id: udid }, shape: { deviceType: "My iPhone", osVersion: "18.6" } });
  expect((await bob.status()).capacity.platforms.ios).toMatchObject({ running: { used: 1 }, managed: { used: 0 } });
  expect(await bob.acquire({ shape: { platform: "ios", udid } })).toMatchObject({
    outcome: "waiting",
    blockers: { leases: [{ id: lease.id }] },
  });
  await alice.cli("release", lease.id);
  expect(changes()).toEqual(changesBefore);

  const next = await bob.acquire({ shape: { platform: "ios", udid } });
  const allocator = connectAllocator(new Home(host.home), "admin");
  const [{ name: deviceId }] = (await bob.status()).devices;
  await allocator.call("withhold", { deviceId, reason: "boot-recovery" });
  host.tools.simctl("shutdown", udid);
  await expect
    .poll(async () => (await bob.http("GET", `/v1/leases/${next.lease.id}`)).body.ended?.reason)
    .toBe("device_died");
  // Its death does not end its maintenance.
  expect((await bob.status()).devices).toMatchObject([{ id: udid, state: "maintenance" }]);
  await host.cli("quarantine", "forget", deviceId);
  expect((await bob.json(...byUdid)).message).toContain("is running");
  expect(host.tools.simulators()).toMatchObject([{ udid, state: "Shutdown" }]);
});

test("an emulator booted by hand is counted, and is not lent while an ordinary daemon has claimed it @slow", async () => {
  const host = TestHost.withStandIns({ "capacity.android.running": 1 });
  // Its ports are clear of the range that a default adb server scans, and of ours.
  const [adbPort, consolePort] = [await ownPort(), 15_000 + 2 * (process.pid % 2000)];
  const serial = `emulator-${consolePort}`;
  const env = { ...host.tools.env, ...privateServerEnvironment(adbPort), ANDROID_AVD_HOME: join(host.scratch, "avds") };
  mkdirSync(env.ANDROID_AVD_HOME);
  const createAvd = (name) =>
    spawnSync(
      host.tools.path("avdmanager"),
      ["create", "avd", "-n", name, "-d", "pixel_8", "-k", `system-images;android-34;google_apis;${HOST_ABI}`],
      { env },
    );
  createAvd("Mine");
  spawn("adb", ["nodaemon", "server"], { env, stdio: "ignore" });
  await expect.poll(() => freePort(adbPort)).toBeUndefined();
  spawn(host.tools.path("emulator"), ["-avd", "Mine", "-port", String(consolePort)], { env, stdio: "ignore" });
  const local = (...args) => launch(AGENT_DEVICE, args, { env, cwd: host.scratch }).finished;
  host.beforeDispose = () => processesNaming(env.ANDROID_AVD_HOME).map(({ pid }) => process.kill(pid, "SIGKILL"));
  host.env.ANDROID_ADB_SERVER_PORT = String(adbPort);
  await host.start();
  const alice = await host.user("alice");
  const { blockers } = await alice.acquire({ shape: { platform: "android", deviceType: "Pixel 8" } });
  expect(blockers.external).toContainEqual(expect.objectContaining({ udid: serial, name: "Mine" }));
  expect(host.tools.calls(/^(guest|console)/)).toEqual([]);

  await host.cli("config", "set", "unmanaged.allow", JSON.stringify([serial]));
  expect(
    (await local("open", SETTINGS_APP, "--platform", "android", "--serial", serial, "--session", "theirs")).code,
  ).toBe(0);
  expect((await alice.acquire({ shape: { platform: "android", udid: serial } })).message).toContain(
    "claimed it: agent-device session theirs",
  );
  await local("close", "--session", "theirs");

  const stock = alice.stock("lent", {});
  await stock("connect", "proxy", "--daemon-base-url", host.url);
  await stock("open", SETTINGS_APP, "--platform", "android", "--serial", serial);
  expect(await stock("snapshot")).toContain("Taps: 0");
  await stock("close");
  expect([(await alice.status()).leases, host.tools.calls(/ (kill|reboot)/)]).toEqual([[], []]);

  // Without -port nothing ties a serial to a process, so its death could not be seen.
  const unnamed = `emulator-${consolePort + 4000}`;
  await host.set({ "unmanaged.allow": [unnamed] });
  createAvd("Other");
  spawn(host.tools.path("emulator"), ["-avd", "Other"], {
    env: { ...env, STAND_IN_FREE_PORT: consolePort + 4000 },
    stdio: "ignore",
  });
  await expect
    .poll(async () => (await alice.acquire({ shape: { platform: "android", udid: unnamed } })).message)
    .toContain("without -port");
});
