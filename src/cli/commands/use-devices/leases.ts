import type { Command } from "commander";
import { withLane } from "../../../client/acquire.ts";
import { LocalHost } from "../../../client/local-host.ts";
import { pageUrlOf } from "../../../client/logins.ts";
import type { ToolOptions } from "../../../client/tool-options.ts";
import { type Lease, laneSchema } from "../../../contract/api.ts";
import { ownersReasonSchema } from "../../../contract/daemon-protocol.ts";
import { hasReason, SimhostError } from "../../../contract/errors.ts";
import { parseInput } from "../../../contract/parse.ts";
import { describeHeavy } from "../../../contract/seats.ts";
import { shellQuote } from "../../../contract/text.ts";
import { addCommand, type Context } from "../../context.ts";
import { type GroupFlags, groupFrom, withGroupOptions } from "../../options/group-options.ts";
import {
  type AcquireFlags,
  durationFrom,
  requestFrom,
  withAcquireOptions,
  withArtifactsOption,
  withCommandArgument,
  withTimeout,
} from "../../options/lease-options.ts";
import { withToolOptions } from "../../options/tool-options.ts";
import { describeRenewal, progressReporter, reportGroup, reportOutcome } from "../../output/outcomes.ts";
import { lines } from "../../output/output.ts";
import { JobEvidence } from "../../run/evidence/job-evidence.ts";
import { asOne, type Run, runWithDevice } from "../../run/leased-run.ts";
import { catchSignals, exitCodeOfSignal } from "../../run/signals.ts";

function run(
  context: Context,
  argv: string[],
  {
    reverse,
    cdpPort,
    timeout: timeoutMs,
    artifactsDir,
    ...flags
  }: AcquireFlags & GroupFlags & ToolOptions & { timeout?: number; artifactsDir?: string },
): Promise<number> {
  const { shape, ...terms } = requestFrom(flags);
  const shapes = groupFrom(shape, flags);
  const take: Run["take"] = (options) => {
    const all = { ...terms, ...options, reverse, cdpPort, waitMs: flags.wait };
    return shapes ? context.simhost.tryAcquireAll(shapes, all).then(asOne) : context.simhost.tryAcquire(shape, all);
  };
  return runWithDevice(context, { argv, take, timeoutMs, evidence: new JobEvidence(context, artifactsDir) });
}

/** Returns whether the lane is now empty. */
function cancelLane({ simhost }: Context, lane: string): Promise<boolean> {
  return simhost.cancel(lane).then(
    () => true,
    (error: unknown) => hasReason(error, "lease_not_found"),
  );
}

async function acquireDevice(context: Context, flags: AcquireFlags & GroupFlags): Promise<number> {
  const { out } = context;
  const request = withLane(requestFrom(flags));
  const interrupt = catchSignals(["SIGINT", "SIGTERM"]);
  try {
    const options = { waitMs: flags.wait, signal: interrupt, onProgress: progressReporter(out) };
    const { shape, ...terms } = request;
    const shapes = groupFrom(shape, flags);
    if (shapes) return reportGroup(out, await context.simhost.requestAll({ ...terms, shapes }, options), request.lane);
    const outcome = await context.simhost.request(request, options);
    // The lease is taken, and must be reported even if the owner's front end is down.
    const login = await context.httpsLogin().catch(() => undefined);
    return reportOutcome(out, outcome, login && "lease" in outcome ? pageUrlOf(login, outcome.lease.id) : undefined);
  } catch (error) {
    if (!interrupt.aborted) throw error;
    // If the lane's name was made up here, the user could never come back to it, so its lease is cancelled.
    const isGivenUp = !flags.lane && !flags.key && (await cancelLane(context, request.lane));
    const ifBooting = `If a device was booting, it is still yours. To give it up, run \`simhost cancel --lane ${shellQuote(request.lane)}\`.`;
    out.note(`Stopped waiting. ${isGivenUp ? "You hold no device for this request." : ifBooting}`);
    return exitCodeOfSignal(interrupt.reason);
  }
}

async function renew(context: Context, leaseId: string, { ttl }: { ttl?: number }): Promise<undefined> {
  const lease = await context.simhost.renew(leaseId, ttl);
  context.out.result(lease, describeRenewal(lease));
}

function describeEnd({ ended, notice }: Lease): string {
  return lines([ended?.message, notice], " ");
}

type ReleaseOptions = { force?: boolean; reason?: string };

async function endHeavy(context: Context, ticket: string, isForced = false, reason?: string): Promise<undefined> {
  if (!isForced) throw new SimhostError("invalid_request", `${ticket} is a heavy command.`, "To end it, add --force.");
  const command = await (await context.daemon()).call("endHeavy", { ticket, reason });
  context.out.result(command, `Ended ${describeHeavy(command)}.`);
}

async function release(context: Context, id: string, options: ReleaseOptions): Promise<undefined> {
  const reason = parseInput(ownersReasonSchema.optional(), options.reason, "reason");
  if (reason !== undefined && !options.force)
    throw new SimhostError("invalid_request", "--reason is for the holder of a lease that you end with --force.");
  if (id.startsWith("heavy-")) return endHeavy(context, id, options.force, reason);
  const lease = options.force
    ? await new LocalHost(await context.runningHome()).forceRelease(id, reason)
    : await context.simhost.release(id);
  context.out.result(lease, describeEnd(lease));
}

async function cancel(context: Context, options: { lane: string }): Promise<undefined> {
  const lane = parseInput(laneSchema, options.lane, "lane");
  const lease = await context.simhost.cancel(lane);
  // The answer for a group is one of its members.
  const ofGroup = lease.lane !== lane && `Every other lease of lane ${lane} has ended too.`;
  context.out.result(lease, lines([describeEnd(lease), ofGroup], " "));
}

export function addLeaseCommands(program: Command): void {
  withCommandArgument(
    withArtifactsOption(
      withTimeout(withToolOptions(withGroupOptions(withAcquireOptions(addCommand(program, "run", run))))),
    ),
  )
    .summary("lease a device, run a command with it, and release it")
    .description(
      "Lease a device, run a command, and release the device when the command ends. The command can call `agent-device`, which is put on its PATH and already connected to the device.",
    );
  withGroupOptions(withAcquireOptions(addCommand(program, "acquire", acquireDevice))).description(
    "lease a device; if the host is full, show who is using it",
  );
  addCommand(program, "renew", renew)
    .description("keep a lease from expiring, by restarting its idle timer")
    .argument("<lease-id>")
    .option("--ttl <duration>", "let the lease stay idle for this long; it never shortens the limit", durationFrom(1));
  addCommand(program, "release", release)
    .description("end a lease, and give its device back")
    .argument("<lease-id>")
    .option("--force", "end another user's lease, or a heavy command by its id (owner only)")
    .option("--reason <text>", "with --force: why, in one line, which the holder is told");
  addCommand(program, "cancel", cancel)
    .description("end a lane's lease or group, even if it is still booting")
    .requiredOption("--lane <name>", "the lane that you gave to `acquire`, or that it printed");
}
