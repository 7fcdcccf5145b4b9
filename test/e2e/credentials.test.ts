import { DatabaseSync } from "node:sqlite";
import { PassThrough } from "node:stream";
import { afterAll, expect, test } from "vitest";
import { connectDaemon } from "../../src/daemon/client.ts";
import { readInstallId } from "../../src/home/config-file.ts";
import { Home } from "../../src/home/paths.ts";
import { runningProcess } from "../../src/home/service-record.ts";
import { InstantHost } from "../support/host.ts";
import { PIXEL, PIXEL_SHAPE, TestUser } from "../support/user.ts";

// A revocation waits for a frozen daemon for as long as the supervisor, by default, would let that daemon live.
const host = new InstantHost().configure({ "capacity.running": 8, "supervisor.hangSeconds": 3600 });
afterAll(() => host.dispose());
await host.start();
const [home, watcher] = [new Home(host.home), await host.user("watcher")];

const leaseNow = async ({ id }) => (await watcher.http("GET", `/v1/leases/${id}`)).body;
const stateOf = async ({ credentialId }) =>
  (await host.json("tokens", "list")).tokens.find((token) => token.credentialId === credentialId)?.state;

/** Calls the daemon as the front end would for a request that it had already authenticated. */
function forwardedAcquire(userId, { credentialId }, lane) {
  const principal = { tenantId: readInstallId(home.hostConfig), userId, credentialId };
  return connectDaemon(home, "client", 30_000).call("acquire", { principal, request: { shape: PIXEL_SHAPE, lane } });
}

/** Runs a token command while the daemon is frozen, and kills the front end once it has recorded its intent. */
async function withFrontendCrash(args, intentRecorded) {
  const { pid } = await runningProcess(home, "daemon");
  process.kill(pid, "SIGSTOP");
  try {
    const command = host.cli("tokens", ...args);
    await expect.poll(intentRecorded).toBe(true);
    await host.kill("frontend");
    expect((await command).code).toBe(1);
  } finally {
    process.kill(pid, "SIGCONT");
  }
}

test("a revocation cancels admitted work, closes streams, ends its leases, and stops requests already forwarded", async () => {
  const [laptop, ci] = [await host.user("alice"), await host.user("alice")];
  const [{ lease: doomed }, { lease: kept }] = await Promise.all([
    laptop.acquire({ lane: "laptop" }),
    ci.acquire({ lane: "ci" }),
  ]);
  expect((await laptop.command("ci", "open")).result.ok).toBe(true);
  const stream = (await laptop.open("GET", "/v1/events")).toArray().catch(() => "closed");
  const announced = { sha256: "0".repeat(64), sizeBytes: 100, fileName: "app.apk", artifactType: "file" };
  const [{ uploadId }, stalledBody] = [
    (await laptop.http("POST", "/upload/preflight", announced)).body,
    new PassThrough(),
  ];
  const headers = { "content-type": "application/octet-stream" };
  const upload = laptop.open("PUT", `/upload/direct/${uploadId}`, { body: stalledBody, headers }).then(
    ({ statusCode }) => statusCode,
    () => "cut",
  );
  stalledBody.write("half");
  const before = (await leaseNow(kept)).lastActiveAt;
  const command = laptop.command("ci", "wait", ["120000"]);
  await expect
    .poll(async () => Date.parse((await leaseNow(kept)).lastActiveAt) - Date.parse(before))
    .toBeGreaterThan(200);

  expect(await host.json("tokens", "revoke", laptop.credentialId)).toMatchObject({ state: "revoked" });
  expect([(await leaseNow(doomed)).ended.reason, (await leaseNow(kept)).state]).toEqual([
    "authorization_revoked",
    "active",
  ]);
  expect([(await command).error.data.details.reason, await stream]).toEqual(["authorization_revoked", "closed"]);
  expect(await upload).not.toBe(200);
  expect((await laptop.http("GET", "/v1/status")).status).toBe(401);
  await host.kill("daemon");
  await expect(forwardedAcquire("alice", laptop, "late")).rejects.toMatchObject({ reason: "authorization_revoked" });
  await ci.http("DELETE", `/v1/leases/${kept.id}`);
  await expect.poll(() => host.remains()).toEqual([]);
});

