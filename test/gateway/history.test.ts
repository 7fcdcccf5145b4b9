import { createHmac } from "node:crypto";
import { describe, expect, test } from "vitest";
import { accountFor, DAY_MS } from "../../src/contract/usage-sums.ts";
import { repairLeases } from "../../src/gateway/history/lease-repair.ts";
import { trimToShares } from "../../src/gateway/store/rows.ts";
import { ALERT_AFTER_MS, Outages } from "../../src/gateway/watch/outages.ts";
import { Outbox } from "../../src/gateway/watch/outbox.ts";
import { statusOf as statusOfFleet } from "../../src/gateway/watch/status.ts";
import { randomId } from "../../src/system/ids.ts";
import { TestPostgres } from "../support/postgres.ts";
import { startReceiver } from "../support/receiver.ts";
import { ALICE, leaseOf, SHAPE, scriptedFleet, statusOf } from "./scripted-fleet.ts";

const ENDED = { state: "ended", ended: { reason: "released", message: "It was released." } };
const server = TestPostgres.shared();

async function allEvents({ read }) {
  const all = [];
  for (let after = 0; ; ) {
    const { events, cursor } = await read("events", { after, waitMs: 0 });
    if (events.length === 0) return all;
    all.push(...events);
    after = cursor;
  }
}

const idsIn = ({ artifacts }) => artifacts.map(({ id }) => id);

