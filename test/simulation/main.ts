/** `npm run simulate -- --seeds N [--from S]` runs many seeds; `--seed S` replays one, step by step.
 * With `--host` the daemon runs too, and with `--sharing` its users compete for slots.
 * With `--fleet` two gateway replicas place leases on three hosts. */

import { parseArgs } from "node:util";
import { simulateFleet } from "./fleet-scenario.ts";
import { simulateHost } from "./host-scenario.ts";
import { simulate } from "./scenario.ts";
import { simulateSharing } from "./sharing-scenario.ts";

const [number, flag] = [{ type: "string" }, { type: "boolean" }];
const { values } = parseArgs({
  options: { seeds: number, from: number, seed: number, host: flag, sharing: flag, fleet: flag },
});
const [first, count] = values.seed
  ? [Number(values.seed), 1]
  : [Number(values.from ?? 1), Number(values.seeds ?? 1000)];
if (!Number.isInteger(first) || !Number.isInteger(count) || count < 1) {
  console.error("--seeds, --from and --seed take whole numbers.");
  process.exit(2);
}

function printStep(step, rig) {
  const devices = rig
    ?.records("devices")
    .map(({ id, state, holder }) => `${id}:${state}${holder ? `(${holder})` : ""}`);
  console.log(JSON.stringify(step), devices?.join(" ") ?? "");
}

const SCENARIOS = { fleet: simulateFleet, sharing: simulateSharing, host: simulateHost };
const [, scenario = simulate] = Object.entries(SCENARIOS).find(([name]) => values[name]) ?? [];

const totals = {};
let failures = 0;
for (let seed = first; seed < first + count; seed++) {
  const { violations, seen } = await scenario(seed, values.seed ? printStep : undefined);
  for (const name of seen) totals[name] = (totals[name] ?? 0) + 1;
  if (violations.length === 0) continue;
  failures++;
  console.error(`Seed ${seed}: ${violations[0].slice(0, values.seed ? undefined : 300)}`);
}
console.log(
  Object.entries(totals)
    .sort()
    .map(([name, times]) => `${name} ${times}`)
    .join(", "),
);
console.log(`${count - failures} of ${count} seeds kept every promise.${failures ? " Replay one with --seed S." : ""}`);
process.exitCode = failures > 0 ? 1 : 0;
