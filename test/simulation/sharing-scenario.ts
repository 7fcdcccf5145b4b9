/** One seed of users who compete for a small host: turns, a limit, a reserved slot and groups, under the same faults. */

import { sleep } from "../../src/system/async/clock.ts";
import { HostRig } from "./host-rig.ts";
import { MODELS, NO_FAULTS } from "./machine.ts";
import { Random } from "./random.ts";
import { randomFaults } from "./scenario.ts";

const BOBS_LIMIT = 2;
const SECONDS_OF_FAULTS = 60;
/** Once faults have stopped, a waiter counts as starved when requests without a turn have had this many devices. */
const STARVED_AFTER_GRANTS = 25;

/** Each breaks one promise from outside the product, to show that the checker sees it. */
export const PLANTED_BUGS = {
  "No reserved slot goes to another user": (rig) =>
    rig.configure({ capacity: { running: rig.config.capacity.running } }),
  "No group is partly granted": (rig) => {
    const call = rig.call.bind(rig);
    rig.call = async (method, input) => {
      if (method !== "acquireGroup") return call(method, input);
      const replies = await Promise.all(input.members.map((member) => call("acquire", member)));
      return replies.find(({ error }) => error) ?? { value: replies.map(({ value }) => value) };
    };
  },
  "Every waiter that keeps asking is served": (rig) => {
    const call = rig.call.bind(rig);
    rig.call = (method, input) => call(method, { ...input, ahead: undefined });
  },
  "No user has more leases than the limit": (rig) => rig.hostConfig.leases.limits.pop(),
};

class SharingRig extends HostRig {
  afterCommit() {
    super.afterCommit();
    const { checker } = this;
    const ofOthers = this.records("attempts").filter(({ lane }) => !lane.startsWith("ci/"));
    checker.require(ofOthers.length < this.config.capacity.running, "No reserved slot goes to another user", ofOthers);
    const leases = this.daemonRecords("leases");
    const ofBob = leases.filter(({ ownerUserId, ended }) => ownerUserId === "bob" && !ended);
    checker.require(ofBob.length <= BOBS_LIMIT, "No user has more leases than the limit", ofBob);
    for (const { id, group } of leases) {
      if (!group) continue;
      const isAllOrNone = (holds) => new Set(group.leaseIds.map((member) => Boolean(holds(member)))).size === 1;
      checker.require(
        isAllOrNone((member) => this.record("attempts", member)?.deviceId) &&
          isAllOrNone((member) => this.daemonRecord("leases", member).acquiredAt) &&
          isAllOrNone((member) => this.daemonRecord("leases", member).refusal),
        "No group is partly granted",
        id,
      );
    }
  }
}

/** Asks for its devices, uses them for a moment, gives them back, and starts again. */
class Client {
  grants = 0;
  isStopped = false;

  constructor(rig, userId, lane, shapes, takesTurns) {
    Object.assign(this, { rig, lane, shapes, takesTurns, clock: rig.time.clockOf({ alive: true }) });
    this.principal = { tenantId: "team", userId, credentialId: `${userId}-0` };
  }

  #call(method, input) {
    const { rig, principal, clock } = this;
    const reply = rig.ask((handlers, _daemon, signal) => handlers[method]({ principal, ...input }, signal));
    return Promise.race([reply, sleep(clock, 20_000)]);
  }

  async run() {
    const { rig, lane, shapes, clock } = this;
    for (let [tries, turn] = [0, this.takesTurns]; !this.isStopped; ) {
      const terms = { lane, attemptKey: `${lane}-${tries}`, ttlMs: 30_000, turn };
      const outcome = await (shapes.length > 1
        ? this.#call("acquireGroup", { request: { ...terms, shapes } })
        : this.#call("acquire", { request: { ...terms, shape: shapes[0] } }));
      if (outcome && outcome.outcome !== "booting")
        [tries, turn] = [tries + 1, outcome.turn?.ticket ?? this.takesTurns];
      if (outcome?.outcome === "acquired") {
        this.grants++;
        await sleep(clock, rig.random.between(500, 5000));
        await this.#call("cancel", { lane });
      } else await sleep(clock, this.takesTurns ? rig.random.between(1000, 5000) : 1500);
    }
  }
}

