/** Runs a command for as long as a tethered lease lasts, and releases that afterwards. */

import { acquire } from "../client/acquire.ts";
import type { HostApi } from "../client/host-api.ts";
import { keepAlive } from "../client/keep-alive.ts";
import type { AcquireRequest, Lease } from "../contract/api.ts";
import { hasReason, messageOf, SimhostError } from "../contract/errors.ts";
import { ChildCommand, exitCodeOfSignal, FORWARDED_SIGNALS } from "./child-command.ts";
import type { Context } from "./context.ts";
import { EXIT } from "./output.ts";
import { progressReporter, reportOutcome } from "./render.ts";

export type LeasedRun = {
  request: AcquireRequest & { lane: string };
  argv: string[];
  waitMs: number | undefined;
  /** Nobody else can have a lease in the lane, because it was made up for this run. */
  ownsLane: boolean;
  environment: (lease: Lease) => Promise<NodeJS.ProcessEnv>;
};

async function superviseCommand({ out }: Context, host: HostApi, lease: Lease, command: ChildCommand): Promise<number> {
  const finished = new AbortController();
  void command.exitCode.then(() => finished.abort());
  const lost = await Promise.race([
    keepAlive(host, lease, finished.signal, (notice) => out.note(`simhost: ${notice}`)),
    command.exitCode.then(() => undefined),
  ]);
  if (!lost) return command.exitCode;
  out.note(`simhost: ${lost.message} Stopping the command.`);
  await command.stop();
  return EXIT.refused;
}

export async function runWithLease(
  context: Context,
  host: HostApi,
  { request, argv, waitMs, ownsLane, environment }: LeasedRun,
): Promise<number> {
  const { out } = context;
  const interrupt = new AbortController();
  let command: ChildCommand | undefined;
  for (const signal of FORWARDED_SIGNALS)
    process.on(signal, () => (command ? void command.forward(signal) : interrupt.abort(signal)));

  let giveBack: (() => Promise<unknown>) | undefined;
  try {
    const options = {
      waitMs,
      throughBoot: true,
      signal: interrupt.signal,
      onProgress: progressReporter(out),
    };
    const outcome = await acquire(host, request, options);
    if (outcome.outcome !== "acquired") return reportOutcome(out, outcome);
    const { lease } = outcome;
    if (lease.ended)
      throw new SimhostError(lease.ended.reason, lease.ended.message, "Use a new --key for a new device.");
    if (lease.tethered) giveBack = (): Promise<Lease> => host.release(lease.id);
    else out.note(`simhost: lane ${lease.lane} already held lease ${lease.id}, so that is used and left in place.`);
    const env = await environment(lease);
    interrupt.signal.throwIfAborted();
    command = new ChildCommand(argv, env, out);
    return await superviseCommand(context, host, lease, command);
  } catch (error) {
    if (!interrupt.signal.aborted) throw error;
    // A lane that the user named may hold somebody's lease. If the lease is ours, its tether frees it.
    if (ownsLane) giveBack ??= (): Promise<Lease> => host.cancel(request.lane);
    return exitCodeOfSignal(interrupt.signal.reason);
  } finally {
    await giveBack?.().catch((error: unknown) => {
      if (!hasReason(error, "lease_not_found"))
        out.note(`simhost: ${messageOf(error)} The lease will run out by itself.`);
    });
  }
}
