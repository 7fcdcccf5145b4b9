/** One seed: a random host, a storm of requests and faults, and then a calm in which everything must settle. */
import { PLATFORMS } from "../../src/contract/shape.ts";
import { GIB, MODELS, NO_FAULTS } from "./machine.ts";
import { Random } from "./random.ts";
import { Rig } from "./rig.ts";

const STEPS = 150;
const LANES = ["a", "b", "c", "d", "e"];
const SETTLE_LIMIT_MS = 30 * 60_000;
const FAULT_CEILINGS = {
  fail: 0.15,
  hang: 0.1,
  straggle: 0.3,
  crashAtCall: 0.01,
  crashAtWrite: 0.02,
  failWrite: 0.03,
  loseReply: 0.2,
};

export function randomFaults(random, scale = 1) {
  const rates = Object.entries(FAULT_CEILINGS).map(([fault, ceiling]) => [
    fault,
    random.chance(0.6) ? random.next() * ceiling * scale : 0,
  ]);
  return Object.fromEntries(rates);
}

function randomSettings(random, platforms) {
  const limits = () => ({ running: random.between(1, 4), managed: random.between(1, 4) });
  const warmShape = () => ({
    platform: random.pick(platforms),
    deviceType: random.pick(MODELS),
    count: random.between(1, 3),
  });
  return {
    capacity: {
      running: random.between(1, 6),
      concurrentBoots: random.between(1, 3),
      ios: limits(),
      android: limits(),
      web: limits(),
    },
    warm: Array.from({ length: random.between(0, 2) }, warmShape),
    disk: { floorBytes: 5 * GIB },
    health: { offlineSeconds: 3 },
  };
}

class Storm {
  #rig;
  #random;
  #platforms;
  #sent = [];
  #epoch = 0;

  constructor(rig, platforms) {
    this.#rig = rig;
    this.#random = rig.random;
    this.#platforms = platforms;
  }

  /** Each seed leaves some kinds of event out, so that the rest come often enough to collide. */
  weights() {
    const sometimes = (weight) => (this.#random.chance(0.6) ? weight : 0);
    return {
      ...{ acquire: 12, claim: 25, release: 8, wait: 25, replay: 4, renew: 3 },
      ...Object.fromEntries(
        Object.entries({
          ...{
            supersede: 4,
            reuseKey: 1,
            cancelUnsent: 1,
            staleClaim: 2,
            conflictingClaim: 1,
            maintain: 2,
            retryQuarantined: 1,
          },
          ...(this.#platforms.includes("ios") && { seat: 6, resumeSeat: 2, useDefaultSet: 2, tidy: 1 }),
          ...{ killDevice: 2, bootByHand: 1, changeDisk: 2, changePressure: 1, jumpClock: 1, crash: 1, reboot: 0.3 },
        }).map(([name, weight]) => [name, sometimes(weight)]),
      ),
    };
  }

  #newRequest(lane) {
    const random = this.#random;
    const shape = {
      platform: random.pick(this.#platforms),
      deviceType: random.chance(0.03) ? "Watch" : random.pick(MODELS),
    };
    const request = { key: `key-${this.#sent.length}`, lane, shape, ttlMs: random.between(2, 90) * 1000 };
    this.#sent.push(request);
    return request;
  }

  #someLive() {
    return this.#random.pick(this.#rig.records("attempts"));
  }

  acquire() {
    this.#rig.call("acquire", this.#newRequest(this.#random.pick(LANES)));
  }

  #someSimulator() {
    return this.#random.pick([...this.#rig.machine.defaultSet.simulators.values()]);
  }

  seat() {
    const request = this.#newRequest(this.#random.pick(LANES));
    const udid = this.#random.chance(0.3) ? this.#someSimulator()?.udid : undefined;
    request.shape = { platform: "ios", ...(udid ? { udid } : { deviceType: request.shape.deviceType }) };
    this.#rig.call("acquire", Object.assign(request, { seat: { exact: this.#random.chance(0.3) } }));
  }

  resumeSeat() {
    const live = this.#someLive();
    if (live) this.#rig.call("resumeSimulator", { key: live.key });
  }