function restartWhatIsDown(rig) {
  if (!rig.alive) rig.start();
  if (!rig.daemon.alive) rig.startDaemon();
}

export async function simulateSharing(seed, trace = () => {}, plantBug = undefined) {
  const setup = new Random(~seed);
  const shape = () => ({ platform: setup.pick(["ios", "android", "web"]), deviceType: MODELS[0] });
  const rig = new SharingRig(
    { capacity: { running: setup.between(3, 4), reserved: [{ users: "ci", count: 1 }] } },
    seed,
  );
  rig.hostConfig.leases.limits = [{ users: "bob", maxLeases: BOBS_LIMIT }];
  plantBug?.(rig);
  const { checker, machine, random } = rig;
  rig.start().startDaemon();
  await rig.run(300);

  const waiters = [
    new Client(rig, "bob", "pair", [shape(), shape()], true),
    new Client(rig, "bob", "one", [shape()], true),
    new Client(rig, "alice", "pair", [shape(), shape()], true),
    new Client(rig, "ci", "one", [shape()], true),
  ];
  const jumpers = ["a", "b", "c", "d"].map((lane) => new Client(rig, "eve", lane, [shape()], false));
  for (const client of [...waiters, ...jumpers]) client.run();

  machine.faults = randomFaults(random, 0.5);
  trace({ config: rig.config, faults: machine.faults });
  for (let second = 0; second < SECONDS_OF_FAULTS && checker.violations.length === 0; second++) {
    if (random.chance(0.03)) rig.daemon.crash();
    if (random.chance(0.03) && rig.alive) rig.crash();
    if (random.chance(0.03)) rig.killSomeDevice();
    await rig.run(1000);
    restartWhatIsDown(rig);
    trace(
      {
        at: rig.time.elapsed,
        waits: rig.daemonRecords("waits").map(({ ownerUserId, lane }) => `${ownerUserId}/${lane}`),
      },
      rig,
    );
  }

  machine.faults = { ...NO_FAULTS };
  // The last restart may itself have crashed.
  restartWhatIsDown(rig);
  for (const client of [...waiters, ...jumpers]) client.grants = 0;
  const unserved = () =>
    waiters.filter(({ grants }) => grants === 0).map(({ principal, lane }) => `${principal.userId}/${lane}`);
  const jumped = () => jumpers.reduce((sum, { grants }) => sum + grants, 0);
  const isOver = () => unserved().length === 0 || jumped() >= STARVED_AFTER_GRANTS || checker.violations.length > 0;
  await rig.runUntil(isOver, 20 * 60_000, 1000);
  if (checker.violations.length === 0)
    checker.require(unserved().length === 0, "Every waiter that keeps asking is served", unserved());

  for (const client of [...waiters, ...jumpers]) client.isStopped = true;
  const remains = () => [...rig.daemonRecords("leases"), ...rig.records("attempts")];
  if (checker.violations.length === 0)
    checker.require(
      await rig.runUntil(() => remains().length === 0, 20 * 60_000, 1000),
      "No lease is leaked",
      remains(),
    );

  const endsIn = (table, what) =>
    rig.daemonDatabase.all(`SELECT ${what} AS name FROM ${table}`).map(({ name }) => name);
  const seen = [
    ...endsIn("waits", "'wait ' || coalesce(record ->> 'end', 'live')"),
    ...endsIn("leases", "iif(record ->> 'group' IS NULL, 'lease ', 'member ') || (record ->> '$.ended.reason')"),
  ];
  rig.daemon.crash();
  if (rig.alive) rig.crash();
  return { violations: checker.violations, seen };
}
