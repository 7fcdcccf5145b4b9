import type { Activation } from "../../../contract/allocator-protocol.ts";
import type { Device } from "../../../contract/allocator-records.ts";
import { messageOf, SimhostError, toProblem } from "../../../contract/errors.ts";
import type { Refusal } from "../../../contract/refusals.ts";
import { RETRY_AFTER_MS } from "../../../contract/refusals.ts";
import type { ResolvedShape } from "../../../contract/shape.ts";
import { BootFailed, DiskLow, runsAnotherVersion } from "../../../drivers/driver.ts";
import type { BootLogs } from "../../../home/boot-logs.ts";
import type { Clock } from "../../../system/async/clock.ts";
import { Part } from "../../../system/part.ts";
import type { Disk } from "../../observe/disk.ts";
import type { PressureGauge } from "../../observe/pressure.ts";
import { capacityRefusal, describeCapacity, isInService, roomFor } from "../../policy/capacity.ts";
import { provisioningFailed } from "../../policy/refusals.ts";
import type { Ledger } from "../../state/ledger.ts";
import type { AllocatorStore } from "../../state/store.ts";
import { Backoff } from "../backoff.ts";
import type { Reclaimer } from "../delete-device/reclaimer.ts";
import type { Monitor } from "../monitor.ts";
import type { Steps } from "../steps.ts";
import type { SeatStarter } from "./seat-starter.ts";

function shapeKey({ platform, modelId, runtimeId }: ResolvedShape): string {
  return `${platform} ${modelId} ${runtimeId}`;
}

type Uses = {
  store: AllocatorStore;
  ledger: Ledger;
  disk: Disk;
  gauge: PressureGauge;
  monitor: Monitor;
  steps: Steps;
  reclaimer: Reclaimer;
  seatStarter: SeatStarter;
  bootLogs: BootLogs;
  clock: Clock;
};

/** The steps that make a device fit to grant: its create or reset, its boot, its claim and its validation. */
export class Starter extends Part<Uses> {
  /** By shape. */
  readonly #failures = new Backoff({ clock: this.uses.clock, firstMs: 5000, maxMs: 10 * 60_000 });

  isFailing(shape: ResolvedShape): boolean {
    return !this.#failures.isDue(shapeKey(shape));
  }

  makeRoomAndCreate(planned: Device): void {
    const { store, ledger, disk, monitor, steps, reclaimer } = this.uses;
    const fail = (refusal: Refusal): void => store.commit(() => ledger.fail(planned, refusal));
    const room = roomFor(monitor.occupancy(), planned);
    if (room.step === "evict") this.giveUp(room.victim, "Its slot is needed for another device.");
    if (room.step === "refuse") fail(capacityRefusal(room.full, planned.holder));
    if (room.step !== "create" || !steps.mayStartAnother(planned.shape.platform)) return;

    if (planned.seat?.origin === "existing") return void store.commit(() => ledger.move(planned, "booting"));
    const diskLow = disk.refusalOf("device", planned.shape.platform);
    if (!diskLow) this.#create(planned);
    else if (planned.holder !== undefined && reclaimer.canFreeSpace()) reclaimer.freeSpace();
    else fail(diskLow);
  }

  boot(device: Device): void {
    const { ledger, steps, seatStarter } = this.uses;
    if (!steps.mayStartAnother(device.shape.platform)) return;
    if (device.seat) return void seatStarter.boot(device);
    steps.run(device, {
      call: (driver, signal) => driver.boot(device, signal),
      done: (booted, access) => ledger.move(booted, "claiming", { access, cold: undefined }),
      failed: (current, error) => this.#failToStart(current, error),
    });
  }

  /** Takes the daemon's answer to a request for a claim. A repeat is accepted; an old activation number is ignored. */
  activate({ deviceId, fence: activation, conflict }: Activation): boolean {
    const { store, ledger } = this.uses;
    const device = store.devices.get(deviceId);
    if (device?.fence !== activation) return false;
    if (device.state !== "claiming") return device.state === "validating" || isInService(device);
    if (conflict === undefined) store.commit(() => ledger.move(device, "validating"));
    else this.giveUp(device, `Somebody else has claimed it: ${conflict}`);
    return conflict === undefined;
  }

