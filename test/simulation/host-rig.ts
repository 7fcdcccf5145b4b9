import { hostSettingsSchema } from "../../src/contract/config.ts";
import { SimhostError } from "../../src/contract/errors.ts";
import { createDaemon } from "../../src/daemon/daemon.ts";
import { TEARDOWN_MS } from "../../src/daemon/devices/horizon.ts";
import { DAEMON_MIGRATIONS } from "../../src/daemon/state/store.ts";
import { sleep, withDeadline } from "../../src/system/async/clock.ts";
import { SimulatedDatabase } from "./database.ts";
import { Rig } from "./rig.ts";

const NO_FILES = { entries: () => [] };

/** The production daemon in front of the allocator, over a connection that delays, reorders and loses calls. */
export class HostRig extends Rig {
  daemonDatabase = SimulatedDatabase.empty(DAEMON_MIGRATIONS);
  /** The device of each lease's engine. Engines outlive the daemon. */
  engines = new Map();
  daemon = { alive: false };
  hostConfig = hostSettingsSchema.parse({});
  processTable = { list: async () => [] };
  commandsStarted = 0;
  #leasesBefore = [];
  /** For each engine that began as a warm device's, the first lease that got it. */
  #leaseOfEngine = new Map();
  #callsToAllocator = new Set();

  engineBytes() {
    return 0;
  }

  daemonRecords(table) {
    return this.records(table, this.daemonDatabase);
  }

  daemonRecord(table, id) {
    return this.record(table, id, this.daemonDatabase);
  }

