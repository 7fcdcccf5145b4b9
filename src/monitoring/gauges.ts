/** The metrics that mean the same on a host and on a gateway. */

import { Gauge, type Registry } from "prom-client";
import type { Capacity } from "../contract/device.ts";
import { PLATFORMS } from "../contract/shape.ts";
import type { Status } from "../contract/status.ts";

export type Sample = [labels: Record<string, string>, value: number];
type AddGauge = (name: string, help: string, samples: Sample[]) => void;

export function gaugesIn(registry: Registry): AddGauge {
  return (name, help, samples): void => {
    const labelNames = Object.keys(samples[0]?.[0] ?? {});
    const metric = new Gauge({ name: `simhost_${name}`, help, registers: [registry], labelNames });
    // Without labels, it would have a sample of its own.
    if (samples.length === 0) metric.remove();
    for (const [labels, value] of samples) metric.set(labels, value);
  };
}

export const SLOT_GAUGES: { name: string; help: string; read: (slots: Omit<Capacity, "platforms">) => number }[] = [
  { name: "slots_used", help: "Running devices, those booted by hand included.", read: ({ running }) => running.used },
  { name: "slots_limit", help: "How many devices may run.", read: ({ running }) => running.limit },
  {
    name: "slots_free",
    help: "How many more devices all users together can lease now, reserved slots included.",
    read: ({ free = 0 }) => free,
  },
];

export function slotsByPlatform(capacity: Capacity): [platform: string, slots: Omit<Capacity, "platforms">][] {
  return [["all", capacity], ...Object.entries(capacity.platforms)];
}

/** Every state has a sample, so that an alert on one need not wait for its first device. */
export function countByState(states: string[], items: { state: string; shape: { platform: string } }[]): Sample[] {
  return PLATFORMS.flatMap((platform) =>
    states.map(
      (state): Sample => [
        { platform, state },
        items.filter((item) => item.state === state && item.shape.platform === platform).length,
      ],
    ),
  );
}

export function addCommonGauges(
  gauge: AddGauge,
  { capacity, leases, faults = [] }: Pick<Status, "capacity" | "leases" | "faults">,
): void {
  for (const { name, help, read } of SLOT_GAUGES)
    gauge(
      name,
      help,
      slotsByPlatform(capacity).map(([platform, slots]) => [{ platform }, read(slots)]),
    );
  gauge("leases", "Live leases.", countByState(["booting", "active"], leases));
  const byJob = [...Map.groupBy(faults, ({ job }) => job)];
  gauge("faults", "Background work that is failing or hanging.", [
    [{ job_name: "all" }, faults.length],
    ...byJob.map(([job, { length }]): Sample => [{ job_name: job }, length]),
  ]);
}
