import { readFileSync, writeFileSync } from "node:fs";
import { DatabaseSync } from "node:sqlite";
import { afterAll, expect, test } from "vitest";
import { Home } from "../../src/home/paths.ts";
import { runningProcess } from "../../src/home/service-record.ts";
import { InstantHost, TestHost } from "../support/host.ts";

const host = new TestHost().useStandIns();
afterAll(() => host.dispose());

const read = (path) => JSON.parse(readFileSync(path, "utf8"));
const addTo = (path, settings) => writeFileSync(path, JSON.stringify({ ...read(path), ...settings }));
const timesIn = (text, part) => text.split(part).length - 1;

function addUnknownSettings(host) {
  const home = new Home(host.home);
  addTo(home.hostConfig, { heavy: { slotz: 2 } });
  addTo(home.allocatorConfig, { fromTheFuture: true });
  return home;
}

const home = addUnknownSettings(host);
const UNKNOWN = [
  expect.stringMatching(/^Unknown setting heavy\.slotz .*Did you mean heavy\.slots\?/),
  expect.stringMatching(/^Unknown setting fromTheFuture /),
];

test("status warns of unknown settings while the daemon is down @slow", async () => {
  const host = InstantHost.forTest();
  const home = addUnknownSettings(host.configure());
  await host.start();
  // The supervisor is frozen, or it would replace the daemon at once.
  const [supervisor, daemon] = await Promise.all(
    ["supervisor", "daemon"].map((service) => runningProcess(home, service)),
  );
  process.kill(supervisor.pid, "SIGSTOP");
  process.kill(daemon.pid, "SIGKILL");
  const status = await host.cli("status").finally(() => process.kill(supervisor.pid, "SIGCONT"));
  expect(status.code).toBe(1);
  expect(status.stderr).toMatch(/daemon: down[\s\S]*Warning: .*heavy\.slotz[\s\S]*Warning: .*fromTheFuture/);
});

// These tests follow one host through its life, so they run in order.

test("doctor and status warn of unknown settings while the host is stopped", async () => {
  const [doctor, status] = await Promise.all([host.cli("doctor", "--json"), host.cli("status")]);
  expect([doctor.code, doctor.json]).toMatchObject([0, { ok: true, problems: [], warnings: UNKNOWN }]);
  expect(status.code).toBe(1);
  expect(status.stderr).toMatch(/is not running[\s\S]*Warning: .*heavy\.slotz[\s\S]*Warning: .*fromTheFuture/);
});

test("a host starts with an unknown setting in either file, and config set refuses one but keeps it", async () => {
  expect((await host.cli("start", "--detach")).code).toBe(0);
  expect((await host.json("status")).warnings).toEqual(UNKNOWN);

  const refused = await host.cli("config", "set", "heavy.slotz", "3", "--json");
  expect([refused.code, refused.json.reason]).toEqual([2, "invalid_config"]);
  expect(await host.cli("config", "set", "heavy.slots", "3")).toMatchObject({ code: 0, stderr: "" });
  expect(read(home.hostConfig).heavy).toEqual({ slotz: 2, slots: 3 });
});

test("doctor prints each warning once, of settings and of every process's history, and still passes", async () => {
  const damaged = { allocator: "attempts", daemon: "leases", supervisor: "deploys" };
  for (const [service, table] of Object.entries(damaged)) {
    using database = new DatabaseSync(home.database(service), { timeout: 5000 });
    database
      .prepare(`INSERT INTO ${table} (id, record) VALUES (?, ?)`)
      .run(`damaged-${table}`, `{"finishedAt": ${Date.now()}}`);
  }
  const rows = Object.values(damaged).map((table) => `damaged-${table}`);

  const { code, json, stderr: report } = await host.cli("doctor", "--json");
  expect([code, json.ok, json.problems]).toEqual([0, true, []]);
  expect(json.warnings.slice(0, 2)).toEqual(UNKNOWN);
  expect(json.warnings).toHaveLength(5);
  for (const name of ["heavy.slotz in", "fromTheFuture in", ...rows]) expect(timesIn(report, name), name).toBe(1);
});

test("config unset removes an unknown setting, and its warning", async () => {
  for (const key of ["heavy.slotz", "fromTheFuture"])
    expect((await host.cli("config", "unset", key)).stdout).toBe(`Removed the unknown setting ${key}.\n`);
  expect(read(home.hostConfig).heavy).toEqual({ slots: 3 });
  const { warnings } = await host.json("status");
  expect(warnings.filter((warning) => warning.includes("setting"))).toEqual([]);
  expect(read(home.allocatorConfig)).not.toHaveProperty("fromTheFuture");
  expect((await host.cli("config", "unset", "fromTheFuture")).code).toBe(2);
});
