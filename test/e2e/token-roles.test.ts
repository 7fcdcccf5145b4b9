import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { expect, test } from "vitest";
import { createServer } from "../../src/api/http/server.ts";
import { connectDaemon } from "../../src/daemon/client.ts";
import { Home } from "../../src/home/paths.ts";
import { readIfPresent } from "../../src/system/fs/files.ts";
import { sharedConsole } from "../support/console.ts";
import { InstantHost, TestHost } from "../support/host.ts";
import { watch } from "../support/live.ts";
import { LOCAL_PAGES, startSite } from "../support/site.ts";
import { PIXEL_SHAPE, TestUser } from "../support/user.ts";

const host = await InstantHost.shared();
const site = await startSite();
const openAs = sharedConsole();

const OPEN_TO_ANYONE = /^GET \/(health|usage|hosts|console\/.*|leases\/:id|)$/;
const OPEN_TO_VIEWERS = [
  "GET /artifacts/:artifactId",
  "GET /metrics",
  "GET /v1/artifacts",
  "GET /v1/catalog",
  "GET /v1/devices/:id/screen",
  "GET /v1/events",
  "GET /v1/leases",
  "GET /v1/leases/:id",
  "GET /v1/leases/:id/live",
  "POST /v1/leases/:id/live",
  "GET /v1/me",
  "GET /v1/openapi.json",
  "GET /v1/status",
  "GET /v1/usage",
  "GET /v1/usage/report",
  "POST /v1/plan",
  "POST /v1/console/codes",
  "DELETE /v1/console/session",
];
const UPGRADE = {
  connection: "upgrade",
  upgrade: "websocket",
  "sec-websocket-version": "13",
  "sec-websocket-key": "AAAAAAAAAAAAAAAAAAAAAA==",
};

/** Every route that the server registers, hidden ones too. This server never listens. */
async function allRoutes() {
  const routes = [];
  const onCreated = ({ fastify }) =>
    fastify.addHook("onRoute", ({ method, url }) => void routes.push(`${method} ${url}`));
  const unused = () => undefined;
  subscribe("fastify.initialization", onCreated);
  const app = await createServer(
    {},
    { backend: { acquire: unused, relay: unused, openStream: unused }, trustedProxies: [] },
  );
  unsubscribe("fastify.initialization", onCreated);
  await app.ready();
  await app.close();
  return routes.filter((route) => !route.startsWith("HEAD ") && !OPEN_TO_ANYONE.test(route)).sort();
}

async function admitted(user, routes, leaseId) {
  const open = [];
  for (const route of routes) {
    const [method, url] = route.split(" ");
    const headers = /\/(stream|cdp)$/.test(url) ? UPGRADE : {};
    const response = await user.open(method, url.replace(/:\w+/g, leaseId), {
      headers,
      body: method.startsWith("P") ? {} : undefined,
    });
    if (![401, 403].includes(response.destroy().statusCode)) open.push(route);
  }
  return open;
}

test("of all routes, sockets and stock methods, a viewer reaches only those that read, and a metrics token only /metrics", async () => {
  const alice = await host.user("alice");
  // With the holder's own name, only the role stands in the way.
  const [viewer, scraper] = [
    await host.user("alice", { role: "viewer" }),
    await host.user("alice", { role: "metrics" }),
  ];
  const { lease } = await alice.acquire({ lane: "work" });
  const routes = await allRoutes();
  expect(routes).toEqual(
    expect.arrayContaining(["POST /rpc", "GET /v1/leases/:id/stream", "PUT /upload/direct/:uploadId"]),
  );

  expect(await admitted(viewer, routes, lease.id)).toEqual(OPEN_TO_VIEWERS.toSorted());
  expect(await admitted(scraper, routes, lease.id)).toEqual(["GET /metrics"]);
  for (const user of [viewer, scraper])
    for (const method of ["command", "lease.allocate", "lease.heartbeat", "lease.release"]) {
      const { error } = await user.rpc(method, { session: "work", leaseId: lease.id, command: "snapshot" });
      expect(error.data.details.reason).toBe("forbidden");
    }
  expect(await viewer.status()).toMatchObject({ role: "viewer", leases: [{ id: lease.id, state: "active" }] });
});

