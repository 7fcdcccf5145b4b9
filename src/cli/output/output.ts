/** Results go to stdout, as text or as one line of JSON. Everything else goes to stderr. */

import { jsonWithHostFlag, withHostFlag } from "../../client/hints.ts";
import type { Problem } from "../../contract/errors.ts";
import { formatDuration, shellQuote } from "../../contract/text.ts";
import { stopSpinner } from "./spinner.ts";

/** 75 is the system's code for a temporary failure, and 124 is that of `timeout`. */
export const EXIT = { done: 0, refused: 1, usage: 2, tryAgain: 75, timedOut: 124 } as const;

const BAD_INPUT = ["invalid_request", "invalid_config"];

export type GlobalOptions = { json?: boolean; host?: string };

export class Output {
  /** False once a reader such as `head` has had enough. `process.stdout.writable` stays true even then. */
  isRead = true;
  readonly isJson: boolean;
  readonly #hostName: string | undefined;

  /** `host` is the `--host` that the user gave. Every command that the output suggests gets it too. */
  constructor({ json = false, host }: GlobalOptions) {
    this.isJson = json;
    this.#hostName = host;
    process.stdout.once("error", () => {
      this.isRead = false;
    });
  }

  result(value: unknown, readable: string): void {
    stopSpinner();
    const text = this.isJson ? jsonWithHostFlag(value, this.#hostName) : withHostFlag(readable, this.#hostName);
    process.stdout.write(`${text}\n`);
  }

  /** Prints part of a long report. With `--json` it goes to stderr, so that stdout stays valid JSON. */
  progress(text: string): void {
    stopSpinner();
    (this.isJson ? process.stderr : process.stdout).write(`${withHostFlag(text, this.#hostName)}\n`);
  }

  note(text: string): void {
    stopSpinner();
    process.stderr.write(`${withHostFlag(text, this.#hostName)}\n`);
  }

  /** Reports a failure, and returns its exit code. For the `passing` reasons, the caller should try again later. */
  failure(problem: Problem, passing: string[] = []): number {
    if (this.isJson) this.result({ outcome: "rejected", ...problem }, "");
    else this.note(lines([`simhost: ${problem.message}`, problem.hint]));
    if (passing.includes(problem.reason) || problem.reason === "database_unavailable") return EXIT.tryAgain;
    return BAD_INPUT.includes(problem.reason) ? EXIT.usage : EXIT.refused;
  }
}

export function table(header: string[], rows: string[][], whenEmpty?: string): string {
  if (rows.length === 0 && whenEmpty) return whenEmpty;
  const all = [header, ...rows];
  const widths = header.map((_, column) => Math.max(...all.map((row) => row[column]?.length ?? 0)));
  return all
    .map((row) =>
      row
        .map((cell, column) => cell.padEnd(widths[column] ?? 0))
        .join("  ")
        .trimEnd(),
    )
    .join("\n");
}

/** Joins the parts that are present, so that a report can list its optional parts as `condition && text`. */
export function lines(parts: (string | false | null | undefined)[], separator = "\n"): string {
  return parts.filter(Boolean).join(separator);
}

/** For text that a page or an app has chosen, which must not be able to steer the terminal. */
export function printable(text: string): string {
  return text.replace(/(?![\n\t])\p{Cc}/gu, "?");
}

export function describeWarnings(warnings: string[]): string {
  return lines(warnings.map((warning) => `Warning: ${warning}`));
}

/** `url` works on this machine. Alone, it would make a server that listens on the network look as if it did not. */
export function servingAt({ url, publicUrl = url }: { url: string; publicUrl?: string }): string {
  return publicUrl === url ? `Serving at ${url}` : `Serving at ${url} (users connect to ${publicUrl})`;
}

export function timeUntil(time: string): string {
  return formatDuration(Date.parse(time) - Date.now());
}

/** Lines that a shell can `eval`. */
export function exportsOf(variables: Record<string, string>): string {
  return Object.entries(variables)
    .map(([name, value]) => `export ${name}=${shellQuote(value)}`)
    .join("\n");
}
