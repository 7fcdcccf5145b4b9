import { expect, test } from "vitest";
import { readManifest } from "../../src/home/release.ts";
import { processesNaming, succeeded } from "../support/commands.ts";
import { Crashes } from "../support/crashes.ts";
import { TestHost } from "../support/host.ts";
import { offlineNpm, Packer } from "../support/releases.ts";
import { LOCAL_PAGES, startSite } from "../support/site.ts";
import { PIXEL_SHAPE } from "../support/user.ts";
import { subjectsWith, withUsers } from "./subjects.ts";

// The supervisor's two procedures, with a lease on every platform.

const packer = new Packer();
const subjects = subjectsWith((await startSite()).url);
const acquireAll = (user) =>
  Promise.all(subjects.map(async ({ shape, platform }) => (await user.acquire({ shape, lane: platform })).lease));

test("paired-version rollback @slow", async () => {
  const { host, alice } = await withUsers(offlineNpm(TestHost.withStandIns(LOCAL_PAGES)));
  const leases = await acquireAll(alice);
  for (const { platform, target } of subjects) await alice.command(platform, "open", [target]);
  const fired = await host.user("fired");
  await succeeded(host.cli("update", "--to", packer.pack("9.0.0")));
  await host.cli("tokens", "revoke", fired.credentialId);

  const { evidence } = (await succeeded(host.cli("rollback", "--json"))).json;
  expect(evidence.map(({ after, result }) => [after.platform, result.verdict]).sort()).toEqual(
    ["android", "ios", "web"].map((platform) => [platform, "same-device-continuity"]),
  );

  const { release, processes } = await host.json("status");
  expect(release.version).toBe(readManifest().version);
  expect(processesNaming(`${release.root}/dist/programs/`).map(({ pid }) => pid)).toEqual(
    expect.arrayContaining(Object.values(processes).map(({ pid }) => pid)),
  );
  expect(await acquireAll(alice)).toMatchObject(leases.map(({ id, device }) => ({ id, device })));
  for (const { platform, screen } of subjects) expect(await alice.pageText(platform)).toContain(screen);
  expect((await fired.http("GET", "/v1/me")).status).toBe(401);
});

// supervisor/maintenance-crashes.test.ts has the supervisor die at every step.
test("maintenance death/restart @slow", async () => {
  const host = TestHost.withStandIns();
  const crashes = new Crashes(host);
  const { alice, allocator } = await withUsers(host);
  const leases = await acquireAll(alice);
  await host.set({
    "maintenance.graceSeconds": 0,
    "maintenance.steps": ["drain", "sweep", "restart", "doctor"],
    warm: [{ ...subjects[1].shape, count: 1 }],
  });
  const expectClosed = async () =>
    expect(await alice.http("POST", "/v1/leases", { shape: PIXEL_SHAPE })).toMatchObject({
      status: 503,
      body: { reason: "service_restarting", retryAfterMs: expect.any(Number) },
    });
  crashes.arm(["after drain-commands", "after restart"]);

  expect((await host.cli("maintenance", "run")).code).toBe(1);
  await crashes.at("after drain-commands");
  await expectClosed();
  expect([(await allocator.call("status", {})).maintenance, (await alice.leases()).length]).toEqual([null, 3]);
  expect((await alice.command("web", "snapshot")).error.data).toMatchObject({
    retriable: true,
    details: { reason: "service_restarting" },
  });
  expect((await alice.http("POST", `/v1/leases/${leases[0].id}/renew`)).status).toBe(503);

  void host.cli("maintenance", "resume");
  await crashes.at("after restart");
  await expectClosed();
  const { maintenance, devices } = await allocator.call("status", {});
  expect([maintenance, devices, host.remains()]).toEqual([{ epoch: 1, phase: "drained" }, [], []]);

  await crashes.restart();
  await expect
    .poll(async () => (await host.json("maintenance", "status")).latest)
    .toMatchObject({ epoch: 1, todo: [], report: { problems: [] } });
  expect((await alice.status()).devices).toMatchObject([{ state: "warm", shape: { platform: "android" } }]);
  expect((await alice.acquire({ lane: "web" })).reason).toBe("maintenance");
  expect((await alice.acquire({ lane: "web" })).outcome).toBe("acquired");
});
