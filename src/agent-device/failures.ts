/** Makes a failed command's error true. `retriable` must mean that sending the same command again is safe. */

import { messageOf, type Problem } from "../contract/errors.ts";
import { isRecord } from "../contract/parse.ts";
import { SCRIPTS } from "./commands.ts";
import type { Fields, Step } from "./wire.ts";

const CHECK_FIRST = "Check whether the command took effect before you repeat it.";

/** These only look at the device, so a repeat does no harm. */
const LOOKING = "apps appstate capabilities events get is screenshot snapshot wait".split(" ");

/** The engine gives one hint for every failure of a browser. These are for a recording's, by the recorder's words. */
const RECORDING_HINTS: [cause: RegExp, hint: string][] = [
  [
    /encoder (fell|pipe was blocked)/,
    "The host's machine was too busy to record, so the recording is lost. Record again when it is less busy.",
  ],
  [/ffmpeg not found/, "Recording needs ffmpeg. Ask the host's owner to install it, and then take a new lease."],
  [
    /ffmpeg (write |wait )?failed|encoder stopped/,
    "The host's ffmpeg failed, so the recording is lost. If it happens again, tell the host's owner.",
  ],
];

/** The answer for a command that may have begun, and whose own answer never came. */
export function unknownOutcome(command: string, cause: Problem): Problem & { details: Fields } {
  return {
    reason: cause.reason,
    message: `${cause.message} The outcome of \`${command}\` is unknown.`,
    hint: [CHECK_FIRST, cause.hint].filter(Boolean).join(" "),
    details: { dispatched: "unknown" },
  };
}

/** The engine names the program that it ran, which means nothing to the user, and is a path on the host. */
function nameCommand(message: string, command: string): string {
  const named = message.replaceAll(process.execPath, `\`${command}\``);
  return /timed out/i.test(named) && !named.includes(command) ? `\`${command}\`: ${named}` : named;
}

/** The engine judges only the step that failed, and calls a tap retriable when its connection to the device broke. */
function isSafeToRepeat({ command, positionals }: Step, { dispatched, step = 1 }: Fields): boolean {
  if (LOOKING.includes(command) || (command === "record" && positionals[0] === "stop")) return true;
  return dispatched === "no" && step === 1;
}

/** Corrects, in place, the error with which an engine has answered `request`. */
export function correctFailure(error: Fields, request: Step): void {
  const data = isRecord(error.data) ? error.data : {};
  const details = isRecord(data.details) ? data.details : {};
  const failed = details.command ?? details.action;
  const command = SCRIPTS.includes(request.command) && typeof failed === "string" ? failed : request.command;
  const message = nameCommand(messageOf(data.message ?? error.message), command);
  error.message = data.message = message;
  data.hint = RECORDING_HINTS.find(([cause]) => cause.test(message))?.[1] ?? data.hint;
  // The engine gives this the code of any bad argument, so only its words tell the two apart.
  if (message === "recording already in progress")
    data.details = Object.assign(details, { reason: "already_recording" });
  if (isSafeToRepeat(request, details)) return;

  const hasRunSteps = SCRIPTS.includes(request.command) && Number(details.step) > 1;
  const mayHaveRun = data.retriable === true || details.dispatched === "unknown" || /timed out/i.test(message);
  if (!hasRunSteps && !mayHaveRun) return;
  const warning = hasRunSteps
    ? `The steps before step ${details.step} have run, and a repeat runs them again.`
    : CHECK_FIRST;
  data.hint = [warning, data.hint].filter(Boolean).join(" ");
  data.retriable = false;
  delete details.retriable;
}