test("a rotation keeps the user's leases, and puts them under the new credential", async () => {
  const old = await host.user("bob");
  const { lease } = await old.acquire({ lane: "work" });
  const stream = (await old.open("GET", "/v1/events")).toArray().catch(() => "closed");
  const between = await host.json("tokens", "rotate", old.credentialId);
  const fresh = new TestUser(host, await host.json("tokens", "rotate", between.credentialId));
  expect([(await old.http("GET", "/v1/status")).status, await stateOf(old)]).toEqual([401, "retired"]);
  expect((await host.json("tokens", "rotate", old.credentialId)).reason).toBe("credential_inactive");
  const straggler = (await forwardedAcquire("bob", old, "late")).lease;
  expect(await stream).toBe("closed");

  await host.cli("tokens", "revoke", old.credentialId);
  for (const { id } of [lease, straggler])
    expect((await fresh.http("POST", `/v1/leases/${id}/renew`)).status).toBe(200);
  await host.cli("tokens", "revoke", fresh.credentialId);
  for (const held of [lease, straggler]) expect((await leaseNow(held)).ended.reason).toBe("authorization_revoked");
});

test("a crash in mid-rotation leaves the old credential in control, and one in mid-revocation is finished @slow", async () => {
  const [carol, otherToken] = [await host.user("carol"), await host.user("carol")];
  const [{ lease }, { lease: other }] = await Promise.all([carol.acquire(), otherToken.acquire()]);
  const pendingRotations = () => {
    using database = new DatabaseSync(home.database("frontend"), { readOnly: true });
    return database.prepare("SELECT * FROM credentials WHERE state = 'pending'").all().length;
  };
  await withFrontendCrash(["rotate", carol.credentialId], () => pendingRotations() === 1);
  await expect.poll(pendingRotations).toBe(0);
  expect((await carol.http("POST", `/v1/leases/${lease.id}/renew`)).status).toBe(200);

  // A caller that hangs up would never see the new token, so that rotation is undone too.
  const { pid } = await runningProcess(home, "daemon");
  process.kill(pid, "SIGSTOP");
  const interrupted = host.launch("tokens", "rotate", carol.credentialId);
  await expect.poll(pendingRotations).toBe(1);
  interrupted.child.kill("SIGKILL");
  await interrupted.finished;
  await carol.http("GET", "/v1/me");
  process.kill(pid, "SIGCONT");
  await expect.poll(pendingRotations).toBe(0);
  expect(await stateOf(carol)).toBe("active");

  await withFrontendCrash(
    ["revoke", carol.credentialId],
    async () => (await carol.http("GET", "/v1/me")).status === 401,
  );
  await expect.poll(() => stateOf(carol)).toBe("revoked");
  expect([(await leaseNow(lease)).ended.reason, (await leaseNow(other)).state]).toEqual([
    "authorization_revoked",
    "active",
  ]);
});

test("the owner's CLI follows a rotation of its token, and has a way back from a revocation @slow", async () => {
  const [{ credentialId }] = (await host.json("tokens", "list")).tokens;
  const rotated = await host.json("tokens", "rotate", credentialId);
  expect((await host.json("env")).AGENT_DEVICE_DAEMON_AUTH_TOKEN).toBe(rotated.token);
  await host.cli("tokens", "revoke", rotated.credentialId);
  expect((await host.json("acquire", ...PIXEL)).reason).toBe("authorization_revoked");
  const { token } = await host.json("tokens", "create", "owner");
  expect((await host.json("env")).AGENT_DEVICE_DAEMON_AUTH_TOKEN).toBe(token);
  expect((await host.cli("tokens", "revoke", token)).text).not.toContain(token);
});
