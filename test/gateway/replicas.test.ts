import { existsSync, readFileSync, renameSync, rmSync } from "node:fs";
import { DatabaseSync } from "node:sqlite";
import { expect, test } from "vitest";
import { CODES_ROUTE, SESSION_ROUTE } from "../../src/contract/console.ts";
import { TestGateway } from "../support/gateway.ts";
import { PASSWORD, query, TestPostgres } from "../support/postgres.ts";
import { TestUser } from "../support/user.ts";

const postgres = TestPostgres.shared();
const statusOf = async (user, path = "/v1/me") => (await user.http("GET", path)).status;
const twoReplicas = async () =>
  (await TestGateway.start({ replicas: 2, database: await postgres.newDatabase() })).replicas;

test("replicas share one CA, tokens and sign-ins, and none takes a token once `revoke` has returned", async () => {
  const [one, two] = await twoReplicas();
  expect(readFileSync(two.caFile, "utf8")).toBe(readFileSync(one.caFile, "utf8"));
  const alice = await one.user("alice");
  const { code } = (await two.as(alice).http("POST", CODES_ROUTE)).body;
  const session = (await new TestUser(one, { token: code }).http("POST", SESSION_ROUTE)).body;
  const browser = new TestUser(two, session);
  expect(await statusOf(browser)).toBe(200);

  const revoked = await one.ask("revokeToken", { credentialId: alice.credentialId });

  expect(revoked).toMatchObject({ state: "revoked", unreachedReplicas: [] });
  expect([await statusOf(two.as(alice)), await statusOf(browser), await statusOf(alice)]).toEqual([401, 401, 401]);
});

test("a frozen replica is named by `revoke`, and refuses the token as it wakes @slow", async () => {
  const [one, two] = await twoReplicas();
  const alice = await one.user("alice");
  await two.signal("SIGSTOP");

  const { unreachedReplicas } = await one.ask("revokeToken", { credentialId: alice.credentialId });
  const waiting = statusOf(two.as(alice));
  await two.signal("SIGCONT");

  expect([unreachedReplicas.length, await waiting]).toEqual([1, 401]);
});

test("without PostgreSQL, token changes are refused retriably and tokens work for a minute, then nothing does @slow", async () => {
  const gateway = await TestGateway.start({ database: "postgres" });
  const alice = await gateway.user("alice");
  const requireDegraded = async () => {
    const refused = await gateway.cli("gateway", "tokens", "create", "bob", "--json");
    expect([refused.code, refused.json.reason]).toEqual([75, "database_unavailable"]);
    expect([await statusOf(alice), await statusOf(alice, "/health")]).toEqual([200, 200]);
  };

  await gateway.postgres.kill();
  await requireDegraded();
  await gateway.postgres.start();
  await gateway.user("carol");
  gateway.postgres.freeze();
  await requireDegraded();

  await expect.poll(() => statusOf(alice, "/health"), { timeout: 90_000, interval: 1000 }).toBe(503);
  expect(await alice.http("GET", "/v1/me")).toMatchObject({ status: 503, body: { reason: "database_unavailable" } });
  gateway.postgres.thaw();
  await expect.poll(() => statusOf(alice)).toBe(200);
  expect(readFileSync(gateway.ownHome.log("gateway"), "utf8")).not.toContain(PASSWORD);
}, 180_000);

test("no failure to start shows the database's password @slow", async () => {
  const gateway = TestGateway.forTest().configure();
  const url = await postgres.newDatabase();
  const typed = {
    "password authentication failed": url.replace(PASSWORD, `${PASSWORD}-wrong`),
    "does not exist": `${url}-missing`,
    "%2F": url.replace(PASSWORD, `12/${PASSWORD}`),
    "%23": url.replace(PASSWORD, `${PASSWORD}#`),
    "postgres://USER": url.replace("postgres:", "mysql:"),
  };
  for (const [said, address] of Object.entries(typed)) {
    gateway.env.SIMHOST_DATABASE_URL = address;
    const { code, text } = await gateway.cli("gateway", "start", "--detach");
    expect([code === 0, text.includes(PASSWORD), text]).toEqual([false, false, expect.stringContaining(said)]);
  }
  expect(readFileSync(gateway.ownHome.log("gateway"), "utf8")).not.toContain(PASSWORD);
  expect(existsSync(gateway.ownHome.databaseUrl)).toBe(false);
});

test("one command moves a gateway to PostgreSQL, with its CA, its tokens and every row @slow", async () => {
  const gateway = await TestGateway.start();
  const [alice, ca] = [await gateway.user("alice"), readFileSync(gateway.caFile, "utf8")];
  const [url, used] = [await postgres.newDatabase(), (await twoReplicas())[0].databaseUrl];
  const move = (to) => {
    gateway.env.SIMHOST_DATABASE_URL = to;
    return gateway.json("gateway", "move-to-postgres");
  };
  expect((await move(url)).reason).toBe("already_running");
  await gateway.stop();
  await expect(gateway.start()).rejects.toThrow("are in SQLite");
  expect((await move(used)).reason).toBe("database_in_use");

  const { rows, kept } = await move(url);

  const sqlite = new DatabaseSync(kept, { readOnly: true });
  for (const { name } of sqlite.prepare("SELECT name FROM sqlite_master WHERE type = 'table'").all()) {
    const count = `SELECT CAST(count(*) AS INTEGER) AS rows FROM ${name}`;
    expect([name, await query(url, count)]).toEqual([name, [{ ...sqlite.prepare(count).get() }]]);
  }
  sqlite.close();
  expect([rows > 0, (await move(url)).rows]).toEqual([true, 0]);
  // As if the command had been killed just after the copy.
  renameSync(kept, gateway.ownHome.database("gateway"));
  rmSync(gateway.ownHome.databaseUrl);
  expect(await move(url)).toEqual({ rows: 0, kept });

  gateway.env.SIMHOST_DATABASE_URL = undefined;
  await gateway.start();
  await gateway.user("bob");
  expect([await statusOf(alice), readFileSync(gateway.caFile, "utf8")]).toEqual([200, ca]);
  expect(await query(url, `SELECT "userId" FROM credentials ORDER BY 1`)).toEqual([
    { userId: "alice" },
    { userId: "bob" },
  ]);
});
