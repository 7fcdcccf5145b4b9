import { describe, expect, test } from "vitest";
import { ScriptedHost } from "./scripted-host.ts";

const warmPhones = (count, platform = "ios") => [{ platform, deviceType: "Phone", count }];
const operationsOn = (host, id) =>
  host.machine.calls.filter((call) => call.id === id).map(({ operation }) => operation);

describe("warm inventory", () => {
  test.each([{ running: 3 }, { ios: { running: 3, managed: 9 } }, { ios: { running: 9, managed: 3 } }])(
    "leaves one slot of %j for cold demand",
    async (capacity) => {
      const host = await ScriptedHost.start({ capacity, warm: warmPhones(9) });
      await host.run(60_000);
      expect(host.states()).toEqual(["ready", "ready"]);
    },
  );

  test("is granted after a probe and without a boot, refilled, and trimmed when the settings change", async () => {
    const host = await ScriptedHost.start({ warm: warmPhones(1) });
    await host.run(10_000);
    const [{ id }] = host.records("devices");
    expect((await host.acquire("key")).deviceId).toBe(id);
    expect(operationsOn(host, id)).toEqual(["create", "boot", "validate", "validate"]);
    await host.run(10_000);
    expect(host.states()).toEqual(["leased", "ready"]);
    host.configure({});
    await host.run(3000);
    expect(host.states()).toEqual(["leased"]);
  });

  test("is granted while a listing is under way, but a cold request waits to hear who has booted by hand", async () => {
    const host = await ScriptedHost.start({ capacity: { running: 3 }, warm: warmPhones(1) });
    const isListing = () => host.machine.callsInFlight().some(({ operation }) => operation === "inspect");
    await host.run(10_000);
    await host.runUntil(() => !isListing(), 5000);
    host.machine.script.inspect = 2900;
    expect(await host.runUntil(isListing, 5000)).toBe(true);
    const byHand = ["one", "two"].map((udid) => ({ udid, name: udid, holders: [] }));
    host.machine.external.ios.push(...byHand);

    expect((await host.acquire("warm")).state).toBe("granted");
    expect([isListing(), (await host.ask("status")).external]).toEqual([true, []]);
    expect((await host.acquire("cold", { deviceType: "Tablet" })).refusal).toMatchObject({
      reason: "simulator_capacity",
      external: byHand,
    });
  });

  test("one that fails its probe is replaced, not granted", async () => {
    const host = await ScriptedHost.start({ warm: warmPhones(1) });
    await host.run(10_000);
    const [{ id }] = host.records("devices");
    host.machine.devices.get(id).running = false;
    const { state, deviceId } = await host.acquire("key");
    expect([state, deviceId === id]).toEqual(["granted", false]);
  });

  test("is evicted for cold demand", async () => {
    const host = await ScriptedHost.start({ capacity: { running: 3 }, warm: warmPhones(2) });
    await host.run(20_000);
    const keys = ["a", "b", "c"];
    for (const key of keys) await host.request(key, { deviceType: "Tablet" });
    for (const key of keys) expect((await host.outcome(key)).state).toBe("granted");
  });

  test("a shape that cannot be had is a warning, and one that cannot boot is tried ever more rarely", async () => {
    const warm = [...warmPhones(1), { platform: "ios", deviceType: "Watch", count: 1 }];
    const host = await ScriptedHost.start({ warm }, (machine) => (machine.script.boot = "fail"));
    await host.run(120_000, 1000);
    expect(host.machine.calls.filter(({ operation }) => operation === "boot")).toHaveLength(5);
    expect((await host.ask("status")).warnings).toContainEqual(
      expect.stringContaining("Watch (ios) cannot be kept warm"),
    );
  });

  test("after a reboot leases end, slots are freed, and it refills one device at a time", async () => {
    const host = await ScriptedHost.start({ capacity: { running: 4 }, warm: warmPhones(3) });
    await host.acquire("key");
    await host.run(20_000);
    host.crash();
    host.machine.reboot();
    host.start();
    let mostAtOnce = 0;
    await host.runUntil(() => {
      mostAtOnce = Math.max(
        mostAtOnce,
        host.states().filter((state) => ["creating", "booting"].includes(state)).length,
      );
      return host.states().join() === "ready,ready,ready";
    }, 60_000);
    expect([host.record("attempts", "key").endReason, host.states().length, mostAtOnce]).toEqual([
      "host_rebooted",
      3,
      1,
    ]);
  });
});

