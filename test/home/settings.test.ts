import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { Home } from "../../src/home/paths.ts";
import { ensureConfigFiles, hostSettings, setSetting, settingWarnings } from "../../src/home/settings.ts";
import { unsetIn } from "../../src/home/settings-files.ts";
import { scratchDir } from "../support/commands.ts";

function homeWith(typed) {
  const home = new Home(scratchDir());
  onTestFinished(() => rmSync(home.root, { recursive: true }));
  ensureConfigFiles(home);
  const read = () => JSON.parse(readFileSync(home.hostConfig, "utf8"));
  const header = read();
  writeFileSync(home.hostConfig, JSON.stringify({ ...header, ...typed }));
  return { home, header, read };
}

test.each([
  [{ "audit.keepDays": 3 }, "audit.keepDays", "not nested"],
  [{ capacity: { running: 3 } }, "capacity.running", "wrong file"],
  [{ tunnels: { max: 1 } }, "tunnels.max", "Unknown setting tunnels.max"],
  [{ tunnels: { max: 1, min: 0 } }, "tunnels", "Unknown setting tunnels.min"],
])("%j is warned about, and unsetting %s leaves nothing of it", (typed, key, warning) => {
  const { home, header, read } = homeWith(typed);
  expect(settingWarnings(home).join()).toContain(warning);
  unsetIn(hostSettings(home), key);
  expect([read(), settingWarnings(home)]).toEqual([header, []]);
});

test.each(["version", "installId", "leases", "nothing"])("%s is no setting, and cannot be unset", (key) => {
  const { home } = homeWith({ leases: { maxPerUser: 2 } });
  expect(() => unsetIn(hostSettings(home), key)).toThrow("Unknown setting");
});

test("a mistyped field in a list is named, whether or not the field is required", () => {
  const { home } = homeWith({});
  const pixel = { platform: "web", deviceType: "Pixel 8" };
  expect(() => setSetting(home, "warm", [{ ...pixel, cuont: 2 }])).toThrow("warm.0.cuont");
  expect(() => setSetting(home, "warm", [{ ...pixel, count: 2, os: "1" }])).toThrow("warm.0.os");
});
