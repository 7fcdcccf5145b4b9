/** Works out which step of a script took each screenshot, and so where the client wants it saved. */

import { posix } from "node:path";
import { parseAllDocuments } from "yaml";
import { isRecord, textOf } from "../contract/parse.ts";
import { actionsOf, clientVariables, fillIn, isFlow, ownVariables, type Script, takesScreenshots } from "./scripts.ts";
import type { Fields } from "./wire.ts";

/** A screenshot step. One that is not `isSure` may run any number of times. */
export type PlannedScreenshot = { path?: string; isSure: boolean };

const OPTIONS_WITH_VALUES = ["--crop-on", "--pixel-density", "--scale"];
/** Flows can include each other, so a small suite could otherwise take for ever to read. */
const MAX_FLOW_STEPS = 20_000;
const MAX_FLOW_DEPTH = 50;

function screenshotsInAd(script: Script, given: Fields, firstStep: number): PlannedScreenshot[] {
  const variables = { ...ownVariables(script), ...given };
  const steps = actionsOf(script).slice(firstStep - 1);
  return steps
    .filter(([command]) => command === "screenshot")
    .map(([, ...words]) => {
      const path = words.find(
        (word, at) => !word.startsWith("--") && !OPTIONS_WITH_VALUES.includes(words[at - 1] ?? ""),
      );
      return { path: path && fillIn(path, variables), isSure: true };
    });
}

/** Where a flow's commands stand: in which file, under which variables, and whether they are certain to run once. */
type Scope = { file: string; variables: Fields; isSure: boolean; depth: number };

function envOf(settings: unknown): Fields {
  return isRecord(settings) && isRecord(settings.env) ? settings.env : {};
}

/** A flow that cannot be read, as with a mistyped alias, plans nothing. The engine says what is wrong with it. */
function documentsIn(yaml: string): unknown[] {
  try {
    return parseAllDocuments(yaml, { uniqueKeys: false }).map((one) => one.toJSON());
  } catch {
    return [];
  }
}

function screenshotsInFlow({ entry, files }: Script, given: Fields, isSure: boolean): PlannedScreenshot[] {
  const found: PlannedScreenshot[] = [];
  const parsed = new Map<string, unknown[]>();
  let stepsLeft = MAX_FLOW_STEPS;

  function readFile(scope: Scope): void {
    const documents = parsed.get(scope.file) ?? documentsIn(files[scope.file] ?? "");
    parsed.set(scope.file, documents);
    stepsLeft -= Object.keys(envOf(documents[0])).length / 20;
    readCommands(documents.at(-1), { ...scope, variables: { ...envOf(documents[0]), ...scope.variables } });
  }

  function readCommands(commands: unknown, scope: Scope): void {
    for (const command of Array.isArray(commands) && scope.depth < MAX_FLOW_DEPTH ? commands : []) {
      if (stepsLeft-- <= 0) return;
      if (!isRecord(command)) continue;
      if (command.takeScreenshot !== undefined)
        found.push({ path: fillIn(textOf(command.takeScreenshot), scope.variables), isSure: scope.isSure });
      const block = command.runFlow ?? command.repeat ?? command.retry;
      if (block !== undefined) readBlock(isRecord(block) ? block : { file: block }, "runFlow" in command, scope);
    }
  }

  function readBlock(block: Fields, runsOnce: boolean, outer: Scope): void {
    const own = Object.entries(envOf(block)).map(([name, value]) => [name, fillIn(textOf(value), outer.variables)]);
    // Each block copies the variables.
    stepsLeft -= own.length + Object.keys(outer.variables).length / 20;
    const scope = {
      file: outer.file,
      variables: { ...outer.variables, ...Object.fromEntries(own), ...given },
      isSure: outer.isSure && runsOnce && block.when === undefined,
      depth: outer.depth + 1,
    };
    if (typeof block.file !== "string") readCommands(block.commands, scope);
    else readFile({ ...scope, file: posix.resolve(posix.dirname(outer.file), fillIn(block.file, scope.variables)) });
  }

  readFile({ file: entry, variables: given, isSure, depth: 0 });
  return found;
}

/** The script's screenshot steps, in order. `builtIns` are the `AD_` variables, in the client's terms. */
export function plannedScreenshots(script: Script, flags: Fields, builtIns: Fields): PlannedScreenshot[] {
  if (isFlow(script) && !takesScreenshots(script)) return [];
  const given = { ...builtIns, ...clientVariables(flags) };
  const firstStep = typeof flags.replayFrom === "number" ? flags.replayFrom : 1;
  return isFlow(script) ? screenshotsInFlow(script, given, firstStep === 1) : screenshotsInAd(script, given, firstStep);
}

/**
 * The step that took each of `count` screenshots. The engine does not say, so this goes by their order, which leaves
 * `undefined` where a flow's conditions or loops allow more than one answer.
 */
export function matchScreenshots(
  planned: PlannedScreenshot[],
  count: number,
  ranToEnd: boolean,
): (PlannedScreenshot | undefined)[] {
  const sure = planned.filter(({ isSure }) => isSure);
  // More screenshots than steps means that the script was misread, and then no name can be trusted.
  if (sure.length === planned.length && count > sure.length) return Array.from({ length: count });
  if (sure.length === planned.length || (ranToEnd && count === sure.length))
    return Array.from({ length: count }, (_unused, at) => sure[at]);
  const before = planned.slice(
    0,
    planned.findIndex(({ isSure }) => !isSure),
  );
  const after = ranToEnd ? planned.slice(planned.findLastIndex(({ isSure }) => !isSure) + 1) : [];
  const between = planned.slice(before.length, planned.length - after.length);
  const only = new Set(between.map(({ path }) => path)).size === 1 ? between[0] : undefined;
  return Array.from({ length: count }, (_unused, at) => before[at] ?? after[at - (count - after.length)] ?? only);
}