describe("health and quarantine", () => {
  test("a leased device counts as dead only when two listings in a row say so", async () => {
    const host = await ScriptedHost.start();
    const device = host.machine.devices.get((await host.acquire("key")).deviceId);
    device.running = false;
    await host.run(1500);
    device.running = true;
    await host.run(10_000);
    for (const fate of ["fail", "hang"]) {
      host.machine.script.inspect = fate;
      await host.run(20_000);
    }
    expect(host.record("attempts", "key").state).toBe("granted");

    host.machine.script = {};
    device.running = false;
    await host.run(15_000);
    expect([host.record("attempts", "key").endReason, host.states()]).toEqual(["device_died", []]);
  });

  async function withQuarantine() {
    const host = await ScriptedHost.start({ capacity: { running: 1 } }, (machine) => (machine.script.remove = "fail"));
    const { deviceId } = await host.acquire("key");
    await host.release("key");
    await host.run(500);
    return { host, deviceId };
  }

  test("a failed removal is charged, shown and retried, across a restart", async () => {
    const { host } = await withQuarantine();
    await host.restart();
    expect((await host.ask("status")).devices).toMatchObject([
      { state: "quarantined", problem: expect.stringContaining("remove failed") },
    ]);
    expect((await host.acquire("next")).refusal.message).toContain("is not yet removed");
    host.machine.script = {};
    await host.run(10_000);
    expect(host.states()).toEqual([]);
  });

  test("an operator can retry at once, or forget a device, which is charged again if it is still there", async () => {
    const { host, deviceId } = await withQuarantine();
    expect((await host.ask("forgetQuarantined", { deviceId })).state).toBe("removed");
    await host.run(300_000, 1000);
    expect(host.states()).toEqual(["quarantined"]);
    host.machine.script = {};
    expect((await host.ask("retryQuarantined", { deviceId })).state).toBe("removed");
  });

  test("a device that the ledger does not know is reported and left alone", async () => {
    const host = await ScriptedHost.start({}, (machine) =>
      machine.devices.set("ios-stranger", { platform: "ios", running: true, foreign: true }),
    );
    await host.run(60_000, 1000);
    expect(await host.ask("status")).toMatchObject({
      warnings: [expect.stringContaining("ios-stranger")],
      capacity: { running: { used: 1 } },
    });
    expect(host.machine.calls).toEqual([]);
  });
});

const ANDROID = { platform: "android" };

describe("activation", () => {
  test("nothing is published before its claim, and a repeated or stale activation changes nothing", async () => {
    const host = await ScriptedHost.start();
    await host.request("key", ANDROID);
    await host.time.advance(60_000);
    const [device] = host.records("devices");
    expect([device.state, host.record("attempts", "key").state]).toEqual(["claiming", "pending"]);
    expect((await host.claim({ ...device, fence: device.fence + 1 })).value.accepted).toBe(false);
    expect([(await host.claim(device)).value.accepted, (await host.claim(device)).value.accepted]).toEqual([
      true,
      true,
    ]);
    expect((await host.outcome("key")).state).toBe("granted");
    expect(operationsOn(host, device.id)).toEqual(["create", "boot", "validate"]);
  });

  test("a conflicting claim prevents publication of that identity", async () => {
    const host = await ScriptedHost.start();
    await host.request("key", ANDROID);
    await host.time.advance(10_000);
    const [contested] = host.records("devices");
    await host.claim(contested, "another daemon");
    expect((await host.outcome("key")).deviceId).not.toBe(contested.id);
  });

  test("a reusable identity is reset, and claimed and validated again for its next lease", async () => {
    const host = await ScriptedHost.start({ capacity: { running: 1 } });
    const { deviceId } = await host.acquire("first", ANDROID);
    await host.release("first");
    await host.run(10_000);
    expect((await host.acquire("second", ANDROID)).deviceId).toBe(deviceId);
    expect(operationsOn(host, deviceId).slice(3)).toEqual(["reset", "boot", "validate", "validate"]);
    expect(host.record("devices", deviceId).fence).toBe(3);
  });
});

