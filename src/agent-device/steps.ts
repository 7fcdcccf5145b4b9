/** Commands and scripts as evidence lists them: without what they type, which may be a password. */

import type { EvidenceStep } from "../contract/evidence.ts";
import { textOf } from "../contract/parse.ts";
import { isSecretName } from "../system/scrub.ts";
import { stepsOf } from "./confine.ts";
import { fillIn, isFlow, type Script, scriptsOf, variablesOf, wordsOf } from "./scripts.ts";
import type { Fields, Step } from "./wire.ts";

const TYPED = "[typed text]";
const NUMBER = /^-?[\d.]+$/;
/** In a flow: a command that types, or the `text` of one that is written over several lines. */
const FLOW_TYPES = /\b(inputText|setClipboard)["']?:[ \t]*(?:\r?\n(?:.*\r?\n){0,3}?\s*text:[ \t]*)?(.*)/g;

/** Where a script stopped. Without a line, the engine did not say. */
export type Stop = { line?: number; outcome: "failed" | "unfinished" };

/** How many of a command's arguments come before its text or its payload. */
function shownCountOf(command: string, words: string[]): number {
  switch (command) {
    case "type":
      return 0;
    case "fill":
      return Math.min(words.length - 1, words.slice(0, 2).every((word) => NUMBER.test(word)) ? 2 : 1);
    case "find":
      return words.findIndex((word, at) => at > 0 && /^(fill|type)$/i.test(word)) + 1 || words.length;
    case "clipboard":
    case "push":
    case "trigger-app-event":
      return 1;
    default:
      return words.length;
  }
}

/** The last word counts alone too, since those before it may be the rest of a selector. */
function split([command = "", ...words]: string[]): { text: string; typed: string[] } {
  const shown = Math.max(0, shownCountOf(command, words));
  const hidden = words.slice(shown);
  const quoted = words.slice(0, shown).map((word) => (/\s/.test(word) && !word.includes('"') ? `"${word}"` : word));
  if (hidden.length === 0) return { text: [command, ...quoted].join(" "), typed: [] };
  const beforeOptions = hidden.slice(0, hidden.findIndex((word, at) => at > 0 && word.startsWith("--")) >>> 0);
  return { text: [command, ...quoted, TYPED].join(" "), typed: [beforeOptions.join(" "), beforeOptions.at(-1) ?? ""] };
}

export function describeCommand(request: Step): string {
  const described = stepsOf(request).map(({ command, positionals }) => split([command, ...positionals]).text);
  return request.command === "batch" ? `batch: ${described.join("; ")}` : described.join("");
}

function plainYaml(value: string): string {
  return /^(["'])(.*)\1/.exec(value)?.[2] ?? /\btext: *["']?([^"',}]*)/.exec(value)?.[1] ?? value.replace(/\s#.*/, "");
}

function typedInFlow({ files }: Script, fill: (text: string) => string): string[] {
  const text = Object.values(files).join("\n");
  const typed = [...text.matchAll(FLOW_TYPES)].map(([, , value = ""]) => plainYaml(value));
  // A flow may set its variables in any of its files, and under any of its commands.
  const names = new Set(typed.flatMap((value) => value.match(/(?<=\$\{)\w+/g) ?? []));
  const settings = names.size > 0 ? [...text.matchAll(/^[ \t]+(\w+):[ \t]+(.+)/gm)] : [];
  const values = settings.flatMap(([, name = "", value = ""]) => (names.has(name) ? [plainYaml(value)] : []));
  return [...typed, ...values].map(fill);
}

/** What a script would type, and each variable that is named like a secret, which may be used in any other way. */
export function secretsOfScript(script: Script, flags: Fields): string[] {
  const variables = variablesOf(script, flags);
  const fill = (text: string): string => fillIn(text, variables);
  const typed = isFlow(script)
    ? typedInFlow(script, fill)
    : (script.files[script.entry] ?? "").split("\n").flatMap((line) => split(wordsOf(line)).typed.map(fill));
  return [...typed, ...Object.entries(variables).flatMap(([name, value]) => (isSecretName(name) ? textOf(value) : []))];
}

/** All that a command would type, with its scripts' variables filled in. */
export function typedBy(request: Step): string[] {
  return stepsOf(request).flatMap((step) => [
    ...split([step.command, ...step.positionals]).typed,
    ...(["fill", "type"].includes(step.command) && typeof step.input?.text === "string" ? [step.input.text] : []),
    ...scriptsOf(step).flatMap((script) => secretsOfScript(script, step.flags)),
  ]);
}

/** A flow's step is a command of its top list. One that is written over several lines shows its first two. */
function flowStepAt(lines: string[], at: number): string | undefined {
  const [first = "", second = ""] = lines.slice(at, at + 2).map((line) => line.trimEnd());
  if (!first.startsWith("- ")) return undefined;
  const text = first.endsWith(":") ? `${first.slice(2)} ${second.trim()}` : first.slice(2);
  return text.replace(/\b(inputText|setClipboard)\b.*/, `$1: ${TYPED}`);
}

function adStepAt(lines: string[], at: number): string | undefined {
  const words = wordsOf(lines[at] ?? "");
  return /^(#.*|context|env|)$/.test(words[0] ?? "") ? undefined : split(words).text;
}

/** A script runs from its top, or from the step that `--from` names, until a step fails. */
export function stepsOfScript(script: Script, flags: Fields, stop: Stop): EvidenceStep[] {
  const lines = (script.files[script.entry] ?? "").split("\n");
  const steps = lines.flatMap((_line, at) => {
    const text = (isFlow(script) ? flowStepAt : adStepAt)(lines, at);
    return text === undefined ? [] : [{ text, line: at + 1 }];
  });
  const first = typeof flags.replayFrom === "number" ? flags.replayFrom - 1 : 0;
  const last = steps.findLastIndex(({ line }) => line <= (stop.line ?? 0));
  return steps.map((step, at) => {
    if (last < 0) return { ...step, outcome: "unknown" };
    if (at === last) return { ...step, outcome: stop.outcome };
    return { ...step, outcome: at >= first && at < last ? "passed" : "not_run" };
  });
}
