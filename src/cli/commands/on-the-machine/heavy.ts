import { basename } from "node:path";
import type { Command } from "commander";
import { patiently } from "../../../client/host-api.ts";
import type { LocalHost } from "../../../client/local-host.ts";
import { hasReason, type Problem, SimhostError, toProblem } from "../../../contract/errors.ts";
import { lineOfText, parseInput } from "../../../contract/parse.ts";
import { describeHeavy, shownExecutable } from "../../../contract/seats.ts";
import { addCommand, type Context } from "../../context.ts";
import { durationFrom, withCommandArgument, withTimeout } from "../../options/lease-options.ts";
import { type SeatOptions, seatFrom } from "../../options/seat-options.ts";
import type { Output } from "../../output/output.ts";
import { ChildCommand } from "../../run/child-command.ts";
import { catchSignals, exitCodeOfSignal } from "../../run/signals.ts";

/** How long a waiting command keeps trying while the host does not answer, as during an update. */
const PATIENCE = { forMs: 60_000, hostWasUp: true };
const NOT_THE_COMMANDS_FAULT = ["heavy_capacity", "force_released", "queue_full"];

/**
 * Returns false if the place in the queue was lost, as it is when this process is stopped for a while.
 * After a long stop, the call that was open times out before its answer is read.
 */
async function waitForTurn(
  out: Output,
  { daemon }: LocalHost,
  ticket: string,
  giveUpAt: number,
  signal: AbortSignal,
): Promise<boolean> {
  for (let said = ""; ; ) {
    const leftMs = Math.max(0, giveUpAt - performance.now());
    const asked = { ticket, wait: said !== "", forMs: Number.isFinite(leftMs) ? leftMs : undefined };
    const { ahead } = await patiently(() => daemon.call("awaitHeavyTurn", asked, { signal }), {
      ...PATIENCE,
      signal,
    }).catch((error: unknown) =>
      hasReason(error, "not_found", "timeout") ? { ahead: undefined } : Promise.reject(error),
    );
    if (!ahead?.length) return ahead !== undefined;
    const running = ahead.filter(({ state }) => state === "running");
    const behind = `behind ${running.map(describeHeavy).join(", ") || "other commands"}`;
    if (leftMs === 0)
      throw new SimhostError(
        "heavy_capacity",
        `The command did not run. It was still ${behind}.`,
        "Give a longer --wait.",
      );
    const text = `Waiting for a turn to run, ${behind}. Also waiting ahead of you: ${ahead.length - running.length}.`;
    if (text !== said) out.note(text);
    said = text;
  }
}

type Options = SeatOptions & { wait?: number; timeout?: number; label?: string };

/** Returns the command's exit code. A nested command has no ticket. */
async function runInSlot(
  out: Output,
  { daemon }: LocalHost,
  argv: string[],
  ticket?: string,
  timeoutMs?: number,
): Promise<number> {
  const record = (ticket: string, pid: number): Promise<unknown> =>
    daemon
      .call("startedHeavy", { ticket, pid })
      .catch((error: unknown) => (hasReason(error, "force_released") ? command.stop() : undefined));
  const command = new ChildCommand(argv, { ...process.env, ...(ticket && { SIMHOST_HEAVY: ticket }) }, out, {
    timeoutMs,
    beforeStart: ticket ? (pid: number): Promise<unknown> => record(ticket, pid) : undefined,
  });
  const exitCode = await Promise.race([command.exitCode, command.timedOut]);
  await command.stop();
  return exitCode;
}

async function heavy(context: Context, argv: string[], { wait, timeout, ...options }: Options): Promise<number> {
  const [{ out }, host] = [context, await context.localHost()];
  const { daemon } = host;
  const interrupt = catchSignals();
  const asking = {
    pid: process.pid,
    executable: shownExecutable(basename(argv[0] ?? "")),
    seat: seatFrom(options)?.seat,
    label: parseInput(lineOfText(200).optional(), options.label, "label"),
    within: process.env.SIMHOST_HEAVY,
  };
  const join = async (): Promise<string | undefined> =>
    (await patiently(() => daemon.call("joinHeavy", asking), { ...PATIENCE, signal: interrupt })).ticket;
  const giveUpAt = performance.now() + (wait ?? Number.POSITIVE_INFINITY);
  let ticket = await join();
  // If this call fails, the host ends the turn when it sees that this process has exited.
  const leave = async (): Promise<Problem | undefined> =>
    ticket ? (await daemon.call("leaveHeavy", { ticket }).catch(() => undefined))?.ended : undefined;
  let exitCode: number;
  try {
    while (ticket && !(await waitForTurn(out, host, ticket, giveUpAt, interrupt))) {
      out.note("This command stopped asking for its turn, and lost its place. It is joining the queue again.");
      ticket = await join();
    }
    interrupt.throwIfAborted();
    exitCode = await runInSlot(out, host, argv, ticket, timeout);
  } catch (error) {
    await leave();
    if (interrupt.aborted) return exitCodeOfSignal(interrupt.reason);
    if (hasReason(error, ...NOT_THE_COMMANDS_FAULT)) return out.failure(toProblem(error), NOT_THE_COMMANDS_FAULT);
    throw error;
  }
  const ended = await leave();
  return ended ? out.failure(ended, NOT_THE_COMMANDS_FAULT) : exitCode;
}

export function addHeavyCommand(program: Command): void {
  withTimeout(withCommandArgument(addCommand(program, "heavy", heavy)))
    .description("queue a demanding command, such as a build, so that only a few run at once")
    .addHelpText("after", "\nCommands run in the order of arrival. The setting heavy.slots says how many run at once.")
    .option(
      "--wait <duration>",
      "exit 75 if the command's turn has not come by then (default: no limit)",
      durationFrom(0),
    )
    .option("--label <text>", "what the command is for, shown to anyone who waits")
    .option("--seat <name>", "the seat to show to anyone who waits (default: the seat that you run in)");
}
