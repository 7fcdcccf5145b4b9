import { expect, test } from "vitest";
import { simulate } from "./scenario.ts";

/** About a minute on two cores. `npm run simulate` runs more. */
const SEEDS = 2500;

const MUST_HAPPEN = [
  ...[
    "attempt.granted",
    "released",
    "cancelled",
    "superseded",
    "expired",
    "device_died",
    "host_rebooted",
    "maintenance",
  ],
  ...[
    "simulator_capacity",
    "disk_low",
    "pressure",
    "provisioning_failed",
    "inventory_unavailable",
    "service_restarting",
  ],
  ...["device.ready", "device.resetting", "device.quarantined", "maintenance.complete", "crash", "late effect"],
];

test(`${SEEDS} seeds keep every promise, and reach every kind of outcome`, { timeout: 400_000 }, async () => {
  const seen = new Set();
  for (let seed = 1; seed <= SEEDS; seed++) {
    const result = await simulate(seed);
    expect(result.violations, `npm run simulate -- --seed ${seed}`).toEqual([]);
    for (const name of result.seen) seen.add(name);
  }
  expect(MUST_HAPPEN.filter((name) => !seen.has(name))).toEqual([]);
});

test("a seed replays exactly", async () => {
  const traceOf = async (seed) => {
    const steps = [];
    await simulate(seed, (step, rig) => steps.push([step, rig?.records("devices")]));
    return steps;
  };
  expect(await traceOf(7)).toEqual(await traceOf(7));
  expect(await traceOf(7)).not.toEqual(await traceOf(8));
});
