import { describeProgress, describeTurn } from "../../client/acquire.ts";
import type { GroupOutcome, Lease, Outcome, Rejected } from "../../contract/api.ts";
import { describeShape } from "../../contract/shape.ts";
import { formatDuration, shellQuote } from "../../contract/text.ts";
import { EXIT, lines, type Output, timeUntil } from "./output.ts";
import { startSpinner } from "./spinner.ts";

function onHost({ host }: Lease): string {
  return host ? ` on ${host}` : "";
}

function describeOutcome(outcome: Exclude<Outcome, Rejected>, pageUrl?: string): string {
  if (outcome.outcome === "waiting") {
    const more = outcome.blockers.isCut ? " Only some of the fleet's holders are named." : "";
    return `No device yet.${describeTurn(outcome)} ${outcome.hint}${more}`;
  }
  const { lease } = outcome;
  const [device, lane] = [describeShape(lease.shape) + onHost(lease), shellQuote(lease.lane)];
  if (outcome.outcome === "booting") {
    return `Booting ${device} as lease ${lease.id}.\nTo get the device, repeat the command with --lane ${lane}. To give it up, run \`simhost cancel --lane ${lane}\`.`;
  }
  return lines([
    `Acquired ${device} as lease ${lease.id}. The lease ends if it stays idle for ${formatDuration(lease.ttlMs)}.`,
    `  Drive it:    eval "$(simhost env --session ${lane})"; agent-device open ...`,
    pageUrl && `  See it:      ${pageUrl}`,
    `  Release it:  simhost release ${lease.id}`,
  ]);
}

/** Prints the outcome, and returns its exit code. */
export function reportOutcome(out: Output, outcome: Outcome, pageUrl?: string): number {
  if (outcome.outcome === "rejected") return out.failure(outcome, ["service_restarting", "host_unreachable"]);
  const notice = "lease" in outcome && outcome.lease.notice;
  out.result({ ...outcome, pageUrl }, lines([describeOutcome(outcome, pageUrl), notice]));
  return outcome.outcome === "acquired" ? EXIT.done : EXIT.tryAgain;
}

export function reportGroup(out: Output, outcome: GroupOutcome, groupLane: string): number {
  if (!("leases" in outcome)) return reportOutcome(out, outcome);
  const [lane, isReady] = [shellQuote(groupLane), outcome.outcome === "acquired"];
  const text = lines([
    isReady ? "Acquired:" : "Booting:",
    ...outcome.leases.map((one) =>
      lines([`  ${one.id}  ${describeShape(one.shape)}${onHost(one)}, on lane ${one.lane}`, one.notice], "  "),
    ),
    isReady
      ? "Drive one with `simhost connect LEASE_ID -- COMMAND`."
      : `To get them, repeat the command with --lane ${lane}.`,
    `To give them all back, run \`simhost cancel --lane ${lane}\`.`,
  ]);
  out.result(outcome, text);
  return isReady ? EXIT.done : EXIT.tryAgain;
}

/** Says on stderr what the command is waiting for, whenever that changes. `advise` sees each outcome first. */
export function progressReporter(out: Output, advise?: (outcome: Outcome) => void): (outcome: Outcome) => void {
  let last = "";
  return (outcome) => {
    advise?.(outcome);
    const blockers = outcome.outcome === "waiting" ? outcome.blockers : undefined;
    const state = JSON.stringify([
      outcome.outcome,
      blockers?.leases.map(({ id }) => id),
      blockers?.external.length,
      blockers?.pressure?.cause,
      "turn" in outcome && outcome.turn?.ahead,
    ]);
    if (state === last) return;
    last = state;
    out.note(`${blockers ? "Waiting: " : ""}${describeProgress(outcome)}`);
    startSpinner();
  };
}

export function describeRenewal({ id, expiresAt, notice }: Lease): string {
  return lines([`Lease ${id} now ends if it stays idle for ${timeUntil(expiresAt)}.`, notice], " ");
}
