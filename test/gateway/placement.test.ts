import { text } from "node:stream/consumers";
import { afterEach, describe, expect, test } from "vitest";
import { TestGateway } from "../support/gateway.ts";
import { PIXEL, PIXEL_SHAPE } from "../support/user.ts";

const TWO_SLOTS = { "capacity.running": 2 };
const LIMITS = { "leases.limits": [{ users: "bob", maxLeases: 2, maxTtlSeconds: 60 }] };
const OPEN = ["open", [], { platform: "web", device: "Pixel 8" }];

const release = (user, { id }) => user.http("DELETE", `/v1/leases/${id}`);
const group = async (user, count, terms) =>
  (await user.http("POST", "/v1/lease-groups", { shapes: Array(count).fill(PIXEL_SHAPE), ...terms })).body;

/** As the hosts themselves say. */
async function leasesOn({ hosts }) {
  const lists = await Promise.all(hosts.map((host) => host.json("leases")));
  return lists.flatMap(({ leases }) => leases.filter(({ ended }) => !ended));
}

const fleet = await TestGateway.shared({ hosts: [TWO_SLOTS, TWO_SLOTS], settings: LIMITS });
const [alice, bob] = await Promise.all([fleet.user("alice"), fleet.user("bob")]);

describe("one gateway and two hosts", () => {
  afterEach(async () => {
    const users = { alice, bob };
    await Promise.all((await alice.leases()).map((lease) => release(users[lease.ownerUserId], lease)));
  });

  test("a lane and a key each lead to one lease, and a full fleet names the holders on every host", async () => {
    const asked = await Promise.all(Array.from({ length: 6 }, () => alice.acquire({ lane: "work" })));
    expect(new Set(asked.map(({ lease }) => lease?.id))).toEqual(new Set([expect.any(String)]));
    const keyed = await alice.acquire({ attemptKey: "job" });
    expect((await alice.acquire({ attemptKey: "job", label: "other" })).reason).toBe("key_conflict");
    await Promise.all([alice.acquire(), alice.acquire()]);

    const full = await bob.acquire({ attemptKey: "late" });
    expect(full.outcome).toBe("waiting");
    expect(full.blockers.leases.map(({ host }) => host).sort()).toEqual(["host-1", "host-1", "host-2", "host-2"]);
    expect((await release(bob, keyed.lease)).body.reason).toBe("forbidden");
    await release(alice, keyed.lease);
    expect(await bob.acquire({ attemptKey: "late" })).toEqual(full);
    expect((await bob.acquire()).lease.host).toBe(keyed.lease.host);
    expect((await alice.acquire({ attemptKey: "job" })).lease).toMatchObject({ id: keyed.lease.id, state: "ended" });
  });

  test("--on asks for one host", async () => {
    const { lease } = await alice.json("acquire", ...PIXEL, "--lane", "pinned", "--on", " Host-2");
    expect(lease.host).toBe("host-2");
    expect((await alice.acquire({ lane: "pinned", on: "host-1" })).reason).toBe("lane_conflict");
    await alice.acquire({ on: "host-2" });
    expect((await alice.acquire({ on: "host-2" })).outcome).toBe("waiting");
    expect(await alice.acquire({ on: "host2" })).toMatchObject({
      reason: "host_not_found",
      message: expect.stringContaining("host-2"),
    });
  });

  test("a group goes to one host, and limits count across the fleet", async () => {
    expect((await group(alice, 3)).reason).toBe("group_too_large");
    const { leases } = await group(bob, 2, { lane: "pair" });
    expect(leases.map(({ lane, host, ttlMs }) => [lane, host, ttlMs])).toEqual(
      [1, 2].map((n) => [`pair#${n}`, leases[0].host, 60_000]),
    );
    expect((await bob.acquire()).reason).toBe("too_many_leases");
    await release(bob, leases[0]);
    expect((await bob.acquire({ ttlMs: 61_000 })).reason).toBe("limit_exceeded");
    expect((await bob.acquire()).outcome).toBe("acquired");
    expect((await bob.http("POST", "/v1/cancel", { lane: "pair" })).body.id).toBe(leases[1].id);
  });

  test("a slot that comes free on any host goes to the wait that is first", async () => {
    const held = await Promise.all([1, 2, 3, 4].map(() => alice.acquire()));
    const first = await bob.acquire({ lane: "first", turn: true });
    const second = await alice.acquire({ lane: "second", turn: true });
    expect([first.turn.ahead, second.turn.ahead]).toEqual([0, 1]);
    const events = await bob.open("GET", `/v1/events?after=${first.eventsAfter}`);
    let heard = "";
    events.on("data", (chunk) => (heard += chunk));
    await release(alice, held[0].lease);
    await expect.poll(() => heard).toMatch(/turn\.called.*"lane":"first"/);
    events.destroy();
    expect((await alice.acquire()).outcome).toBe("waiting");
    expect((await alice.acquire({ turn: second.turn.ticket })).turn).toEqual(second.turn);
    expect((await bob.acquire({ turn: first.turn.ticket })).lease.lane).toBe("first");
    expect((await alice.http("POST", "/v1/cancel", { lane: "second" })).body.ended.reason).toBe("cancelled");
    expect((await alice.status()).line).toEqual([]);
  });

  test("a lane hears once that its lease expired, whichever host it goes to next", async () => {
    const { lease } = await alice.acquire({ lane: "idle", ttlMs: 1000, on: "host-1" });
    await expect.poll(async () => (await alice.lease(lease.id)).state).toBe("ended");
    expect((await alice.acquire({ lane: "idle", on: "host-2" })).reason).toBe("expired");
    expect((await alice.acquire({ lane: "idle", on: "host-2" })).lease.host).toBe("host-2");
  });

  test("the stock client opens, lists and closes sessions on either host", async () => {
    expect((await alice.command("none", "snapshot")).error.data.code).toBe("SESSION_NOT_FOUND");
    for (const session of ["a", "b", "c"]) expect((await alice.command(session, ...OPEN)).error).toBeUndefined();
    const allocate = (session) => alice.rpc("lease.allocate", { session, platform: "web", token: alice.token });
    const [made, again] = [(await allocate("d")).result.data, (await allocate("d")).result.data];
    expect([made.reused, again.reused, again.lease.leaseId]).toEqual([false, true, made.lease.leaseId]);
    expect((await alice.command("e", ...OPEN)).error.data).toMatchObject({ code: "DEVICE_IN_USE", retriable: true });
    const { sessions } = (await alice.command("a", "session_list")).result.data;
    expect(sessions.map(({ name }) => name).sort()).toEqual(["a", "b", "c", "d"]);
    expect((await alice.command("a", "devices")).result.data.devices).toHaveLength(1);
    expect((await alice.command("a", "close")).result.data.endedLeases).toHaveLength(1);
    expect((await alice.command("e", ...OPEN)).error).toBeUndefined();
    for (const leaseId of [made.lease.leaseId, "lease-unknown"])
      expect((await alice.rpc("lease.release", { leaseId })).result.data.released).toBe(true);
  });
});

