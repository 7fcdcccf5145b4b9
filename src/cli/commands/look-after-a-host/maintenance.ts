import { existsSync } from "node:fs";
import type { Command } from "commander";
import { SimhostError } from "../../../contract/errors.ts";
import type { Epoch } from "../../../contract/operations.ts";
import { lineOfText, parseInput } from "../../../contract/parse.ts";
import type { Caller } from "../../../contract/protocol.ts";
import type { SupervisorProtocol } from "../../../contract/supervisor-protocol.ts";
import { formatDuration, isoTime } from "../../../contract/text.ts";
import { runningProcess } from "../../../home/service-record.ts";
import { startDetached } from "../../../supervisor/launch/launch.ts";
import { addCommand, type Context } from "../../context.ts";
import { EXIT, lines } from "../../output/output.ts";
import { describeMaintenance } from "../../output/status.ts";
import { describeStep, titleOf } from "../../output/steps.ts";
import { followSteps } from "../../owner/follow.ts";

const GONE = new SimhostError(
  "supervisor_down",
  "The supervisor stopped in the middle of maintenance, so the host still refuses new leases.",
  "Run `simhost maintenance resume` to finish.",
);

async function follow(context: Context, supervisor: Caller<SupervisorProtocol>, first: Epoch): Promise<number> {
  const { epoch, graceEndsAt = 0, todo } = first;
  const graceMs = todo.includes("grace") ? graceEndsAt - Date.now() : 0;
  context.out.progress(
    `Maintenance epoch ${epoch}.${graceMs > 1000 ? ` Users with a lease have up to ${formatDuration(graceMs)} to finish.` : ""}`,
  );
  const last = await followSteps(context, first, (seen) => supervisor.call("followEpoch", { epoch, seen }), GONE);
  const found = last.report?.problems.length ? " Its checks found problems: see `simhost doctor`." : "";
  const undone = last.done.filter(({ failed }) => failed).map(({ step }) => ` Not done: ${titleOf(step)}.`);
  context.out.result(last, `The host is open again.${undone.join("")}${found}`);
  return undone.length > 0 ? EXIT.refused : EXIT.done;
}

async function run(context: Context): Promise<number> {
  const supervisor = await context.supervisor();
  return follow(context, supervisor, await supervisor.call("runMaintenance", {}));
}

async function pause(context: Context, options: { reason: string }): Promise<undefined> {
  const reason = parseInput(lineOfText(200), options.reason, "reason");
  const epoch = await (await context.supervisor()).call("pause", { reason });
  const { leases } = await context.simhost.status();
  const finishing = leases.length > 0 ? `Leases still in use: ${leases.length}. ` : "";
  context.out.result(
    { ...epoch, liveLeases: leases.length },
    `The host is paused until \`simhost maintenance resume\`. ${finishing}\`simhost maintenance status\` says when every device is gone.`,
  );
}

async function resume(context: Context): Promise<number | undefined> {
  const home = context.ownerHome();
  if (existsSync(home.hostConfig) && !(await runningProcess(home, "supervisor"))) {
    context.out.note("Starting the supervisor, which is not running.");
    await startDetached(home, undefined, context.out);
  }
  const supervisor = await context.supervisor();
  const epoch = await supervisor.call("resume", {});
  if (epoch) return follow(context, supervisor, epoch);
  return void context.out.result({ maintenance: null }, "The host is open.");
}

function describeEpoch({ epoch, trigger, startedAt, todo, done, problem, pauseReason, report }: Epoch): string[] {
  const [step] = todo;
  const isWaiting = pauseReason && (step === "resume-allocator" || step === "reopen");
  const title = isWaiting ? "Wait for `simhost maintenance resume`" : titleOf(step ?? "");
  return [
    `${step ? "Epoch" : "The last epoch was"} ${epoch} (${trigger}, started ${isoTime(startedAt)}):`,
    ...done.map(describeStep),
    ...(step ? [`  now   ${title}${problem ? `. ${problem}` : ""}`] : []),
    ...(report?.problems.length === 0 ? ["Its checks found nothing wrong."] : []),
  ];
}

async function status(context: Context): Promise<undefined> {
  const { maintenance } = await context.simhost.status();
  const isSupervised = !context.remoteLogin() && (await runningProcess(context.home, "supervisor"));
  const { latest, nextRunAt } = isSupervised ? await (await context.supervisor()).call("maintenance", {}) : {};
  const schedule = nextRunAt ? `The next scheduled run is at ${isoTime(nextRunAt)}.` : "No maintenance is scheduled.";
  const readable = lines([
    describeMaintenance(maintenance) ?? "The host is open.",
    isSupervised && schedule,
    !isSupervised &&
      maintenance &&
      !context.remoteLogin() &&
      "The supervisor is down. Run `simhost maintenance resume`.",
    ...(latest ? describeEpoch(latest) : []),
  ]);
  context.out.result({ maintenance, nextRunAt: nextRunAt && isoTime(nextRunAt), latest }, readable);
}

export function addMaintenanceCommands(program: Command): void {
  const maintenance = program
    .command("maintenance")
    .description("end all leases, clean up and check the host, or pause the host");
  addCommand(maintenance, "run", run).description("run maintenance now; leases end after maintenance.graceSeconds");
  addCommand(maintenance, "status", status).description(
    "show the current or last run of maintenance (an epoch), and the schedule",
  );
  addCommand(maintenance, "pause", pause)
    .description("refuse new leases until `maintenance resume`; existing leases carry on")
    .requiredOption("--reason <text>", "why the host is paused, shown to everyone who asks for a device");
  addCommand(maintenance, "resume", resume).description("end a pause, or finish a run that was interrupted");
}
