import { once } from "node:events";
import { appendFileSync, readdirSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { Adb } from "../../src/drivers/android/adb.ts";
import { processesNaming } from "../support/commands.ts";
import { DriverUnderTest } from "./driver-under-test.ts";

const android = () => new DriverUnderTest("android");
const baselinesOf = (rig) => readdirSync(rig.templates).filter((name) => !name.startsWith("."));
const builds = (rig) => rig.tools.calls(/^avdmanager create/).length;
const adbServerOf = (rig) => processesNaming(rig.scratch).filter(({ command }) => command.includes("nodaemon server"));
const shell = (rig, { access }, ...words) => new Adb(access.adbServerPort).shell(access.id, words, rig.signal);

test("a reset is a fresh copy of a baseline that was built once, on the same serial", async () => {
  const rig = android();
  const device = await rig.booted({ deviceType: "pixel_8", osVersion: "14" });
  const serial = device.access.id;
  expect(Number(serial.split("-")[1])).toBeGreaterThanOrEqual(5586);
  expect(device.shape).toMatchObject({ deviceType: "Pixel 8", apiLevel: "34", imageTag: "google_apis" });
  // The stand-in has a second display, of which `screencap` warns before its picture.
  expect((await rig.driver.screenshot(device.access, rig.signal)).toString("latin1", 0, 4)).toBe("\x89PNG");
  await shell(rig, device, "echo", "secret", ">", "/sdcard/notes");
  await shell(rig, device, "sync");

  // Even the cold boot after a refused snapshot must not show the used disk.
  rig.tools.fail("restore", "refused");
  await rig.driver.reset(device, rig.signal);
  await rig.boot(device);
  await expect(shell(rig, device, "cat", "/sdcard/notes")).rejects.toThrow("No such file");
  expect([device.access.id, builds(rig)]).toEqual([serial, 1]);
  expect((await rig.driver.inspect(rig.signal)).bootedAt.get(device.id)).toBeGreaterThan(Date.now() - 120_000);
});

test.each([
  ["used-disk", "served an earlier lease"],
  ["wiped-disk", "not the clean baseline"],
])("a restore that gives a %s fails validation, and its baseline is rebuilt @slow", async (fault, message) => {
  const rig = android();
  rig.tools.fail("restore", fault);
  await expect(rig.booted()).rejects.toThrow(message);
  await rig.created();
  expect(builds(rig)).toBe(2);
});

test("a baseline is rebuilt when its config, its image or the emulator changes, but not for hash2 @slow", async () => {
  const rig = android();
  const editConfig = (line) =>
    appendFileSync(join(rig.templates, baselinesOf(rig)[0], "simhost.avd/config.ini"), `${line}\n`);
  const first = await rig.created();
  for (const [change, expectedBuilds] of [
    [() => editConfig("hw.device.hash2=MD5:other"), 1],
    [() => editConfig("hw.ramSize=4G"), 2],
    [() => rig.tools.addImage("36.1/google_apis", 2), 3],
    [() => rig.tools.write("emulator.json", { version: "36.1.9.0", knowsCrashFlag: false }), 4],
  ]) {
    change();
    rig.restart();
    await rig.created();
    expect([builds(rig), baselinesOf(rig).length]).toEqual([expectedBuilds, 1]);
  }
  await expect(rig.driver.reset(first, rig.signal)).rejects.toThrow("has been updated");
  const boots = rig.tools.calls(/^emulator -avd/);
  expect([boots[0], boots.at(-1)].map((call) => call.includes("-crash-report-mode never"))).toEqual([true, false]);
});

test("a stale lock is got past, and a full disk is named @slow", async () => {
  const rig = android();
  rig.tools.fail("cold-boot", "stale-lock");
  await rig.booted({ osVersion: "14" });

  rig.tools.fail("cold-boot", "no-space");
  await expect(rig.created()).rejects.toMatchObject({
    reason: "disk_low",
    bytes: { neededBytes: Math.round(7372.8 * 2 ** 20) },
  });
});

test.each(["package-service", "input-service", "identity"])(
  "a device is not ready while its %s is not right @slow",
  async (what) => {
    const rig = android();
    const device = await rig.created();
    const release = rig.tools.hold(what);
    const asked = () => rig.tools.calls(/^console \d+ avd path/).length;
    const before = asked();
    let ready = false;
    const booting = rig.driver.boot(device, rig.signal).then(() => (ready = true));
    await expect.poll(asked).toBeGreaterThan(before + 1);
    expect(ready).toBe(false);
    release();
    await booting;
  },
);

test("no kill goes to a serial on which another AVD answers, and only this emulator's helpers are ended @slow", async () => {
  const rig = android();
  rig.tools.fail("restore", "first-emulator");
  const [device, neighbour] = [await rig.booted(), await rig.booted()];
  const helpersOf = ({ id }) => processesNaming(id).filter(({ command }) => command.startsWith("crashpad_handler"));
  const kills = () => rig.tools.calls(/^console \d+ kill/).length;
  const before = kills();
  const release = rig.tools.hold("identity");
  await rig.driver.remove(device, rig.signal);
  release();
  const [shared, ...others] = processesNaming(device.id);
  process.kill(shared.pid, "SIGKILL");
  expect([kills(), shared.command, others, helpersOf(neighbour).length]).toEqual([
    before,
    expect.stringContaining("netsimd"),
    [],
    1,
  ]);
});

test("the adb server survives a restart of ours, comes back on its port, and goes with the last device @slow", async () => {
  const rig = android();
  const device = await rig.booted();
  const [server] = adbServerOf(rig);
  rig.restart();
  await rig.driver.validate(device, rig.signal);
  expect(adbServerOf(rig)).toEqual([server]);

  for (const signal of ["SIGKILL", "SIGSTOP"]) {
    const [{ pid }] = adbServerOf(rig);
    process.kill(pid, signal);
    await expect
      .poll(async () => [await rig.health(device), adbServerOf(rig).map((one) => one.pid === pid)])
      .toEqual(["running", [false]]);
    expect(await shell(rig, device, "getprop", "sys.boot_completed")).toBe("1");
  }
  await rig.driver.remove(device, rig.signal);
  expect(adbServerOf(rig)).toEqual([]);
});

test("a stranger on the adb port is never spoken to", async () => {
  const rig = android();
  let connections = 0;
  const stranger = createServer((socket) => socket.end(String(connections++))).listen(0, "127.0.0.1");
  onTestFinished(() => void stranger.close());
  await once(stranger, "listening");
  rig.config.android.adbPort = stranger.address().port;
  await expect(rig.created()).rejects.toMatchObject({ hint: expect.stringContaining("android.adbPort") });
  expect(connections).toBe(0);
});

test("the catalog pairs profiles with images, and the checks name their fixes", async () => {
  const rig = android();
  const shapeOf = async (request) => (await rig.plan(request)).shape?.runtimeId.split(";").slice(1, 3).join(" ");
  const requests = [
    {},
    { osVersion: "34" },
    { osVersion: "16" },
    { imageTag: "google_apis_playstore" },
    { deviceType: "tv_1080p" },
    { imageTag: "android-tv" },
  ];
  expect(await Promise.all(requests.map(shapeOf))).toEqual([
    "android-36.1 google_apis",
    "android-34 google_apis",
    "android-36.1 google_apis",
    "android-34 google_apis_playstore",
    "android-34 android-tv",
    undefined,
  ]);

  rig.tools.fail("accel", "no-kvm");
  rig.tools.fail("avdmanager", "no-java");
  rig.restart();
  expect((await rig.driver.check(rig.signal)).flatMap(({ fix }) => fix ?? []).join(" ")).toMatch(
    /\/dev\/kvm.*JAVA_HOME/,
  );
});

test("a download needs consent, even from an sdkmanager that would not ask for it", async () => {
  const rig = android();
  const download = (request) => rig.driver.downloader.download(request, () => {}, rig.signal);
  await expect(download({ osVersion: "15" })).rejects.toMatchObject({ reason: "license_required" });
  rig.tools.fail("sdkmanager", "version-23", { always: true });
  await expect(download({ osVersion: "37" })).rejects.toMatchObject({ reason: "license_required" });
  expect(rig.tools.calls(/android-37/)).toEqual([]);

  await download({ osVersion: "37", acceptLicenses: true });
  expect((await rig.plan()).shape).toMatchObject({ osVersion: "17", apiLevel: "37.0", imageTag: "google_apis_ps16k" });
  await expect(download({ osVersion: "33", acceptLicenses: true })).rejects.toMatchObject({
    hint: "API levels on offer: 35, 37.0.",
  });
});
