import type { Device } from "../../../contract/allocator-records.ts";
import { hasReason, messageOf, toProblem } from "../../../contract/errors.ts";
import { RETRY_AFTER_MS } from "../../../contract/refusals.ts";
import { BootFailed, BootRefused, lookalikesOf, type SeatDriver } from "../../../drivers/driver.ts";
import type { BootLogs } from "../../../home/boot-logs.ts";
import type { Clock } from "../../../system/async/clock.ts";
import { Part } from "../../../system/part.ts";
import type { DefaultSet, SeatLook } from "../../observe/default-set.ts";
import type { FailedSimulators } from "../../observe/failed-simulators.ts";
import { takenRefusal, unlistedRefusal } from "../../policy/refusals.ts";
import type { Ledger } from "../../state/ledger.ts";
import type { AllocatorStore } from "../../state/store.ts";
import { Backoff } from "../backoff.ts";
import type { Steps } from "../steps.ts";

/** For trouble that is the machine's and not the simulator's, such as a service that does not respond. */
const MAX_TRIES = 3;
/** A boot that took longer than this to run out of time is not repeated unasked. */
const RETRY_WITHIN_MS = 5 * 60_000;
const MACHINE = "machine";

class NotShutDown extends Error {
  readonly isListed: boolean;

  constructor(state: string | undefined) {
    super(`The chosen simulator is ${state ?? "gone"} now.`);
    this.isListed = state !== undefined;
  }
}

type Uses = {
  store: AllocatorStore;
  ledger: Ledger;
  defaultSet: DefaultSet;
  failedSimulators: FailedSimulators;
  bootLogs: BootLogs;
  steps: Steps;
  seats: SeatDriver;
  clock: Clock;
};

/** Boots a seat's simulator. After a failure the seat waits, gets another try or another simulator, or is told. */
export class SeatBoots extends Part<Uses> {
  /** When the machine is in trouble, every seat's boot pauses. */
  readonly #pause = new Backoff({ clock: this.uses.clock, firstMs: 1000, maxMs: RETRY_AFTER_MS });
  /** By device, the tries that the machine's trouble has cost. */
  readonly #tries = new Map<string, number>();
  /** By device, why its simulator is to make way for another. */
  readonly #toReplace = new Map<string, string>();

  isDue(): boolean {
    return this.#pause.isDue(MACHINE);
  }

