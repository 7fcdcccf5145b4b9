import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { parseExpiry } from "../../src/cli/options/times.ts";
import { quantityOf } from "../../src/contract/quantities.ts";
import { install } from "../../src/home/install.ts";
import { Home } from "../../src/home/paths.ts";
import { hostSettings, ownersSettings, SETTING_KEYS, setSetting } from "../../src/home/settings.ts";
import { settingIn } from "../../src/home/settings-files.ts";
import { launch, SIMHOST, scratchDir } from "../support/commands.ts";

function newHome() {
  const home = new Home(scratchDir());
  onTestFinished(() => rmSync(home.root, { recursive: true }));
  install(home);
  return home;
}

test.each([
  ["leases.idleSeconds", "2h", 7200],
  ["leases.maxAgeSeconds", " 1 Hour and 30 min ", 5400],
  ["leases.idleSeconds", " 90 ", 90],
  ["artifacts.keepHours", "1w", 168],
  ["audit.keepDays", "1 year", 365],
  ["disk.floorBytes", "10 GB", 1e10],
  ["uploads.quotaBytes", "1.5gib", 1.5 * 2 ** 30],
  ["leases.quotaBytes.web", "512M", 2 ** 29],
])("%s takes %j, and stores a number", (key, typed, number) => {
  const home = newHome();
  setSetting(home, key, typed);
  expect(ownersSettings(home)).toEqual({ [key]: number });
});

test("every setting with a unit refuses other text with an example", () => {
  const home = newHome();
  const keys = SETTING_KEYS.filter((key) => /seconds|hours|days|bytes|minutes|Ms$/i.test(key));
  expect(keys.filter((key) => !quantityOf(key))).toEqual([]);
  for (const key of keys)
    for (const typed of ["lots", "", "1,5 GB", "-2h", key.includes("Bytes") ? "2h" : "10 GB"])
      expect(() => setSetting(home, key, typed)).toThrow(
        expect.objectContaining({ hint: expect.stringContaining("such as") }),
      );
});

test("a size may be typed without quotes, or written in the file by hand", async () => {
  const home = newHome();
  const words = ["config", "set", "disk.floorBytes", "10", "GB", "--json"];
  expect((await launch(SIMHOST, words, { env: { SIMHOST_HOME: home.root } }).finished).json.value).toBe(1e10);
  const file = JSON.parse(readFileSync(home.hostConfig, "utf8"));
  writeFileSync(home.hostConfig, JSON.stringify({ ...file, artifacts: { quotaBytes: "2 GiB" } }));
  expect(settingIn(hostSettings(home), "artifacts.quotaBytes")).toBe(2 ** 31);
});

test("an expiry is a length of time, a date to come, or never", () => {
  expect(Math.round((parseExpiry("6mo") - Date.now()) / 86_400_000)).toBe(180);
  expect([parseExpiry("2999-01-31T09:00Z"), parseExpiry(" Never ")]).toEqual([Date.UTC(2999, 0, 31, 9), null]);
  for (const typed of ["90", "0d", "2001-01-01", "31/01/2999", "2999-02-30", "99999999y"])
    expect(() => parseExpiry(typed)).toThrow("--expires");
});
