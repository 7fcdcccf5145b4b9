import type { Command } from "commander";
import { READ_AT_START } from "../../../contract/config.ts";
import { messageOf, SimhostError } from "../../../contract/errors.ts";
import { databaseUrlFromEnvironment, gatewaySettings, readGatewayConfig } from "../../../home/gateway-home.ts";
import { runningProcess } from "../../../home/service-record.ts";
import { GATEWAY_SERVICE, uninstallService } from "../../../supervisor/service/manager.ts";
import { addCommand, type Context } from "../../context.ts";
import { describeWarnings, lines, servingAt } from "../../output/output.ts";
import { type Addresses, installGatewayService, startGateway, stopGateway } from "../../owner/start-gateway.ts";
import { addLogsCommand } from "../look-after-a-host/logs.ts";
import { addWebhookCommands } from "../look-after-a-host/webhooks.ts";
import { addAuditCommand } from "../run-a-host/audit.ts";
import { addConfigCommandsOf } from "../run-a-host/config.ts";
import { addTokenCommands } from "../run-a-host/tokens.ts";
import { addFleetHostCommands } from "./hosts.ts";

async function start(context: Context, { detach, ...addresses }: Addresses & { detach?: boolean }): Promise<undefined> {
  const { url, publicUrl, caFile } = await startGateway(context.installedGatewayHome(), addresses, Boolean(detach));
  const howToStop = detach ? "`simhost gateway stop`" : "Ctrl-C";
  const next =
    "Add a host with `simhost gateway hosts invite NAME`, and a user with `simhost gateway tokens create USER`";
  context.out.result({ url, caFile }, `${servingAt({ url, publicUrl })}. ${next}; stop with ${howToStop}.`);
  // The gateway ends this process when it has stopped.
  if (!detach) await new Promise(() => undefined);
}

async function stop(context: Context): Promise<undefined> {
  const stopped = await stopGateway(context.gatewayHome);
  context.out.result({ stopped }, stopped ? "Stopped. Leases stay on their hosts." : "The gateway is not running.");
}

async function install(context: Context, options: { service?: boolean }): Promise<undefined> {
  const home = context.installedGatewayHome();
  readGatewayConfig(home);
  if (!options.service) {
    const readable = `Installed in ${home.root}. Start the gateway with \`simhost gateway start --detach\`.`;
    return void context.out.result({ home: home.root }, readable);
  }
  const { url, publicUrl, caFile, ...service } = await installGatewayService(home);
  const serving = `${servingAt({ url, publicUrl })}, as the ${service.manager} service ${service.label} (${service.file}).`;
  const result = { home: home.root, caFile, service: { ...service, url } };
  context.out.result(result, lines([serving, describeWarnings(service.warnings)]));
}

async function uninstall(context: Context): Promise<undefined> {
  const home = context.gatewayHome;
  await stopGateway(home);
  const removed = await uninstallService(home, GATEWAY_SERVICE);
  const readable = removed ? `Removed the service (${removed}).` : "No service was installed.";
  context.out.result({ removed: removed ?? null }, `${readable} The gateway's data remains in ${home.root}.`);
}

async function move(context: Context): Promise<undefined> {
  const url = databaseUrlFromEnvironment();
  if (!url) {
    const hint = "Set it to postgres://USER:PASSWORD@HOST:5432/DATABASE, for an empty database.";
    throw new SimhostError("invalid_request", "SIMHOST_DATABASE_URL is not set.", hint);
  }
  const { moveToPostgres } = await import("../../../gateway/move.ts");
  const { rows, kept } = await moveToPostgres(context.gatewayHome, url);
  const moved = rows > 0 ? `Moved ${rows} rows to PostgreSQL.` : "The gateway has been moved already.";
  context.out.result(
    { rows, kept },
    `${moved} Run \`simhost gateway start --detach\`. It no longer reads its SQLite file, which is now ${kept}.`,
  );
}

async function reload(context: Context, key: string): Promise<string[]> {
  if (!(await runningProcess(context.gatewayHome, "gateway"))) return [];
  const later = "The change takes effect after `simhost gateway stop` and `simhost gateway start`.";
  await (await context.gateway()).call("reloadConfig", { changed: key }).then(
    () => READ_AT_START.test(key) && context.out.note(later),
    (error: unknown) => context.out.note(`The change is saved, but is not in the audit. ${messageOf(error)}`),
  );
  return [];
}

export function addGatewayCommands(program: Command): void {
  const gateway = program.command("gateway").description("run a gateway, which gives many hosts one address");
  addCommand(gateway, "start", start)
    .description("start the gateway on this machine, on SQLite or on the PostgreSQL in SIMHOST_DATABASE_URL")
    .option("--listen <host:port>", "saved for later starts; port 0 picks a free port (default: 127.0.0.1:7420)")
    .option("--advertise <url>", "where hosts reach this one replica; saved for later starts")
    .option("--detach", "run the gateway in the background, and return when it is ready");
  addCommand(gateway, "stop", stop).description("let running requests finish, and stop this replica");
  addFleetHostCommands(gateway);
  addTokenCommands(gateway, "gateway");
  addConfigCommandsOf(gateway, "gateway", {
    settings: (context) => gatewaySettings(context.installedGatewayHome()),
    reload,
  });
  addCommand(gateway, "install", install)
    .description("create the gateway's settings, without starting it")
    .option("--service", "also start the gateway, and keep it running as your launchd or systemd service");
  addCommand(gateway, "uninstall", uninstall).description(
    "stop the gateway and remove its launchd or systemd service, keeping its data",
  );
  addLogsCommand(gateway, "gateway");
  addAuditCommand(gateway, "gateway");
  addWebhookCommands(gateway, "gateway");
  addCommand(gateway, "move-to-postgres", move).description(
    "move a stopped gateway from SQLite to the empty database in SIMHOST_DATABASE_URL",
  );
}
