import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { sql } from "kysely";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { OWNER } from "../../src/contract/audit.ts";
import { Audit } from "../../src/gateway/access/audit.ts";
import { BrowserSecrets } from "../../src/gateway/access/browser-secrets.ts";
import { Credentials } from "../../src/gateway/access/credentials.ts";
import { Expiries } from "../../src/gateway/access/expiries.ts";
import { identityIn } from "../../src/gateway/access/identity.ts";
import { Replicas } from "../../src/gateway/access/replicas.ts";
import { TokenChanges } from "../../src/gateway/access/token-changes.ts";
import { TokenNews } from "../../src/gateway/access/token-news.ts";
import { Fleet } from "../../src/gateway/hosts/fleet.ts";
import { Roster } from "../../src/gateway/hosts/roster.ts";
import { Silences } from "../../src/gateway/hosts/silences.ts";
import { databaseUnavailable } from "../../src/gateway/store/database.ts";
import { openPostgres } from "../../src/gateway/store/postgres.ts";
import { openSqlite } from "../../src/gateway/store/sqlite.ts";
import { systemClock } from "../../src/system/async/clock.ts";
import { deferred } from "../../src/system/async/deferred.ts";
import { clearScratch, scratchDir } from "../support/commands.ts";
import { query, TestPostgres } from "../support/postgres.ts";

const DAY_MS = 24 * 3_600_000;
const NEVER = new AbortController().signal;
const postgres = TestPostgres.shared();

async function opened(pending) {
  const database = await pending;
  onTestFinished(() => database.close());
  return database;
}

/** Each gives the function that opens one and the same new database. */
const DATABASES = {
  SQLite() {
    const dir = scratchDir();
    onTestFinished(() => void clearScratch(dir));
    return () => opened(openSqlite(join(dir, "gateway.db")));
  },
  async PostgreSQL() {
    const url = await postgres.newDatabase();
    return () => opened(openPostgres(url));
  },
};

/** The parts of one replica, with no loops, on a clock that the test can move on. */
function partsOn(database, id = "one") {
  const time = { aheadMs: 0 };
  const clock = {
    ...systemClock,
    now: () => Date.now() + time.aheadMs,
    monotonic: () => performance.now() + time.aheadMs,
  };
  const [events, fleet] = [[], new Fleet({ clock, onError: () => {} })];
  const audit = new Audit({ database, clock, keepDays: () => 90 });
  const credentials = new Credentials({ database, clock, fleetId: "fleet" });
  const replicas = new Replicas({ database, clock, own: { id }, tokensVersion: () => credentials.version });
  const tokenNews = new TokenNews({ database, credentials, fleet, clock });
  const announce = async (_transaction, event) => events.push(event.type);
  return {
    ...{ time, events, fleet, audit, credentials, replicas, tokenNews },
    tokens: new TokenChanges({ database, credentials, replicas, tokenNews, audit, clock }),
    expiries: new Expiries({ database, credentials, audit, clock, announce }),
    secrets: new BrowserSecrets({ database, credentials, clock }),
  };
}

