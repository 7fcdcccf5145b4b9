import { distance } from "fastest-levenshtein";

/** Names ignore letter case and extra spaces; the stock client also writes spaces as `_`. */
export function normalizeName(name: string): string {
  return name.normalize("NFKC").replaceAll("_", " ").trim().replace(/\s+/g, " ").toLowerCase();
}

/** A user's name as it is already known, if it differs only in letter case. Otherwise `Alice` would be a second user. */
export function spelledAsKnown(typed: string, known: readonly string[]): string {
  const name = typed.trim().normalize("NFC");
  const isSame = (other: string): boolean => other.normalize("NFC").toLowerCase() === name.toLowerCase();
  return known.includes(name) ? name : (known.find(isSame) ?? name);
}

/** The candidates most like `wanted`, best first. One that contains it outranks mere spelling. */
export function nearestNames(wanted: string, candidates: readonly string[], count: number): string[] {
  const target = normalizeName(wanted);
  const score = (candidate: string): number => {
    const name = normalizeName(candidate);
    return distance(target, name) / (name.includes(target) ? 100 : 1);
  };
  return candidates.toSorted((a, b) => score(a) - score(b)).slice(0, count);
}

export function firstSentence(text: string | undefined): string | undefined {
  return text?.split(/(?<=\.) /)[0];
}

export function formatBytes(bytes: number): string {
  if (bytes < 2 ** 20) return `${Math.ceil(bytes / 2 ** 10)} KiB`;
  return bytes >= 2 ** 30 ? `${(bytes / 2 ** 30).toFixed(1)} GiB` : `${Math.round(bytes / 2 ** 20)} MiB`;
}

export function formatDuration(ms: number): string {
  const seconds = Math.max(0, Math.round(ms / 1000));
  if (seconds < 120) return `${seconds} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

const UNIT_MS = Object.entries({
  "ms msec": 1,
  "s sec secs second seconds": 1000,
  "m min mins minute minutes": 60_000,
  "h hr hrs hour hours": 3_600_000,
  "d day days": 86_400_000,
  "w wk wks week weeks": 604_800_000,
  "mo month months": 30 * 86_400_000,
  "y yr yrs year years": 365 * 86_400_000,
});

/** The milliseconds in a length of time such as `90s`, `10 min` or `1h 30m`. Undefined for any other text. */
export function parseDuration(text: string): number | undefined {
  const parts = [
    ...text
      .trim()
      .toLowerCase()
      .matchAll(/(\d+(?:\.\d+)?|\.\d+)\s*([a-z]+)(?:(?:,|,? and)\s+(?=\d)|\s*)|.+/gs),
  ];
  const msOf = (unit = ""): number => UNIT_MS.find(([names]) => names.split(" ").includes(unit))?.[1] ?? Number.NaN;
  const ms = parts.reduce((sum, [, count, unit]) => sum + Number(count) * msOf(unit), 0);
  return parts.length > 0 && Number.isFinite(ms) ? Math.round(ms) : undefined;
}

/** The bytes in a size such as `10 GB` or `512MiB`. `GB` counts in thousands; `GiB` and `G`, as in `du`, in 1024s. */
export function parseSize(text: string): number | undefined {
  const [, count, prefix = "", unit] =
    /^(\d+(?:\.\d+)?|\.\d+)\s*(?:([kmgt])(i?b?)|b|bytes?)?$/.exec(text.trim().toLowerCase()) ?? [];
  const factor = prefix ? (unit === "b" ? 1000 : 1024) ** ("kmgt".indexOf(prefix) + 1) : 1;
  return count === undefined ? undefined : Math.round(Number(count) * factor);
}

export function isoTime(ms: number): string {
  return new Date(ms).toISOString();
}

export function shellQuote(text: string): string {
  return /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'\\''`)}'`;
}
