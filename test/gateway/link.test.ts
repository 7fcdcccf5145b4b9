import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { gunzipSync } from "node:zlib";
import { describe, expect, test } from "vitest";
import { Simhost } from "../../src/client/simhost.ts";
import { decodeInvitation } from "../../src/contract/tokens.ts";
import { freePort } from "../../src/drivers/android/ports.ts";
import { readMembership } from "../../src/home/membership.ts";
import { Home } from "../../src/home/paths.ts";
import { writeJsonFile } from "../../src/system/fs/files.ts";
import { officeCertificate } from "../support/far-user.ts";
import { TestGateway } from "../support/gateway.ts";
import { NGINX, startNginx } from "../support/nginx.ts";
import { startProxy } from "../support/proxy.ts";
import { PIXEL, PIXEL_SHAPE } from "../support/user.ts";

const invite = async (gateway, name = "mini") => (await gateway.ask("inviteHost", { name })).invitation;
const stateOf = async (host) => (await host.askFrontend("fleet"))?.state;

test("a fleet's user is apart from the host's own, and removing the host ends only the fleet's leases", async () => {
  const gateway = await TestGateway.start({ hosts: [{ "leases.limits": [{ users: "fleet:bob", maxLeases: 0 }] }] });
  const [host] = gateway.hosts;
  const [alice, bob, local] = [await gateway.user("alice"), await gateway.user("bob"), await host.user("alice")];
  const { lease } = await alice.acquire({ lane: "work", on: "Host-1" });
  const { lease: own } = await local.acquire({ lane: "work" });
  expect(lease).toMatchObject({ ownerUserId: "alice", host: "host-1" });
  expect((await local.lease(lease.id)).ownerUserId).toBe("fleet:alice");
  expect((await bob.http("DELETE", `/v1/leases/${lease.id}`)).body.message).toMatch(/belongs to alice\./);
  expect((await bob.acquire()).outcome).not.toBe("acquired");
  expect(await local.acquire({ on: "host-1" })).toMatchObject({ reason: "invalid_request" });

  await gateway.ask("drainHost", { name: "host-1", isDraining: true });
  expect((await gateway.ask("listHosts")).hosts).toMatchObject([{ name: "host-1", state: "draining", leases: 1 }]);
  await gateway.ask("removeHost", { name: "host-1" });
  expect((await alice.lease(lease.id)).ended.reason).toBe("host_removed");
  await expect.poll(async () => (await local.lease(lease.id)).ended?.reason).toBe("host_removed");
  expect((await local.lease(own.id)).state).toBe("active");
  expect(await stateOf(host)).toBe("removed");
});

describe("@slow", () => {
  test("join starts a stopped host, is safe to repeat, and keeps its credential out of reports and backups", async () => {
    const gateway = await TestGateway.start();
    const [host, other] = [gateway.newHost(), gateway.newHost()];
    const { invitation } = await gateway.json("gateway", "hosts", "invite", " Mini ");
    expect((await host.json("login", invitation)).reason).toBe("invalid_request");
    expect(await host.json("join", invitation)).toMatchObject({ name: "mini", state: "linked" });
    expect((await host.json("join", await invite(gateway, "second"))).reason).toBe("already_joined");
    expect((await other.json("join", invitation)).message).toMatch(/has been used/);
    expect((await host.cli("status")).stdout).toMatch(/Fleet: +mini, linked/);

    // This is what a host has recorded if the gateway's answer never came.
    const home = new Home(host.home);
    const { hostId: _hostId, ...before } = readMembership(home);
    writeJsonFile(home.membership, { ...before, state: "joining" });
    await host.kill("frontend");
    expect(await stateOf(host)).toBe("joining");
    expect((await host.json("join", invitation)).state).toBe("linked");

    const [report, backup] = [join(host.scratch, "report.json"), join(host.scratch, "backup")];
    await Promise.all([host.cli("doctor", "--report", report), host.cli("backup", backup)]);
    expect(readFileSync(report, "utf8")).toContain('"Fleet"');
    for (const text of [readFileSync(report, "utf8"), String(gunzipSync(readFileSync(backup)))])
      expect(text).not.toContain(before.credential);

    expect(await host.json("leave")).toMatchObject({ left: true, warnings: [] });
    expect(existsSync(home.membership)).toBe(false);
    expect(await gateway.json("gateway", "hosts", "list")).toMatchObject({ hosts: [], invited: [{ name: "second" }] });
  });

  test("the SDK's lease outlives a cut-off that is longer than its idle limit", async () => {
    const gateway = await TestGateway.start({ hosts: 1 });
    const [[host], alice] = [gateway.hosts, await gateway.user("alice")];
    const [local, { url, caFile }] = [await host.user("local"), gateway];
    const simhost = new Simhost({ url, caFile, token: alice.token, home: alice.dir });
    await using device = await simhost.acquire(PIXEL_SHAPE, { ttlMs: 4000, on: "host-1" });
    await gateway.kill();
    await expect.poll(() => stateOf(host)).toBe("cut_off");
    const { expiresAt } = await local.lease(device.lease.id);
    await expect.poll(() => Date.now() > Date.parse(expiresAt) + 2000).toBe(true);
    await gateway.start();
    await gateway.untilLinked(host);
    expect((await simhost.renew(device.lease.id)).state).toBe("active");
    expect(device.lost.aborted).toBe(false);
    expect((await alice.cli("acquire", ...PIXEL, "--on", "host-1")).stdout).toContain("on host-1");
  });

  test("a host links to each replica, and hears of its removal when it is back", async () => {
    const gateway = await TestGateway.start({ hosts: 1, replicas: 2 });
    const [[host], [, second]] = [gateway.hosts, gateway.replicas];
    await gateway.kill();
    await expect.poll(async () => (await host.askFrontend("fleet")).linked).toBe(1);
    await gateway.start();
    await gateway.untilLinked(host);
    await host.cli("stop");
    await second.ask("removeHost", { name: host.name });
    await host.start();
    await expect.poll(() => stateOf(host)).toBe("removed");
  });

  test("the link goes through HTTPS_PROXY", async () => {
    const [proxy, port] = [await startProxy(), await freePort(0)];
    const settings = { listen: `127.0.0.1:${port}`, publicUrl: `https://fleet.invalid:${port}` };
    const gateway = await TestGateway.start({ settings });
    const host = gateway.newHost();
    Object.assign(host.env, { HTTPS_PROXY: proxy.url, https_proxy: proxy.url });
    expect(await host.json("join", await invite(gateway))).toMatchObject({ state: "linked" });
    expect(proxy.asked).toContain(`fleet.invalid:${port}`);
  });

  test.skipIf(!NGINX)("the link goes through nginx", async () => {
    const [gateway, port] = [TestGateway.forTest(), await freePort(0)];
    const [certificate, publicUrl] = [officeCertificate(gateway.scratch), `https://localhost:${port}`];
    const settings = { publicUrl, trustedProxies: ["127.0.0.1"], "tls.proxyCaFile": certificate.caFile };
    await gateway.startFleet({ settings });
    await startNginx(gateway, port, certificate);
    const invitation = await invite(gateway);
    expect(decodeInvitation(invitation).url).toBe(publicUrl);
    expect(await gateway.newHost().json("join", invitation)).toMatchObject({ state: "linked" });
    expect((await (await gateway.user("alice")).acquire()).outcome).toBe("acquired");
  });
});
