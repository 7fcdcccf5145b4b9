import { rmSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { install } from "../../src/home/install.ts";
import { Home } from "../../src/home/paths.ts";
import { hostSettings, setSetting, settingConflicts } from "../../src/home/settings.ts";
import { settingIn } from "../../src/home/settings-files.ts";
import { scratchDir } from "../support/commands.ts";

function homeWith(settings) {
  const home = new Home(scratchDir());
  onTestFinished(() => rmSync(home.root, { recursive: true, force: true }));
  install(home);
  for (const [key, value] of Object.entries(settings)) setSetting(home, key, value);
  return home;
}

test("a change is refused, and not written, if a reservation could then never be met", () => {
  const reserved = [{ users: ["ci"], count: 2, platform: "web" }];
  const home = homeWith({ "capacity.running": 3, "capacity.reserved": reserved });
  const before = settingIn(hostSettings(home));
  for (const [key, value, words] of [
    ["capacity.reserved", [...reserved, { users: "*", count: 2 }], "capacity.running is 3"],
    ["capacity.running", 1, "capacity.running is 1"],
    ["capacity.web.managed", 1, "capacity.web.managed is 1"],
    ["leases.limits", [{ users: "*", maxLeases: 1 }], "let them fill 1"],
    ["leases.limits", [{ users: "CI", platforms: ["ios"] }], "let them fill 0"],
    ["leases.limits", [{ users: [], maxLeases: 5 }], 'such as ["ci"'],
    ["leases.limits", [{ users: "a b" }], 'such as ["ci"'],
    ["leases.limits", [{ users: "ann", maxAgeSeconds: "soon" }], 'cannot be "soon"'],
    ["leases.limits", [{ users: "ann", maxLease: 1 }], "maxLease"],
  ])
    expect(() => setSetting(home, key, value)).toThrow(words);
  expect(settingIn(hostSettings(home))).toEqual(before);
});

test("times are read as people type them, and an entry that can never apply is named", () => {
  const limits = [
    { users: "agent-*", maxAgeSeconds: "1h 30m", maxTtlSeconds: " 10 Min " },
    { users: "Agent-7", maxLeases: 9 },
  ];
  const home = homeWith({ "leases.limits": limits });
  expect(settingIn(hostSettings(home), "leases.limits")[0]).toMatchObject({ maxAgeSeconds: 5400, maxTtlSeconds: 600 });
  expect(settingConflicts(home)).toEqual([expect.stringContaining("agent-7 never applies")]);
});
