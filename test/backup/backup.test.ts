import { existsSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gunzipSync, gzipSync } from "node:zlib";
import { expect, onTestFinished, test } from "vitest";
import { backUp } from "../../src/backup/back-up.ts";
import { restore } from "../../src/backup/restore.ts";
import { connectFrontend } from "../../src/frontend/client.ts";
import { Home } from "../../src/home/paths.ts";
import { hostSettings } from "../../src/home/settings.ts";
import { settingIn } from "../../src/home/settings-files.ts";
import { launch, SIMHOST, scratchDir } from "../support/commands.ts";
import { InstantHost } from "../support/host.ts";
import { PIXEL, TestUser } from "../support/user.ts";

const shared = await InstantHost.shared();

async function backUpShared(file = join(shared.scratch, `${crypto.randomUUID()}.backup`)) {
  const frontend = connectFrontend(new Home(shared.home), 30_000);
  await backUp(new Home(shared.home), frontend, file).finally(() => frontend.close());
  return file;
}

function emptyHome() {
  const home = new Home(scratchDir());
  onTestFinished(() => rmSync(home.root, { recursive: true, force: true }));
  return home;
}

/** The same backup, with its first line changed. */
function edited(bytes, change) {
  const plain = gunzipSync(bytes);
  const end = plain.indexOf("\n");
  const contents = JSON.parse(plain.subarray(0, end).toString());
  return gzipSync(Buffer.concat([Buffer.from(JSON.stringify({ ...contents, ...change })), plain.subarray(end)]));
}

test("a restored host has its history and no lease, and no token works until the owner confirms it", async () => {
  const [alice, viewer, gone] = [
    await shared.user("alice"),
    await shared.user("tv", { role: "viewer" }),
    await shared.user("gone"),
  ];
  await shared.askFrontend("revokeToken", { credentialId: gone.credentialId });
  const { lease } = await alice.acquire({ lane: "work", attemptKey: "one" });
  const { leaseToken } = (await alice.http("POST", `/v1/leases/${lease.id}/renew?leaseToken=true`, {})).body;
  const file = await backUpShared();
  expect(statSync(file).mode & 0o777).toBe(0o600);
  const ownersToken = readFileSync(new Home(shared.home).ownerToken, "utf8").trim();
  expect(gunzipSync(readFileSync(file)).includes(ownersToken)).toBe(false);

  const host = InstantHost.forTest({ hasOwnAuthority: true });
  const { tokens } = await restore(file, new Home(host.home));
  expect(tokens.map(({ state }) => state)).toEqual(["unconfirmed", "unconfirmed", "unconfirmed", "revoked"]);
  await host.configure().start();
  // The first host's CA is the one that its users trust.
  const at = { ...host, caFile: shared.caFile };
  const as = ({ token }) => new TestUser(at, { userId: "any", token });
  const everyone = [alice, viewer, gone, { token: ownersToken }, { token: leaseToken }].map(as);
  const statuses = () =>
    Promise.all(everyone.map(async (user) => (await user.http("GET", `/v1/leases/${lease.id}`)).status));
  expect(await statuses()).toEqual([401, 401, 401, 401, 401]);
  expect((await as(alice).http("GET", "/v1/me")).body.hint).toContain(`tokens confirm ${alice.credentialId}`);

  for (const { credentialId } of [alice, viewer]) await host.askFrontend("confirmToken", { credentialId });
  await expect(host.askFrontend("confirmToken", { credentialId: gone.credentialId })).rejects.toThrow("revoked");
  expect(await statuses()).toEqual([200, 200, 401, 401, 401]);
  expect(await as(viewer).status()).toMatchObject({ role: "viewer", leases: [], devices: [], warnings: [] });
  expect((await as(alice).lease(lease.id)).ended.reason).toBe("host_restored");
  expect((await as(alice).acquire({ lane: "work" })).reason).toBe("host_restored");
  expect((await as(alice).acquire({ lane: "work", attemptKey: "one" })).outcome).toBe("acquired");
  expect((await alice.lease(lease.id)).state).toBe("active");
});

