/** One seed of a fleet: two replicas, three hosts, and users who ask again whenever they have heard nothing certain. */

import { sleep } from "../../src/system/async/clock.ts";
import { NoAnswerError, UnreachableError } from "../../src/system/rpc/client.ts";
import { PHONE } from "./fleet-host.ts";
import { FleetRig, NO_FAULTS } from "./fleet-rig.ts";
import { Random } from "./random.ts";

const STEPS = 30;
const LIMITS = { bob: 2 };
const JUMPER = "eve";
/**
 * Once faults have stopped, a waiter counts as starved when requests without a turn have had this many devices. Most of
 * those are fair: they come while the waiter's own user is at the limit, or from hosts where its group cannot run.
 */
const STARVED_AFTER_GRANTS = 80;
/** Two replicas may each give away one of two free slots before either has heard of the other. */
const MOST_PASSES = 3;

/** Each breaks one promise from outside the product, to show that the checker sees it. */
export const PLANTED_BUGS = {
  "a host takes a late request under a closed number": {
    breaks: /No (lane|key) has two|more leases/,
    inClosedPlacements: (closed) => {
      const requireOpenTo = closed.requireOpenTo.bind(closed);
      closed.requireOpenTo = (principal, ...rest) => requireOpenTo({ ...principal, placement: 1e9 }, ...rest);
    },
  },
  "a host's silence is taken to mean that the lane is vacant": {
    breaks: /No (lane|key) has two|more leases/,
    // It takes a lost report, and then a lost answer about the same lane.
    faults: { lose: 0.2, late: 0.1, failQuery: 0, loseCommit: 0 },
    inAnswer: (method, answer) =>
      method === "vacate" ? answer.catch(() => ({ state: "vacant", hasKeyLease: false })) : answer,
  },
  "a lost answer is taken for a refusal": {
    breaks: /No (lane|key) has two|more leases/,
    inAnswer: (_method, answer) =>
      answer.catch((error) =>
        Promise.reject(error instanceof NoAnswerError ? new UnreachableError(error.reason, "") : error),
      ),
  },
  "a lane is given up too soon": {
    breaks: /given up only once|No lane has two|more leases/,
    inOutside: ({ silenceOf }) => ({
      silenceOf: (id) => silenceOf(id) && { ...silenceOf(id), ms: silenceOf(id).ms * 5 },
    }),
  },
  "a renewal's longer idle limit is not recorded": {
    breaks: /given up only once|No lane has two|more leases/,
    inPlacement: ({ holdings }) => (holdings.allowTtl = async () => {}),
  },
  "the limits are not counted across the fleet": {
    breaks: /more leases than the limit/,
    inOutside: () => ({ settings: () => ({ leases: { maxPerUser: 100, limits: [] } }) }),
  },
  "waits take no slots on paper": {
    breaks: /Every waiter that keeps asking is served|No wait is passed/,
    showsAfterFaults: true,
    inPlacement: ({ survey }) => {
      const paper = survey.paper.bind(survey);
      survey.paper = (lane) => Object.assign(paper(lane), { serve: () => true });
    },
  },
  "nothing sweeps": {
    breaks: /Nothing is left/,
    showsAfterFaults: true,
    inPlacement: ({ sweeper }) => (sweeper.start = () => {}),
  },
};

/** Asks for its devices, uses them, and lets them go in one of the ways that people do. Two may share a lane or their keys. */
class Client {
  grants = 0;
  isStopped = false;
  /** Multiplies its pauses. */
  slowness = 1;

  constructor(rig, userId, terms) {
    Object.assign(this, { rig, count: 1, ...terms, clock: rig.time.clockOf({ alive: true }) });
    this.principal = { tenantId: "team", userId, credentialId: `${userId}-0` };
  }

