import type { Device } from "../../contract/allocator-records.ts";
import type { Clock } from "../../system/async/clock.ts";
import { Part } from "../../system/part.ts";
import type { UnfitSimulator } from "../policy/seat-selection.ts";

/** The owner may have mended it by then, and one more try an hour costs little. */
const REMEMBERED_MS = 3_600_000;
const FAILURES_IN_A_ROW = 2;

type Failing = UnfitSimulator & { failures: number; at: number };

/** The default set's simulators that have let a seat down. They are the user's own, so we only stay away from them. */
export class FailedSimulators extends Part<{ clock: Clock }> {
  /** By UDID. After a restart of ours each is tried afresh. */
  readonly #failing = new Map<string, Failing>();

  /** Returns whether the simulator is unfit now. `isFinal` says that no other boot could end otherwise. */
  failed({ shape: { udid = "", runtimeId }, seat }: Device, cause: string, isFinal: boolean): boolean {
    const earlier = this.#recent().find((one) => one.udid === udid);
    const failures = isFinal ? FAILURES_IN_A_ROW : (earlier?.failures ?? 0) + 1;
    const problem = `The simulator ${seat?.simulatorName} (${udid}) did not boot: ${cause}`;
    const isNew = seat?.origin === "created" || Boolean(earlier?.isNew);
    this.#failing.set(udid, { udid, runtimeId, problem, isNew, failures, at: this.uses.clock.monotonic() });
    return failures >= FAILURES_IN_A_ROW;
  }

  /** A simulator that we have just created is in no listing. Returns that, in words for the seat. */
  unlisted({ shape: { udid = "", runtimeId, osVersion }, seat }: Device): string {
    const problem = `simctl created ${seat?.simulatorName} (${udid}) for iOS ${osVersion}, but does not list it.`;
    const at = this.uses.clock.monotonic();
    this.#failing.set(udid, { udid, runtimeId, problem, isNew: true, failures: FAILURES_IN_A_ROW, at });
    return problem;
  }

  forget(udid: string): void {
    this.#failing.delete(udid);
  }

  unfit(): UnfitSimulator[] {
    return this.#recent().filter(({ failures }) => failures >= FAILURES_IN_A_ROW);
  }

  warnings(): string[] {
    return this.unfit().map(
      ({ udid, problem }) =>
        `${problem} Seats pass it over, and the host leaves it as it is. \`xcrun simctl erase ${udid}\` may mend it, and \`simhost simulator tidy ${udid}\` deletes it.`,
    );
  }

  #recent(): Failing[] {
    const now = this.uses.clock.monotonic();
    for (const { udid, at } of this.#failing.values()) if (now - at > REMEMBERED_MS) this.#failing.delete(udid);
    return [...this.#failing.values()];
  }
}
