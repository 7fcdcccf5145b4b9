import type { Device } from "../../../contract/allocator-records.ts";
import { messageOf, SimhostError } from "../../../contract/errors.ts";
import type { Drivers } from "../../../drivers/driver.ts";
import type { Clock } from "../../../system/async/clock.ts";
import { Part } from "../../../system/part.ts";
import type { Ledger } from "../../state/ledger.ts";
import type { AllocatorStore } from "../../state/store.ts";
import { Backoff } from "../backoff.ts";
import { Permits } from "../permits.ts";
import type { Steps } from "../steps.ts";

/** The daemon's answer about a seat's simulator. `leaveRunning` is the reason why it must not be shut down. */
type ShutdownTerms = { leaveRunning?: string };

type Uses = { store: AllocatorStore; ledger: Ledger; steps: Steps; drivers: Drivers; clock: Clock };

/** Deletes the devices that the ledger has given up. A seat's simulator is only shut down. Failures are quarantined. */
export class Remover extends Part<Uses> {
  /** By device, when an interrupted create or reset can no longer take effect. */
  readonly #settlesAt = new Map<string, number>();
  readonly #failures = new Backoff({ clock: this.uses.clock, firstMs: 1000, maxMs: 5 * 60_000 });
  /** By device. Each try at a shutdown needs one, however the lease ended, since only the daemon sees who uses it. */
  readonly #permits = new Permits<ShutdownTerms>({ clock: this.uses.clock });

  settleShutdown(deviceId: string, terms: ShutdownTerms): void {
    this.#permits.give(deviceId, terms);
    this.uses.store.changes.notify();
  }

  remove(device: Device): void {
    const { ledger, steps, drivers, clock } = this.uses;
    const { id, shape, seat } = device;
    // An interrupted create or reset may still take effect, so the removal waits until it no longer can.
    if (device.unsettled) {
      const settlesAt = this.#settlesAt.get(id) ?? clock.monotonic() + drivers[shape.platform].timing.settleMs;
      this.#settlesAt.set(id, settlesAt);
      if (clock.monotonic() < settlesAt) return;
    }
    if (!this.#failures.isDue(id)) return;
    const terms = seat?.started ? this.#takePermit(device) : {};
    if (!terms) return;
    steps.run(device, {
      call: async (driver, signal) => {
        if (!seat) await driver.remove(device, signal);
        return seat?.started && shape.udid ? this.#shutDownOrLeave(shape.udid, terms, signal) : undefined;
      },
      done: (gone, leftRunning) => {
        this.#failures.succeeded(id);
        this.#settlesAt.delete(id);
        if (leftRunning) ledger.leaveRunning(gone, leftRunning);
        else ledger.noteRemoved(gone);
      },
      failed: (stuck, error) => {
        this.#failures.failed(id);
        const problem = `It could not be ${seat ? "shut down" : "removed"}: ${messageOf(error)}`;
        if (stuck.state !== "quarantined" || stuck.problem !== problem) ledger.move(stuck, "quarantined", { problem });
      },
    });
  }

  async awaitRemoval(deviceId: string, waitMs: number, signal: AbortSignal): Promise<Partial<Device>> {
    const { devices, changes } = this.uses.store;
    await changes.until(() => devices.get(deviceId)?.state !== "removing", waitMs, signal);
    const { state, problem, seat } = devices.get(deviceId) ?? {};
    return { state, problem, seat };
  }

  /** Makes a quarantined device's removal due now, without waiting for its backoff. */
  retry(deviceId: string): Device {
    const { store, ledger } = this.uses;
    const device = this.#quarantined(deviceId);
    if (device.withheld) store.commit(() => ledger.discard(device, "It was in maintenance, and was given up."));
    this.#failures.succeeded(deviceId);
    return device;
  }

  /** The owner says that a quarantined device is gone. If a listing shows it again, it takes a slot again. */
  forget(deviceId: string): Device {
    const { store, ledger } = this.uses;
    const device = this.#quarantined(deviceId);
    return store.commit(() => ledger.move(device, "removed", { unsettled: false, withheld: undefined }));
  }

  forgetUncertain(deviceId: string): Device {
    if (this.uses.store.devices.get(deviceId)?.seat?.uncertain) return this.forget(deviceId);
    const hint = "`simhost simulator status` lists those. For other devices see `simhost quarantine --help`.";
    throw new SimhostError("not_found", `${deviceId} is not a simulator whose creation was never confirmed.`, hint);
  }

  #takePermit({ id, shape }: Device): ShutdownTerms | undefined {
    const { store } = this.uses;
    return this.#permits.take(id, () =>
      store.commit(() => store.announce("attempt.shutdown_wanted", { device: { id, shape } })),
    );
  }

  /** Returns the reason if the simulator is left running. One that has stopped by itself is not. */
  async #shutDownOrLeave(
    udid: string,
    { leaveRunning }: ShutdownTerms,
    signal: AbortSignal,
  ): Promise<string | undefined> {
    const { seats } = this.uses.drivers.ios;
    if (leaveRunning === undefined) return void (await seats.shutDown(udid, signal));
    const simulator = await seats.find(udid, signal);
    return simulator?.state === "Booted" || simulator?.state === "Booting" ? leaveRunning : undefined;
  }

  #quarantined(deviceId: string): Device {
    const device = this.uses.store.devices.get(deviceId);
    if (device?.state === "quarantined") return device;
    throw new SimhostError(
      "not_found",
      `No device ${deviceId} is in quarantine.`,
      "`simhost status` lists those that are.",
    );
  }
}
