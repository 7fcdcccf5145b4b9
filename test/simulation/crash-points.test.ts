import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { FRONTEND_MIGRATIONS, TokenRegistry } from "../../src/api/tokens/registry.ts";
import { TokenAdmin } from "../../src/api/tokens/token-admin.ts";
import { newToken } from "../../src/contract/tokens.ts";
import { SqliteDatabase } from "../../src/system/db/database.ts";
import { scratchDir } from "../support/commands.ts";
import { Operator } from "./operator.ts";
import { ALICE, PHONE, ScriptedDaemon } from "./scripted-daemon.ts";

// The random simulation samples crashes. These tests try them all: just before and just after each write of an operation,
// in whichever process makes it.

/** Runs the story on a new host for each point in turn, until one run ends before its crash. Returns how many crashed. */
async function atEachPoint(settings, story) {
  for (let point = 0; ; point++) {
    const host = await ScriptedDaemon.start(settings);
    await story(host, () => host.crashAtPoint(point)).catch((error) => {
      error.message = `With a crash at point ${point}: ${error.message}`;
      throw error;
    });
    if (!host.hasCrashed) return point;
  }
}

const leasesOf = (host) => host.daemonRecords("leases");

test.each(["ios", "android", "web"])(
  "a crash anywhere in an acquire on %s still gives one lease and one device",
  async (platform) => {
    const crashes = await atEachPoint({ capacity: { running: 1 } }, async (host, armCrash) => {
      armCrash();
      const { outcome, lease } = await host.acquire({ shape: { ...PHONE, platform } });
      await host.run(1000);

      expect([outcome, leasesOf(host)]).toMatchObject(["acquired", [{ id: lease.id, state: "active" }]]);
      expect([[...host.machine.devices.keys()], [...host.engines.values()]]).toEqual([
        [lease.device.id],
        platform === "web" ? [] : [lease.device.id],
      ]);
    });
    expect(crashes).toBeGreaterThan(10);
  },
);

test("a crash anywhere in a release leaves no lease, engine, claim or device", async () => {
  const crashes = await atEachPoint({}, async (host, armCrash) => {
    const { lease } = await host.acquire();
    armCrash();
    const { ended } = await host.request("release", { principal: ALICE, leaseId: lease.id });
    const remains = () => [leasesOf(host), [...host.engines], host.daemonRecords("claims"), host.machine.ours()].flat();
    await host.runUntil(() => remains().length === 0, 60_000);

    expect([ended.reason, remains()]).toEqual(["released", []]);
  });
  expect(crashes).toBeGreaterThan(10);
});

test("a crash anywhere in maintenance still ends the leases, and opens the host again", async () => {
  const crashes = await atEachPoint({}, async (host, armCrash) => {
    const { lease } = await host.acquire();
    armCrash();
    await host.waitFor(new Operator(host).maintain());

    expect([host.daemonRecord("leases", lease.id).ended.reason, host.machine.ours()]).toEqual(["maintenance", []]);
    expect((await host.acquire({ lane: "next", attemptKey: "next" })).outcome).toBe("acquired");
  });
  expect(crashes).toBeGreaterThan(10);
});

/** The front end's half of the token commands, with its real registry. Alice has one token, and a lease under it. */
async function withFrontend(host) {
  const [database, dir] = [new SqliteDatabase(":memory:", FRONTEND_MIGRATIONS), scratchDir()];
  onTestFinished(() => rmSync(dir, { recursive: true }));
  writeFileSync(join(dir, "owner.token"), newToken());
  const { daemon } = host.servicesForSupervisor();
  const start = () => {
    const process = { alive: true, crash: () => (process.alive = false) };
    const registry = new TokenRegistry({ database: host.databaseFor(process, database), tenantId: "team" });
    return new TokenAdmin(registry, daemon, join(dir, "owner.token"));
  };
  const admin = start();
  const { credentialId } = await host.waitFor(admin.create("alice"));
  const { lease } = await host.acquire({}, { ...ALICE, credentialId });
  // The first measurement of the lease's disk is a write too, and no part of a token command.
  await host.run(2000);

  /** Whichever process died, the front end goes on with what was left half done. Returns Alice's tokens. */
  const recover = async () => {
    host.crashAtPoint(Number.POSITIVE_INFINITY);
    await host.waitFor(start().resume());
    await host.run(1000);
    return database.all("SELECT credentialId, state FROM credentials WHERE userId = 'alice' ORDER BY rowid");
  };
  return { admin, credentialId, recover, leaseNow: () => host.daemonRecord("leases", lease.id) };
}

test("a crash anywhere in a rotation leaves one working token, and that token controls the lease", async () => {
  const survivors = [];
  await atEachPoint({}, async (host, armCrash) => {
    const { admin, credentialId, recover, leaseNow } = await withFrontend(host);
    armCrash();
    await host.waitFor(Promise.allSettled([admin.rotate(credentialId, new AbortController().signal)]));
    const working = (await recover()).filter(({ state }) => state !== "retired");

    expect(working).toEqual([{ credentialId: leaseNow().controlCredentialId, state: "active" }]);
    expect(leaseNow().state).toBe("active");
    survivors.push(working[0].credentialId === credentialId ? "old" : "new");
  });
  // The new token takes over only with the last write: after it, and in the run that has no crash.
  expect(survivors.join(" ")).toMatch(/^(old ){5,}new new$/);
});

test("a revocation that has been recorded is finished after a crash anywhere in it", async () => {
  const states = [];
  await atEachPoint({}, async (host, armCrash) => {
    const { admin, credentialId, recover, leaseNow } = await withFrontend(host);
    armCrash();
    await host.waitFor(Promise.allSettled([Promise.try(() => admin.revoke(credentialId))]));
    const [{ state }] = await recover();

    expect(leaseNow().ended?.reason).toBe(state === "revoked" ? "authorization_revoked" : undefined);
    states.push(state);
  });
  expect(states.join(" ")).toMatch(/^active( revoked){5,}$/);
});
