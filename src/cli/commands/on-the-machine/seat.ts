import type { Command } from "commander";
import { daemonProtocol } from "../../../contract/daemon-protocol.ts";
import { parseInput } from "../../../contract/parse.ts";
import type { Seat } from "../../../contract/seats.ts";
import { addCommand, type Context } from "../../context.ts";
import { wholeNumber } from "../../options/values.ts";
import { ChildCommand } from "../../run/child-command.ts";

async function register(context: Context, name: string, pids: number[], lead: string | undefined): Promise<Seat> {
  const input = parseInput(daemonProtocol.methods.addSeat.input, { name, pids, lead }, "seat");
  return (await context.localHost()).daemon.call("addSeat", input);
}

async function add(context: Context, name: string, options: { pid: number; lead?: string }): Promise<undefined> {
  const seat = await register(context, name, [options.pid], options.lead);
  const usage = `Use it with --seat ${name}, or SIMHOST_SEAT=${name}.`;
  context.out.result(seat, `The seat ${name} lasts until pid ${seat.pid} exits. ${usage}`);
}

async function run(context: Context, name: string, argv: string[], { lead }: { lead?: string }): Promise<number> {
  await register(context, name, [process.pid], lead);
  const command = new ChildCommand(argv, { ...process.env, SIMHOST_SEAT: name }, context.out);
  // This makes the seat last as long as the command, even if we are killed. It fails if the command has already ended.
  if (command.pid) await register(context, name, [process.pid, command.pid], lead).catch(() => undefined);
  return command.exitCode;
}

export function addSeatCommands(program: Command): void {
  const seat = program
    .command("seat")
    .description("name a local process, so that it can lease the simulators that Xcode sees");
  const named = (command: Command): Command =>
    command
      .argument("<name>", "the seat's name")
      .option("--lead <name>", "who to name in the alert if the seat uses a device that was booted by hand");
  named(addCommand(seat, "run", run))
    .description("run a command as a seat, with the seat's name in SIMHOST_SEAT")
    .argument("<command...>", "the command to run, written after --");
  named(addCommand(seat, "add", add))
    .description("make a running process a seat, until it exits")
    .requiredOption("--pid <pid>", "the id of the process", wholeNumber(1, 2 ** 31 - 1));
}
