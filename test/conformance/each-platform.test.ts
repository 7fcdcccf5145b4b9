import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, describe, expect, test } from "vitest";
import { connectFrontend } from "../../src/frontend/client.ts";
import { readInstallId } from "../../src/home/config-file.ts";
import { Home } from "../../src/home/paths.ts";
import { writePrivateFile } from "../../src/system/fs/files.ts";
import { TestHost } from "../support/host.ts";
import { LOCAL_PAGES, startSite } from "../support/site.ts";
import { reasonOf, subjectsWith, withUsers } from "./subjects.ts";

// The life of a lease on each platform, with its real driver and engine. A platform's cases run in order on one lane.

const subjects = subjectsWith((await startSite()).url);
const unstarted = new TestHost().useStandIns(LOCAL_PAGES);
afterAll(() => unstarted.dispose());
const { host, alice, bob, allocator } = await withUsers(unstarted);
const home = new Home(host.home);

describe.each(subjects)("$platform", ({ platform, shape, root, target, screen, kill }) => {
  const lane = `main-${platform}`;
  const existing = async () => (await alice.acquire({ shape, lane })).lease;
  const limit = (count) => host.set({ [`capacity.${platform}.managed`]: count });
  const devices = async () => (await alice.status()).devices.filter((device) => device.shape.platform === platform);
  const claims = () => host.records("daemon", "claims").filter(({ access }) => access.platform === platform);

  const send = async (command, ...positionals) => {
    await existing();
    const reply = await alice.command(lane, command, positionals);
    expect(reply).toMatchObject({ result: { ok: true } });
    return reply;
  };

  test("acquire", async () => {
    const lease = await existing();

    const [record] = host.records("daemon", "leases");
    const { credentialId } = alice;
    expect(record).toMatchObject({
      id: lease.id,
      ownerUserId: "alice",
      createdByCredentialId: credentialId,
      controlCredentialId: credentialId,
    });
    expect(await devices()).toMatchObject([{ id: lease.device.id, state: "leased", leaseId: lease.id }]);
    expect(claims()).toMatchObject([
      { deviceId: record.deviceId, claimedAt: expect.toSatisfy((at) => at <= record.acquiredAt) },
    ]);
  });

  test("open", () => send("open", target));

  test("automation", async () => {
    expect(JSON.stringify(await send("snapshot"))).toContain(screen);
  });

  test("viewing", async () => {
    const { id, lastActiveAt } = await existing();
    const [{ name }] = await devices();
    const picture = Buffer.concat(await (await bob.open("GET", `/v1/devices/${name}/screen`)).toArray());
    expect([picture.toString("latin1", 0, 4), (await alice.lease(id)).lastActiveAt]).toEqual(["\x89PNG", lastActiveAt]);
  });

  test("restart", async () => {
    const { id, device } = await existing();
    const engine = host.enginePid(id);
    await Promise.all([host.kill("daemon"), host.kill("allocator")]);

    await send("snapshot");
    expect([await existing(), host.enginePid(id)]).toMatchObject([{ id, device }, engine]);

    // A new engine is bound to the app that the session had open.
    await host.killEngine(id);
    await send("snapshot");
    if (platform === "android") expect(host.tools.calls(/^guest .*am start.*com\.android\.settings/)).toHaveLength(2);
    if (platform === "ios") expect(host.tools.calls(/ launch .*com\.apple\.Preferences/)).toHaveLength(2);
  });

  test("close", async () => {
    const { id } = await existing();
    await send("close");
    expect((await alice.lease(id)).state).toBe("active");
    await send("open", target);
  });

  test("contention from an allocator-aware daemon", async () => {
    const lease = await existing();
    await limit(1);
    const ask = (key, asked) =>
      allocator.call("acquire", { key: `${key}-${platform}`, lane: "rival", shape: asked, ttlMs: 60_000 });

    expect((await ask("by-shape", shape)).refusal).toMatchObject({ reason: "simulator_capacity", holders: [lease.id] });
    expect((await ask("by-name", { platform, udid: lease.device.id })).refusal.reason).toBe("managed_identity");
  });

  // No ordinary daemon can address one of our browsers.
  test.skipIf(platform === "web")("contention from an ordinary agent-device daemon", async () => {
    const { device } = await existing();
    const listed = await host.ordinaryDaemon("device", "status", "--json");
    expect(JSON.stringify(listed.json)).toContain(device.id);
    const selector = platform === "ios" ? "--udid" : "--serial";
    const opened = await host.ordinaryDaemon("open", target, "--platform", platform, selector, device.id, "--json");
    expect(opened.json.error.code).toBe("DEVICE_IN_USE");
  });

  // A browser is never downloaded at all.
  test.skipIf(platform === "web")("unauthorized downloads", async () => {
    const osVersion = { ios: "26.0", android: "35" }[platform];
    const asking = allocator.call("prepare", { platform, osVersion, acceptLicenses: true });

    await expect(asking).rejects.toMatchObject({ reason: "forbidden" });
    expect((await bob.acquire({ shape: { ...shape, osVersion } })).reason).toBe("preparation_required");
    expect(host.tools.calls(/-downloadPlatform|--install/)).toEqual([]);
  });

  test("allocation cancellation and supersession @slow", async () => {
    const before = await existing();
    // A browser has no engine before its first command.
    await send("capabilities");
    await limit(1);
    const ask = (key, more) => allocator.call("acquire", { key, lane: `alice/${lane}`, shape, ttlMs: 60_000, ...more });
    await expect(ask(`stale-${platform}`, { supersedes: 7 })).rejects.toMatchObject({ reason: "stale_generation" });
    await allocator.call("release", { key: `early-${platform}`, lane: `alice/${lane}` });
    expect((await ask(`early-${platform}`)).endReason).toBe("cancelled");

    // The engine cannot finish stopping, so the lane asks again while the old binding is still being torn down.
    const engine = host.enginePid(before.id);
    process.kill(engine, "SIGSTOP");
    // A browser's engine is killed outright, unless it has a recording to finish.
    if (platform === "web")
      writePrivateFile(
        join(home.engines, before.id, "state/sessions/lease/screen-recording.resource.json"),
        '{"lifecycle":"open","descriptor":{"body":{}}}',
      );
    const cancelling = alice.http("POST", "/v1/cancel", { lane });
    await expect.poll(() => alice.leases()).toEqual([]);
    const replacing = existing();
    await expect
      .poll(() => host.records("daemon", "leases"))
      .toMatchObject([{ state: "ending" }, { state: "requested" }]);
    expect((await allocator.call("lookup", { key: before.id })).state).toBe("granted");
    process.kill(engine, "SIGCONT");

    expect([(await replacing).state, (await cancelling).status]).toEqual(["active", 200]);
    expect((await allocator.call("lookup", { key: before.id })).endReason).toBe("superseded");
  });

  test("same-requester healing @slow", async () => {
    const dead = await existing();
    await limit(1);
    kill(host, (await devices())[0]);
    await host.set({ "health.intervalSeconds": 0.2 });
    await expect.poll(async () => (await alice.lease(dead.id)).ended?.reason).toBe("device_died");
    await host.set({ "health.intervalSeconds": 30 });

    expect(await alice.acquire({ shape, lane })).toMatchObject({ outcome: "rejected", reason: "device_died" });
    const healed = await existing();
    expect([await devices(), host.enginePid(dead.id)]).toMatchObject([[{ leaseId: healed.id }], undefined]);
  });

  test("release", async () => {
    const { id } = await existing();
    expect((await alice.http("DELETE", `/v1/leases/${id}`)).body.ended.reason).toBe("released");

    expect(host.enginePid(id)).toBeUndefined();
    // An emulator is reset and stays claimed. The others go, and their claims with them.
    const left = platform === "android" ? [{ state: "idle" }] : [];
    await expect.poll(devices).toMatchObject(left);
    await expect.poll(claims).toHaveLength(left.length);
  });

  test.runIf(platform === "android")("Android idle-serial exclusion @slow", async () => {
    const { id, device } = await existing();
    await alice.http("DELETE", `/v1/leases/${id}`);
    await expect.poll(devices).toMatchObject([{ id: device.id, state: "idle" }]);
    await host.kill("daemon");

    const opened = await host.ordinaryDaemon("open", target, "--platform", platform, "--serial", device.id, "--json");
    expect(opened.json.error.code).toBe("DEVICE_IN_USE");
    expect(reasonOf(await bob.command("look", "open", [target], { serial: device.id }))).toBe("managed_identity");
    expect((await bob.command("look", "devices")).result.data.devices).toEqual([]);
  });

  test("cleanup quarantine @slow", async () => {
    const { id } = await existing();
    // After a rotation the new credential controls the lease, and its revocation ends it.
    const { credentialId } = await connectFrontend(home).call("rotateToken", {
      credentialId: (await host.user("alice")).credentialId,
    });
    const marker = join(home.devices, root, ".simhost-root");
    writeFileSync(marker, "another install");
    await connectFrontend(home).call("revokeToken", { credentialId });

    await expect.poll(devices).toMatchObject([{ state: "quarantined" }]);
    const [[quarantined], { capacity }] = [await devices(), await bob.status()];
    expect([(await bob.lease(id)).ended.reason, capacity.platforms[platform].managed.used]).toEqual([
      "authorization_revoked",
      1,
    ]);
    expect(quarantined.problem).toContain(`$SIMHOST_HOME/allocator/devices/${root}`);

    writeFileSync(marker, readInstallId(home.hostConfig));
    await host.cli("quarantine", "retry", quarantined.name);
    await expect.poll(devices).toEqual([]);
  });
});