test("`tokens confirm --all` revives no revoked token, and usage stops at the backup for a lease that was live", async () => {
  const [dana, gone] = [await shared.user("dana"), await shared.user("erin")];
  await shared.askFrontend("revokeToken", { credentialId: gone.credentialId });
  const usageOf = async (user) =>
    (await user.http("GET", "/v1/usage/report")).body.rows.find(({ key }) => key === "dana");
  await dana.acquire({ lane: "counted" });
  await expect.poll(async () => (await usageOf(dana)).deviceSeconds).toBeGreaterThan(0);
  const before = await usageOf(dana);
  await dana.acquire({ lane: "not-yet-counted" });
  const [file, after] = [await backUpShared(), await usageOf(dana)];

  const host = InstantHost.forTest({ hasOwnAuthority: true });
  await restore(file, new Home(host.home));
  await host.configure().start();
  const confirmed = (await host.json("tokens", "confirm", "--all")).tokens.map(({ credentialId }) => credentialId);
  expect([dana, gone].map(({ credentialId }) => confirmed.includes(credentialId))).toEqual([true, false]);
  expect((await host.askFrontend("listTokens")).map(({ state }) => state)).not.toContain("unconfirmed");

  const restored = await usageOf(
    new TestUser({ ...host, caFile: shared.caFile }, { userId: "dana", token: dana.token }),
  );
  expect(restored).toMatchObject({ leases: 2, refusals: 0 });
  expect(restored.deviceSeconds).toBeGreaterThanOrEqual(before.deviceSeconds);
  expect(restored.deviceSeconds).toBeLessThanOrEqual(after.deviceSeconds);
});

test("a damaged, foreign or newer file is refused, and neither command replaces what is not its own", async () => {
  const file = await backUpShared();
  const bytes = readFileSync(file);
  const flipped = (at) => bytes.map((byte, index) => (index === at ? byte ^ 16 : byte));
  const [home, other] = [emptyHome(), join(shared.scratch, "other")];
  for (const [content, reason] of [
    ["", "invalid_backup"],
    ["my notes", "invalid_backup"],
    [gzipSync("my notes"), "invalid_backup"],
    [bytes.subarray(0, -1), "invalid_backup"],
    [bytes.subarray(0, bytes.length >> 1), "invalid_backup"],
    [flipped(bytes.length >> 1), "invalid_backup"],
    [flipped(bytes.length - 6), "invalid_backup"],
    [edited(bytes, { tokensBase64: btoa("no database") }), "invalid_backup"],
    [edited(bytes, { release: "99.0.0" }), "state_too_new"],
  ]) {
    writeFileSync(other, content);
    await expect(restore(other, home)).rejects.toMatchObject({ reason });
    expect(readdirSync(home.root)).toEqual([]);
  }

  await expect(restore(file, new Home(shared.home))).rejects.toMatchObject({ reason: "home_not_empty" });
  writeFileSync(other, "my notes");
  for (const path of [other, shared.scratch, join(other, "..", "missing", "file")])
    await expect(backUpShared(path)).rejects.toMatchObject({ reason: "invalid_request" });
  expect(readFileSync(other, "utf8")).toBe("my notes");
  await backUpShared(file);
  expect(readdirSync(join(shared.home, "run/backups"))).toEqual([]);
});

test("the certificate of a restored host keeps the name that the old machine gave it", async () => {
  const [home, file] = [emptyHome(), await backUpShared()];
  writeFileSync(file, edited(readFileSync(file), { publicUrl: "https://old-mac.example:7410" }));
  await restore(file, home);
  expect(settingIn(hostSettings(home), "tls.names")).toEqual(["old-mac.example"]);
});

test("a saved login works on the machine that takes over the address, unless its token was revoked since @slow", async () => {
  const old = await InstantHost.start({ "leases.idleSeconds": 1234 });
  const [alice, mallory] = [await old.user("alice"), await old.user("mallory")];
  const laptop = (...words) => launch(SIMHOST, words, { env: { SIMHOST_HOME: alice.dir, HOME: alice.dir } }).finished;
  expect((await laptop("login", alice.invitation)).code).toBe(0);
  const { file } = await old.json("backup", "host.backup");
  await old.askFrontend("revokeToken", { credentialId: mallory.credentialId });
  await old.cli("stop", "--release");
  expect(await old.json("backup", "later.backup")).toMatchObject({ reason: "host_not_running" });
  expect(existsSync(join(old.scratch, "later.backup"))).toBe(false);

  const next = InstantHost.forTest({ hasOwnAuthority: true });
  expect(await next.cli("restore", file)).toMatchObject({
    code: 0,
    stdout: expect.stringContaining(mallory.credentialId),
  });
  expect((await next.start()).url).toBe(old.url);
  expect(settingIn(hostSettings(new Home(next.home)), "leases.idleSeconds")).toBe(1234);
  expect(await laptop("status")).toMatchObject({ code: 1, stderr: expect.stringContaining("tokens confirm") });
  expect((await next.json("tokens", "confirm", alice.credentialId)).tokens).toMatchObject([{ state: "active" }]);
  expect((await laptop("acquire", ...PIXEL, "--wait", "60")).code).toBe(0);
  expect((await mallory.http("GET", "/v1/me")).status).toBe(401);
  const actions = (await next.json("audit")).entries.map(({ action }) => action);
  expect(actions).toEqual(expect.arrayContaining(["create token for mallory", "restore", "confirm token"]));
  expect((await next.cli("artifacts")).code).toBe(0);
});
