import { appendFileSync } from "node:fs";

/**
 * All that the clients saw, and each fault. An entry has an `op`, the times of its `start` and `end`, and an `outcome`:
 * `ok`, the reason of a refusal, or `no_reply`. Whatever it did happened between those times, or after no reply, later.
 */
export class History {
  entries = [];
  successes = 0;

  constructor(file) {
    this.file = file;
  }

  add(entry) {
    const whole = { start: Date.now(), end: Date.now(), outcome: "ok", ...entry };
    this.entries.push(whole);
    if (whole.user && whole.outcome === "ok") this.successes++;
    appendFileSync(this.file, `${JSON.stringify(whole)}\n`);
    return whole;
  }

  /** `work` returns what there is to add to `fields`. */
  async record(fields, work) {
    const start = Date.now();
    const result = await work().catch((error) => ({ outcome: error.reason ?? "no_reply", message: error.message }));
    return this.add({ ...fields, ...result, start });
  }
}

export const nameOf = ({ op, platform }) => (platform ? `${op} ${platform}` : op);

/** A line for each operation with its outcomes, and one for the faults. */
export function summarize(entries) {
  const counts = (group, key) =>
    Object.entries(Object.groupBy(group, (entry) => entry[key]))
      .sort(([, a], [, b]) => b.length - a.length)
      .map(([name, { length }]) => `${name} ${length}`)
      .join(", ");
  const faults = entries.filter(({ op }) => op === "fault");
  const byUsers = Object.groupBy(
    entries.filter(({ user }) => user),
    nameOf,
  );
  return [
    ...Object.keys(byUsers)
      .sort()
      .map((name) => `${name.padEnd(16)} ${counts(byUsers[name], "outcome")}`),
    `${`${faults.length} faults`.padEnd(16)} ${counts(faults, "kind")}`,
  ].join("\n");
}
