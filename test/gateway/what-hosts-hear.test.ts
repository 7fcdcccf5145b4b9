/** A real gateway, and hosts in this process that keep all that comes over their links. */
import { readFileSync } from "node:fs";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { expect, onTestFinished, test, vi } from "vitest";
import { SimhostError } from "../../src/contract/errors.ts";
import { FLEET_ROUTES } from "../../src/contract/link-wire.ts";
import { decodeInvitation } from "../../src/contract/tokens.ts";
import { Fleet } from "../../src/gateway/hosts/fleet.ts";
import { post } from "../../src/link/dial.ts";
import { Uplinks } from "../../src/link/uplinks.ts";
import { systemClock } from "../../src/system/async/clock.ts";
import { deferred } from "../../src/system/async/deferred.ts";
import { sha256 } from "../../src/system/ids.ts";
import { Time } from "../simulation/time.ts";
import { TestGateway } from "../support/gateway.ts";
import { leaseOf, ScriptedHost, statusOf } from "./scripted-fleet.ts";

const gateway = await TestGateway.shared();
const revoke = ({ credentialId }) => gateway.ask("revokeToken", { credentialId });

async function join(name) {
  const { token } = decodeInvitation((await gateway.ask("inviteHost", { name })).invitation);
  const [address, credential] = [
    { url: gateway.url, ca: readFileSync(gateway.caFile, "utf8") },
    `secret of ${name}`.replaceAll(" ", "-"),
  ];
  const { hostId } = await post(address, FLEET_ROUTES.join, token, {
    credentialHash: sha256(credential),
    release: "1",
  });
  onTestFinished(() => gateway.ask("removeHost", { name }));

  const [host, heard] = [new ScriptedHost(name, systemClock), []];
  Object.assign(host.answers, {
    resume: () => ({ highestClosedPlacement: 0 }),
    revokeCredential() {},
    checkLiveView() {},
  });
  const hearing = (method) => [method, (input) => heard.push({ method, input }) && host.answers[method](input)];
  const served = {
    handlers: Object.fromEntries(Object.keys(host.answers).map(hearing)),
    async relay({ body = "", ...request }) {
      heard.push({
        method: request.path,
        input: { ...request, body: typeof body === "string" ? body : await text(body) },
      });
      const answer = { jsonrpc: "2.0", id: "1", result: { ok: true, data: {} }, uploadId: "upload-1", cacheHit: false };
      return {
        statusCode: 200,
        headers: { "content-type": "application/json" },
        body: Readable.from([JSON.stringify(answer)]),
      };
    },
    async openStream(input) {
      heard.push({ method: "stream", input });
      throw new SimhostError("not_found", "It has no device.");
    },
  };
  const dial = (origin = "the original") => {
    const uplinks = new Uplinks({
      gateway: address,
      hostId,
      credential,
      release: "1",
      origin,
      serve: () => served,
      onError() {},
    });
    onTestFinished(() => uplinks.stop());
    uplinks.start();
    return uplinks;
  };
  return Object.assign(host, {
    heard,
    dial,
    last: (method) => heard.findLast((call) => call.method === method)?.input,
  });
}

async function linked(uplinks) {
  expect(await uplinks.untilLinked(30_000)).toBe(true);
  return uplinks;
}

test("a user's token reaches no host, whichever route it takes", async () => {
  const [host, alice] = [await join("curious"), await gateway.user("alice")];
  host.leases = [leaseOf("work")];
  await linked(host.dial());

  await alice.stock("work").attempt("snapshot");
  const { token } = alice;
  const repeated = {
    token,
    flags: { token, daemonAuthToken: token, batchSteps: [{ flags: { daemonAuthToken: token } }] },
    meta: { token },
  };
  await alice.rpc("lease.heartbeat", { leaseId: "work", ...repeated });
  const file = { sha256: sha256("app"), sizeBytes: 3, fileName: "app.apk", artifactType: "file" };
  await alice.http("POST", "/upload/preflight", file);
  const headers = { "x-agent-device-token": token };
  await alice.http("PUT", `/upload/direct/upload-1?token=${token}`, "app", { headers });
  await alice.http("GET", `/sessions/work/requests/0123456789abcdef/diagnostics?token=${token}`, undefined, {
    headers,
  });
  const { url } = (await alice.http("POST", "/v1/leases/work/live")).body;
  const upgrade = {
    connection: "upgrade",
    upgrade: "websocket",
    "sec-websocket-key": `${"a".repeat(22)}==`,
    "sec-websocket-version": "13",
  };
  (await alice.open("GET", url.replace(/^wss:..[^/]+/, ""), { headers: upgrade })).resume();

  expect(host.heard.filter(({ input }) => input.body?.includes('"snapshot"'))).toHaveLength(1);
  expect(host.heard.map(({ method }) => method)).toEqual(
    expect.arrayContaining([
      "/upload/preflight",
      "/upload/direct/upload-1",
      expect.stringMatching(/diagnostics$/),
      "stream",
    ]),
  );
  expect(host.last("/rpc").body).toContain("batchSteps");
  for (const secret of [token.split("_").at(-1), url.split("ticket=")[1]])
    expect(JSON.stringify(host.heard)).not.toContain(secret);
});

test("a host is told only the revocations that it has missed, and has the latest before it is used", async () => {
  const [early, missed, late] = await Promise.all(["a", "b", "c"].map((name) => gateway.user(name)));
  await revoke(early);
  const host = await join("away");
  await revoke(missed);
  const resumed = deferred();
  host.answers.resume = () => resumed.promise;
  const uplinks = host.dial();
  await vi.waitUntil(() => host.last("resume"), 30_000);
  expect(host.last("resume").revoked).toEqual([missed.credentialId]);

  expect((await revoke(late)).unreachedHosts).toEqual(["away"]);
  resumed.resolve({ highestClosedPlacement: 0 });
  await linked(uplinks);
  expect(host.heard.slice(0, 3).map(({ method }) => method)).toEqual(["resume", "report", "revokeCredential"]);

  uplinks.stop();
  await linked(host.dial());
  expect(host.last("resume").revoked).toEqual([late.credentialId]);
});

test("a copy of a home is refused while the original has a link, which only its own successor replaces", async () => {
  const host = await join("twin");
  const first = await linked(host.dial());
  const copy = host.dial("a copy");
  await expect.poll(() => copy.problem?.reason).toBe("name_taken");
  expect([first.count().linked, copy.count().linked]).toEqual([1, 0]);

  void first.makeWay();
  const successor = await linked(host.dial());
  successor.stop();
  await linked(copy);
});

test.each([
  ["small", 0, 50],
  ["large", 1000, 5],
])("a host that floods %s reports is asked for few of them", async (_size, leases, mostInASecond) => {
  const [time, status] = [
    new Time(),
    statusOf(Array.from({ length: leases }, (_, index) => leaseOf(`lease-${index}`))),
  ];
  const fleet = new Fleet({ clock: time.clockOf({ alive: true }), onError: expect.fail });
  fleet.agreeWith([{ id: "one", name: "one", release: "1", isDraining: 0 }]);
  let serial = 0;
  const call = async () =>
    ++serial > 1000 ? deferred().promise : { serial, digests: { status: String(serial), catalog: "" }, status };
  await fleet.attach(fleet.get("one"), { closed: new AbortController().signal, call });
  await time.advance(1000);
  expect(serial - 2).toSatisfy((count) => count > 0 && count <= mostInASecond);
});
