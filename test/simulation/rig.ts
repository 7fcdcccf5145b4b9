import { setMaxListeners } from "node:events";
import { createAllocator } from "../../src/allocator/allocator.ts";
import { ALLOCATOR_MIGRATIONS } from "../../src/allocator/state/store.ts";
import { allocatorProtocol } from "../../src/contract/allocator-protocol.ts";
import { allocatorSettingsSchema, withDefaultLimits } from "../../src/contract/config.ts";
import { SimhostError } from "../../src/contract/errors.ts";
import { PLATFORMS } from "../../src/contract/shape.ts";
import { Checker } from "./checker.ts";
import { SimulatedDatabase } from "./database.ts";
import { GIB, SimulatedMachine } from "./machine.ts";
import { Random } from "./random.ts";
import { Time } from "./time.ts";

/** A crash or a failed write that the simulation caused. */
class Injected extends Error {}

/** The production allocator and its real SQLite store, on a simulated machine, with the checker watching. */
export class Rig {
  time = new Time();
  checker = new Checker(this);
  database = SimulatedDatabase.empty(ALLOCATOR_MIGRATIONS);
  crashes = 0;
  givesPermits = true;
  random;
  machine;
  config;
  #process = { alive: false };
  #ids = 0;
  #neverAborted = new AbortController().signal;

  constructor(settings = {}, seed = 1) {
    setMaxListeners(0, this.#neverAborted);
    this.random = new Random(seed);
    this.machine = new SimulatedMachine(this.time, this.random, this.checker);
    this.configure(settings);
  }

  configure(settings) {
    this.config = withDefaultLimits(allocatorSettingsSchema.parse(settings), { cores: 64, memoryBytes: 512 * GIB });
  }

  get alive() {
    return this.#process.alive;
  }

  records(table, database = this.database) {
    return database.remembered(table, "live", () =>
      database.all(`SELECT record FROM ${table} WHERE finished_at IS NULL`).map(({ record }) => JSON.parse(record)),
    );
  }

  record(table, id, database = this.database) {
    return database.remembered(table, `record ${id}`, () => {
      const [row] = database.all(`SELECT record FROM ${table} WHERE id = ?`, id);
      return row && JSON.parse(row.record);
    });
  }

  fact(name, database = this.database) {
    return database.remembered("facts", name, () => {
      const [row] = database.all("SELECT value FROM facts WHERE name = ?", name);
      return row && JSON.parse(row.value);
    });
  }

  /** The phase of the maintenance epoch, while one is active. */
  epochPhase() {
    const phase = this.fact("maintenance")?.phase;
    return phase === "complete" ? undefined : phase;
  }

  start() {
    const process = { alive: true, crash: () => process.alive && this.crash() };
    this.#process = process;
    const outside = {
      database: this.databaseFor(process),
      clock: this.time.clockOf(process),
      ...this.basicsFor(),
      machine: this.machine.viewFor(process),
      bootLogs: { keep: (id) => `logs/boots/${id}.log`, hidePaths: (text) => text },
      drivers: Object.fromEntries(PLATFORMS.map((platform) => [platform, this.machine.driverFor(process, platform)])),
      config: () => this.config,
      reloadConfig: () => {},
      halt: (error) => this.unexpected(error),
    };
    try {
      const allocator = createAllocator(outside);
      allocator.start();
      process.handlers = allocator.handlers;
    } catch (error) {
      this.unexpected(error);
      process.crash();
    }
    return this;
  }

  crash() {
    this.#process.alive = false;
    this.crashes++;
    this.machine.interruptAll();
  }

  /** Resolves `{ value }`, `{ error }` or, if the allocator dies or the reply is lost, never. */
  call(method, input = {}) {
    const process = this.#process;
    const { input: inputSchema, output: outputSchema } = allocatorProtocol.methods[method];
    return new Promise((resolve) => {
      if (!process.alive) return;
      const reply = (result) => process.alive && !this.random.chance(this.machine.faults.loseReply) && resolve(result);
      Promise.try(process.handlers[method], inputSchema.parse(input), this.#neverAborted).then(
        (output) => {
          const value = outputSchema.parse(JSON.parse(JSON.stringify(output)));
          if (value?.key) this.checker.onReply(value);
          reply({ value });
        },
        (error) => {
          if (!(error instanceof SimhostError)) this.unexpected(error);
          reply({ error });
        },
      );
    });
  }

  /** Does the daemon's half of the activation handshake. */
  claim({ id, fence }, conflict) {
    if (!conflict) this.checker.claimed.add(id);
    return this.call("activate", { deviceId: id, fence, conflict });
  }

  /** Vouches for every seat that is waiting for its simulator, and allows every shutdown, as the daemon would. */
  permit() {
    for (const { key, seat, state } of this.records("attempts"))
      if (seat && state === "pending") void this.call("permit", { key });
    for (const { id, seat, state } of this.records("devices"))
      if (seat && ["removing", "quarantined"].includes(state)) void this.call("settleShutdown", { deviceId: id });
  }

  /** Lets time pass, with a daemon that answers every request for a claim. */
  async run(ms, stepMs = 100) {
    for (let left = ms; left > 0; left -= stepMs) {
      for (const device of this.records("devices")) if (device.state === "claiming") void this.claim(device);
      if (this.givesPermits) this.permit();
      await this.time.advance(Math.min(stepMs, left));
    }
  }

  /** Runs until the condition holds, and says whether it came to. */
  async runUntil(condition, limitMs, stepMs = 100) {
    for (let spent = 0; !condition(); spent += stepMs) {
      if (spent >= limitMs) return false;
      await this.run(stepMs, stepMs);
    }
    return true;
  }

  basicsFor() {
    const quiet = () => {};
    const error = ({ err }) => err?.reason === "engine_failed" || this.unexpected(err);
    const warn = ({ err }) => err instanceof TypeError && this.unexpected(err);
    return { newId: (prefix) => `${prefix}-${++this.#ids}`, log: { info: quiet, warn, error } };
  }

  killSomeDevice() {
    const device = this.random.pick(this.machine.ours());
    if (device?.running)
      Object.assign(device, { died: true }, this.random.pick([{ running: false }, { offline: true }]));
  }

  afterCommit() {
    this.checker.afterCommit();
  }

  unexpected(error) {
    this.checker.require(error instanceof Injected, "No unexpected error", error?.stack);
  }

  /** Asked just before each write, and again just after it. */
  crashChanceAtWrite() {
    return this.machine.faults.crashAtWrite;
  }

  /** The shared connection as one process sees it: it may die on either side of a write, and a write may fail. */
  databaseFor(process, database = this.database) {
    const { random, machine } = this;
    const mayCrash = (probability) => {
      if (random.chance(probability)) process.crash();
      if (!process.alive) throw new Injected("crashed");
    };
    return {
      all: (...args) => database.all(...args),
      checkpoint: () => {},
      run: (...args) => {
        mayCrash(0);
        database.run(...args);
      },
      transaction: (work, onRollback) => {
        mayCrash(this.crashChanceAtWrite());
        const result = database.transaction(() => {
          const value = work();
          if (random.chance(machine.faults.failWrite)) throw new Injected("disk full");
          return value;
        }, onRollback);
        this.afterCommit();
        mayCrash(this.crashChanceAtWrite());
        return result;
      },
    };
  }
}
