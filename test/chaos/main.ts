/** `npm run chaos -- [--instant | --fleet] [--faults N] [--minutes M] [--seed S] [--tally FILE] [--keep] [--no-mount]` */
import { randomInt } from "node:crypto";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { ROOT } from "../support/commands.ts";
import { buildNodeSnapshot } from "../support/node-snapshot.ts";
import { Tally } from "../support/tally.ts";
import { MODES } from "./modes.ts";
import { prepareRelease } from "./release.ts";
import { runChaos } from "./run.ts";

const [text, flag] = [{ type: "string" }, { type: "boolean" }];
const { values } = parseArgs({
  options: {
    seed: text,
    faults: text,
    minutes: text,
    batch: text,
    tally: text,
    instant: flag,
    fleet: flag,
    keep: flag,
    "no-mount": flag,
  },
});
const [first, faults, batch, minutes] = [
  values.seed ?? randomInt(1e6),
  values.faults ?? 500,
  values.batch ?? 500,
  values.minutes ?? 20,
].map(Number);
if (![first, faults, batch].every(Number.isInteger) || faults < 1 || batch < 1 || !(minutes > 0 && minutes <= 1440)) {
  console.error("--seed, --faults and --batch take whole numbers, and --minutes a number above 0 and up to 1440.");
  process.exit(2);
}

// An interrupted run still calms down and cleans up, since it may have stopped processes and mounted a disk.
const interrupted = new AbortController();
for (const name of ["SIGINT", "SIGTERM"]) process.on(name, () => interrupted.abort());

const name = ["fleet", "instant"].find((one) => values[one]) ?? "real";
const [mode, tally] = [MODES[name], new Tally(values.tally, "faults")];
buildNodeSnapshot();
// The path is always the same, so that Node's compile cache serves it.
const release = await prepareRelease(join(ROOT, ".cache", `chaos-${name}`), mode);
const endsAt = performance.now() + minutes * 60_000;

for (let seed = tally.nextSeed(name) ?? first; tally.reached(name) < faults; seed++) {
  const limits = {
    faults: Math.min(batch, faults - tally.reached(name)),
    minutes: (endsAt - performance.now()) / 60_000,
  };
  if (limits.minutes <= 0 || interrupted.signal.aborted) break;
  console.log(`Seed ${seed}: up to ${limits.faults} faults.`);
  const began = performance.now();
  const options = { keep: values.keep, mayMount: !values["no-mount"], signal: interrupted.signal };
  const {
    problems,
    summary,
    kept,
    faults: kinds,
    leases,
  } = await runChaos({ mode, release, seed, ...limits, ...options });
  const [count, seconds] = [
    Object.values(kinds).reduce((sum, one) => sum + one, 0),
    (performance.now() - began) / 1000,
  ];
  tally.add({
    mode: name,
    firstSeed: seed,
    lastSeed: seed,
    count,
    seconds,
    kinds,
    leases,
    problems: problems.slice(0, 50),
  });
  console.log(summary);
  for (const problem of problems.slice(0, 50)) console.error(problem);
  const verdict = problems.length > 0 ? `had ${problems.length} problems` : "kept every promise and leaked nothing";
  console.log(`Seed ${seed} ${verdict}, in ${Math.round(seconds)} seconds. ${kept ?? ""}\n`);
  if (problems.length > 0) process.exitCode = 1;
  if (count === 0) break;
}
console.log(tally.describe());
process.exit();
