import { mkdtempSync, readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { endOf } from "../../src/contract/allocator-records.ts";
import { BootFailed } from "../../src/drivers/driver.ts";
import { watchBoot } from "../../src/drivers/progress.ts";
import { BootLogFolder } from "../../src/home/boot-logs.ts";
import { Home } from "../../src/home/paths.ts";
import { poll } from "../../src/system/async/clock.ts";
import { ScriptedHost } from "./scripted-host.ts";

const coldness = (host) =>
  host.machine.calls.filter(({ operation }) => operation === "boot").map(({ cold }) => Boolean(cold));

describe("a boot that fails", () => {
  const stalling = (settings) => ScriptedHost.start(settings, (machine) => (machine.script.boot = "stall"));
  const healAfterOneTry = async (host) => {
    await host.runUntil(() => coldness(host).length > 0, 20_000, 10);
    host.machine.script = {};
  };

  test("is tried once more from cold in the same slot, and the next use of that device is not cold", async () => {
    const host = await stalling({ capacity: { running: 1 } });
    await host.request("key", { platform: "android" });
    await healAfterOneTry(host);
    expect((await host.outcome("key")).state).toBe("granted");
    await host.release("key");
    await host.run(10_000);
    expect(coldness(host)).toEqual([false, true, false]);
  });

  test("is tried once more from cold for a warm device too", async () => {
    const host = await stalling({ warm: [{ platform: "ios", deviceType: "Phone", count: 1 }] });
    await healAfterOneTry(host);
    await host.run(20_000);
    expect([coldness(host), host.states()]).toEqual([[false, true], ["ready"]]);
  });

  test("twice is refused with the tool's cause and its log, and the load is not blamed", async () => {
    const host = await stalling();
    const { refusal, deviceId } = await host.acquire("key");
    expect(refusal).toEqual({
      reason: "provisioning_failed",
      message: "The device did not start: its boot made no progress",
      hint: expect.stringContaining(`logs/boots/${deviceId}.log`),
    });
    await host.run(10_000);
    expect([coldness(host), host.machine.ours()]).toEqual([[false, true], []]);
  });

  test("is given up once it reaches no new stage, however long the earlier ones took", async () => {
    vi.useFakeTimers();
    onTestFinished(() => vi.useRealTimers());
    const began = Date.now();
    const watch = { stallMs: 60_000, evidence: () => ({ log: "all of it", cause: "no GPU" }) };
    // The stages last 50 s each, and then repeat.
    const failure = watchBoot(watch, new AbortController().signal, (reached, signal) =>
      poll(signal, 1000, async () => reached(`in stage ${Math.floor((Date.now() - began) / 50_000) % 3}`)),
    ).catch((error) => ({ error, afterSeconds: Math.round((Date.now() - began) / 1000) }));
    await vi.advanceTimersByTimeAsync(900_000);
    const { error, afterSeconds } = await failure;
    expect(error).toBeInstanceOf(BootFailed);
    expect([afterSeconds, error.log, error.message]).toEqual([
      160,
      "all of it",
      expect.stringMatching(/stage 2: no GPU/),
    ]);
  });
});

describe("the logs of failed boots", () => {
  function folder() {
    const home = new Home(mkdtempSync(join(tmpdir(), "simhost test ")));
    onTestFinished(() => rmSync(home.root, { recursive: true }));
    return { home, logs: new BootLogFolder({ home, log: { warn: () => {} } }) };
  }

  test("are bounded in count and size, and keep their beginning and end", () => {
    const { home, logs } = folder();
    for (let count = 0; count < 22; count++) logs.keep(`android-${count}`, "short");
    const file = home.path(logs.keep("android-last", `first${"x".repeat(2 ** 22)}last`));
    expect(readdirSync(home.bootLogs)).toHaveLength(20);
    expect(statSync(file).size).toBeLessThan(2 ** 19);
    expect(readFileSync(file, "utf8")).toMatch(/^first.*last$/);
  });

  test("are quoted to users without the host's paths", () => {
    const { home, logs } = folder();
    const said = `No ${home.root}/a.avd, '/opt/ada/sdk/kernel', /dev/kvm or /data/local/tmp. See https://example.com/a/b`;
    expect(logs.hidePaths(said)).toBe(
      "No <host>/a.avd, '<host>/kernel', /dev/kvm or /data/local/tmp. See https://example.com/a/b",
    );
  });
});

test("a leased device may be offline for a while, again and again, and then its lease ends with that reason", async () => {
  const host = await ScriptedHost.start({ health: { offlineSeconds: 30 } });
  const device = host.machine.devices.get((await host.acquire("key")).deviceId);
  for (const offline of [true, false, true, false]) {
    device.offline = offline;
    await host.run(20_000);
  }
  expect(host.record("attempts", "key").state).toBe("granted");
  Object.assign(device, { offline: true, died: true });
  await host.run(45_000);
  expect([endOf(host.record("attempts", "key")), host.states()]).toEqual(["device_offline", []]);
});
