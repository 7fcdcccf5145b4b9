import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { credentialIdOf } from "../../src/contract/tokens.ts";
import { launch, SIMHOST } from "../support/commands.ts";
import { InstantHost } from "../support/host.ts";
import { PIXEL, PIXEL_SHAPE, TestUser } from "../support/user.ts";

const host = await InstantHost.shared({ "capacity.running": 6 });

/** A caller who has nothing but what a job has. */
const callerWith = (token) => new TestUser(host, { userId: "job", token });

async function leaseWithToken(user, lane) {
  const { body } = await user.http("POST", "/v1/leases?leaseToken=true", { shape: PIXEL_SHAPE, lane });
  return { lease: body.lease, job: callerWith(body.leaseToken) };
}

/** Starts a `run` whose command saves its environment, and then waits to be told to end. */
async function startRun(start, name) {
  const [saved, done] = ["env", "done"].map((ending) => join(host.scratch, `${name}.${ending}`));
  const script = `env > "$1.tmp" && mv "$1.tmp" "$1"; until [ -e "$2" ]; do sleep 0.05; done`;
  const run = start("run", ...PIXEL, "--lane", name, "--ttl", "3", "--", "sh", "-c", script, "sh", saved, done);
  const environment = async () => {
    await expect.poll(() => existsSync(saved)).toBe(true);
    const text = readFileSync(saved, "utf8");
    return { text, job: callerWith(/^AGENT_DEVICE_DAEMON_AUTH_TOKEN=(.*)$/m.exec(text)[1]) };
  };
  const finish = () => {
    writeFileSync(done, "");
    return run.finished;
  };
  return { environment, finish };
}

const WEBSOCKET = { connection: "upgrade", upgrade: "websocket", "sec-websocket-key": `${"A".repeat(22)}==` };

test("a lease token drives its own lease, and can do nothing else", async () => {
  const alice = await host.user("alice");
  const [{ lease, job }, other] = [await leaseWithToken(alice, "mine"), await leaseWithToken(alice, "other")];
  expect((await job.command("mine", "snapshot")).result.ok).toBe(true);
  expect((await job.http("POST", `/v1/leases/${lease.id}/renew`)).status).toBe(200);
  expect((await job.command("mine", "session_list")).result.data.sessions).toMatchObject([{ name: "mine" }]);

  const refusals = await Promise.all([
    job.command("other", "snapshot"),
    job.command("new", "open", [], { platform: "web" }),
    job.rpc("command", { session: "mine", command: "snapshot", meta: { leaseId: other.lease.id } }),
    job.rpc("lease.allocate", { session: "new", platform: "web" }),
    job.rpc("lease.release", { leaseId: other.lease.id }),
  ]);
  expect(refusals.map(({ error }) => error?.data.details.reason)).toEqual(Array(5).fill("forbidden"));

  const { paths } = (await alice.http("GET", "/v1/openapi.json")).body;
  const answers = {};
  for (const [path, methods] of Object.entries(paths).filter(([path]) => path !== "/health"))
    for (const method of Object.keys(methods)) {
      const headers = path.endsWith("/cdp") ? WEBSOCKET : {};
      const body = path.endsWith("/evidence") ? { title: "failed" } : undefined;
      const response = await job.open(method.toUpperCase(), path.replace("{id}", other.lease.id), { headers, body });
      if (response.resume().statusCode !== 403) answers[`${method} ${path}`] = response.statusCode;
    }
  expect(answers).toEqual({ "get /v1/artifacts": 200, "post /v1/console/session": 401 });
  expect((await alice.leases()).map(({ lane }) => lane)).toEqual(["mine", "other"]);
});

test("a lease token that has been altered is no token, and none reads as a user's token", async () => {
  const alice = await host.user("alice");
  const [one, two] = [await leaseWithToken(alice, "one"), await leaseWithToken(alice, "two")];
  const altered = callerWith(one.job.token.replace(one.lease.id, two.lease.id));
  expect((await altered.http("GET", `/v1/leases/${two.lease.id}`)).status).toBe(401);
  expect(credentialIdOf(one.job.token)).toBeUndefined();
  expect(await alice.acquire({ lane: "one" })).not.toHaveProperty("leaseToken");
});

