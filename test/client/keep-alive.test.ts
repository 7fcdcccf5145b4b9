import { expect, test } from "vitest";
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
