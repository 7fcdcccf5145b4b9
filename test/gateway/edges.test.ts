import { readFileSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { sha256 } from "../../src/system/ids.ts";
import { BASE_ENV } from "../support/commands.ts";
import { officeCertificate } from "../support/far-user.ts";
import { TestGateway } from "../support/gateway.ts";
import { PIXEL, TestUser } from "../support/user.ts";

const APP = { sha256: sha256("app"), sizeBytes: 3, fileName: "app.apk", artifactType: "file" };
const evidenceOf = async (user, { id }) =>
  (await user.http("POST", `/v1/leases/${id}/evidence`, { title: "a test" })).body.artifactIds[0];
const statusOf = async (user, ...request) => (await user.open(...request)).resume().statusCode;

test("a lease token reaches only its own lease's files, and an install without its app takes no device @slow", async () => {
  const gateway = await TestGateway.start({ hosts: 2 });
  const alice = await gateway.user("alice");
  const { uploadId: unfinished } = (
    await alice.http("POST", "/upload/preflight", { ...APP, sizeBytes: 9, sha256: sha256("other") })
  ).body;
  for (const [uploadedArtifactId, message] of [
    ["upload-0", /no such upload/],
    [unfinished, /not complete/],
  ]) {
    const install = {
      session: "new",
      command: "install",
      positionals: ["com.example", "app.apk"],
      flags: { platform: "android", device: "Pixel 8" },
    };
    expect(
      (await alice.rpc("command", { ...install, meta: { sessionExplicit: true, uploadedArtifactId } })).error.message,
    ).toMatch(message);
  }

  const leases = [];
  for (const on of ["host-1", "host-1", "host-2"]) leases.push((await alice.acquire({ on })).lease);
  const [own, ...others] = await Promise.all(leases.map((lease) => evidenceOf(alice, lease)));
  const { leaseToken } = (await alice.http("POST", `/v1/leases/${leases[0].id}/renew?leaseToken=true`)).body;
  const job = new TestUser(gateway, { token: leaseToken });
  expect((await job.http("GET", "/v1/artifacts")).body.artifacts).toMatchObject([{ id: own }]);
  expect(await statusOf(job, "GET", `/artifacts/${own}`)).toBe(200);
  for (const id of others) expect([403, 404]).toContain(await statusOf(job, "GET", `/artifacts/${id}`));
  const { uploadId } = (await job.http("POST", "/upload/preflight", APP)).body;
  expect(await statusOf(job, "PUT", `/upload/direct/${uploadId}`, { body: "app" })).toBe(200);
  expect(await statusOf(job, "POST", "/upload/finalize", { body: { uploadId } })).toBe(200);

  await alice.http("DELETE", `/v1/leases/${leases[0].id}`);
  expect(await statusOf(job, "GET", `/artifacts/${own}`)).toBe(401);
  expect(await statusOf(job, "POST", "/upload/preflight", { body: APP })).toBe(401);
});

test("without PostgreSQL, what is live can be read and used, and history is refused retriably @slow", async () => {
  const gateway = await TestGateway.start({ hosts: 1, database: "postgres" });
  const alice = await gateway.user("alice");
  const { lease } = await alice.acquire({ lane: "work" });
  const artifact = await evidenceOf(alice, lease);
  await alice.status();
  await gateway.postgres.kill();

  const { leases, warnings } = await alice.status();
  expect([leases[0].id, warnings.join()]).toEqual([lease.id, expect.stringContaining("database")]);
  expect(await text(await alice.open("GET", "/metrics"))).toContain("simhost_database_up 0");
  for (const path of [
    "/health",
    "/v1/me",
    "/v1/catalog",
    "/v1/leases",
    `/v1/leases/${lease.id}`,
    `/artifacts/${artifact}`,
  ])
    expect(await statusOf(alice, "GET", path), path).toBe(200);
  for (const path of ["/v1/leases?ended=true", "/v1/artifacts", "/v1/usage/report", "/v1/leases/lease-0"])
    expect(await alice.http("GET", path), path).toMatchObject({
      status: 503,
      body: { reason: "database_unavailable" },
    });
  expect(await alice.command("work", "snapshot")).toHaveProperty("result");
  expect((await alice.http("DELETE", `/v1/leases/${lease.id}`)).body.state).toBe("ended");
});

test("a gateway serves its operator's certificate, and believes a trusted proxy about who has failed to log in @slow", async () => {
  const gateway = TestGateway.forTest();
  const { caFile } = officeCertificate(gateway.scratch);
  const [certFile, keyFile] = ["server.pem", "server.key"].map((name) => join(gateway.scratch, name));
  await gateway.startFleet({
    settings: { "tls.certFile": certFile, "tls.keyFile": keyFile, "tls.caFile": caFile, trustedProxies: ["127.0.0.1"] },
  });
  const { invitation } = await gateway.ask("inviteHost", { name: "mini" });
  expect(await gateway.newHost().json("join", invitation)).toMatchObject({ state: "linked" });
  const office = { url: gateway.url, scratch: gateway.scratch, caFile };
  const alice = new TestUser(office, await gateway.ask("createToken", { userId: "alice" }));
  expect((await alice.acquire()).lease.host).toBe("mini");

  const stranger = new TestUser(office, { token: "wrong" });
  const from = (address) => statusOf(stranger, "GET", "/v1/me", { headers: { "x-forwarded-for": address } });
  let status = 401;
  for (let tries = 0; tries < 200 && status === 401; tries++) status = await from("192.0.2.1");
  expect([status, await from("192.0.2.2")]).toEqual([429, 401]);
});

test("a replica that has just started still prefers the host that has booted the shape @slow", async () => {
  const gateway = await TestGateway.start({ hosts: [{ "capacity.running": 1 }, { "capacity.running": 3 }] });
  const alice = await gateway.user("alice");
  await alice.http("DELETE", `/v1/leases/${(await alice.acquire({ on: "host-1" })).lease.id}`);
  await expect.poll(async () => (await alice.status()).devices).toEqual([]);
  await gateway.stop();
  await gateway.start();
  await expect.poll(async () => (await alice.status()).hostCounts.online).toBe(2);
  expect((await alice.acquire()).lease.host).toBe("host-1");
});

test("a single host and its users' commands load nothing of the gateway or the link @slow", async () => {
  const gateway = TestGateway.forTest();
  const [list, preload] = ["loaded.txt", "list-modules.cjs"].map((name) => join(gateway.scratch, name));
  const script = `const { appendFileSync } = require("node:fs");
    require("node:module").registerHooks?.({
      resolve(name, context, next) {
        const found = next(name, context);
        appendFileSync(${JSON.stringify(list)}, found.url + "\\n");
        return found;
      },
    });`;
  writeFileSync(preload, script);
  const host = gateway.newHost();
  host.env.NODE_OPTIONS = `${BASE_ENV.NODE_OPTIONS ?? ""} --require ${preload}`;
  await host.start();
  for (const args of [["status"], ["tokens", "create", "alice"], ["acquire", ...PIXEL], ["--help"]])
    expect((await host.cli(...args)).code).toBe(0);

  const loaded = () => [...new Set(readFileSync(list, "utf8").split("\n"))].filter((url) => url.startsWith("file:"));
  // Each is a text that only one of Kysely, pg, the gateway and the link has.
  const marks = ["SelectQueryNode", "SASL: SCRAM", "keeping track of hosts", "dialling the gateway"];
  const marksIn = (urls) =>
    marks.filter((mark) => urls.some((url) => readFileSync(new URL(url), "utf8").includes(mark)));
  expect(loaded().map((url) => basename(url))).toEqual(
    expect.arrayContaining(["cli", "supervisor", "allocator", "daemon", "frontend"].map((name) => `${name}.bundle.js`)),
  );
  expect(marksIn(loaded())).toEqual([]);

  gateway.env.NODE_OPTIONS = host.env.NODE_OPTIONS;
  await (await gateway.startFleet()).join(host);
  expect(marksIn(loaded())).toEqual(marks);
});