  #ask(method, input) {
    return this.rig.ask(method, { principal: this.principal, ...input });
  }

  #pause(least, most) {
    return sleep(this.clock, this.rig.random.between(least, most) * this.slowness);
  }

  async run() {
    const { rig, lane, count, keys, takesTurns } = this;
    for (let [tries, turn] = [0, takesTurns]; !this.isStopped; ) {
      const ttlMs = tries % 7 === 6 && !this.isCalm ? 400_000 : 20_000;
      const terms = { lane, attemptKey: keys && `${keys}-${tries}`, ttlMs, turn };
      const answer = await (count > 1
        ? this.#ask("acquireGroup", { request: { ...terms, shapes: Array(count).fill(PHONE) } })
        : this.#ask("acquire", { request: { ...terms, shape: PHONE } }));
      const isCertain = answer?.outcome && answer.reason !== "host_unreachable";
      // Without a lane, only the same key makes asking again safe.
      if (isCertain || (lane && rig.random.chance(0.5))) tries++;
      this.isWaiting = answer?.turn !== undefined;
      if (answer?.outcome) turn = answer.turn?.ticket ?? takesTurns;
      const [lease] = answer?.leases ?? [answer?.lease];
      if (lease && !lease.ended) await this.#use(lease);
      else await this.#pause(takesTurns ? 1000 : 500, takesTurns ? 5000 : this.isCalm ? 1000 : 6000);
    }
  }

  async #use({ id: leaseId, lane }) {
    const { random } = this.rig;
    this.grants++;
    if (!this.isCalm && random.chance(0.3))
      await this.#ask("renew", { leaseId, ttlMs: random.pick([undefined, 400_000]) });
    await this.#pause(500, 6000);
    if (this.isStopped) return;
    const how = this.isCalm ? "cancel" : random.weighted({ release: 5, cancel: 4, abandon: 1 });
    if (how === "release") await this.#ask("release", { leaseId });
    if (how === "cancel" || (how === "release" && this.count > 1))
      await this.#ask("cancel", { lane: this.lane ?? lane });
    if (!this.isCalm) await this.#pause(0, 6000);
  }
}

const FAULTS = {
  nothing: () => {},
  partition: (rig, { host, place }) =>
    rig.partition(host, rig.random.pick([place, undefined]), rig.random.between(1000, 60_000)),
  restartReplica: (rig, { place }) => rig.restartReplica(place),
  freezeReplica: (rig, { place }) => rig.freezeReplica(place, rig.random.between(500, 45_000)),
  restartHost: (rig, { host }) => rig.restartHost(host),
  killDevice: (_rig, { host }) => host.live()[0] && host.end(host.live()[0], "device_died"),
  pauseHost: (_rig, { host }) => Object.assign(host, { isPaused: !host.isPaused }).changed(),
  drainHost: (rig, { host }) => rig.changeHost(host, { isDraining: Number(!rig.drainedAt.has(host)) }),
  removeHost: (rig) => rig.changeHost(rig.hosts[2], { state: "removed" }),
  stopDatabase: (rig, { place }) => {
    const [target, flag] = rig.random.pick([
      [rig, "isDatabaseDown"],
      [rig.replicas[place], "isWithoutDatabase"],
    ]);
    target[flag] = true;
    rig.time.after(rig.random.pick([2000, 10_000, 80_000]), () => (target[flag] = false));
  },
};
const WEIGHTS = {
  nothing: 30,
  partition: 3,
  restartReplica: 2,
  freezeReplica: 2,
  restartHost: 2,
  killDevice: 2,
  pauseHost: 1,
  drainHost: 1,
  removeHost: 0.3,
  stopDatabase: 1,
};

/** Takes two leases on one host, and raises the idle limit of the first. Returns that host, if there was a device to be had. */
async function hostOfALongLease(rig) {
  const principal = { tenantId: "team", userId: "dave", credentialId: "dave-0" };
  const take = async () => {
    const answer = await rig.ask("acquire", { principal, request: { shape: PHONE, lane: "long", ttlMs: 20_000 } });
    if (answer?.lease) await rig.ask("renew", { principal, leaseId: answer.lease.id, ttlMs: 400_000 });
    await rig.ask("acquire", {
      principal,
      request: { shape: PHONE, lane: "short", ttlMs: 20_000, on: answer?.lease?.host },
    });
    return rig.hosts.find(({ id }) => id === answer?.lease?.host);
  };
  const taken = take();
  await rig.time.advance(2000);
  return Promise.race([taken, undefined]);
}

async function heal(rig) {
  Object.assign(rig, { faults: { ...NO_FAULTS }, partitions: [], isDatabaseDown: false });
  for (const replica of rig.replicas) replica.isWithoutDatabase = false;
  for (const host of rig.hosts) {
    Object.assign(host, { isPaused: false }).changed();
    await rig.changeHost(host, { isDraining: 0 });
  }
}

async function leftovers(rig) {
  const rows = (table) => rig.database.query((db) => db.selectFrom(table).selectAll().execute());
  const waits = (await rows("waits")).filter(({ isLapsed }) => !isLapsed);
  return [
    ...rig.liveLeases().map(({ id }) => id),
    ...(await rows("placements")),
    ...(await rows("given_up")),
    ...waits,
  ];
}

/** How often a request without a turn takes the fleet's last slot during one wait of a client that no limit holds back. */
function countPasses(rig, waiter) {
  const [passes, byGrant] = [{ most: 0 }, []];
  rig.onGrant = ({ ownerUserId }) => {
    const isFull = rig.hosts.every((host) => host.isRemoved || host.live().length >= host.slots);
    const isServed = rig.liveLeases().some(({ lane }) => lane === waiter.lane);
    if (!ownerUserId.endsWith(JUMPER) || !isFull || !waiter.isWaiting || isServed) return;
    byGrant[waiter.grants] = (byGrant[waiter.grants] ?? 0) + 1;
    passes.most = Math.max(passes.most, byGrant[waiter.grants]);
  };
  return passes;
}