  #fact(name) {
    return this.fact(name, this.daemonDatabase);
  }

  /** The daemon's fence, while an epoch is active. */
  fence() {
    const fence = this.#fact("epoch");
    return fence?.closedTo === "nothing" ? undefined : fence;
  }

  /** Here the daemon answers requests for claims itself. */
  run(ms) {
    return this.time.advance(ms);
  }

  crash() {
    super.crash();
    for (const breakCall of this.#callsToAllocator) breakCall();
  }

  startDaemon() {
    const process = { alive: true, crash: () => Object.assign(process, { alive: false }) };
    const clock = this.time.clockOf(process);
    this.daemon = process;
    process.service = createDaemon({
      ...this.basicsFor(),
      clock,
      config: () => this.hostConfig,
      ownSettings: () => ({}),
      settingWarnings: () => [],
      database: this.databaseFor(process, this.daemonDatabase),
      roots: { uploads: NO_FILES, artifacts: NO_FILES },
      allocator: this.#connection(process, clock),
      allocatorAdmin: this.#connection(process, clock),
      processTable: this.processTable,
      ...this.#devicesFor(process, clock),
      halt: (error) => this.unexpected(error),
    });
    process.handlers = process.service.handlers;
    process.service.start();
  }

  /** Resolves with what the caller would hear: the answer, or nothing. */
  async ask(work) {
    const process = this.daemon;
    if (!process.alive) return undefined;
    try {
      const answer = await work(process.handlers, process.service, new AbortController().signal);
      return process.alive ? answer : undefined;
    } catch (error) {
      if (!(error instanceof SimhostError)) this.unexpected(error);
      return undefined;
    }
  }

  /** How the supervisor's steps see the two processes. */
  servicesForSupervisor() {
    const clock = this.time.clockOf({ alive: true });
    const callDaemon = async (method, input) => {
      await sleep(clock, this.random.between(0, 400));
      const answer = await this.ask((handlers, _daemon, signal) => handlers[method](input, signal));
      return answer ?? Promise.reject(new SimhostError("service_restarting", "The daemon gave no answer."));
    };
    return {
      daemon: {
        call: (method, input) => withDeadline(clock, { ms: 60_000, what: method }, () => callDaemon(method, input)),
      },
      allocator: this.#connection({ alive: true }, clock),
      restart: async (service) => (service === "daemon" ? this.daemon.crash() : this.alive && this.crash()),
    };
  }

  /** What must hold at the instant that a device command starts. */
  checkCommand(principal, leaseId, timeoutMs, access) {
    const { checker } = this;
    const [lease, attempt] = [this.daemonRecord("leases", leaseId), this.record("attempts", leaseId)];
    const isRevoked = (id) => this.daemonRecord("credentials", id)?.revoked;
    this.commandsStarted++;
    checker.require(
      this.fence()?.closedTo !== "everything",
      "No command starts once maintenance has fenced it",
      leaseId,
    );
    checker.require(!this.#fact("heldForDeploy"), "No command starts while the host is closed for an update", leaseId);
    checker.require(lease.ownerUserId === principal.userId, "No command starts without authorization", leaseId);
    checker.require(
      !lease.ended && ![principal.credentialId, lease.controlCredentialId].some(isRevoked),
      "No command starts after its lease has ended or its credential is revoked",
      leaseId,
    );
    // As the real engines do for a command.
    if (access.platform === "web" && !this.engines.has(lease.engineId ?? leaseId))
      this.engines.set(lease.engineId ?? leaseId, access.id);
    checker.require(
      this.engines.get(lease.engineId ?? leaseId) === access.id,
      "A lease has an engine, which is bound to its device",
      leaseId,
    );
    checker.require(attempt.access?.id === access.id, "A command goes to the granted device", leaseId);
    checker.require(
      attempt.expiresAt >= this.time.now() + timeoutMs + TEARDOWN_MS,
      "No command starts beyond the confirmed horizon",
      attempt,
    );
    this.#requireClaim(access);
  }

  afterCommit() {
    super.afterCommit();
    const leases = this.daemonRecords("leases").map(({ id }) => id);
    if (this.epochPhase()) {
      this.checker.require(
        this.fence()?.closedTo === "everything",
        "The host is fenced until the allocator has resumed",
      );
      this.checker.require(
        leases.length + this.engines.size === 0,
        "The allocator drains only after quiescence",
        leases,
      );
    }
    this.checker.require(
      !this.fence() || leases.every((id) => this.#leasesBefore.includes(id)),
      "No lease begins in an epoch",
      leases,
    );
    this.#leasesBefore = leases;
    for (const { key, lane } of this.records("attempts")) {
      this.checker.require(
        lane.startsWith(`${this.daemonRecord("leases", key)?.ownerUserId}/`),
        "Every grant is attributed",
        key,
      );
    }
    for (const { id, engineId } of this.daemonRecords("leases"))
      if (engineId && !this.#leaseOfEngine.has(engineId)) this.#leaseOfEngine.set(engineId, id);
    for (const engineId of this.engines.keys()) {
      const leaseId = this.#leaseOfEngine.get(engineId) ?? engineId;
      const givenBack = ["released", "cancelled", "superseded"].includes(this.record("attempts", leaseId)?.endReason);
      this.checker.require(!givenBack, "No device is given back while its engine runs", leaseId);
    }
  }

  #requireClaim({ id }) {
    this.checker.require(
      this.daemonRecords("claims").some(({ access }) => access.id === id),
      "No identity is executable without its claim",
      id,
    );
  }

  #connection(process, clock) {
    const unreachable = () => new SimhostError("service_restarting", "The allocator is not answering.");
    const deliver = (method, input) =>
      new Promise((resolve, reject) => {
        const breakCall = () => this.#callsToAllocator.delete(breakCall) && reject(unreachable());
        this.#callsToAllocator.add(breakCall);
        if (input.supersedes) this.checker.maySupersede.add(`${input.lane} ${input.supersedes}`);
        // The call travels on even if its sender dies.
        this.time.after(this.random.between(0, 40), async () => {
          if (!this.alive) return breakCall();
          const { value, error } = await this.call(method, JSON.parse(JSON.stringify(input)));
          if (this.#callsToAllocator.delete(breakCall))
            clock.after(this.random.between(0, 40), () => (error ? reject(error) : resolve(value)));
        });
      });
    const call = (method, input, { timeoutMs = 30_000 } = {}) =>
      process.alive
        ? withDeadline(clock, { ms: timeoutMs, what: method }, () => deliver(method, input))
        : new Promise(() => {});
    return { call };
  }

  #devicesFor(process, clock) {
    const { random, machine, engines, checker } = this;
    const slowly = async (signal) => {
      await sleep(clock, random.between(1, 800), signal);
      signal?.throwIfAborted();
      if (!process.alive) await new Promise(() => {});
      if (random.chance(machine.faults.fail)) throw new SimhostError("engine_failed", "The engine failed");
    };
    return {
      engines: {
        start: (leaseId, access, signal) => {
          if (!process.alive) return new Promise(() => {});
          this.#requireClaim(access);
          engines.set(leaseId, access.id);
          return slowly(signal);
        },
        rehearse: (_engineId, _access, signal) => slowly(signal),
        keepCapturesWith: () => {},
        finishCaptures: async () => {},
        ping: async () => {},
        diskUse: async (engineId) => this.engineBytes(engineId),
        warmUp: async () => {},
        stop: (leaseId, signal) => slowly(signal).then(() => void engines.delete(leaseId)),
        ids: () => [...engines.keys()],
      },
      peerClaims: {
        take: async (deviceId) => void checker.claimed.add(deviceId),
        drop: async (deviceId) => {
          const wasRemoved = this.database.all(
            "SELECT 1 FROM events WHERE event ->> 'type' = 'device.removed' AND event ->> '$.device.id' = ?",
            deviceId,
          );
          checker.require(wasRemoved.length > 0, "A claim lasts until its device is removed", deviceId);
        },
      },
    };
  }
}
