import { describe, expect, test } from "vitest";
import { GIB } from "../simulation/machine.ts";
import { ScriptedHost } from "./scripted-host.ts";

const BY_HAND = { udid: "UDID", name: "My iPhone", holders: [] };
const reasonOf = (attempt) => attempt.refusal?.reason ?? attempt.state;

describe("capacity", () => {
  test.each([
    ["capacity.ios.running", { ios: { running: 1, managed: 5 } }, "granted"],
    ["capacity.ios.managed", { ios: { running: 5, managed: 1 } }, "granted"],
    ["capacity.running", { running: 1 }, "simulator_capacity"],
  ])("%s holds, and is named", async (setting, capacity, onAnotherPlatform) => {
    const host = await ScriptedHost.start({ capacity });
    await host.acquire("holder");
    expect((await host.acquire("ios")).refusal.message).toContain(`(${setting})`);
    expect(reasonOf(await host.acquire("web", { platform: "web" }))).toBe(onAnotherPlatform);
  });

  test("a limit of 0 is no reason to wait", async () => {
    const host = await ScriptedHost.start({ capacity: { ios: { running: 0 } } });
    expect((await host.acquire("key")).refusal).toEqual({
      reason: "simulators_disabled",
      message: expect.any(String),
      hint: expect.any(String),
    });
  });

  test("a device stays charged until its removal is confirmed", async () => {
    const host = await ScriptedHost.start({ capacity: { running: 1 } }, (machine) => (machine.script.remove = 2500));
    await host.acquire("first");
    await host.release("first");
    await host.request("second");
    await host.run(1500);
    expect(host.states()).toEqual(["removing", "planned"]);
    expect((await host.ask("status")).capacity.running).toEqual({ used: 1, limit: 1 });
    expect(reasonOf(await host.outcome("second"))).toBe("granted");
  });

  test("a device booted by hand takes a running slot, and a failed listing keeps that count across a restart", async () => {
    const host = await ScriptedHost.start({ capacity: { running: 1 } }, (machine) =>
      machine.external.ios.push(BY_HAND),
    );
    expect((await host.ask("status")).capacity.platforms.ios).toMatchObject({
      running: { used: 1 },
      managed: { used: 0 },
    });
    host.machine.script.inspect = "fail";
    await host.restart();
    expect((await host.acquire("key", { platform: "web" })).refusal).toMatchObject({
      reason: "simulator_capacity",
      external: [BY_HAND],
    });
    expect((await host.ask("status")).warnings).toContain("Listing ios devices failed: inspect failed");
  });

  test.each(["inspect", "catalog"])("if %s has never answered, nothing is admitted", async (operation) => {
    const host = await ScriptedHost.start({}, (machine) => (machine.script[operation] = "hang"));
    expect(reasonOf(await host.acquire("key"))).toBe("inventory_unavailable");
  });

  test("boots beyond the limit wait their turn", async () => {
    const host = await ScriptedHost.start(
      { capacity: { concurrentBoots: 1 } },
      (machine) => (machine.script.boot = 5000),
    );
    for (const key of ["a", "b", "c"]) await host.request(key);
    await host.run(3000);
    expect(host.states()).toEqual(["booting", "planned", "planned"]);
    expect(reasonOf(await host.outcome("c"))).toBe("granted");
  });
});