describe.for(Object.keys(DATABASES))("on %s", (kind) => {
  test("hosts that link at once, as after a restart, are each heard, and share a few commits", async () => {
    const real = await (await DATABASES[kind]())();
    const joined = { state: "joined", release: "1", isDraining: 0, heard: 0, lastPlacement: 0, createdAt: 0 };
    const rows = Array.from({ length: 100 }, (_, number) => ({ id: `host-${number}`, name: `${number}`, ...joined }));
    await real.query((db) => db.insertInto("hosts").values(rows).execute());
    const [allArrived, transaction] = [deferred(), vi.fn(real.transaction)];
    const after = (_ms, callback) => {
      allArrived.promise.then(callback);
      return () => {};
    };
    const clock = { ...systemClock, after };
    const { fleet } = partsOn(real);
    const roster = new Roster({ database: { ...real, transaction }, fleet, silences: new Silences({ clock }), clock });
    await roster.refresh();

    const heardAfterLink = async ({ id }) => {
      await roster.noteRelease(id, "1");
      await roster.noteLink(id);
      return real.query((db) => db.selectFrom("hosts").select("heard").where("id", "=", id).executeTakeFirst());
    };
    const linking = [];
    for (const row of rows) linking.push(heardAfterLink(await setImmediate(row)));
    allArrived.resolve();

    expect(await Promise.all(linking)).toEqual(rows.map(() => ({ heard: 1 })));
    expect(transaction.mock.calls.length).toBeLessThanOrEqual(4);
  });

  test("a transaction commits whole and is then heard, or leaves nothing", async () => {
    const database = await (await DATABASES[kind]())();
    const write = (name, finish) =>
      database.transaction(async ({ db, notify }) => {
        await db.insertInto("facts").values({ name, value: "" }).execute();
        await notify("hosts");
        finish();
      });
    const names = () => database.query((db) => db.selectFrom("facts").select("name").execute());
    let heard = null;
    database.listen("hosts", async () => (heard = await names()));

    await expect(write("lost", () => expect.fail("on purpose"))).rejects.toThrow("on purpose");
    await write("kept", () => {});

    await expect.poll(() => heard).toEqual([{ name: "kept" }]);
    await expect(write("kept", () => {})).rejects.not.toMatchObject({ reason: "database_unavailable" });
  });

  test("a release opens a database that a later one has added to", async () => {
    const open = await DATABASES[kind]();
    const later = await open();
    await later.query((db) => sql`ALTER TABLE credentials ADD COLUMN team TEXT`.execute(db));
    await later.query((db) => db.insertInto("migrations").values({ name: "999 teams" }).execute());

    const { tokens, credentials } = partsOn(await open());

    expect(credentials.authenticate((await tokens.create("alice", {})).token).userId).toBe("alice");
  });

  test("a token is made, used, rotated and revoked, and the audit tells of it", async () => {
    const { tokens, credentials, audit, time } = partsOn(await (await DATABASES[kind]())());
    const first = await tokens.create("Alice", { role: "viewer", expiresAt: Date.now() + DAY_MS });
    const grant = { credentialId: first.credentialId, leaseId: "lease-1" };
    credentials.noteUse(first.credentialId);
    await expect(tokens.rotate(first.credentialId, AbortSignal.abort())).rejects.toThrow();
    expect(credentials.underTerms(credentials.authenticate(first.token))).toMatchObject({ role: "viewer" });

    // Tokens are listed by their times, which must differ.
    time.aheadMs = 1;
    const second = await tokens.rotate(first.credentialId, NEVER);
    expect([credentials.authenticate(first.token), credentials.principalOf(grant).userId]).toEqual([
      undefined,
      "Alice",
    ]);
    await expect(tokens.rotate(first.credentialId, NEVER)).rejects.toMatchObject({ reason: "credential_inactive" });
    for (const _repeat of [1, 2]) await tokens.revoke(first.credentialId);

    expect(credentials.principalOf(grant)).toBeUndefined();
    expect(await tokens.list()).toMatchObject([
      { state: "revoked", lastUsedAt: expect.any(String) },
      { state: "active", role: "viewer", expiresAt: expect.any(String), lastUsedAt: null },
    ]);
    expect((await audit.read({ subject: first.credentialId, limit: 9 })).map(({ action }) => action)).toEqual([
      "create viewer token for Alice",
      `rotate to ${second.credentialId}`,
      "revoke",
    ]);
    expect((await tokens.create("alice", {})).userId).toBe("Alice");
    await expect(tokens.create("Owner", {})).rejects.toMatchObject({ reason: "invalid_request" });
    await expect(tokens.revoke("cred_\0")).rejects.toMatchObject({ reason: "not_found" });
  });

  test("a token warns once, is refused from the instant that it expires, and then ends for good", async () => {
    const { tokens, credentials, expiries, tokenNews, time, events } = partsOn(await (await DATABASES[kind]())());
    const { token, credentialId } = await tokens.create("alice", { expiresAt: Date.now() + 90 * DAY_MS });
    const alice = credentials.authenticate(token);
    const warnings = (caller) => expiries.addToStatus({ warnings: [] }, caller).warnings;
    expect(warnings(alice)).toEqual([]);

    time.aheadMs = 80 * DAY_MS;
    await Promise.all([expiries.keepTime(), expiries.keepTime()]);
    expect([warnings(alice), warnings({ userId: "bob" })]).toEqual([[expect.stringContaining(credentialId)], []]);
    expect(expiries.addToLease({ ownerUserId: "alice" }, alice).notice).toContain("gateway tokens rotate");

    time.aheadMs = 91 * DAY_MS;
    expect(() => credentials.underTerms(alice)).toThrow("expired");
    await expiries.keepTime();
    time.aheadMs = 0;
    await credentials.contact.refresh();
    expect([credentials.authenticate(token), events]).toEqual([undefined, ["token.expiring", "token.expired"]]);
    expect((await tokenNews.forResume("new", {})).revoked).toEqual([credentialId]);
  });

  test("a sign-in code and a live view's ticket work once, and not when old", async () => {
    const { tokens, credentials, secrets, time } = partsOn(await (await DATABASES[kind]())());
    const principal = credentials.authenticate((await tokens.create("alice", {})).token);
    const grant = { principal, leaseId: "lease-1" };
    const [code, ticket, old] = [
      await secrets.issueCode(principal),
      await secrets.issue(grant),
      await secrets.issue(grant),
    ];

    const sessions = (await Promise.all([secrets.spend(code), secrets.spend(code)])).filter(Boolean);
    expect(await Promise.all(sessions.map((session) => secrets.principalOf(session)))).toEqual([principal]);
    expect([await secrets.redeem(ticket), await secrets.redeem(ticket)]).toEqual([grant, undefined]);
    time.aheadMs = 600_000;
    expect(await secrets.redeem(old)).toBeUndefined();
    await tokens.revoke(principal.credentialId);
    expect(await secrets.principalOf(sessions[0])).toBeUndefined();
  });

  test("a replica that has stopped beating is forgotten, and comes back when it beats", async () => {
    const database = await (await DATABASES[kind]())();
    const [one, two] = [partsOn(database, "one"), partsOn(database, "two")];
    const seen = () => one.replicas.look().then(() => one.replicas.list().map(({ id }) => id));
    await two.replicas.beat();
    expect(await seen()).toEqual(["one", "two"]);

    one.time.aheadMs = 30_000;
    await seen();
    expect(await seen()).toEqual(["one"]);
    // It may only have lost the database, and then it still takes tokens.
    const rows = () => database.query((db) => db.selectFrom("replicas").select("id").execute());
    expect(await rows()).toEqual([{ id: "two" }]);
    one.time.aheadMs = 90_000;
    await seen();
    expect(await rows()).toEqual([]);
    await two.replicas.beat();
    expect(await seen()).toEqual(["one", "two"]);
  });

  test("the audit drops what is older than it keeps", async () => {
    const { audit, time } = partsOn(await (await DATABASES[kind]())());
    await audit.record(OWNER, "change setting", "old");
    time.aheadMs = 91 * DAY_MS;
    await audit.record(OWNER, "change setting", "new");
    await audit.prune();
    expect(await audit.read({ userId: "owner", limit: 9 })).toMatchObject([{ subject: "new" }]);
  });
});

