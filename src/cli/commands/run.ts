import type { Command } from "commander";
import { withLane } from "../../client/acquire.ts";
import type { HostApi } from "../../client/host-api.ts";
import { LocalHost } from "../../client/local-host.ts";
import { type Lease, TETHER_MS } from "../../contract/api.ts";
import { stockClientPath } from "../../daemon/client.ts";
import type { Action, Context } from "../context.ts";
import { nativeEnvironment, stockEnvironment } from "../device-environment.ts";
import { type AcquireFlags, requestFrom, withAcquireOptions } from "../lease-options.ts";
import { runWithLease } from "../leased-run.ts";

async function environmentFor(context: Context, host: HostApi, lease: Lease): Promise<NodeJS.ProcessEnv> {
  return {
    ...process.env,
    ...stockEnvironment(context.home, await context.httpsLogin(), lease.lane),
    ...stockClientPath(process.env.PATH),
    ...(host instanceof LocalHost && nativeEnvironment(await host.deviceAccess(lease.id))),
    SIMHOST_LEASE_ID: lease.id,
  };
}

async function run(context: Context, argv: string[], flags: AcquireFlags): Promise<number> {
  const request = withLane({ ...requestFrom(flags), tethered: true, ttlMs: flags.ttl ?? TETHER_MS });
  const host = await context.host();
  const environment = (lease: Lease): Promise<NodeJS.ProcessEnv> => environmentFor(context, host, lease);
  return runWithLease(context, host, {
    request,
    argv,
    waitMs: flags.wait,
    ownsLane: !flags.lane && !flags.key,
    environment,
  });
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
