import type { Device } from "../../../contract/allocator-records.ts";
import { messageOf } from "../../../contract/errors.ts";
import type { SeatDriver } from "../../../drivers/driver.ts";
import type { Clock } from "../../../system/async/clock.ts";
import { Part } from "../../../system/part.ts";
import type { DefaultSet } from "../../observe/default-set.ts";
import { provisioningFailed } from "../../policy/refusals.ts";
import type { Ledger } from "../../state/ledger.ts";
import type { AllocatorStore } from "../../state/store.ts";
import { Permits } from "../permits.ts";
import type { Steps } from "../steps.ts";
import type { SeatBoots } from "./seat-boots.ts";

/** After this long we give up a reservation that has started nothing, and a failed boot that nobody has resumed. */
const ABANDONED_AFTER_MS = 5 * 60_000;

type Uses = {
  store: AllocatorStore;
  ledger: Ledger;
  defaultSet: DefaultSet;
  steps: Steps;
  boots: SeatBoots;
  seats: SeatDriver;
  clock: Clock;
};

/** Creates and boots seats' simulators. Each create and each boot needs a fresh permit from the daemon. */
export class SeatStarter extends Part<Uses> {
  /** By attempt. */
  readonly #permits = new Permits<true>({ clock: this.uses.clock });

  permit(key: string): void {
    this.#permits.give(key, true);
    this.uses.store.changes.notify();
  }

  /** Deals with an interrupted create, a failed boot or an abandoned reservation. Returns whether the device is one. */
  handleStuck(device: Device): boolean {
    const { store, ledger, clock } = this.uses;
    const { seat, state, since, unsettled } = device;
    const stalled = ledger.attemptOf(device)?.stalled;
    const isIdle = stalled !== undefined || (["planned", "booting"].includes(state) && !seat?.started);
    if (unsettled) store.commit(() => this.#keepUncertain(device));
    else if (isIdle && clock.now() - since > ABANDONED_AFTER_MS) {
      const message = stalled
        ? `The simulator's boot failed, and the seat did not ask again within five minutes. ${stalled}`
        : "The host could not start the simulator within five minutes.";
      store.commit(() => ledger.fail(device, { reason: "reservation_stale", message, hint: "Ask again." }));
    } else return stalled !== undefined || Boolean(seat?.uncertain);
    return true;
  }

  /** A seat that asks again resumes a failed boot, and learns if its simulator has been shut down behind its back. */
  async resume(key: string): Promise<void> {
    const { store, ledger, defaultSet } = this.uses;
    const deviceOf = (): Device | undefined => store.devices.live().find(({ holder, seat }) => holder === key && seat);
    const [attempt, before] = [store.attempts.get(key), deviceOf()];
    if (attempt?.stalled && before) {
      return store.commit(() => {
        ledger.move(before, "booting");
        ledger.record({ ...attempt, stalled: undefined });
      });
    }
    if (before?.state !== "leased") return;
    const state = await defaultSet.find(before.shape.udid ?? "").then(
      (simulator) => simulator?.state ?? "Shutdown",
      () => undefined,
    );
    const device = deviceOf();
    if (state === "Shutdown" && device)
      store.commit(() => ledger.discard(device, "Something other than simhost shut it down."));
  }

  create(planned: Device): void {
    const { store, ledger, steps, seats } = this.uses;
    const { shape, seat } = planned;
    if (!this.#takePermit(planned)) return;
    const device = store.commit(() => ledger.move(planned, "creating", { unsettled: true }));
    steps.run(device, {
      call: (_driver, signal) => seats.create(seat?.simulatorName ?? "", shape, signal),
      done: (created, udid) => ledger.move(created, "booting", { shape: { ...shape, udid } }),
      failed: (current, error) =>
        current.unsettled ? this.#keepUncertain(current) : ledger.fail(current, provisioningFailed(messageOf(error))),
    });
  }

  boot(device: Device): void {
    const { boots } = this.uses;
    if (boots.isDue() && this.#takePermit(device)) boots.boot(device);
  }

  #takePermit({ holder: attemptKey = "" }: Device): true | undefined {
    const { store } = this.uses;
    return this.#permits.take(attemptKey, () =>
      store.commit(() => store.announce("attempt.permit_wanted", { attemptKey })),
    );
  }

  /** Somebody else may have made a simulator of that name, so only the owner can say whether our create took effect. */
  #keepUncertain(device: Device): void {
    const { ledger } = this.uses;
    const attempt = ledger.attemptOf(device);
    const problem = `simctl never confirmed creating ${device.seat?.simulatorName}, so its slot is kept. Once simctl answers again, run \`simhost simulator resolve ${device.id}\`.`;
    ledger.move(device, "quarantined", {
      holder: undefined,
      unsettled: false,
      seat: device.seat && { ...device.seat, uncertain: true },
      problem,
    });
    if (attempt) ledger.refuse(attempt, { reason: "create_uncertain", message: problem });
  }
}
