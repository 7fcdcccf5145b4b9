import { expect, test, vi } from "vitest";
import { takeDevice } from "../../src/client/device.ts";
import { keepAlive } from "../../src/client/keep-alive.ts";
import { SimhostError } from "../../src/contract/errors.ts";

test("a renewal that meets a full disk is tried again, and only the lease's end is a loss", async () => {
  const reasons = ["disk_low", "released"];
  const lease = { id: "lease-1", ttlMs: 100 };
  const host = {
    renew: () => Promise.reject(new SimhostError(reasons.shift(), "No.")),
    events: () => [{ lease }],
  };
  expect(await keepAlive(host, lease, new AbortController().signal, () => {})).toMatchObject({ reason: "released" });
});

test("a lease is renewed while its tools are still being connected", async () => {
  const [lease, connected] = [{ id: "lease-1", ttlMs: 100, tethered: true }, Promise.withResolvers()];
  const host = {
    acquire: async () => ({ outcome: "acquired", lease }),
    renew: vi.fn(async () => lease),
    release: async () => lease,
    events: () => [],
  };
  const taking = takeDevice(host, { request: { lane: "work" }, attach: () => connected.promise }, {});
  await expect.poll(() => host.renew).toHaveBeenCalledWith(lease.id);
  connected.resolve({ env: {} });
  await (await taking).device.release();
});
