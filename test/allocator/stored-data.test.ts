import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import * as z from "zod";
import { STORED } from "../../src/allocator/state/records.ts";
import { ALLOCATOR_MIGRATIONS } from "../../src/allocator/state/store.ts";
import { SimulatedDatabase } from "../simulation/database.ts";
import { clearScratch, scratchDir } from "../support/commands.ts";
import { ScriptedHost } from "./scripted-host.ts";

/** Changes one field of a stored record while the allocator is down. */
async function rewrite(host, table, id, field, value) {
  host.crash();
  host.database.run(`UPDATE ${table} SET record = json_set(record, ?, ?) WHERE id = ?`, `$.${field}`, value, id);
  await host.start().run(500);
}

async function finishedLease(host, key, options = {}) {
  const attempt = await host.acquire(key, options);
  await host.release(key, attempt.lane);
  await host.run(2000);
  return attempt;
}

test.each(Object.entries(STORED))("the stored %s has no rule beyond its types", (_name, schema) => {
  const rules = [];
  const override = ({ zodSchema: { _zod } }) => {
    const { checks = [], format, catchall, type } = _zod.def;
    if (checks.length > 0 || format || catchall || ["record", "pipe"].includes(type)) rules.push(_zod.def);
  };
  z.toJSONSchema(schema, { io: "input", override });
  expect(rules).toEqual([]);
});

test("a field from a newer release survives the rewrites of a live lease", async () => {
  const host = await ScriptedHost.start();
  await host.acquire("key");
  await rewrite(host, "attempts", "key", "shape.future", "kept");
  await host.release("key");
  expect(host.record("attempts", "key")).toMatchObject({ endReason: "released", shape: { future: "kept" } });
});

test("an unreadable attempt is reported, its key is refused, and its row and its generation are not used again", async () => {
  const host = await ScriptedHost.start();
  await finishedLease(host, "old", { lane: "lane" });
  await rewrite(host, "attempts", "old", "state", "unheard-of");
  // A reply cannot repeat an earlier one once its record is lost, which the checker would otherwise demand.
  host.checker.onReply = () => {};
  const damaged = host.record("attempts", "old");

  const warnings = await host.ask("checkHistory");
  expect(warnings).toEqual([expect.stringMatching(/attempts.*old/)]);
  expect((await host.ask("status")).warnings).toEqual(warnings);
  await expect(host.request("old", { lane: "lane" })).rejects.toMatchObject({ reason: "key_unreadable" });
  // The daemon repeats a release until it succeeds, so a refusal here would block the lane.
  expect(await host.release("old", "lane")).toMatchObject({ state: "ended" });
  expect(await host.ask("renew", { key: "old", ttlMs: 1000 })).toBeNull();
  expect(host.record("attempts", "old")).toEqual(damaged);
  expect(await host.acquire("new", { lane: "lane", supersedes: 1 })).toMatchObject({ state: "granted", generation: 2 });
});

test("a damaged generation in a lane's history does not hide the lane's live lease", async () => {
  const host = await ScriptedHost.start();
  await finishedLease(host, "old", { lane: "lane" });
  await host.acquire("live", { lane: "lane" });
  await rewrite(host, "attempts", "old", "generation", "garbage");
  await expect(host.request("rival", { lane: "lane" })).rejects.toMatchObject({ reason: "lane_busy" });
  await host.release("live", "lane");
  expect(await host.acquire("next", { lane: "lane" })).toMatchObject({ state: "granted", generation: 3 });
});

test("a device that turns up after its removal, with an unreadable record, takes a slot and is left alone", async () => {
  const host = await ScriptedHost.start();
  const { deviceId } = await host.acquire("key");
  const device = { ...host.machine.devices.get(deviceId) };
  await host.release("key");
  await host.run(2000);
  host.machine.devices.set(deviceId, { ...device, foreign: true });
  await rewrite(host, "devices", deviceId, "shape", "garbage");
  await host.run(60_000, 1000);

  const { capacity, warnings } = await host.ask("status");
  expect(capacity.running.used).toBe(1);
  expect(warnings).toContainEqual(expect.stringMatching(`${deviceId} .* left alone`));
  expect(host.machine.devices.get(deviceId).running).toBe(true);
  expect((await host.acquire("other")).state).toBe("granted");
});

test("an unreadable download, finished or not, is reported and does not stop a new one", async () => {
  const host = await ScriptedHost.start();
  host.database.run(
    `INSERT INTO preparations (id, record) VALUES ('live', '{}'), ('done', ?)`,
    JSON.stringify({ finishedAt: host.time.now() }),
  );
  await host.restart();
  expect(await host.ask("checkHistory")).toEqual([expect.stringMatching(/preparations.*live, done/)]);
  const { osVersion } = (await host.ask("resolve", { platform: "ios", deviceType: "Phone" })).shape;
  const { id } = await host.ask("prepare", { platform: "ios", osVersion, acceptLicenses: false });
  await host.run(2000);
  expect(host.record("preparations", id).state).toBe("prepared");
});

test("history rows that are no longer JSON stop neither a replacement nor the pruning", async () => {
  const dir = scratchDir();
  onTestFinished(() => clearScratch(dir));
  const host = await ScriptedHost.start({ warm: [{ platform: "ios", deviceType: "Phone", count: 1 }] });
  const { deviceId } = await finishedLease(host, "key");
  await host.runUntil(() => host.states().join() === "ready", 60_000);

  // SQLite refuses to write such a row, so it is damaged in the file, as a failing disk would damage it.
  const file = join(dir, "allocator.db");
  host.crash();
  host.database.run("VACUUM INTO ?", file);
  const bytes = readFileSync(file, "latin1").replace(`{"id":"${deviceId}"`, `?"id":"${deviceId}"`);
  writeFileSync(file, bytes.replace('{"key":"key"', '?"key":"key"'), "latin1");
  host.database = new SimulatedDatabase(file, ALLOCATOR_MIGRATIONS);
  await host.start().run(500);
  expect(await host.ask("checkHistory")).toHaveLength(2);

  const [warm] = host.records("devices");
  expect(await host.ask("replace", { deviceId: warm.id })).toMatchObject({ replaces: warm.id });
  host.time.wallOffset += 8 * 24 * 3_600_000;
  await host.restart();
  expect(await host.ask("checkHistory")).toEqual([]);
});

test.each(["attempts", "devices"])("an unreadable live row in %s keeps the allocator from starting", async (table) => {
  const host = await ScriptedHost.start();
  await host.acquire("key");
  const errors = [];
  host.unexpected = (error) => errors.push(error);
  host.database.run(`UPDATE ${table} SET record = json_set(record, '$.state', 'unheard-of')`);
  host.crash();
  host.start();
  expect(errors).toMatchObject([{ reason: "corrupt_state" }]);
  expect(host.machine.ours()).toHaveLength(1);
});
