import type { Command } from "commander";
import { acquire, withLane } from "../../client/acquire.ts";
import type { HostApi } from "../../client/host-api.ts";
import { keepAlive } from "../../client/keep-alive.ts";
import { LocalHost } from "../../client/local-host.ts";
import { type Lease, TETHER_MS } from "../../contract/api.ts";
import { hasReason, messageOf, SimhostError } from "../../contract/errors.ts";
import { stockClientPath } from "../../daemon/client.ts";
import { ChildCommand, exitCodeOfSignal } from "../child-command.ts";
import type { Action, Context } from "../context.ts";
import { nativeEnvironment, stockEnvironment } from "../device-environment.ts";
import { type AcquireFlags, requestFrom, withAcquireOptions } from "../lease-options.ts";
import { EXIT } from "../output.ts";
import { progressReporter, reportOutcome } from "../render.ts";

const FORWARDED_SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"] as const;

async function environmentFor(context: Context, host: HostApi, lease: Lease): Promise<NodeJS.ProcessEnv> {
  return {
    ...process.env,
    ...stockEnvironment(context.home, await context.httpsLogin(), lease.lane),
    ...stockClientPath(process.env.PATH),
    ...(host instanceof LocalHost && nativeEnvironment(await host.deviceAccess(lease.id))),
    SIMHOST_LEASE_ID: lease.id,
  };
}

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

async function run(context: Context, argv: string[], flags: AcquireFlags): Promise<number> {
  const { out } = context;
  const request = withLane({
    ...requestFrom(flags),
    tethered: true,
    ttlMs: flags.ttl ?? TETHER_MS,
  });
  const host = await context.host();
  const interrupt = new AbortController();
  let command: ChildCommand | undefined;
  for (const signal of FORWARDED_SIGNALS)
    process.on(signal, () => (command ? void command.forward(signal) : interrupt.abort(signal)));

  let giveBack: (() => Promise<unknown>) | undefined;
  try {
    const options = {
      waitMs: flags.wait,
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
    const env = await environmentFor(context, host, lease);
    interrupt.signal.throwIfAborted();
    command = new ChildCommand(argv, env, out);
    return await superviseCommand(context, host, lease, command);
  } catch (error) {
    if (!interrupt.signal.aborted) throw error;
    // A lane that the user named may hold somebody's lease. If the lease is ours, its tether frees it.
    if (!flags.lane && !flags.key) giveBack ??= (): Promise<Lease> => host.cancel(request.lane);
    return exitCodeOfSignal(interrupt.signal.reason);
  } finally {
    await giveBack?.().catch((error: unknown) => {
      if (!hasReason(error, "lease_not_found"))
        out.note(`simhost: ${messageOf(error)} The lease will run out by itself.`);
    });
  }
}

export function addRunCommand(program: Command, action: Action): void {
  withAcquireOptions(program.command("run"))
    .summary("run a command with a device, and release it afterwards")
    .description(
      "Run a command with a device of its own, and release the device afterwards. The command finds `agent-device` on its PATH, already connected.",
    )
    .usage("[options] -- <command...>")
    .argument("<command...>", "the command, after --")
    .addHelpText(
      "after",
      `\nExample:\n  simhost run --platform web --device "Pixel 8" -- sh -c 'agent-device open https://example.com && agent-device snapshot'`,
    )
    .action(action(run));
}