  /** A person boots a simulator that no seat has asked for, or shuts any down. */
  useDefaultSet() {
    const { defaultSet } = this.#rig.machine;
    const simulator = this.#someSimulator() ?? defaultSet.add(MODELS[0]);
    const isClaimed = this.#rig
      .records("devices")
      .some(({ shape, seat }) => shape.udid === simulator.udid && seat.started);
    if (simulator.state === "Booted") Object.assign(simulator, { state: "Shutdown" });
    else if (!isClaimed && this.#rig.machine.callsInFlight().length === 0)
      defaultSet.bootByHand(Object.assign(simulator, { asked: false }));
  }

  tidy() {
    const { udid } = this.#someSimulator() ?? {};
    if (udid && this.#rig.machine.defaultSet.tidied.add(udid)) this.#rig.call("tidySimulator", { udid });
  }

  supersede() {
    const live = this.#someLive();
    if (!live) return;
    const request = this.#newRequest(live.lane);
    request.supersedes = Math.max(1, live.generation + this.#random.pick([0, 0, 0, -1, 1]));
    this.#rig.checker.maySupersede.add(`${live.lane} ${request.supersedes}`);
    this.#rig.call("acquire", request);
  }

  replay() {
    const request = this.#random.pick(this.#sent);
    if (!request) return;
    if (this.#random.chance(0.7)) this.#rig.call("acquire", request);
    else this.#rig.call("lookup", { key: request.key });
  }

  reuseKey() {
    const rig = this.#rig;
    const request = this.#random.pick(this.#sent);
    if (!request || !rig.record("attempts", request.key)) return;
    const writes = () => rig.database.all("SELECT total_changes() AS count")[0].count;
    const before = writes();
    rig
      .call("acquire", { ...request, lane: "other" })
      .then(({ error }) => rig.checker.require(error, "A key is tied to its payload"));
    rig.checker.require(writes() === before, "A reused key changes nothing");
  }

  renew() {
    const live = this.#someLive();
    if (live) this.#rig.call("renew", { key: live.key, ttlMs: this.#random.between(1, 60) * 1000 });
  }

  release() {
    const { key, lane } = (this.#random.chance(0.8) ? this.#someLive() : this.#sent.at(-1)) ?? {};
    if (key) this.#rig.call("release", { key, lane });
  }

  cancelUnsent() {
    const { key, lane } = this.#newRequest(this.#random.pick(LANES));
    this.#rig.call("release", { key, lane });
  }

  #claiming() {
    return this.#rig.records("devices").filter(({ state }) => state === "claiming");
  }

  claim() {
    for (const device of this.#claiming()) this.#rig.claim(device);
    this.#rig.permit();
  }

  conflictingClaim() {
    const device = this.#random.pick(this.#claiming());
    if (device) this.#rig.claim(device, "another daemon");
  }

  staleClaim() {
    const rig = this.#rig;
    const device = this.#random.pick(this.#claiming());
    if (!device) return;
    rig.call("activate", { deviceId: device.id, fence: device.fence - 1 });
    rig.checker.require(rig.record("devices", device.id).state === "claiming", "A stale activation changes nothing");
  }

  maintain() {
    const rig = this.#rig;
    const phase = rig.epochPhase();
    if (!phase && this.#random.chance(0.4)) rig.call("prepareMaintenance", { epoch: ++this.#epoch });
    else if (phase && this.#random.chance(0.8)) rig.call("resumeMaintenance", { epoch: this.#epoch });
    else if (phase) {
      const epoch = this.#epoch + (this.#epoch > 1 ? this.#random.pick([-1, 1]) : 1);
      rig.call(this.#random.pick(["prepareMaintenance", "resumeMaintenance"]), { epoch });
      rig.checker.require(rig.epochPhase() === phase, "Another epoch changes nothing");
    }
  }

  retryQuarantined() {
    const device = this.#rig.records("devices").find(({ state }) => state === "quarantined");
    if (device) this.#rig.call("retryQuarantined", { deviceId: device.id });
  }

  killDevice() {
    this.#rig.killSomeDevice();
  }

  bootByHand() {
    const external = this.#rig.machine.external[this.#random.pick(this.#platforms)];
    if (external.at(-1)?.permanent === false) external.pop();
    else external.push({ udid: "by-hand", name: "By hand", holders: [], permanent: false });
  }

  changeDisk() {
    this.#rig.machine.diskBytes = this.#random.pick([4, 7, 8, 9, 100, 100]) * GIB;
    this.#rig.machine.staleTemplateBytes = this.#random.pick([0, 2 * GIB]);
  }

  changePressure() {
    const random = this.#random;
    this.#rig.machine.reading = {
      loadRatio: random.pick([0, 0, 6, 50]),
      memory: { availableRatio: random.pick([0.8, 0.8, 0.8, 0.15, 0.05]), level: "normal" },
    };
  }

  jumpClock() {
    this.#rig.time.wallOffset += this.#random.pick([-3_600_000, -5000, 5000, 3_600_000]);
  }

  crash() {
    if (this.#rig.alive) this.#rig.crash();
  }

  reboot() {
    this.crash();
    this.#rig.machine.reboot();
  }

  wait() {
    return this.#rig.time.advance(this.#random.between(100, 3000));
  }

  async calm() {
    const rig = this.#rig;
    const { machine } = rig;
    machine.faults = { ...NO_FAULTS };
    machine.diskBytes = 100 * GIB;
    machine.reading = { loadRatio: 0, memory: { availableRatio: 0.8, level: "normal" } };
    if (!rig.alive) rig.start();
    // Long enough for every straggler to land and be listed, and for every hung call to time out.
    await rig.run(60_000, 2000);
    // The owner resolves uncertain creates, and people shut down what they booted.
    for (const { id, seat } of rig.records("devices"))
      if (seat?.uncertain) rig.call("forgetQuarantined", { deviceId: id });
    for (const simulator of machine.defaultSet.booted()) if (!simulator.ours) simulator.state = "Shutdown";
    await rig.run(4000, 2000);
    const reopened = () => {
      if (rig.epochPhase() === "drained") rig.call("resumeMaintenance", { epoch: this.#epoch });
      return !rig.epochPhase();
    };
    rig.checker.require(await rig.runUntil(reopened, SETTLE_LIMIT_MS, 1000), "Maintenance completes");
  }
}

function freeSlots({ config: { capacity }, machine }, platform, counted) {
  const own = counted.filter(({ shape }) => shape.platform === platform).length;
  return Math.min(
    capacity[platform].managed - own,
    capacity[platform].running - own - machine.external[platform].length,
    capacity.running - counted.length - Object.values(machine.external).flat().length,
  );
}

/** Every lease has run out, the machine holds just the ledger's clean warm devices, and the warm pool is as full as it may be. */
function isSettled(rig) {
  const devices = rig.records("devices");
  const isCleanAndWarm = ({ id, state }) =>
    state === "ready" && rig.machine.devices.get(id)?.running && !rig.machine.devices.get(id).usedBy;
  const isWarmEnough = ({ platform, deviceType }) => {
    const same = (shape) => shape.platform === platform && shape.deviceType === deviceType;
    const wanted = rig.config.warm.filter(same).reduce((sum, { count }) => sum + count, 0);
    return devices.filter(({ shape }) => same(shape)).length >= wanted || freeSlots(rig, platform, devices) < 2;
  };
  return (
    rig.records("attempts").length === 0 &&
    devices.every(isCleanAndWarm) &&
    rig.machine.ours().length === devices.length &&
    rig.config.warm.every(isWarmEnough) &&
    devices.every(({ reused, shape }) => reused || freeSlots(rig, shape.platform, devices) >= 1)
  );
}

async function checkLiveness(rig, platform) {
  const { checker, machine } = rig;
  checker.require(
    await rig.runUntil(() => isSettled(rig), SETTLE_LIMIT_MS, 1000),
    "Everything settles",
    rig.records("devices"),
  );
  if (freeSlots(rig, platform, []) > 0) {
    rig.call("acquire", { key: "last", lane: "last", shape: { platform, deviceType: "Phone" }, ttlMs: 600_000 });
    const decided = () => !["pending", undefined].includes(rig.record("attempts", "last")?.state);
    await rig.runUntil(decided, 60_000, 500);
    checker.require(
      rig.record("attempts", "last")?.state === "granted",
      "A calm host grants",
      rig.record("attempts", "last"),
    );
    rig.call("release", { key: "last", lane: "last" });
  }
  rig.call("windDown");
  const nothingLeft = () => machine.ours().length === 0 && rig.records("devices").length === 0;
  checker.require(await rig.runUntil(nothingLeft, 60_000, 500), "Nothing is leaked", [...machine.devices]);
  checker.require(
    machine.defaultSet.booted().length === 0,
    "No seat's simulator is left running",
    machine.defaultSet.booted(),
  );
  checker.require(machine.devices.has("stranger"), "No foreign device is deleted");
}

/** Returns the broken promises, and counts that show what the seed exercised. */
export async function simulate(seed, trace = () => {}) {
  const setup = new Random(~seed);
  const platforms = setup.pick([["ios"], ["android"], ["web", "android"], [...PLATFORMS]]);
  const rig = new Rig(randomSettings(setup, platforms), seed);
  const { random, machine, checker } = rig;
  machine.devices.set("stranger", { platform: platforms[0], running: false, foreign: true });
  if (random.chance(0.3))
    machine.external[platforms[0]].push({ udid: "old", name: "Old", holders: [], permanent: true });
  await rig.start().time.advance(300);

  machine.faults = randomFaults(random);
  trace({ config: rig.config, faults: machine.faults });
  const storm = new Storm(rig, platforms);
  const nextEvent = random.chooser(storm.weights());
  for (let step = 0; step < STEPS && checker.violations.length === 0; step++) {
    if (!rig.alive && random.chance(0.6)) rig.start();
    const event = nextEvent();
    await storm[event]();
    await rig.time.advance(random.between(0, 150));
    trace({ at: rig.time.elapsed, event, alive: rig.alive }, rig);
  }
  if (checker.violations.length === 0) await storm.calm();
  if (checker.violations.length === 0) await checkLiveness(rig, platforms[0]);

  const happened = rig.database.all("SELECT event ->> 'type' AS type, event ->> 'reason' AS reason FROM events");
  const seen = happened.map(({ type, reason }) => (type.startsWith("attempt.") && reason ? reason : type));
  seen.push(
    ...rig.database
      .all("SELECT record ->> '$.seat.origin' AS origin FROM attempts WHERE record ->> '$.access' IS NOT NULL")
      .flatMap(({ origin }) => (origin ? [`seat ${origin}`] : [])),
    ...Array(rig.crashes).fill("crash"),
    ...machine.calls.filter(({ late, landed }) => late && landed).map(() => "late effect"),
  );
  if (rig.alive) rig.crash();
  rig.database.recycle();
  return { violations: checker.violations, seen };
}
