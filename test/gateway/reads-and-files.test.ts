import { randomBytes } from "node:crypto";
import { createInterface } from "node:readline";
import { buffer, text } from "node:stream/consumers";
import { describe, expect, onTestFinished, test } from "vitest";
import { sha256 } from "../../src/system/ids.ts";
import { makeApk } from "../support/apk.ts";
import { TestGateway } from "../support/gateway.ts";
import { TestHost } from "../support/host.ts";
import { startReceiver } from "../support/receiver.ts";
import { LOCAL_PAGES, startSite } from "../support/site.ts";

const site = await startSite();
const BYTES = { "content-type": "application/octet-stream" };

async function follow(user, query = "") {
  const response = await user.open("GET", `/v1/events${query}`);
  const stream = { events: [], hasEnded: false };
  createInterface({ input: response })
    .on("line", (line) => line.startsWith("data: ") && stream.events.push(JSON.parse(line.slice(6))))
    .on("error", () => {});
  response.on("error", () => {}).on("close", () => Object.assign(stream, { hasEnded: true }));
  onTestFinished(() => void response.destroy());
  return stream;
}

async function announce(user, bytes) {
  const file = { sha256: sha256(bytes), sizeBytes: bytes.length, fileName: "app.apk", artifactType: "file" };
  return (await user.http("POST", "/upload/preflight", file)).body;
}

async function artifactsOf(user, query = "") {
  return (await user.http("GET", `/v1/artifacts${query}`)).body.artifacts;
}

test("a fleet's status, events, history, usage, metrics, uploads and artifacts read as one host's", async () => {
  const gateway = await TestGateway.start({ hosts: [{ "capacity.running": 1 }, { "capacity.running": 2 }] });
  const [alice, bob] = await Promise.all([gateway.user("alice"), gateway.user("bob")]);
  const stream = await follow(bob);
  const { lease } = await alice.acquire({ on: "host-1", label: "nightly" });
  const { lease: other } = await bob.acquire({ on: "host-2" });

  const status = await alice.status();
  expect(status).toMatchObject({
    capacity: { running: { used: 2, limit: 3 }, free: 1 },
    hosts: [
      { name: "host-1", state: "online", leases: 1 },
      { name: "host-2", capacity: { free: 1 } },
    ],
    leases: [
      { id: lease.id, host: "host-1", ownerUserId: "alice" },
      { id: other.id, host: "host-2" },
    ],
    warnings: [],
  });
  expect((await alice.http("GET", "/v1/status?host=%20T-2")).body.leases).toMatchObject([{ id: other.id }]);
  expect(
    (await alice.http("GET", "/v1/catalog")).body.platforms.find(({ available }) => available).runtimes,
  ).toHaveLength(1);
  const metrics = await text(await alice.open("GET", "/metrics"));
  for (const line of [
    'simhost_slots_used{platform="all"} 2',
    'simhost_host_slots_free{host="host-2",platform="web"} 1',
    'simhost_host_up{host="host-1"} 1',
  ])
    expect(metrics).toContain(line);

  const [id] = (await alice.http("POST", `/v1/leases/${lease.id}/evidence`, { title: "a test" })).body.artifactIds;
  const whole = await buffer(await bob.open("GET", `/artifacts/${id}`));
  expect(JSON.parse(whole).title).toBe("a test");
  const rest = await bob.open("GET", `/artifacts/${id}`, { headers: { range: "bytes=5-" } });
  expect([rest.statusCode, await buffer(rest)]).toEqual([206, whole.subarray(5)]);
  expect((await bob.http("DELETE", `/v1/artifacts/${id}`)).status).toBe(403);
  await alice.http("PATCH", `/v1/artifacts/${id}`, { pinned: true });
  expect(await artifactsOf(bob, "?userId=Alice")).toMatchObject([
    { id, ownerUserId: "alice", label: "nightly", pinned: true },
  ]);
  await alice.http("DELETE", `/v1/artifacts/${id}`);
  expect([await artifactsOf(bob), (await bob.http("GET", `/artifacts/${id}`)).status]).toEqual([[], 404]);

  const app = randomBytes(200_000);
  const { uploadId } = await announce(alice, app);
  const put = (user, from, until) => {
    const headers = { ...BYTES, "content-range": `bytes ${from}-${until - 1}/${app.length}` };
    return user.open("PUT", `/upload/direct/${uploadId}`, { body: app.subarray(from, until), headers });
  };
  expect((await put(alice, 0, 1000)).resume()).toMatchObject({
    statusCode: 308,
    headers: { "x-upload-offset": "1000" },
  });
  expect((await put(bob, 1000, 1001)).resume().statusCode).toBe(404);
  expect(await announce(alice, app)).toMatchObject({ uploadId, cacheHit: false });
  expect((await put(alice, 1000, app.length)).resume().statusCode).toBe(200);
  expect((await alice.http("POST", "/upload/finalize", { uploadId })).body).toMatchObject({ ok: true });
  const headers = { ...BYTES, "x-artifact-filename": "app.apk", "x-artifact-type": "file" };
  expect((await alice.http("POST", "/upload", app, { headers })).body.uploadId).toBe(uploadId);
  expect((await alice.http("GET", `/upload/content/${uploadId}`)).status).toBe(404);

  await alice.http("DELETE", `/v1/leases/${lease.id}?exitCode=0`);
  const history = (await bob.http("GET", "/v1/leases?ended=true&label=Nightly")).body.leases;
  expect(history).toMatchObject([{ id: lease.id, host: "host-1", exitCode: 0, ended: { reason: "released" } }]);
  const { rows } = (await bob.http("GET", "/v1/usage/report")).body;
  expect(Object.fromEntries(rows.map(({ key, leases }) => [key, leases]))).toEqual({ alice: 1, bob: 1 });

  const ofLease = ({ events }) => events.filter((event) => event.lease?.id === lease.id);
  await expect
    .poll(() => ofLease(stream).slice(-2))
    .toMatchObject([{ type: "lease.acquired", host: "host-1" }, { type: "lease.ended" }]);
  const resumed = await follow(alice, `?after=${ofLease(stream).at(-2).seq}`);
  await expect.poll(() => ofLease(resumed)).toEqual(ofLease(stream).slice(-1));
  await gateway.ask("revokeToken", { credentialId: bob.credentialId });
  await gateway.ask("rotateToken", { credentialId: alice.credentialId });
  await expect.poll(() => [stream.hasEnded, resumed.hasEnded], { timeout: 10_000 }).toEqual([true, true]);
});

