import { availableParallelism, totalmem } from "node:os";
import { isDeepStrictEqual } from "node:util";
import { OWNER } from "../../contract/audit.ts";
import type { HostConfig } from "../../contract/config.ts";
import type { DaemonProtocol } from "../../contract/daemon-protocol.ts";
import { type Problem, SimhostError } from "../../contract/errors.ts";
import type { Input } from "../../contract/protocol.ts";
import type { HeavyCommand } from "../../contract/seats.ts";
import type { Clock } from "../../system/async/clock.ts";
import type { Loops } from "../../system/async/loops.ts";
import type { NewId } from "../../system/ids.ts";
import { Part } from "../../system/part.ts";
import type { Audit } from "../state/audit.ts";
import type { HeavyTicket } from "../state/records.ts";
import type { DaemonStore } from "../state/store.ts";
import type { LocalProcesses } from "./local-processes.ts";
import { isAmong, lineageOf, nearestSeat } from "./scanner.ts";
import { heavyView } from "./views.ts";

const MAX_TICKETS = 512;
const TURN_WAIT_MS = 10_000;
/** A waiter asks again as soon as it is answered. One that has not for this long is stopped, and loses its place. */
const SILENT_MS = 5000;

type Uses = {
  store: DaemonStore;
  audit: Audit;
  processes: LocalProcesses;
  loops: Loops;
  clock: Clock;
  newId: NewId;
  config: () => HostConfig;
};

/** Slots for builds, first in first out. They are apart from devices' slots, so no device ever waits for a build. */
export class HeavyQueue extends Part<Uses> {
  /** By waiting ticket, since when it has had no call open. */
  readonly #silentSince = new Map<string, number>();

  /** Returns no ticket to a caller that runs inside a slot already. A repeat returns the caller's ticket. */
  async join({
    pid,
    executable,
    seat,
    label,
    within,
  }: Input<DaemonProtocol, "joinHeavy">): Promise<string | undefined> {
    const { store } = this.uses;
    const runner = await this.uses.processes.require(pid);
    const lineage = lineageOf(pid, await this.uses.processes.list().catch(() => []));
    const tickets = store.heavy.live();
    const own = tickets.find(({ processes }) => isDeepStrictEqual(processes[0], runner));
    if (own) return own.id;
    // Some build tools clear the environment, and some detach from their parent.
    const isAround = ({ id, state, processes }: HeavyTicket): boolean =>
      state === "running" && (id === within || lineage.some((row) => isAmong(processes, row)));
    if (tickets.some(isAround)) return undefined;
    if (tickets.length >= MAX_TICKETS)
      throw new SimhostError(
        "queue_full",
        `${MAX_TICKETS} heavy commands are running or waiting already.`,
        "Try again later.",
      );

    const ticket = {
      id: this.uses.newId("heavy"),
      processes: [runner],
      executable,
      label,
      seat: seat ?? nearestSeat(lineage, store.seats.live())?.name,
    };
    store.commit(() => store.heavy.put({ ...ticket, state: "waiting", since: this.uses.clock.now() }));
    return ticket.id;
  }

