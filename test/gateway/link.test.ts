import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { connect as connectTls } from "node:tls";
import { gunzipSync } from "node:zlib";
import { describe, expect, onTestFinished, test } from "vitest";
import { Simhost } from "../../src/client/simhost.ts";
import { linkProtocol } from "../../src/contract/link-protocol.ts";
import { decodeInvitation } from "../../src/contract/tokens.ts";
import { readMembership } from "../../src/home/membership.ts";
import { Home } from "../../src/home/paths.ts";
import { dial } from "../../src/link/dial.ts";
import { writeJsonFile } from "../../src/system/fs/files.ts";
import { launch, SIMHOST, succeeded } from "../support/commands.ts";
import { machineOf, officeCertificate } from "../support/far-user.ts";
import { TestGateway } from "../support/gateway.ts";
import { CAN_BALANCE, NGINX, startBalancer, startNginx } from "../support/nginx.ts";
import { ownPort } from "../support/ports.ts";
import { startProxy } from "../support/proxy.ts";
import { PIXEL, PIXEL_SHAPE } from "../support/user.ts";

const invite = async (gateway, name = "mini") => (await gateway.ask("inviteHost", { name })).invitation;
const stateOf = async (host) => (await host.askFrontend("fleet"))?.state;

/** A relay that can lose all that it is sent, as a dead router does. A connection that has lost bytes never recovers. */
async function startNetwork(port, targetPort) {
  const [network, sockets] = [{ isSilent: false }, new Set()];
  const server = createServer((near) => {
    const far = connect(targetPort(), "127.0.0.1");
    let isLost = false;
    const unlessLost = (act) => (data) => {
      isLost ||= network.isSilent;
      if (!isLost) act(data);
    };
    for (const [from, to] of [
      [near, far],
      [far, near],
    ]) {
      sockets.add(from.on("error", () => {}));
      from
        .on(
          "data",
          unlessLost((data) => to.write(data)),
        )
        .on(
          "close",
          unlessLost(() => to.end()),
        );
    }
  });
  await once(server.listen(port, "127.0.0.1"), "listening");
  onTestFinished(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return network;
}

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
  for (const name of ["later-1", "later-2"]) await gateway.ask("inviteHost", { name });
  expect(await gateway.ask("listHosts", { limit: 1 })).toMatchObject({ hosts: [{}], invited: [{}], isCut: true });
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

  test("join reads its invitation from stdin, as it is pasted from a mail", async () => {
    const gateway = await TestGateway.start();
    const host = await gateway.newHost().start();
    const joinWith = (stdin) => launch(SIMHOST, ["join", "--json"], { env: host.env, stdin }).finished;
    expect((await joinWith("")).text).toContain("simhost gateway hosts invite");
    const { stdout } = await gateway.cli("gateway", "hosts", "invite", "mini");
    expect((await joinWith(stdout.replaceAll("\n", "\r\n"))).json).toMatchObject({ name: "mini", state: "linked" });
  });

  test("the handshake takes a host that shares a version with the gateway, and tells any other what to update", async () => {
    const gateway = await TestGateway.start({ hosts: 1 });
    const membership = readMembership(new Home(gateway.hosts[0].home));
    const greet = (min, max) => {
      const hello = { hostId: membership.hostId, release: "7.0.0", versions: { min, max }, linkedTo: [] };
      return dial(membership, membership.credential, hello).then(({ socket }) => socket.terminate());
    };
    const { min, max } = linkProtocol.versions;
    await expect(greet(min - 1, min)).resolves.toBeUndefined();
    await expect(greet(max, max + 1)).resolves.toBeUndefined();
    const skew = (hint) => ({ reason: "version_skew", hint: expect.stringContaining(hint) });
    await expect(greet(min - 2, min - 1)).rejects.toMatchObject(skew("Update this host"));
    await expect(greet(max + 1, max + 2)).rejects.toMatchObject(skew("Update the gateway"));
    // None of those has taken the place of the host's own link.
    expect((await (await gateway.user("alice")).acquire()).outcome).toBe("acquired");
  });

  test("both sides notice a link that has gone silent, and the lease on it lives on", async () => {
    const [gateway, port] = [TestGateway.forTest(), await ownPort()];
    const network = await startNetwork(port, () => Number(new URL(gateway.url).port));
    await gateway.startFleet({ settings: { publicUrl: `https://127.0.0.1:${port}` }, hosts: 1 });
    const [[host], alice] = [gateway.hosts, await gateway.user("alice")];
    const { lease } = await alice.acquire();

    network.isSilent = true;
    const states = async () => [await stateOf(host), (await gateway.ask("listHosts")).hosts[0].state];
    await expect.poll(states, { timeout: 60_000, interval: 500 }).toEqual(["cut_off", "unreachable"]);
    const renew = async () => (await alice.http("POST", `/v1/leases/${lease.id}/renew`, {})).body;
    expect((await renew()).reason).toBe("host_unreachable");

    network.isSilent = false;
    await expect.poll(states, { timeout: 60_000, interval: 500 }).toEqual(["linked", "online"]);
    expect((await renew()).state).toBe("active");
  });

  test.skipIf(!CAN_BALANCE)(
    "a host meets both replicas through one balancer, and either serves its lease",
    async () => {
      const port = await ownPort();
      const settings = { listen: "127.0.0.1:0", publicUrl: `https://localhost:${port}` };
      const gateway = await TestGateway.start({ replicas: 2, settings });
      await startBalancer(gateway, port);
      const host = await gateway.join(await gateway.newHost().start());
      const laptop = machineOf(await gateway.user("alice"));
      await succeeded(laptop.login());
      const { lease } = (await laptop.cli(["acquire", ...PIXEL, "--json"])).json;
      const { NODE_EXTRA_CA_CERTS } = (await laptop.cli(["env", "--json"])).json;
      const asStockClient = { host: "127.0.0.1", servername: "localhost", ca: readFileSync(NODE_EXTRA_CA_CERTS) };

      for (const [index, replica] of gateway.replicas.entries()) {
        // On machines of their own, replicas have different names.
        await replica.set({ "tls.names": [`mini-${index}.test`] });
        await replica.kill();
        await succeeded(laptop.cli(["renew", lease.id]));
        await replica.start();
        const socket = connectTls({ ...asStockClient, port: Number(new URL(replica.url).port) });
        await once(socket, "secureConnect").finally(() => socket.destroy());
        await expect.poll(async () => (await replica.ask("listHosts")).hosts[0].state).toBe("online");
      }
      await gateway.untilLinked(host);
    },
  );

  test("the link goes through HTTPS_PROXY", async () => {
    const [proxy, port] = [await startProxy(), await ownPort()];
    const settings = { listen: `127.0.0.1:${port}`, publicUrl: `https://fleet.invalid:${port}` };
    const gateway = await TestGateway.start({ settings });
    const host = gateway.newHost();
    Object.assign(host.env, { HTTPS_PROXY: proxy.url, https_proxy: proxy.url });
    expect(await host.json("join", await invite(gateway))).toMatchObject({ state: "linked" });
    expect(proxy.asked).toContain(`fleet.invalid:${port}`);
  });

  test.skipIf(!NGINX)("the link goes through nginx", async () => {
    const [gateway, port] = [TestGateway.forTest(), await ownPort()];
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
