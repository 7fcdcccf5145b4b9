/** `npm run chaos -- [--seed S] [--faults N] [--minutes M] [--keep] [--no-mount]` ends at whichever limit comes first. */
import { randomInt } from "node:crypto";
import { parseArgs } from "node:util";
import { setup } from "../support/node-snapshot.ts";
import { runChaos } from "./run.ts";

const [number, flag] = [{ type: "string" }, { type: "boolean" }];
const { values } = parseArgs({
  options: { seed: number, faults: number, minutes: number, keep: flag, "no-mount": flag },
});
const [seed, faults, minutes] = [values.seed ?? randomInt(1e6), values.faults ?? 500, values.minutes ?? 20].map(Number);
if (!Number.isInteger(seed) || !Number.isInteger(faults) || faults < 1 || !(minutes > 0 && minutes <= 1440)) {
  console.error("--seed and --faults take whole numbers, and --minutes a number above 0 and up to 1440.");
  process.exit(2);
}

// An interrupted run still calms down and cleans up, since it may have stopped processes and mounted a disk.
const interrupted = new AbortController();
for (const name of ["SIGINT", "SIGTERM"]) process.on(name, () => interrupted.abort());

setup();
console.log(`Seed ${seed}: ${faults} faults, or ${minutes} minutes of them.`);
const began = performance.now();
const options = { seed, faults, minutes, keep: values.keep, mayMount: !values["no-mount"], signal: interrupted.signal };
const { problems, summary, kept } = await runChaos(options);
console.log(summary);
for (const problem of problems.slice(0, 50)) console.error(problem);
const verdict =
  problems.length > 0 ? `failed with ${problems.length} problems` : "kept every promise and leaked nothing";
console.log(`Seed ${seed} ${verdict}, in ${Math.round((performance.now() - began) / 1000)} seconds. ${kept ?? ""}`);
process.exit(problems.length > 0 ? 1 : 0);
