/** Deals the faults. They overlap: one that lasts goes on in the background while the next strikes. */
import { setTimeout as pause } from "node:timers/promises";
import { FLEET_FAULTS } from "./fleet-faults.ts";
import { HOST_FAULTS, wouldStall } from "./host-faults.ts";

const FAULTS = { ...HOST_FAULTS, ...FLEET_FAULTS };
const SUCCESSES_BETWEEN_FAULTS = 4;

export class Dealer {
  count = 0;
  /** The machines that are dealt no kill and no full disk for now. */
  exempt = new Set();
  #lasting = new Set();
  #busy = new Set();

  constructor(world, random) {
    [this.world, this.random] = [world, random];
  }

  /** Only a fault that found its victim counts. */
  async inject({ faults, deck, signal }) {
    const { world, random } = this;
    const { history, client, machines, mode } = world;
    for (let cards = []; this.count < faults && !signal.aborted; ) {
      if (cards.length === 0) cards = Object.entries(deck).flatMap(([kind, copies]) => Array(copies).fill(kind));
      const [kind] = cards.splice(random.between(0, cards.length - 1), 1);
      const [verb, target] = kind.split(" ");
      const wanted = history.successes + SUCCESSES_BETWEEN_FAULTS;
      const machine = random.pick(machines);
      const isExempt = this.exempt.has(machine) && ["kill", "fill"].includes(verb) && !FLEET_FAULTS[kind];
      if (isExempt || wouldStall(this, kind)) continue;
      await client.untilBusy(signal);
      if (signal.aborted) break;
      await (FAULTS[kind] ?? FAULTS[verb])(this, machine, target);
      await pause(random.between(...mode.pace.gapMs));
      // Most faults wait for some work to get done. The rest hit a host that is still recovering.
      const giveUpAt = Date.now() + (random.chance(0.75) ? 2000 : 0);
      while (history.successes < wanted && Date.now() < giveUpAt) await pause(20);
    }
    client.losses.length = 0;
  }

  /** Returns when every fault is over, and throws if one could not be ended. */
  async settle() {
    await Promise.all(this.#lasting);
  }

  note(kind, details) {
    this.count++;
    return this.world.history.add({ op: "fault", ...details, kind });
  }

  /** Now and then a fault lasts long enough for a process to be taken for hung. */
  duration() {
    const { hangChance, hangSeconds, lastsMs } = this.world.mode.pace;
    return this.random.chance(hangChance) ? (hangSeconds + 3) * 1000 : this.random.between(...lastsMs);
  }

  /** Ends early once the faults are over. */
  rest(ms) {
    return pause(ms, undefined, { signal: this.world.calm }).catch(() => {});
  }

  /** Runs `work` in the background, unless earlier work on the same thing is still going on. */
  alone(thing, work) {
    if (this.#busy.has(thing)) return;
    this.#busy.add(thing);
    const lasting = work().finally(() => this.#busy.delete(thing));
    // `settle` reports a failure.
    lasting.catch(() => {});
    this.#lasting.add(lasting);
  }

  /** Repeats a call of the owner's until it is answered. */
  async insist(call) {
    for (;;) {
      const answer = await call().catch(() => undefined);
      if (answer) return answer;
      await pause(200, undefined, { signal: this.world.over });
    }
  }
}
