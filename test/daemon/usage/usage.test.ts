import { expect, test } from "vitest";
import { verdictOf } from "../../../src/contract/usage-text.ts";
import { ALICE, PHONE, ScriptedDaemon } from "../../simulation/scripted-daemon.ts";
import { APP, OWNER, seatMachine, XCODEBUILD } from "../seats/seat-machine.ts";

const [MINUTE, HOUR, DAY] = [60_000, 3_600_000, 86_400_000];
const BOB = { ...ALICE, userId: "bob", credentialId: "bob-0" };
const ONE_SLOT = { capacity: { running: 1 } };

const about = (seconds, within = 3) =>
  expect.toSatisfy((actual) => Math.abs(actual - seconds) <= within, `≈${seconds}`);
const report = (host, query) => host.request("usageReport", { principal: ALICE, timeZone: "UTC", ...query });
const release = (host, { id }, principal = ALICE) => host.request("release", { principal, leaseId: id });

function command(host, { id }, ms) {
  const terms = { name: "wait", timeoutMs: MINUTE, signal: new AbortController().signal };
  const work = () => new Promise((resolve) => host.time.after(ms, resolve));
  return host.daemon.service.commands.run(ALICE, id, terms, work);
}

/** The host is off for that long. */
async function restartAfter(host, ms) {
  host.daemon.crash();
  host.time.wallOffset += ms;
  await host.run(1000);
}