  validate(device: Device): void {
    const { ledger, steps } = this.uses;
    steps.run(device, {
      call: async (driver, signal) => {
        const { udid } = device.shape;
        if (udid === undefined) return driver.validate(device, signal);
        const running = (await driver.borrow?.(udid, signal))?.shape.osVersion;
        if (running === undefined) throw new Error("it is no longer running");
        if (running !== device.shape.osVersion) throw runsAnotherVersion(device.shape, running);
      },
      done: (valid) => {
        this.#failures.succeeded(shapeKey(valid.shape));
        ledger.publish(valid);
      },
      failed: (current, error) => {
        this.#failures.failed(shapeKey(current.shape));
        ledger.discard(current, `It failed its check: ${this.#causeOf(error)}`);
      },
    });
  }

  reset(used: Device): void {
    const { store, ledger, disk, steps } = this.uses;
    if (used.unsettled) return void this.giveUp(used, "Its reset was interrupted.");
    if (!steps.mayStartAnother(used.shape.platform)) return;
    // A reset copies the baseline anew, so it needs the space of a new device.
    if (disk.refusalOf("device", used.shape.platform, used.id))
      return void this.giveUp(used, "There is too little disk space to reset it.");
    const device = store.commit(() => store.devices.put({ ...used, unsettled: true }));
    steps.run(device, {
      call: async (driver, signal) => {
        if (!driver.reset) throw new Error("the platform has no reset");
        await driver.reset(device, signal);
      },
      done: (clean) => ledger.move(clean, "booting"),
      failed: (current, error) => {
        this.#keepLog(current, error);
        ledger.discard(current, `Its reset failed: ${this.#causeOf(error)}`);
      },
    });
  }

  giveUp(device: Device, problem: string): void {
    this.uses.store.commit(() => this.uses.ledger.discard(device, problem));
  }

  #create(planned: Device): void {
    const { store, ledger, steps, seatStarter } = this.uses;
    if (planned.seat) return void seatStarter.create(planned);
    const device = store.commit(() => ledger.move(planned, "creating", { unsettled: true }));
    steps.run(device, {
      call: (driver, signal) => driver.create(device, signal),
      done: (created) => ledger.move(created, "booting"),
      failed: (current, error) => this.#failToStart(current, error),
    });
  }

  #failToStart(device: Device, error: unknown): void {
    const { ledger, disk } = this.uses;
    this.#failures.failed(shapeKey(device.shape));
    // Each tool reports a full disk in its own words, so we look at the disk itself.
    const diskFull = disk.isFull() ? disk.refusalOf("device", device.shape.platform, device.id) : undefined;
    const logFile = this.#keepLog(device, error);
    const mayBootCold = error instanceof BootFailed && !diskFull;
    if (mayBootCold && ledger.retryCold(device, `Its boot failed: ${this.#causeOf(error)}`)) return;
    const refusal = diskFull ?? this.#refusalFor(error);
    const whereToLook = logFile && `The tool's log is ${logFile} in the host's home.`;
    ledger.fail(device, whereToLook ? { ...refusal, hint: `${refusal.hint} ${whereToLook}` } : refusal);
  }

  #keepLog({ id }: Device, error: unknown): string | undefined {
    return error instanceof BootFailed ? this.uses.bootLogs.keep(id, `${error.log}\n${error.message}\n`) : undefined;
  }

  /** Users read this, and a tool's words may quote the host's paths. */
  #causeOf(error: unknown): string {
    return this.uses.bootLogs.hidePaths(messageOf(error));
  }

  #refusalFor(error: unknown): Refusal {
    const { monitor, gauge } = this.uses;
    const message = this.#causeOf(error);
    if (!(error instanceof SimhostError)) return provisioningFailed(message);
    if (error instanceof DiskLow) return { ...toProblem(error), ...error.bytes };
    if (error.reason === "simulator_capacity") return { ...toProblem(error), message, retryAfterMs: RETRY_AFTER_MS };
    if (error.reason !== "timeout") return { ...toProblem(error), message };
    // A slow boot is most often a crowded machine, so say how crowded it was.
    const memory = gauge.sample.value?.memory.availableRatio;
    const available = memory === undefined ? "" : `, with ${Math.round(memory * 100)}% of memory available`;
    const cause = `${message} Live devices: ${describeCapacity(monitor.occupancy()).running.used}${available}.`;
    return { ...provisioningFailed(cause), retryAfterMs: 30_000 };
  }
}
