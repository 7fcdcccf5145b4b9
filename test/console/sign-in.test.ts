import { execFileSync } from "node:child_process";
import { mkdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { pathToFileURL } from "node:url";
import { expect, test } from "vitest";
import { SIGN_IN_LIMITS } from "../../src/contract/console.ts";
import { Home } from "../../src/home/paths.ts";
import { readIfPresent } from "../../src/system/fs/files.ts";
import { onTerminal } from "../support/commands.ts";
import { sharedConsole } from "../support/console.ts";
import { InstantHost } from "../support/host.ts";
import { PIXEL } from "../support/user.ts";

const host = await InstantHost.shared();
const alice = await host.user("alice");
const openConsole = sharedConsole();

const call = (secret, method, path) =>
  alice.http(method, path, undefined, { headers: { authorization: `Bearer ${secret}` } });
const statusOf = async (secret, method = "GET", path = "/v1/me") => (await call(secret, method, path)).status;
const codeOf = async ({ token }) => (await call(token, "POST", "/v1/console/codes")).body.code;
const spend = (code) => call(code, "POST", "/v1/console/session");
const sessionOf = async (user) => (await spend(await codeOf(user))).body.token;

test("a code signs in once, as its token's user, and neither it nor a lease token can do more", async () => {
  const code = await codeOf(alice);
  expect(await statusOf(code)).toBe(401);
  const tries = await Promise.all([spend(code), spend(code), spend(code)]);
  expect(tries.map(({ status }) => status).sort()).toEqual([200, 401, 401]);
  const { token: session } = tries.find(({ status }) => status === 200).body;
  expect(await call(session, "GET", "/v1/me")).toEqual(await alice.http("GET", "/v1/me"));
  const { entries } = await (host.gateway?.json("gateway", "audit") ?? host.json("audit"));
  expect(entries.filter(({ action }) => action === "console sign in")).toMatchObject([
    { userId: "alice", actedByCredentialId: alice.credentialId },
  ]);

  const { lease } = await alice.acquire();
  const viewers = await sessionOf(await host.user("alice", { role: "viewer" }));
  expect([await statusOf(viewers), await statusOf(viewers, "DELETE", `/v1/leases/${lease.id}`)]).toEqual([200, 403]);
  const { leaseToken: token } = (await alice.http("POST", `/v1/leases/${lease.id}/renew?leaseToken=true`)).body;
  for (const secret of [session, token])
    expect([await statusOf(secret, "POST", "/v1/console/codes"), (await spend(secret)).status]).toEqual([403, 401]);

  expect([await statusOf(session, "DELETE", "/v1/console/session"), await statusOf(session)]).toEqual([200, 401]);
  const found = () => execFileSync("grep", ["-rl", "-e", code, "-e", session, (host.gateway ?? host).home]);
  expect(found).toThrow(expect.objectContaining({ status: 1 }));
});

test("`run` and `acquire` print the device page's address, and what may be a log gets no code", async () => {
  const run = await alice.cli("run", ...PIXEL, "--", "sh", "-c", "echo $SIMHOST_LEASE_ID");
  expect(run.stderr).toContain(`${host.url}/leases/${run.stdout}`);
  const { lease, pageUrl } = await alice.json("acquire", ...PIXEL);
  expect(pageUrl).toBe(`${host.url}/leases/${lease.id}`);
  const { text } = await alice.cli("console", lease.id);
  expect([text.includes(`${pageUrl}\n`), /shc_|sht_/.test(text)]).toEqual([true, false]);
});

test("codes and sessions outlive a restart, and end with their time or their token @slow", async () => {
  const [bob, carol] = [await host.user("bob"), await host.user("carol")];
  const [bobs, carols, unspent] = [await sessionOf(bob), await sessionOf(carol), await codeOf(bob)];
  await host.kill("frontend");
  await expect.poll(() => statusOf(bobs).catch(() => 0)).toBe(200);
  await host.cli("tokens", "revoke", bob.credentialId);
  await host.cli("tokens", "rotate", carol.credentialId);
  expect([await statusOf(bobs), await statusOf(carols), (await spend(unspent)).status]).toEqual([401, 401, 401]);

  const [session, code] = [await sessionOf(alice), await codeOf(alice)];
  using database = new DatabaseSync(new Home(host.home).database("frontend"), { timeout: 5000 });
  const age = (ms) => database.prepare("UPDATE console_secrets SET expiresAt = expiresAt - ?").run(ms);
  age(SIGN_IN_LIMITS.codeMs);
  expect([(await spend(code)).status, await statusOf(session)]).toEqual([401, 200]);
  age(SIGN_IN_LIMITS.sessionMs);
  expect(await statusOf(session)).toBe(401);
  expect((await alice.json("console", "lease-none")).reason).toBe("lease_not_found");
});

test("`simhost console` signs a browser in for all its tabs, with the code in no argument @slow", async () => {
  const dave = await host.user("dave");
  const { lease } = await dave.acquire();
  const [bin, opened] = [join(host.scratch, "bin"), join(host.scratch, "opened")];
  mkdirSync(bin);
  for (const name of ["open", "xdg-open"])
    writeFileSync(join(bin, name), `#!/bin/sh\nprintf %s "$*" > '${opened}'`, { mode: 0o755 });
  const login = { SIMHOST_HOME: dave.dir, SIMHOST_URL: host.url, SIMHOST_TOKEN: dave.token, SIMHOST_CA: host.caFile };
  const printed = onTerminal(["console", lease.id], { ...login, PATH: `${bin}:${process.env.PATH}` });
  await expect.poll(() => readIfPresent(opened)).toBeTruthy();
  const [file, [link]] = [readFileSync(opened, "utf8"), /\S+#code=\w+/.exec(printed)];
  expect([file.includes("shc_"), statSync(file).mode & 0o077]).toEqual([false, 0]);

  const overview = await openConsole(alice, { url: (await alice.json("console", "--show-link")).signInUrl });
  const tab = await overview.context().newPage();
  await tab.goto(pathToFileURL(file).href, { waitUntil: "commit" });
  await tab.getByRole("button", { name: "Release" }).waitFor();
  expect(tab.url()).toBe(`${host.url}/leases/${lease.id}`);
  await overview.getByRole("link", { name: "Open" }).click();
  await overview.getByRole("button", { name: "Copy link" }).waitFor();

  const { token: session } = JSON.parse(await tab.evaluate(() => localStorage.simhost));
  await tab.getByRole("button", { name: "Sign out" }).click();
  await overview.getByText(`simhost console ${lease.id}`).waitFor();
  await expect.poll(() => statusOf(session)).toBe(401);
  await tab.goto(link);
  await tab.getByText("This sign-in link has been used").waitFor();

  await tab.goto((await dave.json("console", lease.id, "--show-link")).signInUrl);
  await tab.getByRole("button", { name: "Release" }).waitFor();
  await host.cli("tokens", "revoke", dave.credentialId);
  await tab.getByText("no longer accepts your token").waitFor();
});
