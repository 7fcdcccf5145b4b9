import { expect, onTestFinished } from "vitest";
import { Rig } from "../simulation/rig.ts";

/** A simulated host with no random faults, for a test to script. The simulation's checker still watches. */
export class ScriptedHost extends Rig {
  static async start(settings, prepare = () => {}) {
    const host = new ScriptedHost(settings);
    onTestFinished(() => expect(host.checker.violations).toEqual([]));
    prepare(host.machine);
    await host.start().run(500);
    return host;
  }

  /** Lets time pass until the call has its answer. */
  async ask(method, input) {
    let reply = null;
    this.call(method, input).then((result) => (reply = result));
    await this.time.advance(0);
    await this.runUntil(() => reply, 200_000);
    if (reply.error) throw reply.error;
    return reply.value;
  }

  request(key, { platform = "ios", deviceType = "Phone", ...rest } = {}) {
    return this.ask("acquire", { key, lane: key, shape: { platform, deviceType }, ttlMs: 3_600_000, ...rest });
  }

  /** The attempt once it is granted or has failed. */
  async outcome(key) {
    await this.runUntil(() => this.record("attempts", key).state !== "pending", 120_000);
    return this.record("attempts", key);
  }

  async acquire(key, options) {
    await this.request(key, options);
    return this.outcome(key);
  }

  release(key, lane = key) {
    return this.ask("release", { key, lane });
  }

  states() {
    return this.records("devices").map(({ state }) => state);
  }

  restart() {
    this.crash();
    return this.start().run(500);
  }
}
