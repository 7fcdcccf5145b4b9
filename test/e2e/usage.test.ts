import { expect, test } from "vitest";
import { InstantHost } from "../support/host.ts";

test("usage tells everyone who held a device and for how long, and who was refused one @slow", async () => {
  const host = await InstantHost.start({ "capacity.running": 1 });
  const [alice, bob] = [await host.user("alice"), await host.user("bob")];
  const report = async (query) => (await bob.http("GET", `/v1/usage/report?${query}`)).body;
  const { lease } = await alice.acquire();
  expect((await bob.acquire()).outcome).toBe("waiting");
  await expect.poll(() => Date.now() - Date.parse(lease.createdAt)).toBeGreaterThan(2000);
  await alice.http("DELETE", `/v1/leases/${lease.id}`);

  expect((await alice.json("usage", "--by", "user")).rows).toMatchObject([
    { key: "alice", leases: 1, refusals: 0, deviceSeconds: expect.toSatisfy((seconds) => seconds > 0) },
    { key: "bob", leases: 0, refusals: 1, deviceSeconds: 0 },
  ]);
  expect(await report("by=shape")).toMatchObject({
    rows: [{ key: expect.stringContaining("Pixel 8") }],
    total: { leases: 1, refusals: 1 },
  });
});
