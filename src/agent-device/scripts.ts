/** Reads the `.ad` scripts and Maestro flows that a `replay` or a `test` brings. The engine judges whether they are valid. */

import * as z from "zod";
import { SimhostError } from "../contract/errors.ts";
import { isRecord, textOf, tryParseJson } from "../contract/parse.ts";
import type { Fields, Step } from "./wire.ts";

const scriptSchema = z.object({ entry: z.string(), files: z.record(z.string(), z.string()) });
const scriptsSchema = z.array(scriptSchema);
/** The path of a script on the client's machine, and the text of each file that it uses. */
export type Script = z.infer<typeof scriptSchema>;

const WORD = /"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'(?!\S)|\S+/g;
const HEADER_FIELD = /(?<!\S)(\w+)=("(?:[^"\\]|\\.)*"|\S+)/g;
/** One that is never closed matches too, or each `${` after it would be tried to the end of the text. */
const VARIABLE = /\\(\$\{)|\$\{([A-Za-z_][\w.]*)(?::-([^}]*))?(\}|$)/g;
/** In other steps, a word such as `--device` may be text to type or to find. */
const STEPS_WITH_OPTIONS = ["open", "runtime", "snapshot", "screenshot"];
const MAX_SCRIPTS = 1000;
const MAX_VARIABLES = 1000;
const MAX_LINES = 30_000;
/** Variables can hold each other, so a short script could otherwise fill the memory. */
const MAX_FILLED_LENGTH = 4096;

function tooLarge(message: string): SimhostError {
  return new SimhostError("request_too_large", message, "Split the work over several commands.");
}

/** A flow can hold a whole list on one line, and YAML is slow to read, so there each item counts as a line. */
function lineCountOf(script: Script): number {
  const breaks = takesScreenshots(script) ? /[\n,[{]|[-?] (?=[-?] )/ : "\n";
  return Object.values(script.files).reduce((sum, text) => sum + text.split(breaks, MAX_LINES + 1).length, 0);
}

/** Counts what a command's scripts hold, before any of it is read. */
export function requireShortScripts(steps: Step[]): void {
  const sent = steps.flatMap(({ flags }) => flags.replayScriptSources ?? flags.replayScriptSource ?? []);
  if (sent.length > MAX_SCRIPTS) throw tooLarge(`A command may bring at most ${MAX_SCRIPTS} scripts.`);
  if (steps.some(({ flags }) => Object.keys(clientVariables(flags)).length > MAX_VARIABLES))
    throw tooLarge(`A script may be given at most ${MAX_VARIABLES} variables.`);
  const read = steps.flatMap(scriptsOf).filter((script) => !isFlow(script) || takesScreenshots(script));
  if (read.reduce((sum, script) => sum + lineCountOf(script), 0) > MAX_LINES)
    throw tooLarge(`A command's scripts may have at most ${MAX_LINES} lines in all.`);
}

export function scriptsOf({ command, flags }: Step): Script[] {
  const sent = { replay: [flags.replayScriptSource], test: flags.replayScriptSources }[command];
  // Every command passes through here, and a parse that fails is slow.
  return sent === undefined ? [] : (scriptsSchema.safeParse(sent).data ?? []);
}

export function isFlow({ entry }: Script): boolean {
  return /\.ya?ml$/i.test(entry);
}

/** Any other flow holds nothing that the host needs, and is left unread. */
export function takesScreenshots(script: Script): boolean {
  return isFlow(script) && Object.values(script.files).some((text) => text.includes("takeScreenshot"));
}

function unquote(word: string): string {
  if (word.startsWith('"')) return textOf(tryParseJson(word) ?? word);
  return /^'.*'$/.test(word) ? word.slice(1, -1).replaceAll("\\'", "'") : word;
}

function linesOf(script: Script): string[] {
  const lines = isFlow(script) ? [] : (script.files[script.entry] ?? "").split("\n");
  return lines.map((line) => line.trim()).filter((line) => line !== "" && !line.startsWith("#"));
}

export function wordsOf(line: string): string[] {
  return (line.match(WORD) ?? []).map(unquote);
}

export function actionsOf(script: Script): string[][] {
  const lines = linesOf(script).map(wordsOf);
  return lines.filter(([command]) => command !== "context" && command !== "env");
}

export function isEmpty(script: Script): boolean {
  return !isFlow(script) && actionsOf(script).length === 0;
}

/** The fields of a script's `context` lines. */
export function headerOf(script: Script): Fields {
  const lines = linesOf(script).filter((line) => line.startsWith("context "));
  const fields = lines.flatMap((line) => [...line.matchAll(HEADER_FIELD)]);
  return Object.fromEntries(fields.map(([, name, value = ""]) => [name, unquote(value)]));
}

/** For each step that takes options, the word after each option, by the option's name. */
export function optionsIn(script: Script): Fields[] {
  const steps = actionsOf(script).filter(([command = ""]) => STEPS_WITH_OPTIONS.includes(command));
  return steps.map((words) =>
    Object.fromEntries(words.flatMap((word, at) => (word.startsWith("--") ? [[word.slice(2), words[at + 1]]] : []))),
  );
}

function assignments(lines: unknown[]): Fields {
  const matches = lines.map((line) => /^([^=]+)=(.*)$/s.exec(textOf(line)));
  return Object.fromEntries(matches.flatMap((match) => (match ? [[match[1], match[2]]] : [])));
}

/** The variables from the client's shell and its `--env` options, which outrank a script's own. */
export function clientVariables({ replayShellEnv, replayEnv }: Fields): Fields {
  const shell = Object.entries(isRecord(replayShellEnv) ? replayShellEnv : {});
  return {
    ...Object.fromEntries(shell.map(([name, value]) => [name.replace(/^AD_VAR_/, ""), value])),
    ...assignments(Array.isArray(replayEnv) ? replayEnv : []),
  };
}

/** A text that is too long to be a path is of no use here, and stays as it is. */
export function fillIn(text: string, variables: Fields): string {
  let length = text.length;
  if (length > MAX_FILLED_LENGTH) return text;
  return text.replace(VARIABLE, (whole, escaped?: string, name = "", fallback?: string, closed?: string) => {
    if (!closed) return escaped ?? whole;
    const value = textOf(Object.hasOwn(variables, name) ? variables[name] : (fallback ?? whole));
    length += value.length - whole.length;
    return length > MAX_FILLED_LENGTH ? whole : value;
  });
}

export function ownVariables(script: Script): Fields {
  const own = assignments(linesOf(script).flatMap((line) => /^env\s+(.*)/.exec(line)?.[1] ?? []));
  return Object.fromEntries(Object.entries(own).map(([name, value]) => [name, unquote(textOf(value))]));
}

/** The client's variables, and those of an `.ad` script's `env` lines. */
export function variablesOf(script: Script, flags: Fields): Fields {
  return { ...ownVariables(script), ...clientVariables(flags) };
}
