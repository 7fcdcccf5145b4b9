import { expect, test } from "vitest";
import { SIMHOST } from "../support/commands.ts";
import { InstantHost } from "../support/host.ts";

const PIXEL = ["--platform", "web", "--device", "Pixel 8"];

test("a run of a group waits its turn, reaches every member, and gives all of them back", async () => {
  const host = await InstantHost.start({ "capacity.running": 3 });
  const [ann, ben] = [await host.user("ann"), await host.user("ben")];
  expect(await ann.json("acquire", ...PIXEL, "--count", "4")).toMatchObject({ reason: "group_too_large" });
  const held = await ann.json("acquire", ...PIXEL, "--count", "2", "--lane", "pair", "--wait", "1m");
  expect(held.leases.map(({ lane }) => lane)).toEqual(["pair#1", "pair#2"]);

  const script = `echo "$SIMHOST_LEASE_IDS"; "$0" "$1" renew "\${SIMHOST_LEASE_IDS#*,}"`;
  const command = ["sh", "-c", script, process.execPath, SIMHOST];
  const run = ben.launch("run", ...PIXEL, "--also", "Web: Desktop", "--wait", "2m", "--", ...command);
  await expect.poll(async () => (await ann.status()).line).toMatchObject([{ ownerUserId: "ben" }]);
  expect(await ann.acquire()).toMatchObject({ outcome: "waiting" });
  expect((await ann.cli("cancel", "--lane", "pair")).stdout).toContain("Every other lease of lane pair");
  expect(await run.finished).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/^lease-\w+,lease-\w+\n/),
    stderr: expect.stringContaining("ahead of you"),
  });
  expect(await ann.status()).toMatchObject({ leases: [], line: [] });
});

test("a user's limits refuse by name, shorten the idle limit, and end a lease at its age @slow", async () => {
  const limit = { users: "agent-*", maxLeases: 1, maxTtlSeconds: 600 };
  const host = await InstantHost.start({ "leases.limits": [limit, { users: "guest", platforms: ["ios"] }] });
  const [agent, guest] = [await host.user("agent-1"), await host.user("guest")];
  const naming = (reason, rule) => ({ reason, message: expect.stringContaining(rule) });
  expect(await guest.acquire()).toMatchObject(naming("limit_exceeded", "platforms for guest"));
  expect(await agent.acquire({ ttlMs: 9e6 })).toMatchObject(naming("limit_exceeded", "maxTtlSeconds"));
  const { lease } = await agent.acquire();
  expect(lease.ttlMs).toBe(600_000);
  expect(await agent.acquire()).toMatchObject(naming("too_many_leases", "maxLeases"));
  const renewal = await agent.http("POST", `/v1/leases/${lease.id}/renew`, { ttlMs: 9e6 });
  expect(renewal.body).toMatchObject(naming("limit_exceeded", "maxTtlSeconds"));

  await host.set({ "leases.limits": [{ users: "*", maxAgeSeconds: 2 }] });
  const { lease: brief } = await guest.acquire();
  await expect.poll(async () => (await guest.lease(brief.id)).ended).toMatchObject(naming("max_age", "maxAgeSeconds"));
  expect((await agent.lease(lease.id)).state).toBe("active");
});
