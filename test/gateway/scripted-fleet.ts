import { onTestFinished } from "vitest";
import { SimhostError } from "../../src/contract/errors.ts";
import { linkProtocol } from "../../src/contract/link-protocol.ts";
import { readHandlers } from "../../src/gateway/api/reads.ts";
import { Files } from "../../src/gateway/files/files.ts";
import { createHistory } from "../../src/gateway/history/history.ts";
import { Fleet } from "../../src/gateway/hosts/fleet.ts";
import { openPostgres } from "../../src/gateway/store/postgres.ts";
import { openSqlite } from "../../src/gateway/store/sqlite.ts";
import { Changes } from "../../src/system/async/changes.ts";
import { systemClock } from "../../src/system/async/clock.ts";
import { Loops } from "../../src/system/async/loops.ts";

export const ALICE = { tenantId: "fleet", userId: "alice", credentialId: "cred-a" };
export const SHAPE = { platform: "web", deviceType: "Pixel 8" };
const AT = "2027-01-31T09:00:00.000Z";

export function leaseOf(id, more = {}) {
  const times = { createdAt: AT, lastActiveAt: AT, expiresAt: AT, ttlMs: 60_000, tethered: false };
  return { id, lane: id, ownerUserId: "alice", shape: SHAPE, state: "active", device: { id }, ...times, ...more };
}

export function statusOf(leases = [], limit = 4) {
  const slots = (used, most) => ({ running: { used, limit: most }, managed: { used, limit: most }, free: most - used });
  const platforms = { ios: slots(0, 0), android: slots(0, 0), web: slots(leases.length, limit) };
  const devices = leases.map(({ id, shape }) => ({ id, name: `device-${id}`, shape, state: "leased", leaseId: id }));
  const rest = { external: [], maintenance: null, warnings: [], defaultTtlMs: 1, longestCommandMs: 1 };
  return { capacity: { ...slots(leases.length, limit), platforms }, leases, devices, ...rest };
}

/** A host that says what the test tells it to. Replace any of `answers` to make it misbehave. */
export class ScriptedHost {
  events = [];
  leases = [];
  usage = { entries: [], settledBefore: 0 };
  artifacts = { edition: "first", changes: [] };
  #serial = 0;

  constructor(name, clock) {
    Object.assign(this, { id: `host-${name}`, name, release: "0.6.0", isDraining: 0, changes: new Changes(clock) });
  }

  announce(...events) {
    for (const event of events) this.events.push({ seq: this.events.length + 1, at: AT, ...event });
    this.changes.notify();
  }

  keep(id, more = {}) {
    const facts = { type: "screenshot", fileName: "a.png", sizeBytes: 1, leaseId: "lease-1", ownerUserId: "alice" };
    const rest = { createdByCredentialId: "cred-a", createdAt: AT, expiresAt: AT, pinned: false, isPrivate: false };
    this.artifacts.changes.push({ id, ...facts, ...rest, ...more });
  }

  answers = {
    report: async ({ known, waitMs }) => {
      const digest = () => JSON.stringify(this.leases);
      await this.changes.until(() => digest() !== known?.status, waitMs);
      return { serial: ++this.#serial, digests: { status: digest(), catalog: "" }, status: statusOf(this.leases) };
    },
    follow: async ({ after = this.events.length, waitMs }) => {
      await this.changes.until(() => this.events.length > after, waitMs);
      const events = this.events.slice(after, after + 200);
      return { events, cursor: after + events.length, missed: false };
    },
    followUsage: async ({ from }) => ({ ...this.usage, entries: this.usage.entries.filter(({ at }) => at >= from) }),
    followArtifacts: async ({ after, waitMs }) => {
      const from = () => (after?.edition === this.artifacts.edition ? after.serial : 0);
      await this.changes.until(() => this.artifacts.changes.length > from(), after ? waitMs : 0);
      const { edition, changes } = this.artifacts;
      const page = changes.slice(from(), from() + 3);
      const [kept, gone] = [page.filter(({ id }) => id), page.filter(({ id }) => !id)];
      const serial = from() + page.length;
      return { kept, gone, cursor: { edition, serial }, hasMore: serial < changes.length };
    },
    lease: async () => Promise.reject(new SimhostError("lease_not_found", "There is no such lease.")),
  };

  link(closed) {
    const call = async (name, input) => linkProtocol.methods[name].output.parse(await this.answers[name](input));
    return { closed, call };
  }
}

/** The gateway's history and files as two replicas, in this process, over a real database and scripted hosts. */
export async function scriptedFleet(postgres, hostNames = ["one", "two"]) {
  const [timers, stop, errors] = [new Set(), new AbortController(), []];
  const clock = {
    skippedMs: 0,
    now: () => Date.now() + clock.skippedMs,
    monotonic: () => performance.now() + clock.skippedMs,
    after(ms, callback) {
      const cancel = stop.signal.aborted ? () => {} : systemClock.after(ms, callback);
      timers.add(cancel);
      return cancel;
    },
  };
  const url = await postgres?.newDatabase();
  const first = await (url ? openPostgres(url) : openSqlite(":memory:"));
  const databases = [first, url ? await openPostgres(url) : first];
  onTestFinished(async () => {
    stop.abort();
    for (const cancel of timers) cancel();
    for (const database of new Set(databases)) await database.close();
  });
  const hosts = hostNames.map((name) => new ScriptedHost(name, clock));
  const joined = { state: "joined", heard: 0, lastPlacement: 0, createdAt: 0 };
  const rows = hosts.map(({ id, name, release, isDraining }) => ({ id, name, release, isDraining, ...joined }));
  await first.query((db) => db.insertInto("hosts").values(rows).execute());

  const replicas = databases.map((database) => {
    const onError = (error, about) => errors.push(`${about}: ${error.message}`);
    const [loops, fleet] = [new Loops({ clock, onError }), new Fleet({ clock, onError })];
    const uses = { database, fleet, loops, clock, line: async () => [] };
    const history = createHistory(uses);
    const files = new Files({ ...uses, leases: history.leases });
    const credentials = { isUsable: () => true, underTerms: (principal) => principal, onChange() {} };
    const reads = readHandlers({ ...uses, history, files, credentials });
    fleet.agreeWith(rows);
    history.start();
    files.start();
    const read = (name, input) => reads[name]({ principal: ALICE, ...input }, stop.signal);
    return { ...uses, history, files, read };
  });
  for (const { fleet, history } of replicas) {
    for (const host of hosts) await fleet.attach(fleet.get(host.id), host.link(stop.signal));
    await Promise.all([history.feed.catchUp(fleet.all()), history.usage.report({}, fleet.all())]);
  }
  return { replicas, hosts, clock, errors, database: first };
}