describe.each([
  ["SQLite", undefined],
  ["PostgreSQL", server],
])("on %s", (_name, postgres) => {
  test("two replicas merge each event once, in its host's order, under one run of numbers", async () => {
    const { replicas, hosts, errors } = await scriptedFleet(postgres);
    const notes = Array.from({ length: 250 }, (_, index) => ({ type: "note", reason: String(index) }));
    for (const host of hosts) host.announce(...notes);
    for (const replica of replicas) await expect.poll(async () => (await allEvents(replica)).length).toBe(500);
    const events = await allEvents(replicas[1]);
    expect(events.map(({ seq }) => seq)).toEqual(events.map((_, index) => index + 1));
    expect(events.filter(({ host }) => host === "two")).toMatchObject(notes);
    expect(await replicas[0].read("events", { after: 501, waitMs: 0 })).toEqual({
      events: [],
      cursor: 500,
      missed: true,
    });
    expect(errors).toEqual([]);
  });

  test("a host speaks only of its own leases, and late news revives none", async () => {
    const {
      replicas: [replica],
      hosts: [one, two],
    } = await scriptedFleet(postgres);
    const { leases } = replica.history;
    await leases.note(one, leaseOf("a", { label: "Nightly" }));
    await leases.note(one, leaseOf("b", ENDED));
    await leases.note(one, leaseOf("b"));
    two.announce(
      { type: "lease.ended", lease: leaseOf("a", ENDED) },
      { type: "host.unreachable", host: "one" },
      { type: "lease.refused", lease: leaseOf("c", { ...ENDED, device: undefined }) },
      { type: "maintenance.paused", host: "one" },
    );
    await expect.poll(() => allEvents(replica)).toMatchObject([{ type: "maintenance.paused", host: "two" }]);
    expect((await replica.read("leases", { ended: true })).leases).toMatchObject([
      { id: "a", state: "active", host: "one" },
      { id: "b", state: "ended" },
    ]);
    expect((await replica.read("leases", { ended: true, label: "NIGHTLY" })).leases).toMatchObject([{ id: "a" }]);
    expect((await leases.hostOf("b")).name).toBe("one");
  });

  test("a host that is the first to report another's lease does not keep it", async () => {
    const {
      replicas: [replica],
      hosts: [one, two],
    } = await scriptedFleet(postgres);
    const { leases } = replica.history;
    await leases.note(one, leaseOf("a"));
    one.answers.lease = async () => leaseOf("a");
    two.leases = [leaseOf("a")];
    await replica.fleet.refresh(replica.fleet.all());
    await repairLeases({ ...replica, leases });
    two.leases = [leaseOf("a"), leaseOf("b")];
    await replica.fleet.refresh(replica.fleet.all());
    expect([(await leases.hostOf("a")).name, (await leases.hostOf("b")).name]).toEqual(["one", "two"]);
  });

  test("a host that hangs, or sends what cannot be stored, holds up no other", async () => {
    const {
      replicas: [replica],
      hosts: [bad, stuck, good],
    } = await scriptedFleet(postgres, ["bad", "stuck", "good"]);
    stuck.answers.followArtifacts = () => new Promise(() => {});
    bad.announce({ type: "lease.acquired", lease: leaseOf("nul\0") }, { type: "note", reason: "x".repeat(100_000) });
    bad.keep("timeless", { createdAt: "never" });
    good.announce({ type: "note" });
    good.keep("fine");
    for (const host of [bad, stuck, good]) await replica.history.leases.note(host, leaseOf(host.name));
    expect(idsIn(await replica.read("artifacts"))).toEqual(["fine"]);
    const notes = async () => (await allEvents(replica)).filter(({ type }) => type === "note");
    await expect.poll(notes).toMatchObject([{ host: "good" }]);
  });

  test("a flood pushes out only its own host's events, and a reader is told of the gap", async () => {
    const {
      replicas: [replica],
      hosts: [quiet, loud],
      database,
    } = await scriptedFleet(postgres);
    quiet.announce({ type: "note" });
    await expect.poll(() => replica.history.events.head()).toBe(1);
    loud.announce(...Array(100).fill({ type: "note" }));
    await expect.poll(() => replica.history.events.head()).toBe(101);
    await database.query((db) => trimToShares(db, { table: "events", owner: "source", age: "seq" }, 3));
    const { events, missed } = await replica.read("events", { after: 0, waitMs: 0 });
    expect([events.map(({ seq }) => seq), missed]).toEqual([[1, 100, 101], true]);
  });

  test("leases whose events were missed are put right, and those of a removed host end", async () => {
    const {
      replicas: [replica],
      hosts: [one, two],
      database,
    } = await scriptedFleet(postgres);
    const { leases } = replica.history;
    await leases.note(one, leaseOf("forgotten"));
    await leases.note(two, leaseOf("orphan"));
    one.leases = [leaseOf("unheard")];
    one.changes.notify();
    await expect.poll(() => replica.fleet.hostOfLease("unheard")).toBeDefined();
    await database.query((db) => db.updateTable("hosts").set({ state: "removed" }).where("id", "=", two.id).execute());
    await repairLeases({ ...replica, leases });
    expect(await Promise.all(["forgotten", "orphan", "unheard"].map((id) => leases.find(id)))).toMatchObject([
      { ended: { reason: "lease_not_found" } },
      { ended: { reason: "host_removed" } },
      { state: "active" },
    ]);
    await leases.prune();
    expect((await leases.granted({})).length).toBe(3);
  });

  test("usage counts each host's minutes once, with the gateway's own refusals, and survives ageing", async () => {
    const { replicas, hosts, clock, database, errors } = await scriptedFleet(postgres);
    const [account, at] = [accountFor("alice", "web", SHAPE), Math.floor(Date.now() / 60_000) * 60_000];
    const entry = {
      ...account,
      leases: 1,
      heldMs: 30_000,
      usedMs: 10_000,
      silentMs: 0,
      waitMs: 9000,
      refusals: 7,
      longestWaitMs: 9000,
    };
    const totals = async () => {
      const reports = await Promise.all(replicas.map(({ history, fleet }) => history.usage.report({}, fleet.all())));
      expect(reports[0].rows).toEqual(reports[1].rows);
      return reports[0].total;
    };
    for (const host of hosts)
      host.usage = {
        entries: [
          { ...entry, at: at - 60_000 },
          { ...entry, at },
        ],
        settledBefore: at,
      };
    await database.transaction(async (transaction) => {
      await replicas[0].history.usage.noteRefusal(transaction, account, { outcome: "waiting" });
      await replicas[0].history.usage.noteWait(transaction, account, { from: at - 2000, until: at + 2000 }, at - 5000);
    });
    const expected = {
      leases: 4,
      deviceSeconds: 120,
      idleSeconds: 80,
      waitSeconds: 4,
      refusals: 1,
      longestWaitSeconds: 7,
    };
    expect(await totals()).toEqual(expected);
    // No look has found the fleet full, but the refusal says that it was.
    expect((await replicas[0].read("usageReport", {})).full).toMatchObject({ refusals: 1, platforms: [] });
    for (const host of hosts) host.usage.settledBefore = at + 60_000;
    expect(await totals()).toEqual(expected);

    await replicas[0].history.leases.note(hosts[0], leaseOf("a"));
    const { buckets } = await replicas[1].read("usage");
    expect([buckets.at(-1).leases, buckets.reduce((sum, { refusals }) => sum + refusals, 0)]).toEqual([1, 1]);
    for (const by of ["user", "shape", "day"])
      expect((await replicas[0].read("usageReport", { by })).total).toEqual(expected);
    clock.skippedMs = 2 * DAY_MS;
    await replicas[0].history.usage.prune();
    expect(await totals()).toEqual(expected);
    const rows = await database.query((db) => db.selectFrom("usage").select("at").execute());
    expect(rows.filter((row) => row.at % 900_000 !== 0)).toEqual([]);
    expect(errors).toEqual([]);
  });

  test("artifacts are listed across hosts with filters, pages and choices, and follow a host's new edition", async () => {
    const {
      replicas: [{ read, history }],
      hosts: [one, two],
    } = await scriptedFleet(postgres);
    for (const host of [one, two]) await history.leases.note(host, leaseOf(host.name));
    const minute = (number) => `2027-01-31T09:0${number}:00.000Z`;
    one.keep("a", { createdAt: minute(1) });
    two.keep("b", { createdAt: minute(2), ownerUserId: "Bob", leaseId: "lease-2", type: "screen-recording" });
    one.keep("c", { createdAt: minute(3), isPrivate: true });
    const list = async (query) => idsIn(await read("artifacts", query));
    expect(await list()).toEqual(["a", "b", "c"]);
    for (const principal of [
      { ...ALICE, userId: "Bob" },
      { ...ALICE, role: "viewer" },
    ])
      expect(await list({ principal })).toEqual(["a", "b"]);
    for (const query of [
      { userId: " bob" },
      { type: "Recordings" },
      { leaseId: "lease-2 " },
      { since: minute(2), until: minute(2) },
    ])
      expect(await list(query)).toEqual(["b"]);
    const page = await read("artifacts", { limit: 2, choices: true });
    expect(page.choices).toMatchObject({
      users: ["Bob", "alice"],
      types: ["screen-recording", "screenshot"],
      leases: [{ id: "lease-1" }, { id: "lease-2" }],
    });

    two.artifacts.changes.push("b", "a");
    expect(await list()).toEqual(["a", "c"]);
    expect(await list({ before: page.next })).toEqual(["a"]);
    await expect(list({ before: "nonsense" })).rejects.toMatchObject({ reason: "not_found" });

    one.artifacts = { edition: "second", changes: [] };
    for (const id of ["c", "d", "e", "f"]) one.keep(id, { createdAt: minute(3) });
    await expect.poll(list).toEqual(["c", "d", "e", "f"]);
  });

  test("two replicas send one signed alert for a host that is cut off, try it again, and send one when it is back", async () => {
    const {
      replicas,
      hosts: [one],
      database,
      clock,
    } = await scriptedFleet(postgres);
    // Each replica may send one of the two alerts, so either can arrive first.
    const receiver = await startReceiver((alert) => (alert === receiver.ofType("host.unreachable")[0] ? 500 : 200));
    let silence = { ms: ALERT_AFTER_MS - 1, heard: 0 };
    const outboxes = replicas.map((replica) => new Outbox({ ...replica, newId: randomId, urls: () => [receiver.url] }));
    const watchers = replicas.map((replica, index) => {
      replica.fleet.get(one.id).link = undefined;
      outboxes[index].start();
      return new Outages({
        ...replica,
        events: replica.history.events,
        outbox: outboxes[index],
        silences: { of: () => silence },
      });
    });
    const look = () => Promise.all(watchers.map((watcher) => watcher.look()));
    await look();
    expect(await outboxes[0].recent()).toEqual([]);
    silence = { ms: ALERT_AFTER_MS, heard: 0 };
    for (let looks = 0; looks < 2; looks++) await look();
    // The alerts are listed by their times, which must differ.
    clock.skippedMs = 1;
    await database.query((db) => db.updateTable("hosts").set({ heard: 1 }).execute());
    for (let looks = 0; looks < 2; looks++) await look();

    await expect
      .poll(() => outboxes[1].recent())
      .toMatchObject([
        { state: "delivered", tries: 2 },
        { state: "delivered", tries: 1 },
      ]);
    expect(receiver.received.map(({ type, data }) => `${type} ${data.host}`).sort()).toEqual([
      "host.recovered one",
      "host.unreachable one",
      "host.unreachable one",
    ]);
    const [{ headers, body }] = receiver.received;
    const key = Buffer.from((await outboxes[1].secret()).slice("whsec_".length), "base64");
    const signature = createHmac("sha256", key)
      .update(`${headers["webhook-id"]}.${headers["webhook-timestamp"]}.${body}`)
      .digest("base64");
    expect(headers["webhook-signature"]).toBe(`v1,${signature}`);
    expect((await allEvents(replicas[0])).map(({ type }) => type)).toEqual(["host.unreachable", "host.recovered"]);
  });
});