test("the daemon refuses a viewer too, and a viewer's token never comes to control a lease or the owner's CLI", async () => {
  const [bob, viewer] = [await host.user("bob"), await host.user("bob", { role: "viewer" })];
  const { lease } = await bob.acquire();
  const { body: principal } = await viewer.http("GET", "/v1/me");
  const daemon = connectDaemon(new Home(host.home), "client");
  const forbidden = { reason: "forbidden" };
  await expect(daemon.call("release", { principal, leaseId: lease.id })).rejects.toMatchObject(forbidden);
  const asked = daemon.call("acquire", { principal, request: { shape: PIXEL_SHAPE, lane: "new" } });
  expect(await asked.catch((error) => error)).toMatchObject(forbidden);
  daemon.close();

  const next = new TestUser(host, await host.askFrontend("rotateToken", { credentialId: viewer.credentialId }));
  expect((await next.http("DELETE", `/v1/leases/${lease.id}`)).status).toBe(403);
  await host.askFrontend("revokeToken", { credentialId: next.credentialId });
  expect((await bob.lease(lease.id)).state).toBe("active");

  const ownersToken = () => readIfPresent(new Home(host.home).ownerToken).trim();
  const [{ credentialId }] = await host.askFrontend("listTokens");
  await expect(host.askFrontend("rotateToken", { credentialId, expiresAt: Date.now() + 60_000 })).rejects.toThrow(
    "cannot expire",
  );
  await host.askFrontend("revokeToken", { credentialId });
  const restricted = await host.user("owner", { role: "viewer" });
  expect(ownersToken()).not.toBe(restricted.token);
  expect((await host.user("owner")).token).toBe(ownersToken());
});

test("the console offers a viewer nothing that it cannot do @slow", async () => {
  const carol = await host.user("carol");
  await carol.acquire({ label: "nightly" });
  const actions = (page) => page.getByRole("button", { name: /^(Acquire|Renew|Release)/ });
  await expect.poll(() => openAs(carol).then((page) => actions(page).count())).toBeGreaterThan(1);
  const page = await openAs(await host.user("carol", { role: "viewer" }));
  await page.getByText("Read only").waitFor();
  await page.locator(".card", { hasText: "nightly" }).waitFor();
  expect(await actions(page).count()).toBe(0);
});

test("a viewer watches a live view, and sends no input even with the holder's name @slow", async () => {
  const real = await TestHost.start();
  const [alice, viewer] = [await real.user("alice"), await real.user("alice", { role: "viewer" })];
  const { lease } = await alice.acquire();
  const [watched, controlled] = [await watch(viewer, lease), await watch(alice, lease)];
  const tap = { type: "tap", x: 0.5, y: 0.5 };
  expect([watched.news[0].mayControl, await watched.send(tap), await controlled.send(tap)]).toEqual([
    false,
    "forbidden",
    "done",
  ]);
  await real.askFrontend("revokeToken", { credentialId: viewer.credentialId });
  expect((await watched.closed).reason).toBe("authorization_revoked");
  expect(await controlled.send(tap)).toBe("done");
});

test("the owner pins and deletes anyone's artifact, and nobody else does @slow", async () => {
  const real = await TestHost.start(LOCAL_PAGES);
  const [alice, bob, watcher] = [
    await real.user("alice"),
    await real.user("bob"),
    await real.user("owner", { role: "viewer" }),
  ];
  await alice.acquire({ lane: "work" });
  await alice.command("work", "open", [site.url]);
  const id = await alice.screenshot("work");
  expect((await watcher.open("GET", `/artifacts/${id}`)).destroy().statusCode).toBe(200);
  for (const user of [bob, watcher]) expect((await user.http("DELETE", `/v1/artifacts/${id}`)).status).toBe(403);
  expect(await real.json("artifacts", "pin", id)).toMatchObject({ pinned: true, ownerUserId: "alice" });
  expect((await real.cli("artifacts", "delete", id)).code).toBe(0);
  expect((await alice.http("GET", `/v1/artifacts?id=${id}`)).body.artifacts).toEqual([]);
});
