import { SimhostError } from "../../src/contract/errors.ts";
import { FLEET_PREFIX, WITHOUT_DATABASE_MS } from "../../src/contract/fleet.ts";
import { FleetBackend } from "../../src/gateway/api/backend.ts";
import { leaseHandlers } from "../../src/gateway/api/leases.ts";
import { Events } from "../../src/gateway/history/events.ts";
import { Leases } from "../../src/gateway/history/leases.ts";
import { Fleet } from "../../src/gateway/hosts/fleet.ts";
import { Roster } from "../../src/gateway/hosts/roster.ts";
import { Silences } from "../../src/gateway/hosts/silences.ts";
import { createPlacement } from "../../src/gateway/placement/placement.ts";
import { databaseUnavailable } from "../../src/gateway/store/database.ts";
import { openSqlite } from "../../src/gateway/store/sqlite.ts";
import { sleep } from "../../src/system/async/clock.ts";
import { Loops } from "../../src/system/async/loops.ts";
import { NoAnswerError, UnreachableError } from "../../src/system/rpc/client.ts";
import { ModelHost } from "./fleet-host.ts";
import { Random } from "./random.ts";
import { Time } from "./time.ts";

export const NO_FAULTS = { lose: 0, late: 0, failQuery: 0, loseCommit: 0 };
const LATEST_MS = 40_000;
const TEND_MS = 3000;
const UNCOUNTED = { noteRefusal: async () => {}, noteWait: async () => {} };

/** A connection that loses, delays and reorders. A request that has left travels on, whatever becomes of its sender. */
class Link {
  #closing = new AbortController();
  closed = this.#closing.signal;
  #failures = new Set();

  constructor(rig, replica, host) {
    Object.assign(this, { rig, replica, host });
    host.live();
    host.links.add(this);
  }

  /** Each end notices in its own time. */
  drop(gatewayMs = 0, hostMs = 0) {
    this.isBroken = true;
    this.replica.clock.after(gatewayMs, () => {
      this.#closing.abort();
      for (const fail of this.#failures) fail();
    });
    this.rig.time.after(hostMs, () => this.host.live() && this.host.links.delete(this));
  }

  call(method, input, { timeoutMs = 30_000 } = {}) {
    const { rig, replica, host } = this;
    const travel = (arrive) => {
      const { random, faults } = rig;
      if (this.isBroken || random.chance(faults.lose)) return;
      rig.time.after(random.between(1, random.chance(faults.late) ? LATEST_MS : 20), arrive);
    };
    if (this.closed.aborted) return Promise.reject(new UnreachableError("host_unreachable", "The link is closed."));
    const answer = new Promise((resolve, reject) => {
      const fail = () => settle(reject, new NoAnswerError({ reason: "host_unreachable", message: "No answer came." }));
      const cancelTimer = replica.clock.after(timeoutMs, fail);
      const settle = (how, value) => {
        cancelTimer();
        this.#failures.delete(fail);
        how(value);
      };
      this.#failures.add(fail);
      const reply = (how) => (value) => {
        if (value instanceof Error && !(value instanceof SimhostError)) rig.unexpected(value);
        travel(() => replica.clock.whenAwake(() => settle(how, value)));
      };
      travel(() => Promise.try(host.handlers[method], input).then(reply(resolve), reply(reject)));
    });
    return rig.bugs.inAnswer?.(method, answer) ?? answer;
  }
}

/** The production placement and API of one gateway process, with its own clock and its own way to the database. */
class Replica {
  alive = true;
  frozenUntil = 0;
  isWithoutDatabase = false;
  links = new Map();

  constructor(rig) {
    const clock = rig.driftingClock(this);
    const database = this.#databaseOver(rig, clock);
    const onError = (error) => error instanceof SimhostError || rig.unexpected(error);
    const [loops, fleet, silences] = [
      new Loops({ clock, onError }),
      new Fleet({ clock, onError }),
      new Silences({ clock }),
    ];
    const events = new Events({ database, loops, clock });
    const leases = new Leases({ database, fleet, events, clock });
    const outside = {
      ...{ database, fleet, events, leases, loops, clock, usage: UNCOUNTED, newId: rig.newId },
      silenceOf: (hostId) => silences.of(hostId),
      audit: { record: async () => undefined },
      settings: () => rig.settings,
      random: () => rig.random.next(),
    };
    const placement = createPlacement({ ...outside, ...rig.bugs.inOutside?.(outside) });
    rig.bugs.inPlacement?.(placement);
    const roster = new Roster({ database, fleet, silences, loops, clock });
    const backend = new FleetBackend({ handlers: leaseHandlers(placement), holdings: placement.holdings, clock });
    Object.assign(this, { rig, clock, database, fleet, roster, placement, backend });
    roster.start();
    placement.start();
    loops.every(TEND_MS, "tending links", () => this.#tendLinks());
  }

  kill() {
    this.alive = false;
    for (const link of this.links.values()) link.drop(0, this.rig.random.between(0, 30_000));
  }

  #tendLinks() {
    const { rig, fleet, roster, links } = this;
    const isCutFromDatabase = roster.unraisedMs() > WITHOUT_DATABASE_MS - TEND_MS;
    for (const host of rig.hosts) {
      const link = links.get(host);
      if (link && (isCutFromDatabase || !fleet.get(host.id))) link.drop();
      if (link?.closed.aborted) links.delete(host);
      if (!links.has(host) && !host.isRemoved && !isCutFromDatabase && rig.canReach(this, host))
        void this.#bringUp(host);
    }
  }