test("the status of 1,000 hosts is bounded, and keeps the caller's leases, every kind of host and the true totals", () => {
  const hosts = Array.from({ length: 1000 }, (_, index) => {
    const count = index === 0 ? 5000 : 10;
    const leases = Array.from({ length: count }, (_one, lease) =>
      leaseOf(`${index}-${lease}`, { ownerUserId: index === 998 ? "alice" : "ci" }),
    );
    const link = index === 999 ? undefined : {};
    return {
      id: String(index),
      name: `mini-${index}`,
      release: "0.6.0",
      isDraining: index === 997,
      link,
      status: statusOf(leases, count + 1),
    };
  });
  const status = statusOfFleet(hosts, new Map(hosts.map((host) => [host, host.status.leases])), "alice");
  expect(status).toMatchObject({
    isCut: true,
    hostCounts: { online: 998, draining: 1, unreachable: 1 },
    capacity: { free: 998 },
  });
  expect(status.hosts.slice(0, 3).map(({ name }) => name)).toEqual(["mini-999", "mini-997", "mini-0"]);
  expect([status.hosts.length, status.leases.length, status.devices.length]).toEqual([200, 500, 500]);
  expect(status.leases.slice(0, 10).map(({ ownerUserId }) => ownerUserId)).toEqual(Array(10).fill("alice"));
  expect(status.leases.filter(({ id }) => id.startsWith("0-"))).toHaveLength(1);
});
