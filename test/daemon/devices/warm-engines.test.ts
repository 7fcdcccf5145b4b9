import { setImmediate as settled } from "node:timers/promises";
import { expect, test } from "vitest";
import { WarmEngines } from "../../../src/daemon/devices/warm-engines.ts";
import { systemClock } from "../../../src/system/async/clock.ts";

const access = { platform: "web", id: "web-1", cdpUrl: "ws://127.0.0.1:1/a" };

async function warmDevice(start = async () => {}, rehearse = async () => {}) {
  const stopped = [];
  const engines = { start, rehearse: async () => {}, warmUp: async () => {}, stop: async (id) => stopped.push(id) };
  const processes = { rehearse };
  const warm = new WarmEngines({
    engines,
    processes,
    clock: systemClock,
    log: { warn: () => {} },
    newId: () => "engine-1",
  });
  warm.start("web-1", access);
  await settled();
  return { warm, stopped };
}

test("an engine that did not start is not handed to a lease as usable", async () => {
  const { warm } = await warmDevice(() => Promise.reject(new Error("it exited as it started")));
  expect(warm.handOverIfUp("web-1", access, () => {})).toBe(false);
  const lease = { deviceId: "web-1", engineId: warm.engineIdFor("web-1") };
  expect(await warm.handOver(lease, access, new AbortController().signal)).toBe(false);
});

test("a device is not handed over while it rehearses, and is once its rehearsal has failed", async () => {
  const rehearsal = Promise.withResolvers();
  const { warm } = await warmDevice(undefined, () => rehearsal.promise);
  expect(warm.handOverIfUp("web-1", access, () => {})).toBe(false);
  rehearsal.reject(new Error("the browser did not fetch"));
  await expect.poll(() => warm.handOverIfUp("web-1", access, () => {})).toBe(true);
});

test("an engine that reaches the device by an earlier address is not handed over", async () => {
  const { warm } = await warmDevice();
  expect(warm.handOverIfUp("web-1", { ...access, cdpUrl: "ws://127.0.0.1:2/b" }, () => {})).toBe(false);
  expect(warm.handOverIfUp("web-1", access, () => {})).toBe(true);
});

test("an engine is still stopped with its device if the lease failed to record it, and never once it has", async () => {
  const [failed, recorded] = [await warmDevice(), await warmDevice()];
  const failToWrite = () => {
    throw new Error("the disk is full");
  };
  expect(() => failed.warm.handOverIfUp("web-1", access, failToWrite)).toThrow("the disk is full");
  recorded.warm.handOverIfUp("web-1", access, () => {});
  await Promise.all([failed.warm.stopAll(), recorded.warm.stopAll()]);
  expect([failed.stopped, recorded.stopped]).toEqual([["engine-1"], []]);
});
