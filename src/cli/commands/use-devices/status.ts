import type { Command } from "commander";
import { toProblem } from "../../../contract/errors.ts";
import { sleep, systemClock } from "../../../system/async/clock.ts";
import { addCommand, type Context } from "../../context.ts";
import { isTerminal } from "../../output/spinner.ts";
import { describeStatus } from "../../output/status.ts";
import { fleetStanding } from "../../owner/fleet.ts";
import { explainOutage, supervisorStatus } from "../../owner/outage.ts";

const WATCH_EVERY_MS = 1000;
const CLEAR_SCREEN = "\x1b[H\x1b[J";

type Report = [value: unknown, readable: string];

async function readStatus(context: Context): Promise<Report> {
  const isOwner = !context.remoteLogin();
  const current = await context.simhost.status().catch(async (error: unknown) => {
    throw isOwner ? await explainOutage(context, error) : error;
  });
  if (!isOwner) return [current, describeStatus(current)];
  const [processes, { release, warnings }, fleet] = await Promise.all([
    context.processes(),
    supervisorStatus(context),
    fleetStanding(context),
  ]);
  const whole = { ...current, warnings: [...warnings, ...current.warnings] };
  return [
    { processes, release, fleet, ...whole },
    describeStatus(whole, { processes, version: release?.version, fleet }),
  ];
}

function reportOutage(error: unknown): Report {
  const problem = toProblem(error);
  return [{ outcome: "rejected", ...problem }, problem.message];
}

/** After the first answer, it keeps watching through an outage. It ends on Ctrl-C, or when its output is closed. */
async function watchStatus(context: Context): Promise<undefined> {
  let [report, shown] = [await readStatus(context), ""];
  while (context.out.isRead) {
    const [value, readable] = report;
    if (readable !== shown)
      context.out.result(value, isTerminal(process.stdout) ? `${CLEAR_SCREEN}${readable}` : `${readable}\n`);
    shown = readable;
    await sleep(systemClock, WATCH_EVERY_MS);
    report = await readStatus(context).catch(reportOutage);
  }
}

async function status(context: Context, { watch }: { watch?: boolean }): Promise<undefined> {
  return watch ? watchStatus(context) : void context.out.result(...(await readStatus(context)));
}

export function addStatusCommand(program: Command): void {
  addCommand(program, "status", status)
    .description("show the host's slots, leases and devices")
    .option("--watch", "keep running, and show the status again whenever it changes");
}