  /** The steps of `Links`, which needs a real socket. */
  async #bringUp(host) {
    const {
      rig,
      fleet,
      roster,
      placement: { sweeper },
    } = this;
    const link = new Link(rig, this, host);
    this.links.set(host, link);
    try {
      await roster.noteRelease(host.id, "1");
      await roster.noteLink(host.id);
      const givenUp = await sweeper.givenUpOn(host.id);
      if (givenUp.length > 0) rig.seen.add("lane given up");
      const { highestClosedPlacement } = await link.call("resume", { givenUp });
      await sweeper.noteResumed(host.id, givenUp, highestClosedPlacement);
      if (fleet.get(host.id)) await fleet.attach(fleet.get(host.id), link);
    } catch (error) {
      if (error instanceof TypeError) rig.unexpected(error);
      link.drop();
    }
  }

  #databaseOver(rig, clock) {
    const through = (kind) => async (work) => {
      const { random, faults } = rig;
      await sleep(clock, random.between(0, random.chance(faults.late) ? 4000 : 3));
      if (this.isWithoutDatabase || rig.isDatabaseDown || random.chance(faults.failQuery)) throw databaseUnavailable();
      const result = await rig.database[kind](work);
      await sleep(clock, random.between(0, random.chance(faults.late) ? 4000 : 3));
      if (random.chance(faults.loseCommit)) throw databaseUnavailable();
      return result;
    };
    const listen = (topic, listener) =>
      rig.database.listen(topic, () => rig.random.chance(rig.faults.lose) || clock.after(2, listener));
    return { query: through("query"), transaction: through("transaction"), listen };
  }
}

/** Two replicas on one database, their hosts, and a checker that reads only what hosts and clients have seen. */
export class FleetRig {
  time = new Time();
  faults = { ...NO_FAULTS };
  settings = { leases: { maxPerUser: 100, limits: [] } };
  isDatabaseDown = false;
  /** Each is a host, or a host and the place of a replica. */
  partitions = [];
  violations = [];
  seen = new Set();
  /** By host, when its drain was committed. */
  drainedAt = new Map();
  #grantOfKey = new Map();
  #answerOfKey = new Map();
  #ids = 0;
  newId = (prefix) => `${prefix}-${++this.#ids}`;

  static async start(seed, slots, limits, bugs = {}) {
    const rig = Object.assign(new FleetRig(), {
      random: new Random(seed),
      bugs,
      limits,
      database: await openSqlite(":memory:"),
    });
    rig.settings.leases.limits = Object.entries(limits).map(([users, maxLeases]) => ({ users, maxLeases }));
    rig.hosts = slots.map((count, index) => new ModelHost(rig, `host-${index + 1}`, count));
    const rest = { state: "joined", isDraining: 0, release: "1", heard: 0, lastPlacement: 0, createdAt: 0 };
    const rows = rig.hosts.map(({ id }) => ({ id, name: id, ...rest }));
    await rig.database.query((db) => db.insertInto("hosts").values(rows).execute());
    rig.replicas = [new Replica(rig), new Replica(rig)];
    return rig;
  }

  /** It runs up to 4% fast or slow, is set to any time of day, and keeps running while its process is frozen. */
  driftingClock(process) {
    const { time, random } = this;
    const [rate, bornAt, offset] = [
      random.between(960, 1040) / 1000,
      time.elapsed,
      random.between(-3_600_000, 3_600_000),
    ];
    const monotonic = () => (time.elapsed - bornAt) * rate;
    const whenAwake = (callback) => {
      if (!process.alive) return;
      if (process.frozenUntil > time.elapsed) time.after(process.frozenUntil - time.elapsed, () => whenAwake(callback));
      else callback();
    };
    const after = (ms, callback) => {
      let isCancelled = false;
      const cancel = time.after(ms / rate, () => whenAwake(() => isCancelled || callback()));
      return () => {
        isCancelled = true;
        cancel();
      };
    };
    return { now: () => Math.round(time.wallOffset + offset + monotonic()), monotonic, after, whenAwake };
  }

  canReach(replica, host) {
    return !this.partitions.some(
      (cut) => cut.host === host && [undefined, this.replicas.indexOf(replica)].includes(cut.place),
    );
  }