describe("continuity", () => {
  const withhold = (host, deviceId) => host.ask("withhold", { deviceId, reason: "boot-recovery" });
  const prove = (host, deviceId) => host.ask("reinstate", { deviceId, evidenceFrom: host.time.now() });

  test("a withheld device is never granted, and one that has been used is reset even when it is proven", async () => {
    const host = await ScriptedHost.start({ capacity: { running: 1 } });
    const { deviceId } = await host.acquire("first", ANDROID);
    await withhold(host, deviceId);
    await host.release("first");
    await host.restart();
    await host.run(60_000, 1000);
    expect([host.states(), (await host.acquire("refused", ANDROID)).refusal.reason]).toEqual([
      ["quarantined"],
      "simulator_capacity",
    ]);

    await prove(host, deviceId);
    expect((await host.acquire("second", ANDROID)).deviceId).toBe(deviceId);
    expect(operationsOn(host, deviceId)).toContain("reset");
  });

  test("a warm device comes back as it was, but only on evidence from after it was withheld", async () => {
    const host = await ScriptedHost.start({ capacity: { running: 2 }, warm: warmPhones(1) });
    await host.runUntil(() => host.states().join() === "ready", 60_000);
    const [{ id: deviceId }] = host.records("devices");
    await withhold(host, deviceId);

    await expect(host.ask("reinstate", { deviceId, evidenceFrom: host.time.now() - 1 })).rejects.toMatchObject({
      reason: "stale_evidence",
    });
    await prove(host, deviceId);
    expect((await host.acquire("key")).deviceId).toBe(deviceId);
  });

  test("a replacement is refused while the device is leased or the host drains, and takes no second slot", async () => {
    const host = await ScriptedHost.start({ capacity: { running: 1 } });
    const { deviceId } = await host.acquire("key");
    await withhold(host, deviceId);
    await expect(host.ask("replace", { deviceId })).rejects.toMatchObject({ reason: "device_busy" });
    await host.release("key");

    const { id: successor } = await host.ask("replace", { deviceId });
    await host.run(60_000, 1000);
    expect([host.states(), (await host.ask("replace", { deviceId })).id]).toEqual([["quarantined"], successor]);

    await host.ask("prepareMaintenance", { epoch: 1 });
    await expect(host.ask("replace", { deviceId: successor })).rejects.toMatchObject({
      message: expect.stringContaining("in maintenance"),
    });
    await host.run(60_000, 1000);
    expect(host.machine.ours()).toEqual([]);
  });

  test("a device that an update has frozen is neither judged dead nor removed until the freeze ends", async () => {
    const host = await ScriptedHost.start();
    const [dying, released] = [await host.acquire("dying"), await host.acquire("released")];
    await host.ask("holdDevices", { deviceIds: [dying.deviceId, released.deviceId] });
    Object.assign(host.machine.devices.get(dying.deviceId), { running: false, died: true });
    await host.release("released");
    await host.restart();
    await host.run(120_000, 1000);
    expect([host.record("attempts", "dying").state, host.machine.ours().length]).toEqual(["granted", 2]);

    await host.ask("holdDevices", { deviceIds: [] });
    await host.run(120_000, 1000);
    expect(host.machine.ours()).toEqual([]);
  });
});

describe("maintenance", () => {
  test("an epoch drains, holds across a restart, and completes only once warm devices are claimed", async () => {
    const host = await ScriptedHost.start(
      { warm: warmPhones(1, "android") },
      (machine) => (machine.script.remove = 2000),
    );
    await host.acquire("key");
    expect(await host.ask("prepareMaintenance", { epoch: 1 })).toEqual({ epoch: 1, phase: "draining" });
    await expect(host.ask("resumeMaintenance", { epoch: 1 })).rejects.toMatchObject({ reason: "not_drained" });
    await host.run(15_000);
    await host.restart();
    await host.run(60_000, 1000);
    expect(await host.ask("prepareMaintenance", { epoch: 1 })).toEqual({ epoch: 1, phase: "drained" });
    expect([host.record("attempts", "key").endReason, host.machine.ours()]).toEqual(["maintenance", []]);
    expect((await host.acquire("during")).refusal).toMatchObject({
      reason: "service_restarting",
      retryAfterMs: expect.any(Number),
    });

    await host.ask("resumeMaintenance", { epoch: 1 });
    await host.time.advance(30_000);
    expect([host.epochPhase(), host.states()]).toEqual(["resuming", ["claiming"]]);
    await host.run(2000);
    expect(await host.ask("resumeMaintenance", { epoch: 1 })).toEqual({ epoch: 1, phase: "complete" });
    expect((await host.acquire("after")).state).toBe("granted");
  });

  test("resume waits for the first pressure reading before it calls the pool full", async () => {
    const host = await ScriptedHost.start({ warm: warmPhones(1) });
    await host.ask("prepareMaintenance", { epoch: 1 });
    await host.run(15_000);
    host.machine.script.sample = 1500;
    await host.restart();
    await host.ask("resumeMaintenance", { epoch: 1 });
    await host.runUntil(() => !host.epochPhase(), 30_000);
    expect(host.states()).toEqual(["ready"]);
  });

  test("stale and different epochs change nothing", async () => {
    const host = await ScriptedHost.start();
    await host.ask("prepareMaintenance", { epoch: 5 });
    await host.run(1000);
    for (const method of ["prepareMaintenance", "resumeMaintenance"]) {
      for (const epoch of [4, 6])
        await expect(host.ask(method, { epoch })).rejects.toMatchObject({ reason: "wrong_epoch" });
    }
    await host.ask("resumeMaintenance", { epoch: 5 });
    await host.acquire("key");
    expect((await host.ask("prepareMaintenance", { epoch: 5 })).phase).toBe("complete");
    await expect(host.ask("prepareMaintenance", { epoch: 4 })).rejects.toMatchObject({ reason: "wrong_epoch" });
    expect(host.record("attempts", "key").state).toBe("granted");
  });
});