test("a replica serves its copy of the tokens for 60 s without the database, and then fails closed", async () => {
  const real = await DATABASES.SQLite()();
  let isDown = false;
  const { tokens, credentials, time } = partsOn({
    ...real,
    query: (work) => (isDown ? Promise.reject(databaseUnavailable()) : real.query(work)),
  });
  const { token } = await tokens.create("alice", {});
  const request = async () => {
    await credentials.catchUp();
    return credentials.authenticate(token).userId;
  };

  isDown = true;
  time.aheadMs = 50_000;
  expect(await request()).toBe("alice");
  time.aheadMs = 60_000;
  await expect(request()).rejects.toMatchObject({ reason: "database_unavailable" });
  isDown = false;
  await credentials.contact.refresh();
  expect(await request()).toBe("alice");
});

test("a revocation names the hosts that did not take it, and brings it to them later, in order", async () => {
  const { tokens, fleet, tokenNews } = partsOn(await DATABASES.SQLite()());
  const calls = { up: [], failing: [] };
  let isFailing = true;
  fleet.agreeWith(["up", "failing", "cut-off"].map((name) => ({ id: name, name, release: "1", isDraining: 0 })));
  for (const name of Object.keys(calls))
    fleet.get(name).link = {
      call: async (method) => (name === "failing" && isFailing ? expect.fail("lost") : calls[name].push(method)),
    };
  const rotated = await tokens.rotate((await tokens.create("alice", {})).credentialId, NEVER);

  expect((await tokens.revoke(rotated.credentialId)).unreachedHosts).toEqual(["failing", "cut-off"]);
  isFailing = false;

  expect(await tokenNews.tellAll()).toEqual(["cut-off"]);
  expect(Object.values(calls)).toEqual(Array(2).fill(["transferControl", "revokeCredential"]));
});