describe("@slow", () => {
  test("an app follows its install to another host, and a screenshot and a log come back through either replica", async () => {
    const gateway = await TestGateway.start({ replicas: 2, hosts: [LOCAL_PAGES], Host: TestHost });
    const phones = gateway.newHost({}, TestHost).useStandIns();
    await gateway.join(await phones.start());
    const alice = await gateway.user("alice");
    const elsewhere = gateway.replicas[1].as(alice);

    const { lease } = await alice.acquire({ lane: "web", on: "host-1" });
    expect(await alice.command("web", "open", [site.url])).toMatchObject({ result: {} });
    const shot = await alice.screenshot("web");
    expect((await buffer(await elsewhere.open("GET", `/artifacts/${shot}`))).subarray(1, 4).toString()).toBe("PNG");
    const next = await alice.screenshot("web");
    expect((await artifactsOf(elsewhere, "?type=screenshot")).map(({ id }) => id)).toEqual([shot, next]);
    const { name } = (await alice.status()).devices.find(({ leaseId }) => leaseId === lease.id);
    expect((await elsewhere.open("GET", `/v1/devices/${name}/screen`)).resume().headers["content-type"]).toBe(
      "image/png",
    );
    const requestId = "0123456789abcdef";
    await alice.rpc("command", {
      session: "web",
      command: "press",
      positionals: ['label="Missing"'],
      meta: { requestId },
    });
    expect((await elsewhere.open("GET", `/sessions/web/requests/${requestId}/diagnostics`)).resume().statusCode).toBe(
      200,
    );

    // Her only device is on the first host, so that is where the app goes.
    const apk = makeApk(gateway);
    const headers = {
      ...BYTES,
      "x-artifact-filename": "shop.apk",
      "x-artifact-type": "file",
      "x-artifact-hash": sha256(apk.bytes),
    };
    const { uploadId } = (await alice.http("POST", "/upload", apk.bytes, { headers })).body;
    const phone = await alice.acquire({ lane: "phone", shape: { platform: "android", deviceType: "Pixel 8" } });
    expect(phone.lease.host).toBe("host-2");
    const install = { session: "phone", command: "install", positionals: ["com.example.shop", "shop.apk"] };
    const reply = await elsewhere.rpc("command", {
      ...install,
      meta: { sessionExplicit: true, uploadedArtifactId: uploadId },
    });
    expect(reply).toHaveProperty("result");
    await alice.stock("phone")("install", "com.example.shop", apk.path);
    expect(phones.tools.calls(new RegExp(`installed ${sha256(apk.bytes)}`))).toHaveLength(2);
    const copy = await announce(alice, apk.bytes);
    expect([copy.cacheHit, copy.uploadId === uploadId]).toEqual([true, false]);
    expect((await alice.json("usage")).total.leases).toBe(2);
  });

  test("a host that is cut off raises one alert from two replicas, and another when it is back", {
    timeout: 240_000,
  }, async () => {
    const receiver = await startReceiver();
    const gateway = await TestGateway.start({ replicas: 2, hosts: 1, settings: { "webhooks.urls": [receiver.url] } });
    expect((await gateway.json("gateway", "webhooks", "test")).deliveries).toMatchObject([{ state: "delivered" }]);
    await gateway.hosts[0].cli("stop");
    await expect
      .poll(() => receiver.ofType("host.unreachable"), { timeout: 120_000 })
      .toMatchObject([{ data: { host: "host-1" } }]);
    await gateway.hosts[0].start();
    await expect
      .poll(() => receiver.received.map(({ type }) => type))
      .toEqual(["test", "host.unreachable", "host.recovered"]);
  });
});
