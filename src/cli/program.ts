import { Command } from "commander";
import { readManifest } from "../home/release.ts";
import { addLoginCommands } from "./commands/connect/login.ts";
import { addContinuityCommands } from "./commands/look-after-a-host/continuity.ts";
import { addDoctorCommand } from "./commands/look-after-a-host/doctor.ts";
import { addLogsCommand } from "./commands/look-after-a-host/logs.ts";
import { addMaintenanceCommands } from "./commands/look-after-a-host/maintenance.ts";
import { addPrepareCommand } from "./commands/look-after-a-host/prepare.ts";
import { addQuarantineCommands } from "./commands/look-after-a-host/quarantine.ts";
import { addUpdateCommands } from "./commands/look-after-a-host/update.ts";
import { addWebhookCommands } from "./commands/look-after-a-host/webhooks.ts";
import { addHeavyCommand } from "./commands/on-the-machine/heavy.ts";
import { addSeatCommands } from "./commands/on-the-machine/seat.ts";
import { addSimulatorCommands } from "./commands/on-the-machine/simulator.ts";
import { addGatewayCommands } from "./commands/run-a-fleet/gateway.ts";
import { addAuditCommand } from "./commands/run-a-host/audit.ts";
import { addBackupCommands } from "./commands/run-a-host/backup.ts";
import { addConfigCommands } from "./commands/run-a-host/config.ts";
import { addFleetCommands } from "./commands/run-a-host/fleet.ts";
import { addHostCommands } from "./commands/run-a-host/host.ts";
import { addTokenCommands } from "./commands/run-a-host/tokens.ts";
import { addArtifactCommands } from "./commands/use-devices/artifacts.ts";
import { addCatalogCommands } from "./commands/use-devices/catalog.ts";
import { addConnectCommand } from "./commands/use-devices/connect.ts";
import { addConsoleCommand } from "./commands/use-devices/console.ts";
import { addLeaseHistoryCommand } from "./commands/use-devices/lease-history.ts";
import { addLeaseCommands } from "./commands/use-devices/leases.ts";
import { addMcpCommand } from "./commands/use-devices/mcp.ts";
import { addStatusCommand } from "./commands/use-devices/status.ts";
import { addTestCommand } from "./commands/use-devices/test.ts";
import { addUsageCommand } from "./commands/use-devices/usage.ts";
import { addWebCommands } from "./commands/use-devices/web.ts";
import { addExamples } from "./examples.ts";

/** By heading in the help. Each heading has its own folder in commands/. */
const GROUPS: Record<string, ((program: Command) => void)[]> = {
  "Use devices:": [
    addLeaseCommands,
    addTestCommand,
    addConnectCommand,
    addWebCommands,
    addCatalogCommands,
    addStatusCommand,
    addLeaseHistoryCommand,
    addUsageCommand,
    addArtifactCommands,
    addConsoleCommand,
    addMcpCommand,
  ],
  "On the host's own machine:": [addSimulatorCommands, addSeatCommands, addHeavyCommand],
  "Connect to a host:": [addLoginCommands],
  "Run a host (owner only):": [
    addHostCommands,
    addTokenCommands,
    addAuditCommand,
    addConfigCommands,
    addBackupCommands,
    addFleetCommands,
  ],
  "Look after a host (owner only):": [
    addDoctorCommand,
    addLogsCommand,
    addMaintenanceCommands,
    addUpdateCommands,
    addContinuityCommands,
    addWebhookCommands,
    addPrepareCommand,
    addQuarantineCommands,
  ],
  "Run a fleet:": [addGatewayCommands],
};

const WORDS = `
Words used here:
  host    the simhost service on one machine; its owner is the user who runs it
  device  an iOS simulator, an Android emulator or a Chromium browser
  lease   your exclusive use of one device, until you release it or it expires
  slot    room for one running device; if every slot is taken, you have to wait
  lane    a name under which you have at most one lease
  seat    a named process on the host's machine that leases Xcode's simulators`;

export function buildProgram(): Command {
  const { version, description } = readManifest();
  const program = new Command("simhost")
    .description(description)
    .version(version)
    .option("--json", "print the result as one line of JSON")
    .option("--host <name>", "the host to use: a login's name, or `local` for the host on this machine")
    .addHelpText("after", WORDS)
    .configureHelp({ showGlobalOptions: true })
    .configureOutput({ outputError: () => undefined })
    .exitOverride();

  for (const [heading, group] of Object.entries(GROUPS)) {
    program.commandsGroup(heading);
    for (const addCommands of group) addCommands(program);
  }
  program.helpCommand("help [command]", "show the help of a command");
  addExamples(program);
  return program;
}
