import { writeFileSync } from "node:fs";
import { listCounts } from "../support/tally.ts";

/**
 * All that the clients saw, and each fault. An entry has an `op`, the times of its `start` and `end`, and an `outcome`:
 * `ok`, the reason of a refusal, or `no_reply`. Whatever it did happened between those times, or after no reply, later.
 */
export class History {
  entries = [];
  successes = 0;

  save(file) {
    writeFileSync(file, this.entries.map((entry) => `${JSON.stringify(entry)}\n`).join(""));
  }

  add(entry) {
    const whole = { start: Date.now(), end: Date.now(), outcome: "ok", ...entry };
    this.entries.push(whole);
    // A stream goes straight to its device, so it says little of the host.
    if (whole.user && whole.op !== "stream" && whole.outcome === "ok") this.successes++;
    return whole;
  }

  /** `work` returns what there is to add to `fields`. */
  async record(fields, work) {
    const start = Date.now();
    const result = await work().catch((error) => ({ outcome: error.reason ?? "no_reply", message: error.message }));
    return this.add({ ...fields, ...result, start });
  }
}

/** Such as `mark ios`, or `acquire group` for one of the other ways to ask. */
export const nameOf = ({ op, kind, platform }) => [op, kind ?? platform].filter(Boolean).join(" ");

function countBy(entries, key) {
  const groups = Object.groupBy(entries, (entry) => entry[key]);
  return Object.fromEntries(Object.entries(groups).map(([name, { length }]) => [name, length]));
}

export function faultsByKind(entries) {
  return countBy(
    entries.filter(({ op }) => op === "fault"),
    "kind",
  );
}

/** A line for each operation with its outcomes, one for the replicas that answered, one for the faults, and the time. */
export function summarize(entries) {
  const byUsers = Object.groupBy(
    entries.filter(({ user }) => user),
    nameOf,
  );
  const answered = entries.filter(({ replica }) => replica);
  const lines = [
    ...Object.keys(byUsers)
      .sort()
      .map((name) => [name, countBy(byUsers[name], "outcome")]),
    ...(answered.length > 0 ? [["answered by", countBy(answered, "replica")]] : []),
    ["faults", faultsByKind(entries)],
  ];
  const secondsBetween = (first, last) => Math.round(((last?.end ?? 0) - (first?.end ?? 0)) / 1000);
  const [began, calmed] = ["create", "calm"].map((name) => entries.find(({ op }) => op === name));
  const seconds = {
    "of faults": secondsBetween(began, calmed),
    "of calm": secondsBetween(
      calmed,
      entries.findLast(({ op }) => op !== "visit"),
    ),
  };
  return [...lines, ...(calmed ? [["seconds", seconds]] : [])]
    .map(([name, counts]) => `${name.padEnd(16)} ${listCounts(counts)}`)
    .join("\n");
}
