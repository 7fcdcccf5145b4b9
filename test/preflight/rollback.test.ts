import { cpSync, existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { describe, expect, onTestFinished, test } from "vitest";
import { FRONTEND_MIGRATIONS, TokenRegistry } from "../../src/api/tokens/registry.ts";
import { newToken } from "../../src/contract/tokens.ts";
import { install } from "../../src/home/install.ts";
import { Home } from "../../src/home/paths.ts";
import { readPin, writePin } from "../../src/home/pin.ts";
import { programPath, readManifest } from "../../src/home/release.ts";
import { hostSettings, SETTING_KEYS, setSetting } from "../../src/home/settings.ts";
import { unsetIn } from "../../src/home/settings-files.ts";
import { inspect } from "../../src/preflight/inspect.ts";
import { SAFEGUARDS } from "../../src/preflight/safeguards.ts";
import { preflight, preflightUnsupervised } from "../../src/supervisor/updates/preflight.ts";
import { SqliteDatabase } from "../../src/system/db/database.ts";
import { sha256 } from "../../src/system/ids.ts";
import { ROOT, scratchDir } from "../support/commands.ts";
import { TestGateway } from "../support/gateway.ts";
import { TestHost } from "../support/host.ts";

const TODAY = { version: readManifest().version, root: join(ROOT, ".") };

/** A release that has nothing but a `preflight` program, which is today's code with another report. */
function release(version, report) {
  const root = scratchDir();
  onTestFinished(() => rmSync(root, { recursive: true, force: true }));
  const source = (file) => JSON.stringify(join(ROOT, "src", file));
  mkdirSync(dirname(programPath("preflight", root)), { recursive: true });
  writeFileSync(
    programPath("preflight", root),
    `import { Home } from ${source("home/paths.ts")};
     import { settingsInFiles } from ${source("home/settings.ts")};
     import { inspect } from ${source("preflight/inspect.ts")};
     import { SAFEGUARDS } from ${source("preflight/safeguards.ts")};
     const home = Home.fromEnvironment();
     ${report}`,
  );
  return { version, root };
}

/** It reports no safeguards, and refuses the first name in the settings that it does not know, even a group's. */
const release040 = () =>
  release(
    "0.4.0",
    `const { settings, enforces, needs, census, ...report } = inspect(home, []);
     const unknown = settingsInFiles(home).find((name) => !settings.includes(name))?.split(".")[0];
     const outcome = unknown ? { unreadable: "Unknown setting " + unknown + " in config.json." } : { census };
     console.log(JSON.stringify({ ...report, ...outcome }));`,
  );

const releaseWithLimits = () =>
  release(
    "9.0.0",
    `const limits = {
       name: "limits for each user",
       isNeededBy: ({ home }) => settingsInFiles(home).includes("leases.budgets"),
       otherwise: "ignore the limits in leases.budgets",
       fix: "Run \`simhost config unset leases.budgets\`.",
     };
     console.log(JSON.stringify(inspect(home, [...SAFEGUARDS, limits])));`,
  );

function newHome() {
  const home = new Home(scratchDir());
  onTestFinished(() => rmSync(home.root, { recursive: true, force: true }));
  install(home);
  // This creates the databases.
  inspect(home, []);
  return home;
}

function addSettings(home, settings) {
  writeFileSync(home.hostConfig, JSON.stringify({ ...JSON.parse(readFileSync(home.hostConfig, "utf8")), ...settings }));
}

function addColumn(home, service, table) {
  using database = new DatabaseSync(home.database(service));
  database.exec(`ALTER TABLE ${table} ADD COLUMN addedLater TEXT`);
}

const refusal = (message, hint) => ({
  reason: "incompatible_release",
  message: expect.stringContaining(message),
  hint: expect.stringContaining(hint),
});

const whileStopped = (home, current, previous) => preflightUnsupervised(home, { version: 1, current, previous });

/** `update --to` and `rollback` share this step. */
function whileRunning(home, from, to) {
  const copyState = async (service, path) => {
    for (const suffix of ["", "-wal"])
      if (existsSync(home.database(service) + suffix)) cpSync(home.database(service) + suffix, path + suffix);
  };
  return preflight({ home, copyState, signal: new AbortController().signal }, from, to);
}

describe.each([
  ["running @slow", whileRunning],
  ["stopped", whileStopped],
])("going back while the host is %s", (_state, goBack) => {
  test("0.4.0 is refused until a setting that it does not know is unset", async () => {
    const [home, old] = [newHome(), release040()];
    addSettings(home, { gateway: { name: "lab" } });
    await expect(goBack(home, TODAY, old)).rejects.toMatchObject(
      refusal("does not know: gateway.name", "`simhost config unset gateway.name`"),
    );
    unsetIn(hostSettings(home), "gateway.name");
    await expect(goBack(home, TODAY, old)).resolves.toBeUndefined();
  });

  test("added columns refuse 0.4.0, and no later release", async () => {
    const home = newHome();
    addColumn(home, "frontend", "credentials");
    addColumn(home, "daemon", "audit");
    await expect(goBack(home, TODAY, release040())).rejects.toMatchObject({
      message: expect.stringMatching(/table credentials, which now has more columns.*table audit/),
    });
    await expect(goBack(home, TODAY, TODAY)).resolves.toBeUndefined();
  });

  test("a limit that the older release would ignore is refused, and a harmless setting is not", async () => {
    const [home, newer] = [newHome(), releaseWithLimits()];
    addSettings(home, { leases: { budgets: [{ users: ["ci"], hours: 2 }] }, console: { theme: "dark" } });
    await expect(goBack(home, newer, TODAY)).rejects.toMatchObject(
      refusal("it would ignore the limits in leases.budgets", "`simhost config unset leases.budgets`"),
    );
    unsetIn(hostSettings(home), "leases.budgets");
    const note = `Release ${TODAY.version} will ignore the setting console.theme.`;
    expect(await goBack(home, newer, TODAY)).toBe(goBack === whileRunning ? note : undefined);
  });
});

test("if the current release is gone, added columns and every unknown setting are refused @slow", async () => {
  const home = newHome();
  const gone = { version: "9.0.0", root: home.path("gone") };
  addSettings(home, { console: { theme: "dark" } });
  await expect(whileStopped(home, gone, TODAY)).rejects.toMatchObject(
    refusal("9.0.0 cannot say whether that is safe", "`simhost config unset console.theme`"),
  );
  unsetIn(hostSettings(home), "console.theme");
  await expect(whileStopped(home, gone, TODAY)).resolves.toBeUndefined();
  addColumn(home, "daemon", "audit");
  await expect(whileStopped(home, gone, release040())).rejects.toMatchObject(refusal("table audit", "update --to"));
});

test("unreadable history refuses a rollback to 0.4.0, which would stop at it, and to no later release @slow", async () => {
  const home = newHome();
  inspect(home, SAFEGUARDS);
  const database = new DatabaseSync(home.database("daemon"));
  database.exec(`INSERT INTO events (event) VALUES ('{"at')`);
  database.close();
  await expect(whileStopped(home, TODAY, release040())).rejects.toMatchObject(
    refusal("row of history", "simhost doctor"),
  );
  await expect(whileStopped(home, releaseWithLimits(), TODAY)).resolves.toBeUndefined();
});

function tokensOf(home) {
  const database = new SqliteDatabase(home.database("frontend"), FRONTEND_MIGRATIONS);
  onTestFinished(() => database.close());
  return { database, registry: new TokenRegistry({ database, tenantId: "team" }) };
}

test("0.4.0 is refused until the tokens with a role or an expiry are revoked @slow", async () => {
  const [home, old] = [newHome(), release040()];
  const { registry } = tokensOf(home);
  const ids = [{ role: "viewer" }, { expiresAt: Date.now() + 3_600_000 }].map((terms) =>
    registry.register("tv", newToken(), terms),
  );
  registry.register("late", newToken(), { expiresAt: 1 });
  await expect(whileRunning(home, TODAY, old)).rejects.toMatchObject({
    message: expect.stringMatching(/a role.*an expiry/),
  });
  for (const id of ids) registry.completeRevocation(id);
  await expect(whileStopped(home, TODAY, old)).resolves.toBeUndefined();
});

test("0.4.0 accepts no restricted, expiring, expired or unconfirmed token, even if it is started with no check", () => {
  const home = newHome();
  const { database, registry } = tokensOf(home);
  const [unconfirmed, ordinary] = [newToken(), newToken()];
  registry.register("old", unconfirmed);
  registry.suspendAll();
  registry.register("new", ordinary);
  const restricted = [
    { role: "viewer" },
    { role: "metrics" },
    { expiresAt: Date.now() + 3_600_000 },
    { expiresAt: 1 },
  ].map((terms) => {
    const token = newToken();
    registry.register("tv", token, terms);
    return token;
  });
  const isAcceptedBy040 = (token) =>
    database.all("SELECT 1 FROM credentials WHERE tokenHash = ? AND state = 'active'", sha256(token)).length > 0;
  expect([ordinary, unconfirmed, ...restricted].filter(isAcceptedBy040)).toEqual([ordinary]);
  expect(inspect(home, SAFEGUARDS).needs.map(({ name }) => name)).toEqual(["token roles", "token expiry"]);
});

test.each([
  ["leases.limits", [{ users: ["ci"], maxLeases: 2 }]],
  ["capacity.reserved", [{ users: ["ci"], count: 1 }]],
])("a release that would ignore %s is refused while that is set", (key, value) => {
  const home = newHome();
  const needs = () => inspect(home, SAFEGUARDS).needs.map(({ name }) => name);
  setSetting(home, key, value);
  expect(needs()).toEqual([key]);
  unsetIn(hostSettings(home), key);
  expect(needs()).toEqual([]);
});

test("the census lists what the home needs, because the CLI of 0.4.0 compares nothing else", () => {
  const home = newHome();
  addColumn(home, "daemon", "audit");
  expect(Object.values(inspect(home, SAFEGUARDS).census).flat()).toEqual(["added columns in audit"]);
});

test("`simhost rollback` says why it is refused, and keeps the pin, with the host running and stopped @slow", async () => {
  const host = TestHost.forTest().configure();
  const [home, pin] = [new Home(host.home), { version: 1, current: TODAY, previous: release040() }];
  writePin(home, pin);
  addSettings(home, { gateway: { name: "lab" } });
  const refused = { code: 1, json: refusal("gateway.name", "`simhost config unset gateway.name`") };
  expect(await host.cli("rollback", "--json")).toMatchObject(refused);
  await host.start();
  expect(await host.cli("rollback", "--json")).toMatchObject(refused);
  expect(readPin(home)).toEqual(pin);
});

test("a rollback to a release with no link is refused until the host has left its fleet @slow", async () => {
  const [host] = (await TestGateway.start({ hosts: 1 })).hosts;
  const unlinked = release(
    "0.5.0",
    `console.log(JSON.stringify(inspect(home, SAFEGUARDS.filter(({ name }) => name !== "link to a gateway"))));`,
  );
  const [home, current] = [new Home(host.home), { ...TODAY, root: host.release }];
  writePin(home, { version: 1, current, previous: unlinked });
  const refused = { code: 1, json: refusal("cut this host off from its fleet", "`simhost leave`") };
  expect(await host.cli("rollback", "--json")).toMatchObject(refused);
  await host.cli("stop");
  expect(await host.cli("rollback", "--json")).toMatchObject(refused);
  await host.start();
  await host.cli("leave");
  await expect(whileRunning(home, TODAY, unlinked)).resolves.toBeUndefined();
});

test("each setting added since 0.4.0 has a safeguard of its name, or is known to be safe to ignore", () => {
  const safeToIgnore = [
    "android.remoteAdb",
    "trustedProxies",
    "tls.proxyCaFile",
    "health.offlineSeconds",
    "health.bootStallSeconds",
    "leases.longSilenceSeconds",
  ];
  const { settings } = JSON.parse(readFileSync(join(ROOT, "test/releases/0.4.0/names.json"), "utf8"));
  const decided = [...settings, ...safeToIgnore, ...SAFEGUARDS.map(({ name }) => name)];
  expect(decided).toEqual(expect.arrayContaining([...SETTING_KEYS]));
});
