import { spawn } from "node:child_process";
import { setTimeout as pause } from "node:timers/promises";
import { SeatHost } from "../../src/client/seat-host.ts";
import { OWNER_USER_ID } from "../../src/contract/api.ts";
import { laneOfSeat } from "../../src/contract/seats.ts";
import { SHAPES } from "./users.ts";

const TTL_MS = 600_000;

/** A live process on the host's machine, which leases simulators of the default set. After a kill it comes back. */
export class Seat {
  #history;
  #host;
  #process;
  #isKnown = false;

  constructor({ history, machines: [{ home }] }, name) {
    [this.#history, this.name, this.#host] = [history, name, new SeatHost(home, { seat: name })];
  }

  /** False if it was not running. */
  kill() {
    const running = this.#process;
    [this.#process, this.#isKnown] = [undefined, false];
    return running?.kill("SIGKILL") ?? false;
  }

  /** Returns the lease, if the simulator is ready. */
  async acquire() {
    const fields = { op: "acquire", kind: "seat", lane: laneOfSeat({ seat: this.name }) };
    const { lease } = await this.#record(fields, async () => {
      this.#process ??= spawn("/bin/sleep", ["86400"], { stdio: "ignore" });
      if (!this.#isKnown) await this.#host.daemon.call("addSeat", { name: this.name, pids: [this.#process.pid] });
      this.#isKnown = this.#process !== undefined;
      const { outcome, reason, lease } = await this.#host.acquire({ shape: SHAPES.ios, ttlMs: TTL_MS });
      return { outcome: outcome === "acquired" ? "ok" : (reason ?? outcome), lease };
    });
    return lease?.state === "active" ? lease : undefined;
  }

  release() {
    return this.#ask({ op: "cancel", lane: laneOfSeat({ seat: this.name }) }, () => this.#host.cancel());
  }

  async work({ calm }, random) {
    const rest = () => pause(random.between(1000, 4000), undefined, { signal: calm }).catch(() => {});
    while (!calm.aborted) {
      const lease = await this.acquire();
      await rest();
      if (!lease) continue;
      await this.#ask({ op: "touch" }, () => this.#host.touch());
      await rest();
      await this.release();
    }
  }

  #ask(fields, call) {
    return this.#record({ ...fields, kind: "seat" }, async () => ({ lease: await call() }));
  }

  #record(fields, work) {
    return this.#history.record({ ...fields, user: OWNER_USER_ID }, work);
  }
}
