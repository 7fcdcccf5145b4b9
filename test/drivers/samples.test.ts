/** The drivers' parsers against output of the real tools. */
import { describe, expect, test } from "vitest";
import { resolveShape } from "../../src/contract/resolve-shape.ts";
import { configFingerprint } from "../../src/drivers/android/avd.ts";
import { buildCatalog } from "../../src/drivers/android/images.ts";
import * as android from "../../src/drivers/android/parsers.ts";
import { migrationFailed, parseCatalog, parseRuntimes, parseSimulators } from "../../src/drivers/ios/listings.ts";
import { HAS_SAMPLES, sample } from "../support/samples.ts";

describe.skipIf(!HAS_SAMPLES)("simctl", () => {
  const resolve = (file, deviceType, osVersion) =>
    resolveShape(
      { platform: "ios", ...parseCatalog(sample(`simctl/${file}.json`)) },
      { platform: "ios", deviceType, osVersion },
    );

  test.each([
    ["list-xcode15.0", 84, "17.0 16.4 14.5"],
    ["list-xcode16-ios18.3.1", 149, expect.stringMatching(/^18\.5 18\.4 18\.3\.1( [\d.]+){4}$/)],
    ["list-xcode26-unavailable-runtimes", 71, expect.stringMatching(/^26\.1(?!.*(17\.5|18\.6))/)],
    ["list-xcode26.6", 83, "26.5 26.4.1 26.3.1 18.6 17.5"],
    ["list-xcode27.0-beta", 37, expect.stringMatching(/^27\.0 26\.5(?! 26\.5)/)],
  ])("%s has its devices and its available iOS runtimes", (file, devices, versions) => {
    const text = sample(`simctl/${file}.json`);
    expect(parseSimulators(text)).toHaveLength(devices);
    expect(
      parseCatalog(text)
        .runtimes.map(({ osVersion }) => osVersion)
        .join(" "),
    ).toEqual(versions);
    expect(resolve(file).shape.deviceType).toMatch(/^iPhone \d+$/);
  });

  test.each([
    ["list-xcode15.0", "iPhone 8", undefined, { osVersion: "16.4" }],
    ["list-xcode15.0", "iphone xʀ", "14", { deviceType: "iPhone Xʀ", osVersion: "14.5" }],
    ["list-xcode15.0", "iPhone 15", "16", "preparation_required"],
    [
      "list-xcode16-ios18.3.1",
      "iPhone 16e",
      "18.3",
      { osVersion: "18.3.1", runtimeId: expect.stringMatching(/iOS-18-3$/) },
    ],
    ["list-xcode16-ios18.3.1", "iPhone 16", "18.2", "preparation_required"],
    ["list-xcode26-unavailable-runtimes", "iPhone Xs", undefined, "preparation_required"],
    ["list-xcode26.6", "iPhone Xs", undefined, { osVersion: "18.6" }],
    [
      "list-xcode26.6",
      "iPad Pro 13-inch (M5)",
      "26.4.1",
      { modelId: expect.stringMatching(/M5-12GB$/), runtimeId: expect.stringMatching(/26-4$/) },
    ],
    ["list-xcode26.6", "Apple Watch Ultra 3 (49mm)", undefined, "device_unavailable"],
    ["list-xcode27.0-beta", "iPad (8th generation)", ">=26", { osVersion: "26.5", build: "23F77/" }],
  ])("%s: %s on %s", (file, deviceType, osVersion, expected) => {
    expect(resolve(file, deviceType, osVersion)).toMatchObject(
      typeof expected === "string" ? { refusal: { reason: expected } } : { shape: expected },
    );
  });

  test("the single listings, and a healthy boot", () => {
    const sharing = parseRuntimes(sample("simctl/runtimes-xcode15-two-builds.json")).filter(({ identifier }) =>
      identifier.endsWith("17-0"),
    );
    expect(sharing.map(({ version }) => version)).toEqual(["17.0.1", "17.0"]);
    expect(parseSimulators(sample("simctl/devices-ios27-lastUsedAt.json")).map(({ state }) => state)).toEqual(
      Array(21).fill("Shutdown"),
    );
    expect(migrationFailed(sample("simctl/bootstatus-ios26.5.txt"))).toBe(false);
  });
});

describe.skipIf(!HAS_SAMPLES)("the Android tools", () => {
  test("device profiles, where one's id is another's name", () => {
    const profiles = android.parseProfiles(sample("android/android-list-device-2016.txt"));
    expect(profiles).toHaveLength(31);
    expect(profiles[0]).toEqual({ id: "tv_1080p", name: "Android TV (1080p)", tag: "android-tv" });
    expect(profiles.some(({ name }) => name.includes('"'))).toBe(true);
    const catalog = {
      platform: "android",
      ...buildCatalog(profiles, [{ api: "34", apiLevel: "34", tag: "default", abi: "x86_64" }], ""),
    };
    const ids = ["Nexus 7", "Nexus 7 (2012)"].map(
      (deviceType) => resolveShape(catalog, { platform: "android", deviceType }).shape.modelId,
    );
    expect(ids).toEqual(["Nexus 7 2013", "Nexus 7"]);
  });

  test("both layouts of sdkmanager", () => {
    const installed = android.parseImageNames(sample("android/sdkmanager-list_installed-linux.txt"));
    expect(installed).toHaveLength(5);
    expect(installed).toContainEqual({ api: "37.0", tag: "google_apis_ps16k", abi: "x86_64" });
    expect(android.parseImageNames(sample("android/sdkmanager-list-new-format-excerpt.txt"))).toHaveLength(48);
  });

  test("adb devices, with long rows and with daemon lines", () => {
    const devicesIn = (name) => Object.fromEntries(android.parseAdbDevices(sample(`android/adb-devices-${name}.txt`)));
    expect(devicesIn("l-two-emulators")).toEqual({ "emulator-5554": "device", "emulator-5556": "device" });
    expect(devicesIn("daemon-start")).toEqual({ "043a3949252487ca": "device" });
  });

  test("an AVD's files, and the acceleration check", () => {
    const config = sample("android/avd-pixel_8-android-37.0-config.ini");
    expect(android.parseProperties(config).get("sdcard.size")).toBe("512 MB");
    expect(configFingerprint(config.replaceAll("=", " = ").replace("MD5:f", "MD5:0"))).toBe(configFingerprint(config));
    expect(android.parseProperties(sample("android/avd-Pixel_2_API_28.ini")).size).toBe(4);
    expect(android.accelerationWorks(sample("android/emulator-accel-check-no-kvm.txt"))).toBe(false);
  });
});
