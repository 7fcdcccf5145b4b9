import { Command, CommanderError } from "commander";
import { messageOf, SimhostError, toProblem } from "../contract/errors.ts";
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
import { addTokenCommands } from "./commands/tokens.ts";
import { addUpdateCommands } from "./commands/update.ts";
import { addWebhookCommands } from "./commands/webhooks.ts";
import { type Action, Context, type GlobalOptions } from "./context.ts";
import { EXIT, Output } from "./output.ts";
import { passToPinnedRelease } from "./pinned-cli.ts";

await passToPinnedRelease();

const { version, description } = readManifest();

const program = new Command("simhost")
  .description(description)
  .version(version)
  .option("--json", "print one JSON value on one line")
  .option("--host <name>", "a login's name, or `local` for the host on this machine")
  .configureHelp({ showGlobalOptions: true })
  .configureOutput({ outputError: () => undefined })
  .exitOverride();

let exitCode: number = EXIT.done;
const action: Action =
  (body) =>
  async (...args) => {
    exitCode = (await body(new Context(program.opts<GlobalOptions>()), ...args)) ?? EXIT.done;
  };

program.commandsGroup("Use devices:");
addRunCommand(program, action);
addLeaseCommands(program, action);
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

function reportFailure(error: unknown): number {
  const out = new Output(program.opts<GlobalOptions>().json ?? false);
  if (error instanceof SimhostError) return out.failure(toProblem(error));
  if (!(error instanceof CommanderError)) return out.failure({ reason: "internal_error", message: messageOf(error) });
  if (error.exitCode === 0) return EXIT.done;
  const message = error.code === "commander.help" ? "a command is missing." : error.message.replace(/^error: /, "");
  return out.failure({ reason: "invalid_request", message, hint: "Add --help to see the usage." });
}

// A reader that stops early, such as `head`, is no failure.
for (const stream of [process.stdout, process.stderr]) stream.on("error", () => undefined);

await program.parseAsync().catch((error: unknown) => {
  exitCode = reportFailure(error);
});
// Open sockets would keep the process alive, so it exits once its output has drained.
await Promise.all(
  [process.stdout, process.stderr].map((stream) => new Promise((resolve) => stream.write("", resolve))),
);
process.exit(exitCode);
