import { setImmediate } from "node:timers/promises";

/** Simulated time. It moves only when told to, one timer at a time. */
export class Time {
  /** Resolves once every promise that can go on has done so. */
  static settlePromises = setImmediate;

  elapsed = 0;
  /** The wall clock's lead over elapsed time. A sleep or a correction changes it. */
  wallOffset = Date.UTC(2030, 0, 1);
  #timers = [];

  now() {
    return this.elapsed + this.wallOffset;
  }

  after(ms, callback) {
    const timer = { at: this.elapsed + Math.max(0, ms), callback };
    this.#timers.splice(this.#timers.findLastIndex(({ at }) => at <= timer.at) + 1, 0, timer);
    return () => {
      const at = this.#timers.lastIndexOf(timer);
      if (at >= 0) this.#timers.splice(at, 1);
    };
  }

  /** The clock of one process: its timers die with it, and its monotonic time starts at zero. */
  clockOf(process) {
    const bornAt = this.elapsed;
    return {
      now: () => this.now(),
      monotonic: () => this.elapsed - bornAt,
      after: (ms, callback) => this.after(ms, () => process.alive && callback()),
    };
  }

  async advance(ms) {
    const end = this.elapsed + ms;
    await Time.settlePromises();
    while (this.#timers[0]?.at <= end) {
      const { at, callback } = this.#timers.shift();
      this.elapsed = at;
      callback();
      await Time.settlePromises();
    }
    this.elapsed = end;
  }
}