  partition(host, place, forMs) {
    const cut = { host, place };
    this.partitions.push(cut);
    this.time.after(forMs, () => (this.partitions = this.partitions.filter((other) => other !== cut)));
    for (const replica of this.replicas)
      if (!this.canReach(replica, host))
        replica.links.get(host)?.drop(this.random.between(0, 30_000), this.random.between(0, 30_000));
  }

  restartReplica(place) {
    this.replicas[place].kill();
    this.replicas[place] = new Replica(this);
  }

  freezeReplica(place, forMs) {
    const replica = this.replicas[place];
    replica.frozenUntil = Math.max(replica.frozenUntil, this.time.elapsed + forMs);
    // Its hosts' pings go unanswered. It finds that out only when it wakes.
    if (forMs > 30_000) for (const link of replica.links.values()) link.drop(forMs + 1000, 30_000);
  }

  restartHost(host) {
    for (const link of host.links) link.drop();
    host.restart();
  }

  async changeHost(host, changes) {
    await this.database.transaction(async (transaction) => {
      await transaction.db.updateTable("hosts").set(changes).where("id", "=", host.id).execute();
      const ended = { reason: "host_removed", message: "Its host was removed." };
      if (changes.state === "removed") await this.replicas[0].placement.sweeper.dropHost(transaction, host.id, ended);
      await transaction.notify("hosts");
    });
    host.isRemoved ||= changes.state === "removed";
    if (!changes.isDraining) this.drainedAt.delete(host);
    else if (!this.drainedAt.has(host)) this.drainedAt.set(host, this.time.elapsed);
  }

  /** What a client hears from a replica: its answer, its error as `{ error }`, or nothing. */
  ask(method, input) {
    const replica = this.random.pick(this.replicas);
    const askedAt = this.time.elapsed;
    // A gateway opens its port only once it has read its hosts.
    if (replica.fleet.all().length === 0) return Promise.resolve(undefined);
    return new Promise((resolve) => {
      const cancel = this.time.after(20_000, () => {
        this.require(
          !replica.alive || replica.frozenUntil > askedAt,
          "Every request is answered within 20 seconds",
          method,
        );
        resolve(undefined);
      });
      const hear = (answer) => {
        cancel();
        this.#checkAnswer(input, answer);
        resolve(answer);
      };
      replica.clock.whenAwake(() =>
        replica.backend.call(method, input, { timeoutMs: 19_000 }).then(hear, (error) => {
          if (!(error instanceof SimhostError)) this.unexpected(error);
          hear({ error });
        }),
      );
    });
  }

  /** A host that has been removed is no part of the fleet, whatever it still runs. */
  liveLeases() {
    return this.hosts.flatMap((host) => (host.isRemoved ? [] : host.live()));
  }

  /** At the instant at which a host gives out devices. */
  checkGrant(host, members, keyId) {
    if (host.isRemoved) return;
    const [{ id, ownerUserId }] = members;
    this.onGrant?.(members[0]);
    const own = this.liveLeases().filter((lease) => lease.ownerUserId === ownerUserId);
    const lanesOf = (leases) => leases.flatMap(({ lane, group }) => [lane, ...(group ? [group.lane] : [])]);
    const taken = lanesOf(own.filter((lease) => !members.includes(lease)));
    this.require(!lanesOf(members).some((lane) => taken.includes(lane)), "No lane has two devices", id);
    this.require(!keyId || !this.#grantOfKey.has(keyId), "No key has two devices", keyId);
    this.#grantOfKey.set(keyId, id);
    const limit = this.limits[ownerUserId.slice(FLEET_PREFIX.length)] ?? Number.POSITIVE_INFINITY;
    this.require(own.length <= limit, "No user has more leases than the limit", id);
    const drainedMs = this.time.elapsed - (this.drainedAt.get(host) ?? this.time.elapsed);
    this.require(drainedMs <= LATEST_MS + 20_000, "A drained host gets nothing new", id);
  }

  #checkAnswer({ principal, request }, { lease, leases = [lease], outcome, reason, error }) {
    this.seen.add(error ? `error ${error.reason}` : outcome ? [outcome, reason].join(" ").trim() : "done");
    if (!request?.attemptKey || !leases[0]) return;
    const key = `${principal.userId}/${request.attemptKey}`;
    this.require((this.#answerOfKey.get(key) ?? leases[0].id) === leases[0].id, "No key has two devices", key);
    this.#answerOfKey.set(key, leases[0].id);
  }

  require(holds, promise, about) {
    if (!holds) this.violations.push(`${promise}, at ${Math.round(this.time.elapsed)} ms: ${JSON.stringify(about)}`);
  }

  unexpected(error) {
    this.require(false, "No unexpected error", error?.stack);
  }

  async runUntil(condition, limitMs, stepMs = 1000) {
    for (let spent = 0; !(await condition()); spent += stepMs) {
      if (spent >= limitMs || this.violations.length > 0) return false;
      await this.time.advance(stepMs);
    }
    return true;
  }
}
