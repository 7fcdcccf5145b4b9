import type { HostConfig } from "../../contract/config.ts";
import { hasReason } from "../../contract/errors.ts";
import { type Clock, withDeadline } from "../../system/async/clock.ts";
import type { Loops } from "../../system/async/loops.ts";
import { Part } from "../../system/part.ts";
import type { Closures } from "../access/closures.ts";
import type { Engines } from "../devices/engines.ts";
import type { KindOf } from "../leases/kind.ts";
import type { Losses } from "../leases/losses.ts";
import { engineIdOf, type LeaseRecord } from "../state/records.ts";
import type { DaemonStore } from "../state/store.ts";
import type { Updates } from "./updates.ts";

/** One miss proves nothing, since it may be this process that was delayed. */
const MISSES = 3;
const KILL_MS = 10_000;
const REPLACED =
  "The device's engine stopped answering, and the host replaced it. The device is as it was. If a command finds no session, run `open` again.";

type Uses = {
  store: DaemonStore;
  closures: Closures;
  losses: Losses;
  updates: Updates;
  kindOf: KindOf;
  engines: Engines;
  onHung: (lease: LeaseRecord) => void;
  loops: Loops;
  clock: Clock;
  config: () => HostConfig;
};

/** Pings each lease's engine, and replaces one that hangs. An engine answers even in the middle of a long command. */
export class HungEngines extends Part<Uses> {
  /** By lease, how many pings in a row got no answer. */
  readonly #misses = new Map<string, number>();

  watch(): void {
    const { store, kindOf, loops, config } = this.uses;
    const leases = store.leases.live().filter((lease) => lease.state === "active" && !kindOf(lease).noEngine);
    for (const id of this.#misses.keys()) if (!leases.some((lease) => lease.id === id)) this.#misses.delete(id);
    const limitMs = (config().supervisor.hangSeconds + 300) * 1000;
    loops.each("checking an engine", leases, (lease) => this.#check(lease), limitMs);
  }

  async #check(lease: LeaseRecord): Promise<void> {
    const { store, closures, engines, clock, config } = this.uses;
    const deadline = { ms: (config().supervisor.hangSeconds * 1000) / MISSES, what: "Its answer" };
    try {
      await withDeadline(clock, deadline, (signal) => engines.ping(engineIdOf(lease), signal));
    } catch (error) {
      if (!hasReason(error, "timeout")) throw error;
      const misses = (this.#misses.get(lease.id) ?? 0) + 1;
      this.#misses.set(lease.id, misses);
      // An update is gathering evidence about the engines, and must find them as they are.
      if (misses < MISSES || closures.isClosedForUpdate() || store.reread(lease).ended) throw error;
      await this.#replace(lease);
    }
    this.#misses.delete(lease.id);
  }

  async #replace(lease: LeaseRecord): Promise<void> {
    const { store, losses, updates, engines, onHung, clock } = this.uses;
    const deadline = { ms: KILL_MS, what: "Ending it" };
    await withDeadline(clock, deadline, (signal) => engines.kill(engineIdOf(lease), signal));
    onHung(lease);
    losses.note(lease, REPLACED);
    if (!store.reread(lease).ended) await updates.refreshEngine(lease);
  }
}