export async function simulateFleet(seed, trace = () => {}, bugs = {}) {
  const setup = new Random(~seed);
  const rig = await FleetRig.start(seed, [2, setup.between(1, 2), setup.between(1, 3)], LIMITS, bugs);
  const { random, time, violations } = rig;
  await time.advance(4000);

  const waiters = [
    new Client(rig, "bob", { lane: "pair", count: 2, keys: "pair", takesTurns: true }),
    new Client(rig, "bob", { lane: "one", keys: "one", takesTurns: true }),
    new Client(rig, "ci", { lane: "job", takesTurns: true }),
  ];
  const rivals = [
    new Client(rig, "bob", { lane: "pair#2" }),
    new Client(rig, "alice", { lane: "work", keys: "a" }),
    new Client(rig, "alice", { lane: "work", ...setup.pick([{ keys: "a" }, { keys: "b" }, {}, { count: 2 }]) }),
    new Client(rig, "carol", { keys: "job" }),
    new Client(rig, "carol", { keys: "job" }),
  ];
  const clients = [...waiters, ...rivals];
  for (const client of clients) void client.run();

  const rate = () => setup.pick([0, 0.02, 0.1]);
  rig.faults = { lose: rate(), late: rate(), failQuery: rate() / 2, loseCommit: rate() / 2, ...bugs.faults };
  trace({ faults: rig.faults });
  for (let step = 0; step < STEPS && violations.length === 0; step++) {
    const [fault, at] = [random.weighted(WEIGHTS), { host: random.pick(rig.hosts), place: random.between(0, 1) }];
    await FAULTS[fault](rig, at);
    await time.advance(1500);
    const leases = rig.hosts.map((host) =>
      host.live().map(({ id, ownerUserId, lane }) => `${id} ${ownerUserId}/${lane}`),
    );
    trace({ at: time.elapsed, fault, host: at.host.id, place: at.place, leases });
  }
  if (setup.chance(0.4)) {
    // Long enough for some lanes to be given up, and too short for others.
    const forMs = setup.between(300_000, 600_000);
    for (const client of clients) client.slowness = 40;
    // The clients' leases run out meanwhile, which leaves room for the two that are cut off.
    await time.advance(30_000);
    rig.partition((await hostOfALongLease(rig)) ?? random.pick(rig.hosts), undefined, forMs);
    await rig.runUntil(() => false, forMs + 10_000, 10_000);
  }

  if (violations.length === 0 && (!bugs.breaks || bugs.showsAfterFaults))
    await checkRecovery(rig, clients, waiters, trace);
  for (const replica of rig.replicas) replica.alive = false;
  await rig.database.close();
  return { violations, seen: [...rig.seen] };
}

/** Once the faults stop, nothing may be left, and those who wait their turn must be served among many who take none. */
async function checkRecovery(rig, clients, waiters, trace) {
  const { time, violations } = rig;
  await heal(rig);
  for (const client of clients) Object.assign(client, { isCalm: true, slowness: 1, isStopped: true });
  const isClean = async () => (await leftovers(rig)).length === 0;
  await time.advance(45_000);
  rig.require(
    (await rig.runUntil(isClean, 15 * 60_000, 20_000)) || violations.length > 0,
    "Nothing is left",
    await leftovers(rig),
  );

  const calm = (userId, terms) => new Client(rig, userId, { ...terms, isCalm: true });
  const again = waiters.map(({ principal, lane, count, keys }) =>
    calm(principal.userId, { lane, count, keys: keys && `${keys}-again`, takesTurns: true }),
  );
  const slots = rig.hosts.reduce((sum, host) => sum + (host.isRemoved ? 0 : host.slots), 0);
  const jumpers = Array.from({ length: slots + 1 }, (_, index) => calm(JUMPER, { lane: `jump-${index}` }));
  const passes = countPasses(rig, again.at(-1));
  for (const client of jumpers) void client.run();
  await time.advance(500);
  for (const client of again) void client.run();
  const unserved = () => again.filter(({ grants }) => grants === 0).map(({ lane }) => lane);
  const jumped = () => jumpers.reduce((sum, { grants }) => sum + grants, 0);
  await rig.runUntil(() => unserved().length === 0 || jumped() >= STARVED_AFTER_GRANTS, 10 * 60_000);
  trace({ calm: { jumped: jumped(), ...passes } });
  rig.require(unserved().length === 0 || violations.length > 0, "Every waiter that keeps asking is served", unserved());
  rig.require(passes.most <= MOST_PASSES, "No wait is passed again and again", passes);
}