test("a live lease is counted so far, overlapping commands are one use, and renewals are none", async () => {
  const host = await ScriptedDaemon.start();
  const { lease } = await host.acquire();
  await host.waitFor(Promise.all([command(host, lease, 20_000), command(host, lease, 15_000)]));
  for (let renewal = 0; renewal < 4; renewal++) {
    await host.run(15_000);
    await host.request("renew", { principal: ALICE, leaseId: lease.id });
  }
  const row = {
    key: "alice",
    leases: 1,
    deviceSeconds: about(80),
    idleSeconds: about(60),
    waitSeconds: 0,
    refusals: 0,
  };
  expect((await report(host)).rows).toEqual([row]);

  await restartAfter(host, 0);
  await host.waitFor(command(host, lease, 10_000));
  await release(host, lease);
  await host.run(10_000);
  const { rows, full } = await report(host, { by: "shape" });
  expect(rows).toEqual([
    { ...row, key: expect.stringMatching(/^Phone \(ios \d/), deviceSeconds: about(93, 5), idleSeconds: about(63, 5) },
  ]);
  expect(full).toMatchObject({ seconds: 0, hours: [] });
});

test("a crash at any write of the count neither loses a lease nor counts it twice", async () => {
  const host = await ScriptedDaemon.start(ONE_SLOT);
  const { lease } = await host.acquire();
  const heldFrom = host.time.now();
  for (let point = 0; point < 6; point++) {
    await host.acquire({ lane: `lane-${point}`, attemptKey: `key-${point}` }, BOB);
    await host.run(5000);
    host.hasCrashed = false;
    host.crashAtPoint(point % 4);
    await report(host);
    expect(host.hasCrashed).toBe(true);
  }
  await release(host, lease);
  const held = (host.time.now() - heldFrom) / 1000;
  expect((await report(host)).total).toMatchObject({ leases: 1, refusals: 6, deviceSeconds: about(held) });
});

test("a full host, its refusals and a client that keeps asking are recorded, and call for another machine", async () => {
  const host = await ScriptedDaemon.start(ONE_SLOT);
  const { lease } = await host.acquire();
  for (let tries = 0; tries < 6; tries++) {
    expect((await host.acquire({ attemptKey: `try-${tries}` }, BOB)).outcome).toBe("waiting");
    await host.run(10_000);
  }
  await release(host, lease);
  await host.run(20_000);
  expect(verdictOf(await report(host)).answer).toBe("Probably");
  const { rows, total, full } = await report(host, { timeZone: "Asia/Kathmandu" });
  expect(rows[1]).toMatchObject({ key: "bob", leases: 0, refusals: 6, waitSeconds: about(51) });
  expect(total.longestWaitSeconds).toBe(rows[1].waitSeconds);
  expect(full).toMatchObject({ refusals: 6, hours: [{ hour: "2030-01-01T05", seconds: full.seconds }] });
  // The boot took a slot too.
  expect(full.seconds).toEqual(about((Date.parse(lease.lastActiveAt) - Date.parse(lease.createdAt)) / 1000 + 62, 5));
});

test("a refusal in the last moment of a minute counts as made while full, though the host notices only in the next", async () => {
  const host = await ScriptedDaemon.start(ONE_SLOT);
  await host.acquire();
  // The refusal's minute then has no look at the slots in it.
  host.time.wallOffset += 2 * MINUTE;
  expect((await host.acquire({}, BOB)).outcome).toBe("waiting");
  host.time.wallOffset += 2 * MINUTE;
  await host.run(5000);
  const found = await report(host);
  expect(found.full.refusals).toBe(1);
  expect(verdictOf(found).answer).not.toBe("No");
});

test("a wait for a turn is one refusal however often it asks, and is counted once across a restart", async () => {
  const host = await ScriptedDaemon.start(ONE_SLOT);
  const { lease } = await host.acquire();
  const { turn } = await host.acquire({ turn: true }, BOB);
  const waitingFrom = host.time.now();
  const askAgain = (attemptKey) => host.acquire({ turn: turn.ticket, attemptKey }, BOB);
  for (let tries = 0; tries < 6; tries++) {
    await host.run(5000);
    expect((await askAgain(`try-${tries}`)).outcome).toBe("waiting");
    if (tries !== 3) continue;
    expect((await report(host)).total.waitSeconds).toEqual(about(21));
    await restartAfter(host, 0);
  }
  await release(host, lease);
  const waited = about((host.time.now() - waitingFrom) / 1000);
  expect((await askAgain("last")).outcome).toBe("acquired");
  const { rows, total } = await report(host);
  expect(rows.find(({ key }) => key === "bob")).toMatchObject({ leases: 1, refusals: 1, waitSeconds: waited });
  expect(total.longestWaitSeconds).toEqual(waited);
});

test("a host whose only free slot is reserved is full while somebody else waits for it", async () => {
  const host = await ScriptedDaemon.start({ capacity: { running: 2, reserved: [{ users: "ci", count: 1 }] } });
  await host.acquire();
  await host.run(10_000);
  for (let tries = 0; tries < 6; tries++) {
    expect((await host.acquire({ turn: true, attemptKey: `try-${tries}` }, BOB)).outcome).toBe("waiting");
    await host.run(5000);
  }
  await host.request("cancel", { principal: BOB, lane: "work" });
  await host.run(10_000);
  const found = await report(host);
  expect(found.full.platforms).toEqual([{ platform: "ios", seconds: about(31) }]);
  expect(verdictOf(found).answer).toBe("Probably");
});

test("a forgotten lease on a full host is no reason for another machine", async () => {
  const host = await ScriptedDaemon.start(ONE_SLOT);
  await host.acquire({ ttlMs: 2 * HOUR });
  await restartAfter(host, 10 * MINUTE);
  await host.run(MINUTE);
  await host.acquire({}, BOB);
  const found = await report(host);
  expect(found.full.silentSeconds).toBeGreaterThan(50);
  expect(verdictOf(found)).toMatchObject({ answer: "Not yet", why: expect.stringContaining("unused") });
});

test("a lease is split at the viewer's midnight, outlives its record, and is forgotten after 400 days", async () => {
  const host = await ScriptedDaemon.start();
  await restartAfter(host, 23 * HOUR);
  // The host is off while this lease expires, after 2 hours.
  await host.acquire({ ttlMs: 2 * HOUR });
  const byDay = async (timeZone) => (await report(host, { since: "2029-12-01T00:00:00Z", by: "day", timeZone })).rows;
  for (const days of [3, 10, 40]) {
    await restartAfter(host, days * DAY);
    expect(await byDay("UTC")).toMatchObject([
      { key: "2030-01-01", leases: 1, deviceSeconds: about(3600, 60) },
      { key: "2030-01-02", leases: 0, deviceSeconds: about(3600, 60) },
    ]);
  }
  expect(await byDay("Europe/Warsaw")).toMatchObject([{ key: "2030-01-02", deviceSeconds: about(7200) }]);
  expect([host.daemonDatabase.all("SELECT id FROM leases"), (await report(host)).rows]).toEqual([[], []]);
  expect(host.daemonDatabase.all("SELECT at FROM usage")).toHaveLength(3);
  await restartAfter(host, 350 * DAY);
  expect(await byDay("UTC")).toEqual([]);
});

test("old records that nothing has counted are counted before they are pruned, and a damaged one is skipped", async () => {
  const host = await ScriptedDaemon.start();
  const { lease } = await host.acquire();
  await host.run(10_000);
  await release(host, lease);
  const { deviceSeconds } = (await report(host)).total;
  host.daemonDatabase.run(
    `WITH RECURSIVE copies (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < 450)
     INSERT INTO leases (id, record)
     SELECT n, json_set(record, '$.id', n || '', '$.ttlMs', iif(n = 7, 'soon', 1000)) FROM copies, leases`,
  );
  await restartAfter(host, 9 * DAY);
  expect(host.daemonDatabase.all("SELECT id FROM leases")).toEqual([]);
  const { total } = await report(host, { since: "2030-01-01T00:00:00Z" });
  expect(total).toMatchObject({ leases: 450, deviceSeconds: about(450 * deviceSeconds, 225) });
});

test("a model that does not exist adds no shape of its own", async () => {
  const host = await ScriptedDaemon.start();
  for (const deviceType of ["=1+1", "Phome"])
    await host.acquire({ shape: { ...PHONE, deviceType }, lane: deviceType, attemptKey: deviceType });
  expect((await report(host, { by: "shape" })).rows).toMatchObject([{ key: "unresolved (ios)", refusals: 2 }]);
});

test("a seat is its own user, whose processes use its simulator and whose touches do not", async () => {
  const { host, acquire, touch, spawn, exit } = await seatMachine();
  await acquire();
  spawn(300, APP, XCODEBUILD);
  await host.run(30_000);
  exit(300);
  await host.run(30_000);
  await touch();
  expect((await report(host)).rows).toMatchObject([
    { key: "seat app", deviceSeconds: about(60), idleSeconds: about(30, 6) },
  ]);
});

test("a group is one refusal and a lease for each member, all under the seat that asked", async () => {
  const { host, spawn } = await seatMachine({ capacity: { running: 2 } });
  const { lease } = await host.acquire();
  spawn(300, APP, "simhost acquire");
  const ask = (attemptKey, turn) => {
    const request = { shapes: [PHONE, PHONE], lane: "pair", attemptKey, turn };
    return host.request("acquireGroup", { principal: OWNER, caller: { pid: 300 }, request });
  };
  const { turn } = await ask("first", true);
  await host.run(5000);
  expect((await ask("second", turn.ticket)).outcome).toBe("waiting");
  await release(host, lease);
  expect((await ask("third", turn.ticket)).outcome).toBe("acquired");
  expect((await report(host)).rows).toMatchObject([
    { key: "alice" },
    { key: "seat app", leases: 2, refusals: 1, waitSeconds: about(7) },
  ]);
});
