import { CommanderError } from "commander";
import { messageOf, SimhostError, toProblem } from "../contract/errors.ts";
import { INSTALLED_ROOT } from "../home/pin.ts";
import { collectSpentBuffers } from "../system/net/spent-buffers.ts";
import { EXIT, type GlobalOptions, Output } from "./output/output.ts";
import { stopSpinner } from "./output/spinner.ts";
import { passToPinnedRelease } from "./pinned-cli.ts";
import { buildProgram } from "./program.ts";
import { describeUsageError } from "./usage-errors.ts";

const OPEN_SOCKETS_MS = 100;

// Before 24.15, Node prints a warning whenever SQLite is imported, which most commands never use.
process.removeAllListeners("warning");
collectSpentBuffers();

const words = process.argv.slice(2);
const commandName = words.find((word, at) => !word.startsWith("-") && words[at - 1] !== "--host");
// The installed release runs `rollback` itself, because the pinned release may be the broken one.
if (commandName !== "rollback") await passToPinnedRelease();

const program = buildProgram();

function reportFailure(error: unknown): number {
  const out = new Output(program.opts<GlobalOptions>());
  if (error instanceof SimhostError) return out.failure(toProblem(error));
  if (!(error instanceof CommanderError)) return out.failure({ reason: "internal_error", message: messageOf(error) });
  if (error.exitCode === 0) return EXIT.done;
  return out.failure({ reason: "invalid_request", ...describeUsageError(program, error) });
}

// A reader that stops early, such as `head`, is not a failure.
for (const stream of [process.stdout, process.stderr]) stream.on("error", () => undefined);

await program.parseAsync().catch((error: unknown) => {
  process.exitCode = reportFailure(error);
});
stopSpinner();
await Promise.all(
  [process.stdout, process.stderr].map((stream) => new Promise((resolve) => stream.write("", resolve))),
);
// `process.exit` can deadlock while V8 compiles in the background (nodejs/node#54918), so the process ends by itself
// where it can. The timer ends a process that something still keeps open, by when V8 has had time to finish.
setTimeout(() => process.exit(), OPEN_SOCKETS_MS).unref();
// If the installed release imported this one, returning would make that release run the command a second time.
if (process.env[INSTALLED_ROOT]) process.exit();