test("after a restore from a backup, a revocation whose number was used before still reaches the hosts", async () => {
  const database = await DATABASES.SQLite()();
  const [{ tokens, fleet, tokenNews, credentials }, revoked] = [partsOn(database), []];
  fleet.agreeWith([{ id: "up", name: "up", release: "1", isDraining: 0 }]);
  fleet.get("up").link = { call: async (_method, { credentialId }) => revoked.push(credentialId) };
  const [old, newer] = [await tokens.create("alice", {}), await tokens.create("bob", {})];
  await tokens.revoke(newer.credentialId);
  await database.query((db) => db.deleteFrom("credentials").where("userId", "=", "bob").execute());
  await credentials.contact.refresh();
  await tokenNews.tellAll();

  await tokens.revoke(old.credentialId);
  expect(revoked).toEqual([newer.credentialId, old.credentialId]);
});

test("two transactions that deadlock in PostgreSQL both commit", async () => {
  const database = await (await DATABASES.PostgreSQL())();
  const locked = { a: deferred(), b: deferred() };
  const cross = (own, other) =>
    database.transaction(async ({ db, lock }) => {
      await db.insertInto("facts").values({ name: own, value: "" }).execute();
      await lock(own);
      locked[own].resolve();
      await locked[other].promise;
      await lock(other);
    });
  await Promise.all([cross("a", "b"), cross("b", "a")]);
  expect(await database.query((db) => db.selectFrom("facts").selectAll().execute())).toHaveLength(2);
});

test("replicas that start on an empty PostgreSQL at the same moment get one schema and one CA", async () => {
  const open = await DATABASES.PostgreSQL();
  const [first, ...others] = await Promise.all([1, 2, 3].map(async () => identityIn(await open())));
  expect(others).toEqual([first, first]);
});

test("a listener whose connection PostgreSQL has ended is told to look again, and hears what follows", async () => {
  const url = await postgres.newDatabase();
  const database = await opened(openPostgres(url));
  let heard = 0;
  database.listen("tokens", () => heard++);
  await expect.poll(() => heard).toBe(1);

  const others = "datname = current_database() AND pid <> pg_backend_pid()";
  await query(url, `SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE ${others}`);
  await expect.poll(() => heard).toBe(2);
  await database.transaction(({ notify }) => notify("tokens"));
  await expect.poll(() => heard).toBe(3);
});

test("a replica that freezes in a transaction loses its lock and its writes @slow", async () => {
  const open = await DATABASES.PostgreSQL();
  const [frozen, other, locked, thawed] = [await open(), await open(), deferred(), deferred()];
  const late = frozen.transaction(async ({ db, lock }) => {
    await lock("lane");
    await db.insertInto("facts").values({ name: "late", value: "" }).execute();
    locked.resolve();
    await thawed.promise;
  });
  await locked.promise;

  await other.transaction(({ lock }) => lock("lane"));
  thawed.resolve();

  await expect(late).rejects.toMatchObject({ reason: "database_unavailable" });
  expect(await frozen.query((db) => db.selectFrom("facts").selectAll().execute())).toEqual([]);
});