describe("disk", () => {
  const FLOOR = { disk: { floorBytes: 5 * GIB } };

  test("a refusal has both numbers and no retry time, and counts creates in flight", async () => {
    const host = await ScriptedHost.start(FLOOR, (machine) =>
      Object.assign(machine, { diskBytes: 6.5 * GIB, script: { create: 5000 } }),
    );
    await host.request("first");
    const { refusal } = await host.acquire("second");
    expect(refusal).toMatchObject({ reason: "disk_low", freeBytes: 6.5 * GIB, neededBytes: 7 * GIB });
    expect(refusal.retryAfterMs).toBeUndefined();
    expect(reasonOf(await host.outcome("first"))).toBe("granted");
  });

  test.each([
    [100 * GIB, "provisioning_failed"],
    [GIB, "disk_low"],
  ])("a boot that fails on a disk of %d bytes is %s", async (diskBytes, reason) => {
    const host = await ScriptedHost.start(FLOOR, (machine) => (machine.script = { create: 5000, boot: "fail" }));
    await host.request("key");
    await host.run(1000);
    host.machine.diskBytes = diskBytes;
    expect(reasonOf(await host.outcome("key"))).toBe(reason);
  });

  test("stale templates and warm devices are given up before a request is", async () => {
    const host = await ScriptedHost.start({ ...FLOOR, warm: [{ platform: "ios", deviceType: "Tablet", count: 1 }] });
    await host.run(10_000);
    Object.assign(host.machine, { diskBytes: 6.5 * GIB, staleTemplateBytes: 0.4 * GIB });
    expect(reasonOf(await host.acquire("key"))).toBe("granted");
    expect([host.states(), host.machine.staleTemplateBytes]).toEqual([["leased"], 0]);
  });

  test("below the floor warm devices go, and leases can still be renewed and released", async () => {
    const host = await ScriptedHost.start({ ...FLOOR, warm: [{ platform: "ios", deviceType: "Tablet", count: 1 }] });
    await host.acquire("key");
    await host.run(10_000);
    host.machine.diskBytes = 3 * GIB;
    await host.run(5000);
    expect(host.states()).toEqual(["leased"]);
    expect((await host.ask("renew", { key: "key", ttlMs: 7_200_000 })).state).toBe("granted");
    expect((await host.release("key")).endReason).toBe("released");
  });
});

describe("pressure", () => {
  const reading = (loadRatio, availableRatio, level = "normal") => ({ loadRatio, memory: { availableRatio, level } });

  test.each([
    ["load", reading(5, 0.8)],
    ["memory", reading(0, 0.09)],
    ["memory", reading(0, 0.8, "critical")],
  ])("%s refuses a new device", async (cause, sample) => {
    const host = await ScriptedHost.start({}, (machine) => (machine.reading = sample));
    expect((await host.acquire("key")).refusal).toMatchObject({
      reason: "pressure",
      retryAfterMs: 5000,
      pressure: { cause },
    });
  });

  test("a probe that hangs refuses too", async () => {
    const host = await ScriptedHost.start({}, (machine) => (machine.script.sample = "hang"));
    expect((await host.acquire("key")).refusal.pressure.cause).toBe("probe_unavailable");
  });

  test("memory pressure clears only after a quiet minute", async () => {
    const host = await ScriptedHost.start({}, (machine) => (machine.reading = reading(0, 0.05)));
    await host.acquire("during");
    host.machine.reading = reading(0, 0.8);
    await host.run(50_000);
    expect(reasonOf(await host.acquire("soon"))).toBe("pressure");
    await host.run(11_000);
    expect(reasonOf(await host.acquire("later"))).toBe("granted");
  });

  test("a warning stops warming, and no more than that", async () => {
    const warm = [{ platform: "ios", deviceType: "Tablet", count: 1 }];
    const host = await ScriptedHost.start({ warm }, (machine) => (machine.reading = reading(0, 0.5, "warn")));
    await host.acquire("key");
    await host.run(20_000);
    expect(host.states()).toEqual(["leased"]);
  });

  test("the load of our own boot does not lock the host, but load that stays does", async () => {
    const host = await ScriptedHost.start();
    await host.acquire("first");
    host.machine.reading = reading(7, 0.8);
    await host.run(2000);
    expect(reasonOf(await host.acquire("second"))).toBe("granted");
    await host.run(180_000, 1000);
    expect(reasonOf(await host.acquire("third"))).toBe("pressure");
  });
});
