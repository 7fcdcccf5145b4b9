import { existsSync } from "node:fs";
import type { Command } from "commander";
import { runnerCacheDir } from "../../../agent-device/packages.ts";
import { hostSettingsSchema } from "../../../contract/config.ts";
import { messageOf, SimhostError } from "../../../contract/errors.ts";
import { parseInput } from "../../../contract/parse.ts";
import type { StopReport } from "../../../contract/supervisor-protocol.ts";
import type { Home } from "../../../home/paths.ts";
import { readAllocatorConfig, readHostConfig } from "../../../home/settings.ts";
import { connectSupervisor } from "../../../supervisor/client.ts";
import { startDetached, startInThisProcess } from "../../../supervisor/launch/launch.ts";
import { type InstalledService, installService, uninstallService } from "../../../supervisor/service/manager.ts";
import { checkUnattendedMac } from "../../../supervisor/service/unattended-mac.ts";
import { addCommand, type Context } from "../../context.ts";
import { describeWarnings, EXIT, lines, servingAt } from "../../output/output.ts";
import { describeStop, stopHost, stopUnleasedHost } from "../../owner/stop.ts";

const SERVICE_START_MS = 90_000;

async function start(context: Context, options: { listen?: string; detach?: boolean }): Promise<undefined> {
  const home = context.ownerHome();
  if (options.listen !== undefined) parseInput(hostSettingsSchema, { listen: options.listen }, "address");
  const { url, publicUrl, caFile } = options.detach
    ? await startDetached(home, options.listen, context.out)
    : await startInThisProcess(home, options.listen, { onStopped: (report) => context.out.note(describeStop(report)) });

  const howToStop = options.detach ? "`simhost stop`" : "Ctrl-C";
  context.out.result(
    { url, caFile },
    `${servingAt({ url, publicUrl })}. Invite someone with \`simhost tokens create USER\`; stop with ${howToStop}.`,
  );
  // The supervisor ends this process when the host has stopped.
  if (!options.detach) await new Promise(() => undefined);
}

/** With `--release`, the work is done only if every device is gone. */
function exitCodeOfStop(release: boolean, report: StopReport | undefined): number {
  return release && (report?.keptLeases || report?.warnings.length) ? EXIT.refused : EXIT.done;
}

async function stop(context: Context, { release = false }: { release?: boolean }): Promise<number | undefined> {
  const report = await stopHost(context, release);
  if (!report) return void context.out.result({ stopped: false }, "The host is not running.");
  context.out.result({ stopped: true, ...report }, describeStop(report));
  return exitCodeOfStop(release, report);
}

async function startService(context: Context, home: Home): Promise<InstalledService & { url: string }> {
  const service = await installService(home);
  try {
    await connectSupervisor(home, SERVICE_START_MS).connect();
  } catch (error) {
    const hint = "See `simhost logs`. The service keeps trying to start until you run `simhost uninstall`.";
    throw new SimhostError(
      "start_failed",
      `The service is installed, but the host did not start. ${messageOf(error)}`,
      hint,
    );
  }
  return { ...service, url: (await context.httpsLogin()).url };
}

async function installHost(context: Context, options: { service?: boolean }): Promise<undefined> {
  const home = context.installedHome();
  readAllocatorConfig(home);
  // The X.509 library is slow to load, and most commands do not need it.
  const { ensureTls } = await import("../../../api/tls/tls.ts");
  const { caFile } = await ensureTls(home, readHostConfig(home));
  if (!options.service) {
    return void context.out.result(
      { home: home.root, caFile },
      `Installed in ${home.root}. Start the host with \`simhost start --detach\`.`,
    );
  }
  const service = await startService(context, home);
  const ofMac = (await checkUnattendedMac()).flatMap(({ name, detail, fix }) =>
    fix ? [`${name}: ${detail}. ${fix}`] : [],
  );
  const warnings = [...service.warnings, ...ofMac];
  const serving = `${servingAt(await context.httpsLogin())}, as the ${service.manager} service ${service.label} (${service.file}).`;
  const result = { home: home.root, caFile, service: { ...service, warnings } };
  return void context.out.result(result, lines([serving, describeWarnings(warnings)]));
}

async function uninstall(context: Context, { release = false }: { release?: boolean }): Promise<number> {
  const home = context.ownerHome();
  // launchd and systemd would not wait long enough for the host to stop, so it is stopped first.
  const report = await (release ? stopHost(context, true) : stopUnleasedHost(context));
  const removed = await uninstallService(home);
  const remains = [home.root, runnerCacheDir()].filter((path) => existsSync(path));
  const readable = lines([
    removed ? `Removed the service (${removed}).` : "No service was installed.",
    report && describeStop(report),
    existsSync(home.root) &&
      `Your data remains in ${home.root}: settings, tokens, certificates, the audit, artifacts, device templates and logs.`,
    existsSync(runnerCacheDir()) && `Builds of agent-device's iOS runner remain in ${runnerCacheDir()}.`,
    remains.length > 0 && "To remove everything, delete those folders.",
  ]);
  context.out.result({ removed: removed ?? null, keptLeases: report?.keptLeases ?? 0, remains }, readable);
  return exitCodeOfStop(release, report);
}

export function addHostCommands(program: Command): void {
  addCommand(program, "start", start)
    .description("start the host on this machine, and set it up if this is the first start")
    .option("--listen <host:port>", "saved for later starts; port 0 picks a free port (default: 127.0.0.1:7410)")
    .option("--detach", "run the host in the background, and return when it is ready");
  addCommand(program, "stop", stop)
    .description("stop the host, keeping leased devices for the next start")
    .option("--release", "also end every lease and remove its device");
  addCommand(program, "install", installHost)
    .description("create the host's settings, secrets and certificates, without starting it")
    .option("--service", "also start the host, and keep it running as your launchd or systemd service");
  addCommand(program, "uninstall", uninstall)
    .description("stop the host and remove its launchd or systemd service, keeping its data")
    .option("--release", "end every lease first; without this, a host that has leases is not uninstalled");
}
