export type OsRelease = { osVersion: string; apiLevel?: string };

type Comparator = { holds: (order: number) => boolean; parts: number[] };

const OPERATORS: Record<string, Comparator["holds"]> = {
  "=": (order) => order === 0,
  ">=": (order) => order >= 0,
  ">": (order) => order > 0,
  "<=": (order) => order <= 0,
  "<": (order) => order < 0,
};

/** Android has no version this high, and no usable image with a lower API level. */
const LOWEST_API_LEVEL = 21;

function numbers(version: string): number[] {
  return version.split(".").map(Number);
}

function compareParts(a: number[], b: number[], length: number): number {
  for (let index = 0; index < length; index++) {
    const order = (a[index] ?? 0) - (b[index] ?? 0);
    if (order !== 0) return order;
  }
  return 0;
}

export function compareVersions(a: string, b: string): number {
  const [left, right] = [numbers(a), numbers(b)];
  return compareParts(left, right, Math.max(left.length, right.length));
}

/** Reads `26`, `26.4`, `26.x`, `iOS 26`, `>=26` or `>=17 <19`. */
function parseQuery(query: string): Comparator[] | undefined {
  const terms = query
    .trim()
    .replace(/^(ios|android|api|chromium|chrome)[\s-]*/i, "")
    .replace(/([<>=])\s+/g, "$1")
    .split(/[\s,]+/);
  const comparators: Comparator[] = [];
  for (const term of terms) {
    const match = /^([<>]?=?)v?(\d+(?:\.\d+)*)(?:\.[x*])?$/i.exec(term);
    const holds = OPERATORS[match?.[1] || "="];
    if (!match?.[2] || !holds) return undefined;
    comparators.push({ holds, parts: numbers(match[2]) });
  }
  return comparators;
}

export function isVersionQuery(query: string): boolean {
  return parseQuery(query) !== undefined;
}

/** Only the parts that the query spells out count: `26` covers 26.4.1, and so do `26.4` and `<=26`. */
export function matchesVersion(release: OsRelease, query: string): boolean {
  const holdsFor = ({ holds, parts }: Comparator): boolean => {
    const byApiLevel = (parts[0] ?? 0) >= LOWEST_API_LEVEL ? release.apiLevel : undefined;
    return holds(compareParts(numbers(byApiLevel ?? release.osVersion), parts, parts.length));
  };
  return parseQuery(query)?.every(holdsFor) ?? false;
}