test("a lease token survives a restart, and ends with its lease even when the lane has a new one", async () => {
  const alice = await host.user("alice");
  const { lease, job } = await leaseWithToken(alice, "work");
  await host.kill("frontend");
  expect((await job.command("work", "snapshot")).result.ok).toBe(true);

  await alice.http("DELETE", `/v1/leases/${lease.id}`);
  await alice.acquire({ lane: "work" });
  expect((await job.command("work", "snapshot")).error.data.details.reason).toBe("released");
  for (const path of ["/v1/artifacts", `/v1/leases/${lease.id}`, "/artifacts/any"])
    expect((await job.http("GET", path)).status, path).toBe(401);
});

test("revoking the token that asked for a lease token ends that too, though another token keeps the lease", async () => {
  const [kept, leaked] = [await host.user("alice"), await host.user("alice")];
  await kept.acquire({ lane: "shared" });
  const { lease, job } = await leaseWithToken(leaked, "shared");
  await host.cli("tokens", "revoke", leaked.credentialId);
  expect((await job.http("POST", `/v1/leases/${lease.id}/renew`)).status).toBe(401);
  expect((await kept.lease(lease.id)).state).toBe("active");
});

test("a job finds its user's token in no variable, goes on through a rotation, and has nothing once it ends", async () => {
  const alice = await host.user("alice");
  const env = {
    SIMHOST_URL: host.url,
    SIMHOST_TOKEN: alice.token,
    SIMHOST_CA: host.caFile,
    SIMHOST_HOME: alice.dir,
    SIMHOST_INVITATION: alice.invitation,
  };
  const run = await startRun((...args) => launch(SIMHOST, args, { env }), "remote");
  const { text, job } = await run.environment();
  for (const secret of [alice.token, alice.invitation]) expect(text).not.toContain(secret);

  const rotated = new TestUser(host, await host.json("tokens", "rotate", alice.credentialId));
  const [{ id, expiresAt }] = await rotated.leases();
  // Only a renewal after the rotation can take the lease a whole idle limit past this.
  await expect
    .poll(async () => Date.parse((await rotated.lease(id)).expiresAt) - Date.parse(expiresAt))
    .toBeGreaterThan(3000);
  expect((await job.command("remote", "snapshot")).result.ok).toBe(true);

  expect(await run.finish()).toMatchObject({ code: 0 });
  expect((await rotated.lease(id)).ended.reason).toBe("released");
  expect((await job.http("GET", "/v1/artifacts")).status).toBe(401);
});

test("the owner's job goes on through a rotation of the owner's token", async () => {
  const run = await startRun((...args) => host.launch(...args), "local");
  const { text, job } = await run.environment();
  const ownerToken = readFileSync(join(host.home, "secrets/owner.token"), "utf8").trim();
  expect(text).not.toContain(ownerToken);
  await host.cli("tokens", "rotate", credentialIdOf(ownerToken));
  expect((await job.command("local", "snapshot")).result.ok).toBe(true);
  expect((await run.finish()).code).toBe(0);
});

test("a run goes on through a rotation that comes while its device boots @slow", async () => {
  const alice = await host.user("alice");
  const resumeBoots = host.stallBoots();
  const run = await startRun((...args) => alice.launch(...args), "booting");
  await expect.poll(() => alice.leases()).toHaveLength(1);
  await host.cli("tokens", "rotate", alice.credentialId);
  const renewals = async () =>
    (await host.json("audit", "--user", host.nameOf("alice"), "--since", "1m")).entries.filter(
      ({ action, actedByCredentialId }) =>
        action === "renew" && actedByCredentialId === host.nameOf(alice.credentialId),
    );
  await expect.poll(renewals, { interval: 2000 }).toHaveLength(1);
  resumeBoots();
  expect((await run.finish()).code).toBe(0);
});

test("a job's own simhost commands have only the lease's token, although a login is saved", async () => {
  const alice = await host.user("alice");
  const cli = (...args) => launch(SIMHOST, args, { env: { SIMHOST_HOME: join(host.scratch, "laptop") } }).finished;
  await cli("login", alice.invitation);
  const job = await cli("run", ...PIXEL, "--", process.execPath, SIMHOST, "status", "--json");
  expect(job).toMatchObject({ code: 1, json: { reason: "forbidden" } });
});