test("two replicas on PostgreSQL give one lane, one key and one limit no more than one would @slow", async () => {
  const roomy = { "capacity.running": 20 };
  const gateway = await TestGateway.start({ hosts: [roomy, roomy], replicas: 2, settings: LIMITS });
  const [carol, limited] = await Promise.all([gateway.user("carol"), gateway.user("bob")]);
  const race = (user, ask) =>
    Promise.all(Array.from({ length: 8 }, (_, index) => ask(gateway.replicas[index % 2].as(user), index)));
  const idsIn = (answers) => [
    ...new Set(answers.map(({ lease, leases, ...refusal }) => (lease ?? leases?.[0])?.id ?? refusal)),
  ];

  for (let round = 0; round < 3; round++) {
    const [lane, key, groups, limit] = await Promise.all([
      race(carol, (user) => user.acquire({ lane: "work" })),
      race(carol, (user) => user.acquire({ attemptKey: `job-${round}` })),
      race(carol, (user) => group(user, 2, { lane: "pair" })),
      race(limited, (user, index) => user.acquire({ lane: `own-${index}` })),
    ]);
    for (const answers of [lane, key, groups]) expect(idsIn(answers)).toEqual([expect.any(String)]);
    expect(limit.map(({ reason = "granted" }) => reason).sort()).toEqual([
      ...Array(2).fill("granted"),
      ...Array(6).fill("too_many_leases"),
    ]);
    expect(await leasesOn(gateway)).toHaveLength(6);
    const other = gateway.replicas[round % 2];
    for (const lease of await other.as(carol).leases())
      await release(other.as(lease.ownerUserId === "bob" ? limited : carol), lease);
  }

  await gateway.replicas[0].set({ "leases.maxPerUser": 1 });
  const { lease } = await carol.acquire();
  const waits = await Promise.all(["x", "y", "z"].map((lane) => carol.acquire({ lane, turn: true })));
  expect(waits.map(({ reason }) => reason)).toEqual(Array(3).fill("too_many_leases"));
  expect((await gateway.replicas[1].as(carol).status()).line).toHaveLength(3);
  await gateway.replicas[0].kill();
  expect((await release(gateway.replicas[1].as(carol), lease)).body.state).toBe("ended");
});

test("the fleet's status leaves out the slots that hosts reserve for others, and its metrics do not @slow", async () => {
  const reserving = { ...TWO_SLOTS, "capacity.reserved": [{ users: "fleet:ci", count: 1 }] };
  const gateway = await TestGateway.start({ hosts: [reserving] });
  const [ann, ci] = [await gateway.user("ann"), await gateway.user("ci")];
  const forAnn = { free: 1, reserved: 1 };
  await expect.poll(() => ann.status()).toMatchObject({ capacity: forAnn, hosts: [{ capacity: forAnn }] });
  expect((await ci.status()).capacity.free).toBe(2);
  expect(await text(await ann.open("GET", "/metrics"))).toContain('simhost_slots_free{platform="all"} 2');
});
