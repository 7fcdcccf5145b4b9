import { expect, test } from "vitest";
import { CUT_OFF_GRACE_MS } from "../../../src/contract/fleet.ts";
import { ALICE, ScriptedDaemon } from "../../simulation/scripted-daemon.ts";

const OF_FLEET = { tenantId: "team", userId: "fleet:alice", credentialId: "fleet:alice-0", placement: 1 };
const TTL_MS = 30_000;

async function joinedHost(terms = {}) {
  const host = await ScriptedDaemon.start();
  await host.request("noteMembership", { state: "joined" });
  const { lease } = await host.acquire({ ttlMs: 3 * TTL_MS, ...terms }, OF_FLEET);
  const hear = (isAfterBreak = false) => host.request("noteGatewayHeard", { heard: { agoMs: 0, isAfterBreak } });
  await hear(true);
  const { ttlMs } = await host.request("renew", { principal: OF_FLEET, leaseId: lease.id });
  const stayLinked = async (ms) => {
    for (let passed = 0; passed < ms; passed += 5000) await host.run(4900).then(() => hear());
  };
  const endOf = async ({ id } = lease) =>
    (await host.request("lease", { principal: ALICE, leaseId: id })).ended?.reason;
  return { host, ttlMs, hear, stayLinked, endOf };
}

test.each([false, true])("the idle limit stands still while the host is cut off (tethered: %s)", async (tethered) => {
  const { host, ttlMs, hear, stayLinked, endOf } = await joinedHost({ tethered });
  await host.run(CUT_OFF_GRACE_MS - 10_000);
  await hear();
  await stayLinked(ttlMs - 10_000);
  expect(await endOf()).toBeUndefined();
  await stayLinked(15_000);
  expect(await endOf()).toBe("expired");
});

test("after two minutes the idle limit runs again, and a restart of the daemon adds no time", async () => {
  const { host, ttlMs, endOf } = await joinedHost();
  const { lease: own } = await host.acquire({ ttlMs: TTL_MS });
  await host.run(100_000);
  expect(await endOf(own)).toBe("expired");
  host.crashAtPoint(0);
  await host.acquire({ lane: "other", attemptKey: "other" });
  expect(host.hasCrashed).toBe(true);
  expect(await endOf()).toBeUndefined();
  await host.run(CUT_OFF_GRACE_MS + ttlMs - 100_000);
  expect(await endOf()).toBe("expired");
});

test("a lease that is past its limit asks for a ping, and ends when that is answered", async () => {
  const { host, hear, endOf } = await joinedHost({ ttlMs: 2000 });
  await host.run(3000);
  expect(await host.request("noteGatewayHeard", {})).toEqual({ wantsNews: true });
  await hear();
  expect(await endOf()).toBe("expired");
});