  /**
   * Returns who is ahead: nobody, once the command may start. A turn is given only as a call arrives, never at the end
   * of its wait, because the caller may have been stopped meanwhile. It then asks again, if it can.
   */
  async awaitTurn(
    { ticket: id, wait, forMs = TURN_WAIT_MS }: Input<DaemonProtocol, "awaitHeavyTurn">,
    signal: AbortSignal,
  ): Promise<HeavyCommand[]> {
    const { store, clock } = this.uses;
    const [tickets, place] = [store.heavy.live(), this.#placeOf(id)];
    const ticket = tickets[place];
    this.#refuseIfEnded(id);
    if (!ticket) throw new SimhostError("not_found", "The command has lost its place in the queue.", "Run it again.");
    if (ticket.state === "running") return [];
    if (place < this.slots()) {
      this.#record({ ...ticket, state: "running", since: clock.now() }, "heavy start");
      return [];
    }
    this.#silentSince.set(id, Number.POSITIVE_INFINITY);
    try {
      await store.changes.until(
        () => this.#placeOf(id) < this.slots(),
        wait ? Math.min(forMs, TURN_WAIT_MS) : 0,
        signal,
      );
    } finally {
      this.#silentSince.set(id, clock.monotonic());
    }
    return tickets.slice(0, place).map(heavyView);
  }

  /** The slot now lasts while the command does, even if its runner is killed. */
  async noteStarted(id: string, pid: number): Promise<void> {
    const { store } = this.uses;
    const command = await this.uses.processes.identify(pid);
    // The runner then stops the command itself.
    this.#refuseIfEnded(id);
    const ticket = this.uses.store.heavy.findLive(id);
    if (command && ticket)
      store.commit(() => store.heavy.put({ ...ticket, processes: [...ticket.processes, command] }));
  }

  /** Returns why, if the owner has ended the command. Its slot is then freed once all of its processes are gone. */
  leave(id: string): Problem | undefined {
    const { ended } = this.uses.store.heavy.get(id) ?? {};
    if (!ended) this.#finish(id);
    return ended;
  }

  /** For a command that hangs. The runner is left alive, to say why and to exit. */
  async end(id: string, reason?: string): Promise<HeavyCommand> {
    const ticket = this.uses.store.heavy.findLive(id);
    if (!ticket)
      throw new SimhostError("not_found", `There is no heavy command ${id}.`, "`simhost status` lists them.");
    const message = `The host's owner ended this heavy command${reason === undefined ? "" : `, and said: "${reason}"`}.`;
    this.#record({ ...ticket, ended: { reason: "force_released", message } }, "release --force");
    await this.#carryOutEnd(ticket);
    return heavyView(ticket);
  }

  slots(): number {
    return (
      this.uses.config().heavy.slots ??
      Math.max(1, Math.floor(Math.min(availableParallelism() / 4, totalmem() / 2 ** 30 / 24)))
    );
  }

  /** Drops the commands that have exited, and the waiters that have stopped asking. */
  dropThoseThatLeft(): void {
    const { store, processes, loops, clock } = this.uses;
    for (const id of this.#silentSince.keys()) if (this.#placeOf(id) < 0) this.#silentSince.delete(id);
    loops.each("checking a heavy command", store.heavy.live(), async (ticket) => {
      if (ticket.ended) return this.#carryOutEnd(ticket);
      const silentSince = this.#silentSince.get(ticket.id) ?? clock.monotonic();
      this.#silentSince.set(ticket.id, silentSince);
      if (ticket.state === "waiting" && clock.monotonic() - silentSince > SILENT_MS) return this.#finish(ticket.id);
      const hasExited = (await processes.livenessOf(ticket.processes)) === "exited";
      if (hasExited && store.heavy.get(ticket.id) === ticket) this.#finish(ticket.id);
    });
  }

  #placeOf(id: string): number {
    return this.uses.store.heavy.live().findIndex((ticket) => ticket.id === id);
  }

  #refuseIfEnded(id: string): void {
    const { ended } = this.uses.store.heavy.get(id) ?? {};
    if (ended) throw SimhostError.from(ended);
  }

  async #carryOutEnd({ id, processes: [, command] }: HeavyTicket): Promise<void> {
    if (command) await this.uses.processes.endTree(command);
    this.#finish(id);
  }

  #finish(id: string): void {
    const ticket = this.uses.store.heavy.findLive(id);
    if (!ticket) return;
    const action = ticket.state === "running" ? "heavy finish" : "heavy leave queue";
    this.#record({ ...ticket, finishedAt: this.uses.clock.now() }, action);
  }

  #record(ticket: HeavyTicket, action: string): void {
    const { store, audit } = this.uses;
    const { id, executable, seat, label } = ticket;
    const what = [executable, seat && `seat ${seat}`, label && `"${label}"`].filter(Boolean).join(", ");
    store.commit(() => {
      store.heavy.put(ticket);
      audit.record(OWNER, `${action} (${what})`, id);
    });
  }
}
