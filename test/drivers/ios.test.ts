import { existsSync, readdirSync, readFileSync, readlinkSync, utimesSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { parseDevicePlist } from "../../src/drivers/ios/whole-listing.ts";
import { processesNaming } from "../support/commands.ts";
import { DriverUnderTest } from "./driver-under-test.ts";

const ios = () => new DriverUnderTest("ios");
const templatesOf = (rig) => rig.tools.simulators(rig.templates);
const logsOf = (rig) => readdirSync(join(rig.tools.userHome, "Library/Logs/CoreSimulator"));

/** Skips the template, for tests that are about something else. */
async function plainDevice(rig) {
  rig.tools.fail("create", "fail");
  return rig.created();
}

test("the first boot is paid for once, and each clone names only itself @slow", async () => {
  const rig = ios();
  const first = await rig.created({ deviceType: "iPhone 16", osVersion: "26.4.1" });
  rig.restart();
  await rig.created({ deviceType: "iPhone 16" });
  const [template, ...others] = templatesOf(rig);
  expect([template.state, others]).toEqual(["Shutdown", []]);
  expect(rig.tools.calls(/ create /)).toEqual([expect.stringMatching(/SimRuntime\.iOS-26-4$/)]);

  const { udid } = rig.tools.simulators(rig.root).find(({ name }) => name === first.id);
  const data = join(rig.root, udid, "data");
  expect(readFileSync(join(data, "Library/identity.plist"))).toEqual(
    Buffer.concat([Buffer.from(`${udid.toLowerCase()} `), Buffer.from(data, "utf16le")]),
  );
  expect(readlinkSync(join(data, "Library/Logs"))).toContain(udid);
  expect(readdirSync(join(data, "var/db/lsd"))).toEqual([]);

  await rig.boot(first);
  expect(rig.tools.calls(/^first boot/)).toEqual([`first boot ${template.udid}`]);
  expect(logsOf(rig)).toEqual([udid]);
  await rig.driver.remove(first, rig.signal);
  expect(logsOf(rig)).toEqual([]);
  expect(rig.tools.calls(/^xcrun simctl (?!--set|list)/)).toEqual([]);
});

test("a template goes stale with its runtime's build or with disuse, and not with Xcode's build @slow", async () => {
  const rig = ios();
  const { shape } = await rig.created();
  const [old] = templatesOf(rig);
  rig.tools.write("xcode.json", { build: "18A1", runtimes: { "26.4.1": "23E254" } });
  expect((await rig.plan()).shape.build).not.toBe(shape.build);
  await rig.driver.dropStaleTemplates(rig.signal);
  expect(templatesOf(rig)).toEqual([old]);

  rig.tools.write("xcode.json", { build: "18A1", runtimes: { "26.4.1": "23E999" } });
  await rig.created();
  expect(templatesOf(rig).map(({ udid }) => udid === old.udid)).toEqual([false]);
  utimesSync(join(rig.templates, templatesOf(rig)[0].udid, "simhost-template.json"), 0, 0);
  await rig.driver.dropStaleTemplates(rig.signal);
  expect(templatesOf(rig)).toEqual([]);
});

test("a clone that fails falls back to a plain create @slow", async () => {
  const rig = ios();
  rig.tools.fail("clone", "fail");
  await rig.booted();
  expect([rig.tools.simulators(rig.root).length, templatesOf(rig).length]).toEqual([1, 1]);
});

test("a first boot whose migration fails, which exits 0, leaves no template @slow", async () => {
  const rig = ios();
  const device = await rig.plan();
  rig.tools.fail("bootstatus", "migration-failed");
  await expect(rig.driver.create(device, rig.signal)).rejects.toMatchObject({
    log: expect.stringContaining("Data Migration Failed"),
  });
  await rig.driver.remove(device, rig.signal);
  expect(templatesOf(rig)).toEqual([]);
});

test("listings that leave simulators out cost no template, end no lease, and leak nothing @slow", async () => {
  const rig = ios();
  rig.tools.write("xcode.json", { build: "17F113", runtimes: { 26.4: "23E244", "26.4.1": "23E254" } });
  rig.tools.fail("list", "shadowed", { always: true });
  const device = await rig.booted();
  const { lifecycleState } = await rig.driver.probe(device, device.access, rig.signal);
  expect([await rig.health(device), lifecycleState]).toEqual(["running", "booted"]);
  rig.tools.mend();

  rig.tools.fail("list", "empty");
  await rig.driver.dropStaleTemplates(rig.signal);
  rig.tools.fail("list", "hidden", { always: true });
  await rig.driver.remove(device, rig.signal);
  await expect(rig.created()).rejects.toThrow("does not list it");
  rig.tools.mend();
  expect([rig.tools.simulators(rig.root), templatesOf(rig).length]).toEqual([[], 1]);
});

test("a boot that is slow but moves on is waited for, and so is a service that fails to respond once @slow", async () => {
  const rig = ios();
  const device = await plainDevice(rig);
  rig.config.health.bootStallSeconds = 8;
  rig.tools.fail("boot", "wedged");
  rig.tools.fail("bootstatus", "slow");
  await rig.boot(device);
  expect([rig.tools.calls(/ios-instances boot /).length, await rig.health(device)]).toEqual([2, "running"]);
});

test("a simulator that runs the other of two runtimes with one identifier is refused, and the catalog learns @slow", async () => {
  const rig = ios();
  rig.tools.write("xcode.json", { build: "17F113", runtimes: { 26.4: "23E244", "26.4.1": "23E254" }, chosen: "26.4" });
  await expect(rig.boot(await plainDevice(rig))).rejects.toThrow("26.4, not 26.4.1");
  expect((await rig.driver.catalog(rig.signal)).runtimes).toMatchObject([{ osVersion: "26.4" }]);
  expect((await rig.driver.check(rig.signal)).at(-1).fix).toContain("26.4.1 and 26.4 share an identifier");
});

test("a device's model and runtime are read from a binary property list, where no mark ends a text", () => {
  const [modelId, runtimeId] = ["SimDeviceType.iPhone-16", "SimRuntime.iOS-26-0"].map(
    (id) => `com.apple.CoreSimulator.${id}`,
  );
  const text = (value) => `_\x10${String.fromCharCode(value.length)}${value}`;
  const plist = `bplist00\\lastBootedAt${text(modelId)}3A\xc7${text(runtimeId)}VSystem`;
  expect(parseDevicePlist(plist)).toEqual({ modelId, runtimeId, hasBooted: true });
});

test("a clone that lands after simctl was killed is found by its name, and keeps its source meanwhile @slow", async () => {
  const rig = ios();
  const device = await rig.plan();
  const [letItLand, timeout] = [rig.tools.hold("late"), new AbortController()];
  rig.tools.fail("clone", "late");
  const creating = rig.driver.create(device, timeout.signal);
  await expect.poll(() => rig.tools.calls(/ clone /)).toHaveLength(2);
  timeout.abort();
  await expect(creating).rejects.toThrow();
  rig.tools.write("xcode.json", { build: "17F113", runtimes: {} });
  await rig.driver.dropStaleTemplates(rig.signal);

  letItLand();
  await expect.poll(() => rig.health(device)).toBe("stopped");
  await rig.driver.remove(device, rig.signal);
  expect(rig.tools.simulators(rig.root)).toEqual([]);
});

test("booted is not ready, and an already-booted error is matched by its text @slow", async () => {
  const rig = ios();
  const device = await plainDevice(rig);
  rig.tools.fail("boot", "raced");
  rig.tools.fail("bootstatus", "already-booted");
  for (const _twice of [1, 2]) rig.tools.fail("listapps", "fail");
  await rig.driver.boot(device, rig.signal);
  expect(rig.tools.calls(/ listapps /)).toHaveLength(3);
});

test("a boot that fails says why, and what to do @slow", async () => {
  const rig = ios();
  const device = await plainDevice(rig);
  for (const [operation, fault, problem] of [
    ["boot", "no-resources", { reason: "simulator_capacity" }],
    ["bootstatus", "shuts-down", { message: expect.stringMatching(/simulator was Shut/) }],
    ["bootstatus", "migration-failed", { message: "the simulator's data migration failed" }],
  ]) {
    rig.tools.fail(operation, fault);
    await expect(rig.driver.boot(device, rig.signal)).rejects.toMatchObject(problem);
  }
  rig.tools.fail("boot", "wedged", { always: true });
  await expect(rig.driver.boot(device, rig.signal)).rejects.toMatchObject({
    reason: "timeout",
    message: expect.stringContaining("CoreSimulatorService"),
  });
});

test("it knows a device's boot time, follows a rename, and sees an erase @slow", async () => {
  const rig = ios();
  const device = await rig.boot(await plainDevice(rig));
  const simctl = (verb, ...args) => rig.tools.simctl("--set", rig.root, verb, device.access.id, ...args);
  simctl("rename", "mine");
  const { devices, bootedAt } = await rig.driver.inspect(rig.signal);
  expect([...devices]).toEqual([[device.id, "running"]]);
  expect(Math.abs(Date.now() - bootedAt.get(device.id))).toBeLessThan(120_000);

  simctl("shutdown");
  await expect.poll(() => rig.health(device)).toBe("stopped");
  simctl("erase");
  simctl("bootstatus", "-b");
  expect(await rig.health(device)).toBe("erased");
  await expect(rig.driver.validate(device, rig.signal)).rejects.toThrow("erased");
});

test("a listing that fails is not an empty one, and a delete is believed only when the listing agrees", async () => {
  const rig = ios();
  const device = await plainDevice(rig);
  for (const fault of ["garbled", "wedged"]) {
    rig.tools.fail("list", fault, { always: true });
    await expect(rig.driver.inspect(rig.signal)).rejects.toThrow();
    await expect(rig.driver.remove(device, rig.signal)).rejects.toThrow();
    rig.tools.mend();
  }
  rig.tools.fail("delete", "ignored");
  await expect(rig.driver.remove(device, rig.signal)).rejects.toThrow("still lists");
  expect(existsSync(join(rig.root, rig.tools.simulators(rig.root)[0].udid))).toBe(true);
});

test("each missing prerequisite has its fix, and the catalog needs only simctl's listing", async () => {
  const rig = ios();
  const fixes = async () => (await rig.driver.check(rig.signal)).flatMap(({ fix }) => fix ?? []).join(" ");
  for (const operation of ["license", "checkFirstLaunchStatus"]) rig.tools.fail(operation, "fail");
  expect(await fixes()).toMatch(/Before Xcode 27.*-license accept.*-runFirstLaunch/);
  rig.tools.fail("version", "fail", { always: true });
  expect(await fixes()).toContain("xcode-select");
  expect((await rig.driver.catalog(rig.signal)).models.map(({ name }) => name)).toEqual([
    "iPhone 17",
    "iPhone 16",
    "iPhone Xs",
    "iPad Air 11-inch (M4)",
    "iPad Air 11-inch (M3)",
  ]);
  rig.tools.fail("xcrun", "no-xcode", { always: true });
  await expect(rig.driver.catalog(rig.signal)).rejects.toMatchObject({ reason: "platform_unavailable" });
});

test("a download is pinned, reports progress in any locale, and retries only what is transient", async () => {
  const rig = ios();
  const percents = [];
  const download = (osVersion) =>
    rig.driver.downloader.download({ osVersion }, (percent) => percents.push(percent), rig.signal);
  rig.tools.fail("downloadPlatform", "no-connection");
  await download("26");
  expect(percents.at(-1)).toBe(42.5);
  await expect(download("19.5")).rejects.toThrow("not available for download");
  expect(rig.tools.calls().map((call) => call.split(" ").at(-1))).toEqual(["26.0", "list", "26.0", "19.5"]);
});

test("a template that was left booted is ours, and does not hold up a restart of the simulator service @slow", async () => {
  const rig = ios();
  rig.tools.script("pgrep", `exec /usr/bin/pgrep -f '^${rig.tools.dir}/launchd_sim'`);
  rig.tools.script("killall", "");
  await rig.created();
  const onTemplate = (verb, ...flags) =>
    rig.tools.simctl("--set", rig.templates, verb, templatesOf(rig)[0].udid, ...flags);
  onTemplate("bootstatus", "-b");
  const [booted, whyNot] = [
    processesNaming(`${rig.tools.dir}/launchd_sim`),
    await rig.driver.restartService(rig.signal),
  ];
  onTemplate("shutdown");
  expect([booted.length, whyNot, rig.tools.calls(/^killall/).length]).toEqual([1, undefined, 1]);
});

test("a seat's create that simctl refuses has made nothing, and one whose result cannot be listed is uncertain", async () => {
  const rig = new DriverUnderTest("ios");
  const { models, runtimes } = await rig.driver.catalog(rig.signal);
  const runtimeId = runtimes[0].id;
  const shape = { modelId: models.find(({ runtimeIds }) => runtimeIds.includes(runtimeId)).id, runtimeId };
  const reasonOfCreate = () => rig.driver.seats.create("seat", shape, rig.signal).catch(({ reason }) => reason);
  rig.tools.fail("create", "fail");
  expect(await reasonOfCreate()).toBeUndefined();
  rig.tools.fail("list", "fail", { always: true });
  expect(await reasonOfCreate()).toBe("timeout");
});