  boot(device: Device): void {
    const { store, ledger, steps, seats, failedSimulators } = this.uses;
    const [udid, cause] = [device.shape.udid ?? "", this.#toReplace.get(device.id)];
    this.#toReplace.delete(device.id);
    for (const notes of [this.#tries, this.#toReplace])
      for (const id of notes.keys()) if (store.devices.get(id)?.state !== "booting") notes.delete(id);
    if (cause !== undefined) return void this.#replace(device, cause);
    steps.run(device, {
      call: async (_driver, signal) => {
        if (!device.seat?.started) await this.#noteStarted(device, true, signal);
        // That write wakes the loop, which may find that the attempt has expired and abort this step.
        signal.throwIfAborted();
        return seats.boot(udid, signal).catch(async (error: unknown) => {
          if (!signal.aborted && !hasReason(error, "timeout"))
            await this.#noteStarted(device, false, signal).catch(() => undefined);
          throw error;
        });
      },
      done: (booted, access) => {
        this.#pause.succeeded(MACHINE);
        failedSimulators.forget(udid);
        ledger.move(booted, "claiming", { access });
      },
      failed: (current, error) => {
        if (error instanceof NotShutDown) this.#giveUp(current, error);
        else if (error instanceof BootFailed) this.#afterItsOwnFailure(current, error);
        else this.#afterMachinesTrouble(current, error);
      },
    });
  }

  /** Waiting would have the seat ask again, and so create one simulator after another that no listing shows. */
  #giveUp(device: Device, { isListed, message }: NotShutDown): void {
    const { ledger, failedSimulators } = this.uses;
    const isLost = !isListed && device.seat?.origin === "created";
    ledger.fail(device, isLost ? unlistedRefusal(failedSimulators.unlisted(device)) : takenRefusal(message));
  }

  /** A boot that began and failed is tried again. If simctl would not begin it, a second try at once is no use. */
  #afterItsOwnFailure(device: Device, error: BootFailed): void {
    const { ledger, failedSimulators, bootLogs } = this.uses;
    const logFile = bootLogs.keep(device.id, `${error.log}\n${error.message}\n`);
    const said = bootLogs.hidePaths(error.message).replace(/\.?$/, ".");
    const cause = logFile ? `${said} The tool's log is ${logFile} in the host's home.` : said;
    const isRefused = error instanceof BootRefused;
    const isUnfit = failedSimulators.failed(device, cause, isRefused && error.isFinal);
    const mayReplace = isUnfit && device.seat?.request !== undefined && !device.seat.started;
    if (mayReplace) this.#toReplace.set(device.id, cause);
    if (mayReplace || (!isUnfit && !isRefused)) ledger.move(device, "booting");
    else this.#stall(device, cause);
  }

  #afterMachinesTrouble(device: Device, error: unknown): void {
    const { ledger, clock } = this.uses;
    const tries = (this.#tries.get(device.id) ?? 0) + 1;
    this.#tries.set(device.id, tries);
    this.#pause.failed(MACHINE);
    if (hasReason(error, "simulator_capacity"))
      ledger.fail(device, { ...toProblem(error), retryAfterMs: RETRY_AFTER_MS });
    else if (tries < MAX_TRIES && clock.now() - device.since < RETRY_WITHIN_MS) ledger.move(device, "booting");
    else this.#stall(device, messageOf(error));
  }

  /** The seat keeps its slot, and its next request resumes the boot. */
  #stall(device: Device, cause: string): void {
    const { ledger } = this.uses;
    const attempt = ledger.attemptOf(device);
    this.#tries.delete(device.id);
    ledger.move(device, "booting");
    if (attempt) ledger.record({ ...attempt, stalled: cause });
  }

  #replace(device: Device, cause: string): void {
    this.uses.steps.run(device, {
      call: () => this.uses.defaultSet.look(),
      done: (current, look) => this.#takeNext(current, look) || this.#stall(current, cause),
      failed: (current) => this.#stall(current, cause),
    });
  }

  /** Gives the device's slot to the simulator that its request would get now. Returns false if no fit one is left. */
  #takeNext(device: Device, look: SeatLook): boolean {
    const { ledger, defaultSet, failedSimulators } = this.uses;
    const [attempt, request] = [ledger.attemptOf(device), device.seat?.request];
    if (!attempt || !request || "refusal" in look) return false;
    const { exact, avoid, ...asked } = request;
    const next = defaultSet.select(look, { shape: { platform: "ios", ...asked }, exact, avoid }, device);
    if ("refusal" in next || failedSimulators.unfit().some(({ udid }) => udid === next.shape.udid)) return false;
    ledger.move(device, "removed", { holder: undefined });
    const lookalikes = lookalikesOf({ udid: next.shape.udid, name: next.choice.simulatorName }, look.seen.simulators);
    ledger.seat(attempt, next.shape, next.choice, { lookalikes, request });
    return true;
  }

  /**
   * Records whether the simulator is ours to shut down, which may change only while it is shut down. If it runs before
   * our boot, somebody else booted it. If our boot failed and left it shut down, whoever boots it next is not us.
   */
  async #noteStarted({ id, shape }: Device, started: boolean, signal: AbortSignal): Promise<void> {
    const { store, seats } = this.uses;
    const simulator = await seats.find(shape.udid ?? "", signal);
    if (simulator?.state !== "Shutdown") throw new NotShutDown(simulator?.state);
    signal.throwIfAborted();
    const current = store.devices.get(id);
    if (current?.state !== "booting" || !current.seat) throw new Error("It is no longer wanted");
    const seat = { ...current.seat, started };
    store.commit(() => store.devices.put({ ...current, seat }));
  }
}
