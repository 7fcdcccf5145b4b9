import { expect, test } from "vitest";
import { ScriptedHost } from "./scripted-host.ts";

const SEAT = { seat: { exact: false } };

async function hostWithSimulator(settings) {
  const host = await ScriptedHost.start(settings);
  return { host, simulator: host.machine.defaultSet.add("Phone") };
}

test("a seat counts toward running and not managed, and once only", async () => {
  const { host, simulator } = await hostWithSimulator({ capacity: { running: 2, ios: { running: 2, managed: 1 } } });
  await host.acquire("managed");
  expect((await host.acquire("seat", SEAT)).access.id).toBe(simulator.udid);
  await host.run(10_000);

  expect(await host.ask("status")).toMatchObject({
    external: [],
    capacity: { platforms: { ios: { running: { used: 2 }, managed: { used: 1 } } } },
  });
  expect((await host.acquire("third", SEAT)).refusal).toMatchObject({
    reason: "simulator_capacity",
    holders: ["managed", "seat"],
  });
});

test("nothing starts without a permit, and such a reservation goes after five minutes", async () => {
  const { host, simulator } = await hostWithSimulator();
  host.givesPermits = false;
  await host.request("key", SEAT);

  await host.run(290_000, 5000);
  expect(host.record("attempts", "key").state).toBe("pending");
  await host.run(20_000, 5000);
  expect([host.record("attempts", "key").refusal.reason, host.states(), simulator.state]).toEqual([
    "reservation_stale",
    [],
    "Shutdown",
  ]);
});

test("one that somebody boots after it was chosen is theirs, and is left running", async () => {
  const { host, simulator } = await hostWithSimulator();
  host.givesPermits = false;
  await host.request("key", SEAT);
  host.machine.defaultSet.bootByHand(simulator);
  host.givesPermits = true;

  expect((await host.outcome("key")).refusal.reason).toBe("simulator_capacity");
  await host.run(60_000, 1000);
  expect([simulator.state, (await host.ask("status")).external]).toMatchObject(["Booted", [{ udid: simulator.udid }]]);
});

test("an adoption needs no slot and minds no pressure, but a new boot does", async () => {
  const { host, simulator } = await hostWithSimulator({ capacity: { running: 1 } });
  const { defaultSet } = host.machine;
  for (const byHand of [simulator, defaultSet.add("Phone")]) defaultSet.bootByHand(byHand);
  host.machine.reading.loadRatio = 100;
  await host.run(5000);

  expect((await host.acquire("boot", SEAT)).refusal.reason).toBe("simulator_capacity");
  expect(await host.acquire("adopt", { ...SEAT, shape: { platform: "ios", udid: simulator.udid } })).toMatchObject({
    state: "granted",
    seat: { origin: "adopted" },
  });
  expect((await host.ask("status")).capacity.running.used).toBe(2);
});

test("an adopted simulator stops counting as booted by hand as soon as the host has shut it down", async () => {
  const { host, simulator } = await hostWithSimulator();
  host.machine.defaultSet.bootByHand(simulator);
  expect(await host.ask("external")).toMatchObject([{ udid: simulator.udid }]);
  await host.acquire("adopt", { ...SEAT, shape: { platform: "ios", udid: simulator.udid } });
  await host.release("adopt");
  await host.runUntil(() => host.states().length === 0, 10_000);

  expect(simulator.state).toBe("Shutdown");
  expect(await host.ask("status")).toMatchObject({ external: [], capacity: { running: { used: 0 } } });
});

test("maintenance leaves a seat alone, and it can still be released meanwhile", async () => {
  const { host, simulator } = await hostWithSimulator();
  await host.acquire("key", SEAT);
  await host.ask("prepareMaintenance", { epoch: 1 });
  await host.run(10_000);
  expect([host.epochPhase(), host.record("attempts", "key").state]).toEqual(["drained", "granted"]);

  await host.release("key");
  await host.run(5000);
  expect([simulator.state, host.states()]).toEqual(["Shutdown", []]);
});

test("a shutdown that fails keeps the slot until one is confirmed", async () => {
  const { host, simulator } = await hostWithSimulator({ capacity: { running: 1 } });
  await host.acquire("key", SEAT);
  host.machine.script.shutDown = "fail";
  await host.release("key");
  await host.run(5000);
  expect([host.states(), (await host.acquire("next")).refusal.reason]).toEqual([["quarantined"], "simulator_capacity"]);

  host.machine.script.shutDown = undefined;
  await host.run(60_000, 1000);
  expect([host.states(), simulator.state]).toEqual([[], "Shutdown"]);
});

test("maintenance does not restart the simulator service while a seat is about to boot a simulator", async () => {
  const { host, simulator } = await hostWithSimulator();
  host.givesPermits = false;
  await host.request("key", SEAT);
  await host.ask("prepareMaintenance", { epoch: 1 });
  await host.run(5000);
  expect((await host.ask("restartPlatformServices", { epoch: 1 })).skipped).toEqual([
    expect.stringContaining(simulator.udid),
  ]);
});
