import { expect, test } from "vitest";
import { describeStatus } from "../../../src/cli/output/status.ts";
import { SimhostError } from "../../../src/contract/errors.ts";
import { capacityOfFleet } from "../../../src/gateway/hosts/capacity.ts";
import { ALICE, PHONE, ScriptedDaemon } from "../../simulation/scripted-daemon.ts";

/** What is free by the JSON, by the metrics and by the text, which must all agree. */
async function offers(host) {
  const status = await host.request("status", { principal: ALICE });
  const { text } = await host.request("metrics", {});
  const { capacity } = status;
  const free = { all: capacity.free };
  for (const [name, platform] of Object.entries(capacity.platforms)) free[name] = platform.free;
  for (const [name, count] of Object.entries(free))
    expect(text).toContain(`simhost_slots_free{platform="${name}"} ${count}`);
  expect(describeStatus(status)).toContain(`Available: ${capacity.free || "none"}`);
  return { ...status, free, metrics: text };
}

test("what is free is what can be leased, within every limit, and a warm device can be", async () => {
  const capacity = { running: 3, ios: { running: 3, managed: 2 }, web: { running: 2, managed: 2 } };
  const host = await ScriptedDaemon.start({ capacity, warm: [{ ...PHONE, platform: "web", count: 1 }] });
  await host.acquire();
  await host.run(5000);
  expect((await offers(host)).free).toEqual({ all: 2, ios: 1, android: 2, web: 2 });

  host.machine.reading.loadRatio = 100;
  await host.run(6000);
  expect(await offers(host)).toMatchObject({
    free: { all: 1, ios: 0, android: 0, web: 1 },
    capacity: { platforms: { ios: { unavailable: { reason: "pressure" } } } },
  });
});

test.each([
  ["paused", "fenceEpoch", { epoch: 1, pauseReason: "Xcode 27" }],
  ["in maintenance", "fenceEpoch", { epoch: 1, graceEndsAt: 1 }],
  ["being updated", "holdForDeploy", { deployId: "deploy", waitMs: 0 }],
  ["stopping", "windDown", { release: false }],
])("nothing is free while the host is %s", async (state, method, input) => {
  const host = await ScriptedDaemon.start({ capacity: { running: 2 } });
  await host.request(method, input);
  expect(await offers(host)).toMatchObject({
    free: { all: 0, ios: 0, android: 0, web: 0 },
    capacity: { running: { used: 0, limit: 2 }, unavailable: { message: expect.stringContaining(state) } },
  });
});

test("a platform without its tools has no capacity, until they are installed", async () => {
  const host = await ScriptedDaemon.start({ capacity: { running: 2 } });
  host.machine.withoutTools = ["ios"];
  const status = await offers(host);
  expect(status.capacity.platforms.ios).toMatchObject({
    running: { limit: 0 },
    managed: { limit: 0 },
    free: 0,
    unavailable: { reason: "platform_unavailable" },
  });
  expect(status.metrics).toContain('simhost_slots_limit{platform="ios"} 0');
  expect(describeStatus(status)).toContain("ios off");

  host.machine.withoutTools = [];
  await host.run(31_000);
  await host.request("status", { principal: ALICE });
  expect((await offers(host)).free.ios).toBe(2);
});

test("the end of a pause is announced and shown as that, and not as the start of maintenance", async () => {
  const host = await ScriptedDaemon.start();
  await host.request("fenceEpoch", { epoch: 1, pauseReason: "Xcode 27" });
  await host.request("fenceEpoch", { epoch: 1 });
  const { events } = await host.request("events", { principal: ALICE, after: 0, waitMs: 0 });
  expect(events.map(({ type }) => type).filter((type) => type.startsWith("maintenance"))).toEqual([
    "maintenance.paused",
    "maintenance.resumed",
  ]);
  expect((await host.request("status", { principal: ALICE })).maintenance.phase).toBe("resuming");
});

test("status still answers beside an allocator of release 0.4.0, which refuses fields that it does not know", async () => {
  const host = await ScriptedDaemon.start({ capacity: { running: 2 } });
  const call = host.call.bind(host);
  host.call = async (method, input) =>
    input.withOffers ? { error: new SimhostError("invalid_request", "Unrecognized key") } : call(method, input);
  expect((await host.request("status", { principal: ALICE })).capacity.running).toEqual({ used: 0, limit: 2 });
});

test("slots that are reserved for others are not free for the caller, and exactly as many as are free can be leased", async () => {
  const reserved = [
    { users: ["ci"], count: 1, platform: "ios" },
    { users: ["ci", "bob"], count: 1 },
  ];
  const host = await ScriptedDaemon.start({ capacity: { running: 4, ios: { running: 2, managed: 2 }, reserved } });
  const statusFor = (userId) => host.request("status", { principal: { ...ALICE, userId } });
  const freeFor = async (userId) => {
    const { free, reserved, platforms } = (await statusFor(userId)).capacity;
    return [free, platforms.ios.free, reserved];
  };
  await host.run(1000);
  expect(await freeFor("alice")).toEqual([2, 1, 2]);
  expect(await freeFor("bob")).toEqual([3, 1, 1]);
  expect(await freeFor("ci")).toEqual([4, 2, undefined]);
  expect(await freeFor("fleet:(gateway)")).toEqual([4, 2, undefined]);

  await host.acquire({ lane: "first" });
  expect(await freeFor("alice")).toEqual([1, 0, 2]);
  expect(await host.acquire({ lane: "second", attemptKey: "second" })).toMatchObject({ outcome: "waiting" });
  await host.acquire({ lane: "third", attemptKey: "third", shape: { ...PHONE, platform: "web" } });
  expect(describeStatus(await statusFor("alice"))).toContain("Available: none, and 2 reserved for other users");
  expect(await freeFor("ci")).toEqual([2, 1, undefined]);
});

test("a gateway counts for each of its users what the host would, and the metrics count for all together", async () => {
  const reserved = [
    { users: ["ci", "fleet:ci"], count: 1, platform: "ios" },
    { users: ["*ci", "*bob"], count: 1 },
  ];
  const host = await ScriptedDaemon.start({ capacity: { running: 4, ios: { running: 2, managed: 2 }, reserved } });
  const statusFor = (userId) => host.request("status", { principal: { ...ALICE, userId } });
  const requireAgreement = async () => {
    const view = { link: {}, status: await statusFor("fleet:(gateway)") };
    for (const userId of ["alice", "bob", "ci"]) {
      const { capacity, reservedRoom } = await statusFor(userId);
      const { free, reserved, platforms } = capacityOfFleet([view], userId);
      expect({ free, reserved, platforms }, userId).toEqual({ ...capacity, running: undefined });
      expect(reservedRoom).toBeUndefined();
    }
  };
  await host.run(1000);
  await requireAgreement();
  await host.acquire({ lane: "first" });
  await requireAgreement();
  await host.acquire({ lane: "second", attemptKey: "second", shape: { ...PHONE, platform: "web" } });
  await requireAgreement();
  expect((await statusFor("alice")).capacity.free).toBe(0);
  expect((await host.request("metrics", {})).text).toContain('simhost_slots_free{platform="all"} 2');
});
