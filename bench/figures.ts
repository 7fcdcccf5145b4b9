/** What a row of the benchmark reports, and how that is printed. */

export type Figure = {
  name: string;
  unit: "ms" | "MB" | "%" | "" | "fps";
  ours: number[];
  baseline?: number[];
  /** The most that the median may be: as a multiple of the baseline's if there is one, and otherwise in the unit. */
  target?: number;
  /** In place of a target: a bound on the median in the unit, although there is a baseline. */
  limit?: { least: number } | { most: number };
  /** The baseline is a rival, and less is better. The result then says who won, whatever the target. */
  isContest?: boolean;
};

/** `scale` is 1 for a full run. A short one checks that the rows still run, and its figures mean little. */
export type Row = (scale: number) => Promise<Figure[]>;

function percentile(samples: number[], share: number): number {
  return samples.toSorted((a, b) => a - b)[Math.max(0, Math.ceil(samples.length * share) - 1)] ?? Number.NaN;
}

export function median(samples: number[]): number {
  return percentile(samples, 0.5);
}

export async function timed(work: () => Promise<unknown>): Promise<number> {
  const began = performance.now();
  await work();
  return performance.now() - began;
}

export function rounds(full: number, scale: number): number {
  return Math.max(1, Math.round(full * scale));
}

/** Does the work for each number from 0, for sixteen at a time. */
export async function inParallel(count: number, work: (number: number) => Promise<unknown>): Promise<void> {
  const numbers = Array.from({ length: count }).keys();
  const worker = async (): Promise<void> => {
    for (const number of numbers) await work(number);
  };
  await Promise.all(Array.from({ length: 16 }, worker));
}

/** Takes a sample of each in every round, starting with another each time, so that all meet the same noise. */
export async function interleave<K extends string, T>(
  count: number,
  warmUps: number,
  samplers: Record<K, () => Promise<T>>,
): Promise<Record<K, T[]>> {
  const names = Object.keys(samplers) as K[];
  const samples = Object.fromEntries(names.map((name) => [name, [] as T[]])) as Record<K, T[]>;
  for (let round = 0; round < warmUps + count; round++) {
    const first = round % names.length;
    for (const name of [...names.slice(first), ...names.slice(0, first)]) {
      const sample = await samplers[name]();
      if (round >= warmUps) samples[name].push(sample);
    }
  }
  return samples;
}

function describe(samples: number[] | undefined, unit: string): string {
  if (!samples) return "";
  const show = (value: number): string => String(Number(value.toPrecision(3)));
  return `${show(median(samples))} ${unit}${samples.length > 1 ? ` (${show(percentile(samples, 0.99))})` : ""}`;
}

export const TABLE_HEAD =
  "| Figure | Samples | Median (p99) | Baseline | Ratio | Target | Result |\n|---|---|---|---|---|---|---|";

function verdictOf({ unit, ours, baseline, target, limit }: Figure, ratio: number): string[] {
  const result = (isMet: boolean): string => (isMet ? "met" : "**missed**");
  if (limit && "least" in limit) return [`at least ${limit.least} ${unit}`, result(median(ours) >= limit.least)];
  if (limit) return [`${limit.most} ${unit}`, result(median(ours) <= limit.most)];
  return target === undefined ? ["", ""] : [`${target}${baseline ? "x" : ` ${unit}`}`, result(ratio <= target)];
}

function winnerOf({ ours, baseline, isContest }: Figure): string {
  if (!isContest || !baseline) return "";
  const lead = median(baseline) - median(ours);
  return lead === 0 ? "tied" : lead > 0 ? "won" : "**lost**";
}

export function tableRow(figure: Figure): string {
  const { name, unit, ours, baseline } = figure;
  const measured = median(ours) / (baseline ? median(baseline) : 1);
  const [target, result] = verdictOf(figure, measured);
  const cells = [
    name,
    ours.length,
    describe(ours, unit),
    describe(baseline, unit),
    baseline && median(baseline) > 0 ? `${measured.toFixed(3)}x` : "",
    target,
    [winnerOf(figure), result].filter(Boolean).join("; target "),
  ];
  return `| ${cells.join(" | ")} |`;
}
