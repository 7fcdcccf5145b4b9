import { appendFileSync, mkdirSync } from "node:fs";
import { dirname } from "node:path";
import { readIfPresent } from "../../src/system/fs/files.ts";

const sum = (numbers) => numbers.reduce((total, one) => total + one, 0);

/** Names with their counts, the most frequent first. */
export function listCounts(counts) {
  return Object.entries(counts)
    .sort(([, a], [, b]) => b - a)
    .map(([name, count]) => `${name} ${count}`)
    .join(", ");
}

/**
 * The finished batches of a long run. With a file, each is a line of JSON in it, and a later run goes on from there. A
 * batch is `{ mode, firstSeed, lastSeed, count, seconds, kinds, problems }`, and `count` is in the tally's unit.
 */
export class Tally {
  #file;
  #unit;
  #batches;

  constructor(file, unit) {
    const lines = ((file && readIfPresent(file)) ?? "").split("\n").filter(Boolean);
    [this.#file, this.#unit, this.#batches] = [file, unit, lines.map((line) => JSON.parse(line))];
  }

  add(batch) {
    const whole = { ...batch, seconds: Math.round(batch.seconds), at: new Date().toISOString() };
    this.#batches.push(whole);
    if (!this.#file) return;
    mkdirSync(dirname(this.#file), { recursive: true });
    appendFileSync(this.#file, `${JSON.stringify(whole)}\n`);
  }

  /** Batches with problems count too, so that a run that always fails comes to an end. */
  reached(mode) {
    return sum(this.#of(mode).map(({ count }) => count));
  }

  /** Undefined before the mode's first batch. */
  nextSeed(mode) {
    const lastSeeds = this.#of(mode).map(({ lastSeed }) => lastSeed);
    return lastSeeds.length > 0 ? Math.max(...lastSeeds) + 1 : undefined;
  }

  describe() {
    return [...new Set(this.#batches.map(({ mode }) => mode))].map((mode) => this.#describe(mode)).join("\n");
  }

  #describe(mode) {
    const batches = this.#of(mode);
    const kinds = {};
    for (const [kind, count] of batches.flatMap((batch) => Object.entries(batch.kinds)))
      kinds[kind] = (kinds[kind] ?? 0) + count;
    const failed = batches.filter(({ problems }) => problems.length > 0);
    const inFailed = `${sum(failed.map(({ count }) => count))} of them were in batches with problems`;
    const verdict =
      failed.length > 0
        ? `${inFailed}, from seed ${failed.map(({ firstSeed }) => firstSeed).join(", ")}`
        : "No problem";
    const seconds = sum(batches.map((batch) => batch.seconds));
    return `${mode}: ${this.reached(mode)} ${this.#unit} in ${seconds} seconds. ${verdict}.\n  ${listCounts(kinds)}`;
  }

  #of(mode) {
    return this.#batches.filter((batch) => batch.mode === mode);
  }
}
