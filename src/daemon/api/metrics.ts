import { Counter, Histogram, Registry } from "prom-client";
import type { Lease } from "../../contract/api.ts";
import { silentMs } from "../../contract/silence.ts";
import type { Status } from "../../contract/status.ts";
import { addCommonGauges, countByState, gaugesIn, type Sample } from "../../monitoring/gauges.ts";
import { DEVICE_STATE_VIEWS } from "../devices/views.ts";
import type { LeaseRecord } from "../state/records.ts";

const SECONDS_TO_READY = [0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640];
const COMMAND_SECONDS = [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 90, 600];

/** What the status does not say. */
type Readings = {
  disk: { freeBytes: number; floorBytes: number };
  silentInTheWay: Lease[];
  heavySlots: number;
  now: number;
};

/** What the host has done since the daemon started. No label is a user's text, so their number is bounded. */
export class Metrics {
  readonly #registry = new Registry();
  readonly #refusals = new Counter({
    ...this.#about("refusals_total", "Requests that got no device."),
    labelNames: ["platform", "reason"],
  });
  readonly #endings = new Counter({
    ...this.#about("leases_ended_total", "Leases that had a device, and have ended."),
    labelNames: ["platform", "reason"],
  });
  readonly #hungEngines = new Counter({
    ...this.#about("engines_hung_total", "Engines that stopped answering, and were replaced."),
    labelNames: ["platform"],
  });
  readonly #ready = new Histogram({
    ...this.#about("time_to_ready_seconds", "From a request to its device."),
    labelNames: ["platform"],
    buckets: SECONDS_TO_READY,
  });
  readonly #commands = new Histogram({
    ...this.#about("command_seconds", "From a command's admission to its answer."),
    labelNames: ["platform", "command"],
    buckets: COMMAND_SECONDS,
  });

  noteChange(
    before: LeaseRecord | undefined,
    { request: { platform }, ended, acquiredAt, createdAt }: LeaseRecord,
  ): void {
    if (acquiredAt !== undefined && before?.acquiredAt === undefined)
      this.#ready.observe({ platform }, Math.max(0, acquiredAt - createdAt) / 1000);
    if (ended && !before?.ended)
      (acquiredAt === undefined ? this.#refusals : this.#endings).inc({ platform, reason: ended.reason });
  }

  noteHungEngine({ request: { platform } }: LeaseRecord): void {
    this.#hungEngines.inc({ platform });
  }

  noteCommand(platform: string, command: string, ms: number): void {
    this.#commands.observe({ platform, command }, ms / 1000);
  }

  /** In Prometheus's text format, with the state of this instant. */
  render(status: Status, { disk, silentInTheWay, heavySlots, now: at }: Readings): Promise<string> {
    const { leases, devices, external, heavy, maintenance, warnings } = status;
    const now = new Registry();
    const gauge = gaugesIn(now);
    addCommonGauges(gauge, status);
    const longest = (times: number[]): number => Math.round(Math.max(0, ...times) / 1000);
    gauge("longest_silence_seconds", "The longest that a live lease has gone without a command.", [
      [{}, longest(leases.map((lease) => silentMs(lease, at)))],
    ]);
    gauge("silent_leases_on_full_host", "Leases that are silent for long, while their platform has no free slot.", [
      [{}, silentInTheWay.length],
    ]);
    const ofHeavy = (read: (ages: number[]) => number): Sample[] =>
      ["running", "waiting"].map((state) => [
        { state },
        read(heavy.filter((one) => one.state === state).map(({ since }) => at - Date.parse(since))),
      ]);
    gauge("heavy_slots", "How many heavy commands may run.", [[{}, heavySlots]]);
    gauge(
      "heavy_commands",
      "Heavy commands.",
      ofHeavy(({ length }) => length),
    );
    gauge("heavy_oldest_seconds", "The longest that a heavy command has been in its state.", ofHeavy(longest));
    gauge("devices", "Devices that the host has a record of.", countByState(DEVICE_STATE_VIEWS, devices));
    gauge("external_devices", "Devices that were booted by hand.", [[{}, external.length]]);
    gauge("maintenance", "1 during maintenance or a pause.", [[{}, Number(maintenance !== null)]]);
    gauge("warnings", "The warnings in the status, whatever they are about.", [[{}, warnings.length]]);
    gauge("disk_free_bytes", "Free space on the devices' volume.", [[{}, disk.freeBytes]]);
    gauge("disk_floor_bytes", "The setting disk.floorBytes.", [[{}, disk.floorBytes]]);
    return Registry.merge([now, this.#registry]).metrics();
  }

  #about(name: string, help: string): { name: string; help: string; registers: Registry[] } {
    return { name: `simhost_${name}`, help, registers: [this.#registry] };
  }
}
