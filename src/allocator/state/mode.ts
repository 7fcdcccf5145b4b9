import type { Attempt, Device } from "../../contract/allocator-records.ts";
import type { Maintenance } from "../../contract/device.ts";
import { SimhostError } from "../../contract/errors.ts";
import { Part } from "../../system/part.ts";
import { isDisposable, isLeaving } from "../policy/capacity.ts";
import type { Ledger } from "./ledger.ts";
import type { AllocatorStore } from "./store.ts";

/** Whether the allocator is open, winding down for a stop, or in a maintenance epoch. Only the epoch is durable. */
export class Mode extends Part<{ store: AllocatorStore; ledger: Ledger }> {
  #windingDown = false;

  activeEpoch(): Maintenance | undefined {
    const latest = this.uses.store.maintenance.get();
    return latest?.phase === "complete" ? undefined : latest;
  }

  closedFor(): "stop" | "maintenance" | undefined {
    if (this.activeEpoch()) return "maintenance";
    return this.#windingDown ? "stop" : undefined;
  }

  /** Nothing may touch a managed device while the epoch is drained. */
  isDrained(): boolean {
    return this.activeEpoch()?.phase === "drained";
  }

  requireDrained(epoch: number): void {
    if (!this.isDrained() || this.activeEpoch()?.epoch !== epoch) throw this.#wrongEpoch(epoch);
  }

  /** An update needs the device left as it is. A stop overrides that. */
  isFrozen(deviceId: string): boolean {
    return !this.#windingDown && (this.uses.store.frozenDevices.get() ?? []).includes(deviceId);
  }

  keepsWarmDevices(): boolean {
    return !this.#windingDown && (this.activeEpoch()?.phase ?? "resuming") === "resuming";
  }

  setWindingDown(windingDown: boolean): void {
    this.#windingDown = windingDown;
    this.uses.store.changes.notify();
  }

  /** No device survives a restart of the machine, so every lease ends and every slot is cleaned up. */
  recoverFromReboot(bootId: string): void {
    if (this.uses.store.bootId.get() === bootId) return;
    this.uses.store.commit(() => {
      this.#endEverything("host_rebooted", "The machine restarted.");
      this.uses.store.bootId.set(bootId);
    });
  }

  /** Starts draining. Repeat it to learn the phase. */
  prepare(epoch: number): Maintenance {
    const latest = this.uses.store.maintenance.get();
    if (latest?.epoch === epoch) return latest;
    if (latest && (latest.phase !== "complete" || epoch < latest.epoch)) throw this.#wrongEpoch(epoch);
    return this.uses.store.commit(() => {
      this.#endEverything("maintenance", "Maintenance began.");
      return this.#enter({ epoch, phase: "draining" });
    });
  }

  /** Starts refilling. Repeat it until the phase is `complete`. */
  resume(epoch: number): Maintenance {
    const { store } = this.uses;
    const latest = store.maintenance.get();
    if (latest?.epoch !== epoch) throw this.#wrongEpoch(epoch);
    if (latest.phase === "draining") {
      throw new SimhostError("not_drained", `Epoch ${epoch} is still draining.`, "Wait until it has drained.");
    }
    return latest.phase === "drained" ? store.commit(() => this.#enter({ epoch, phase: "resuming" })) : latest;
  }

  /** Moves the epoch on. Call it only when no device has work under way or waiting. */
  noteSettled(): void {
    const active = this.activeEpoch();
    if (!active || active.phase === "drained") return;
    const phase = active.phase === "draining" ? "drained" : "complete";
    this.uses.store.commit(() => this.#enter({ ...active, phase }));
  }

  #enter(maintenance: Maintenance): Maintenance {
    this.uses.store.maintenance.set(maintenance);
    this.uses.store.announce(`maintenance.${maintenance.phase}`);
    return maintenance;
  }

  /** Maintenance leaves seats alone. After a reboot, a seat's simulator that runs was booted by somebody else. */
  #endEverything(reason: "host_rebooted" | "maintenance", why: string): void {
    const { attempts, devices } = this.uses.store;
    const isExempt = ({ seat }: Attempt | Device): boolean => seat !== undefined && reason === "maintenance";
    for (const device of devices.live())
      if (device.seat && !isExempt(device)) devices.put({ ...device, seat: { ...device.seat, started: false } });
    for (const attempt of attempts.live()) if (!isExempt(attempt)) this.uses.ledger.end(attempt, reason);
    for (const device of devices.live())
      if (!isExempt(device) && (!isLeaving(device) || isDisposable(device))) this.uses.ledger.discard(device, why);
  }

  #wrongEpoch(epoch: number): SimhostError {
    const latest = this.uses.store.maintenance.get();
    const state = latest ? `Epoch ${latest.epoch} is ${latest.phase}` : "No epoch has begun";
    return new SimhostError("wrong_epoch", `${state}, so epoch ${epoch} changes nothing.`);
  }
}
