/**
 * `npm run simulate -- [--host | --sharing | --fleet] [--seeds N] [--from S] [--minutes M] [--tally FILE]` runs many
 * seeds, and `--seed S` replays one, step by step.
 */

import { setImmediate } from "node:timers/promises";
import { parseArgs } from "node:util";
import { Tally } from "../support/tally.ts";
import { simulateFleet } from "./fleet-scenario.ts";
import { simulateHost } from "./host-scenario.ts";
import { simulate } from "./scenario.ts";
import { simulateSharing } from "./sharing-scenario.ts";
import { Time } from "./time.ts";

const SCENARIOS = { fleet: simulateFleet, sharing: simulateSharing, host: simulateHost, allocator: simulate };
/** The most work that a run loses when it is killed. */
const BATCH_MS = 30_000;

const [text, flag] = [{ type: "string" }, { type: "boolean" }];
const { values } = parseArgs({
  options: { seeds: text, from: text, seed: text, minutes: text, tally: text, host: flag, sharing: flag, fleet: flag },
});
const [first, seeds] = (values.seed ? [values.seed, 1] : [values.from ?? 1, values.seeds ?? 1000]).map(Number);
const minutes = Number(values.minutes ?? Infinity);
if (!Number.isInteger(first) || !Number.isInteger(seeds) || seeds < 1 || !(minutes > 0)) {
  console.error("--seeds, --from and --seed take whole numbers, and --minutes a number above 0.");
  process.exit(2);
}

// A seed does no I/O, so it needs no turn of the event loop between two timers. Only a replay shows stacks.
Time.settlePromises = () => new Promise(process.nextTick);
if (!values.seed) Error.stackTraceLimit = 0;

function printStep(step, rig) {
  const devices = rig
    ?.records("devices")
    .map(({ id, state, holder }) => `${id}:${state}${holder ? `(${holder})` : ""}`);
  console.log(JSON.stringify(step), devices?.join(" ") ?? "");
}

const mode = Object.keys(SCENARIOS).find((name) => values[name]) ?? "allocator";
// A replay is no new seed.
const tally = new Tally(values.seed ? undefined : values.tally, "seeds");

async function runBatch(firstSeed, most, endsAt) {
  const [began, kinds, problems] = [performance.now(), {}, []];
  let seed = firstSeed;
  do {
    const { violations, seen } = await SCENARIOS[mode](seed, values.seed ? printStep : undefined);
    // Node reports an unhandled rejection only at a turn of the loop.
    await setImmediate();
    for (const name of seen) kinds[name] = (kinds[name] ?? 0) + 1;
    if (violations.length > 0) problems.push(`Seed ${seed}: ${violations[0].slice(0, values.seed ? undefined : 300)}`);
  } while (++seed < firstSeed + most && performance.now() < endsAt);
  const seconds = (performance.now() - began) / 1000;
  return { mode, firstSeed, lastSeed: seed - 1, count: seed - firstSeed, seconds, kinds, problems };
}

const endsAt = performance.now() + minutes * 60_000;
while (tally.reached(mode) < seeds && performance.now() < endsAt) {
  const until = Math.min(endsAt, performance.now() + BATCH_MS);
  const batch = await runBatch(tally.nextSeed(mode) ?? first, seeds - tally.reached(mode), until);
  tally.add(batch);
  for (const problem of batch.problems) console.error(problem);
  if (batch.problems.length > 0) process.exitCode = 1;
}
console.log(tally.describe());
if (process.exitCode) console.log("Replay a seed with --seed S.");
