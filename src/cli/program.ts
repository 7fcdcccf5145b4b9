import { Command } from "commander";
import { readManifest } from "../system/release.ts";
import { addConfigCommands } from "./commands/config.ts";
import { addConsoleCommand } from "./commands/console.ts";
import { addContinuityCommands } from "./commands/continuity.ts";
import { addDoctorCommand } from "./commands/doctor.ts";
import { addHeavyCommand } from "./commands/heavy.ts";
import { addArtifactCommands, addAuditCommand } from "./commands/history.ts";
import { addHostCommands } from "./commands/host.ts";
import { addInstallCommands } from "./commands/install.ts";
import { addLeaseCommands } from "./commands/leases.ts";
import { addLoginCommands } from "./commands/login.ts";
import { addLogsCommand } from "./commands/logs.ts";
import { addMaintenanceCommands } from "./commands/maintenance.ts";
import { addMcpCommand } from "./commands/mcp.ts";
import { addPrepareCommand } from "./commands/prepare.ts";
import { addQuarantineCommands } from "./commands/quarantine.ts";
import { addRunCommand } from "./commands/run.ts";
import { addSeatCommands } from "./commands/seat.ts";
import { addSimulatorCommands } from "./commands/simulator.ts";
import { addStatusCommand } from "./commands/status.ts";
import { addTokenCommands } from "./commands/tokens.ts";
import { addUpdateCommands } from "./commands/update.ts";
import { addWebhookCommands } from "./commands/webhooks.ts";
import type { Action } from "./context.ts";
import { addExamples } from "./examples.ts";

/** Every command. `action` wraps the body of each. */
export function buildProgram(action: Action): Command {
  const { version, description } = readManifest();

  const program = new Command("simhost")
    .description(description)
    .version(version)
    .option("--json", "print one JSON value on one line")
    .option("--host <name>", "a login's name, or `local` for the host on this machine")
    .configureHelp({ showGlobalOptions: true })
    .configureOutput({ outputError: () => undefined })
    .exitOverride();

  program.commandsGroup("Use devices:");
  addRunCommand(program, action);
  addLeaseCommands(program, action);
  addStatusCommand(program, action);
  addArtifactCommands(program, action);
  addConsoleCommand(program, action);
  addMcpCommand(program, action);
  program.commandsGroup("On the host's own machine:");
  addSimulatorCommands(program, action);
  addSeatCommands(program, action);
  addHeavyCommand(program, action);
  program.commandsGroup("Connect to a host:");
  addLoginCommands(program, action);
  program.commandsGroup("Run a host (owner only):");
  addHostCommands(program, action);
  addInstallCommands(program, action);
  addTokenCommands(program, action);
  addAuditCommand(program, action);
  addConfigCommands(program, action);
  program.commandsGroup("Look after a host (owner only):");
  addDoctorCommand(program, action);
  addLogsCommand(program, action);
  addMaintenanceCommands(program, action);
  addUpdateCommands(program, action);
  addContinuityCommands(program, action);
  addWebhookCommands(program, action);
  addPrepareCommand(program, action);
  addQuarantineCommands(program, action);
  program.helpCommand("help [command]", "show the help of a command");
  addExamples(program);
  return program;
}
