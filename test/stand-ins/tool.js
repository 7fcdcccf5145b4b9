// What every stand-in shares: its folder, a log of its calls, and faults that a test has queued for it.
import { appendFileSync, existsSync, readdirSync, readFileSync, renameSync, unlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";

export const DIR = process.env.STAND_IN_DIR;

export function readJson(path, fallback) {
  return existsSync(path) ? JSON.parse(readFileSync(path, "utf8")) : fallback;
}

export function writeJson(path, value) {
  writeFileSync(`${path}.${process.pid}`, JSON.stringify(value));
  renameSync(`${path}.${process.pid}`, path);
}

export function logCall(tool, args) {
  appendFileSync(join(DIR, "calls.ndjson"), `${JSON.stringify([tool, ...args])}\n`);
}

/** Faults are files named `operation.fault.serial`. One whose serial is `always` is not used up. */
export function takeFault(operation) {
  for (const name of readdirSync(join(DIR, "faults")).sort()) {
    const [target, fault, serial] = name.split(".");
    if (target !== operation) continue;
    try {
      if (serial !== "always") unlinkSync(join(DIR, "faults", name));
      return fault;
    } catch {
      // Another call took it first.
    }
  }
  return undefined;
}

export function exit(code, stderr = "") {
  process.stderr.write(stderr && `${stderr}\n`);
  process.exit(code);
}

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Waits while the test holds the operation, for two minutes at most. */
export async function whileStalled(operation) {
  for (let waited = 0; existsSync(join(DIR, `hold-${operation}`)) && waited < 120_000; waited += 50) await pause(50);
}
