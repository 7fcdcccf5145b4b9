import type { Command } from "commander";
import { checkEnginePackages } from "../../../agent-device/packages.ts";
import { connectAllocator, diagnoseWhileStopped } from "../../../allocator/client.ts";
import { RESTART_WAIT_MS } from "../../../client/local-host.ts";
import { hasReason, messageOf } from "../../../contract/errors.ts";
import { describeExternal } from "../../../contract/seats.ts";
import type { Status } from "../../../contract/status.ts";
import type { Check, Diagnosis } from "../../../contract/upkeep.ts";
import { readHostConfig, settingWarnings } from "../../../home/settings.ts";
import { checkService } from "../../../supervisor/service/checks.ts";
import { guardsLocalNetwork } from "../../../supervisor/service/local-network.ts";
import { checkUnattendedMac } from "../../../supervisor/service/unattended-mac.ts";
import { addCommand, type Context } from "../../context.ts";
import { describeWarnings, EXIT, lines } from "../../output/output.ts";
import { needsQuarantineCommand } from "../../output/status.ts";
import { type DiskReport, describeDisk, diskReport } from "../../owner/disk.ts";
import { type ExerciseStep, exercise } from "../../owner/exercise.ts";
import { checkFleet } from "../../owner/fleet.ts";
import { supervisorStatus } from "../../owner/outage.ts";
import { beginReport } from "../../owner/report.ts";
import { catchSignals, exitCodeOfSignal } from "../../run/signals.ts";

type Findings = {
  ok: boolean;
  platforms: Diagnosis[];
  runtimes?: object[];
  host: Check[];
  disk: DiskReport;
  external: Status["external"];
  problems: string[];
  warnings: string[];
  exercise?: ExerciseStep[];
  interruptedBy?: NodeJS.Signals;
};

/** Has each running process read all of its history, and returns the warnings about rows that cannot be read. */
async function historyWarnings(context: Context): Promise<string[]> {
  // A host that still runs release 0.4.0 has no such check.
  const whenFailed = (error: unknown): string[] =>
    hasReason(error, "not_found") ? [] : [`Part of the host's history could not be checked. ${messageOf(error)}`];
  const services = await context.runningServices();
  const checks = services.map((service) => service.call("checkHistory", {}, { timeoutMs: 120_000 }).catch(whenFailed));
  return (await Promise.all(checks)).flat();
}

/** A terminal may use the local network where a service may not, so only the running host can find this out. */
async function rightsOfHost(context: Context): Promise<Check[]> {
  const unchecked = (fix: string): Check[] =>
    guardsLocalNetwork() ? [{ name: "Local network", ok: true, detail: "not checked", fix }] : [];
  if (!(await context.processes()).supervisor)
    return unchecked("Run `simhost doctor` again when the host is running as a service.");
  return (await context.supervisor())
    .call("checkRights", {})
    .catch((error: unknown) => unchecked(`The host's supervisor must answer. ${messageOf(error)}`));
}

async function checkHost(context: Context): Promise<Check[]> {
  const checks = await Promise.all([
    checkService(context.home),
    rightsOfHost(context),
    checkUnattendedMac(),
    checkFleet(context),
  ]);
  return [checkEnginePackages(), ...checks.flat()];
}

function problemsIn(disk: DiskReport, devices: Status["devices"]): string[] {
  const problems = devices.flatMap((device) => {
    const { name, state, problem } = device;
    if (state === "maintenance") return `${name} is in maintenance. ${problem} See \`simhost continuity --help\`.`;
    const advice = needsQuarantineCommand(device) ? " See `simhost quarantine --help`." : "";
    return state === "quarantined" ? `${name} is in quarantine. ${problem}${advice}` : [];
  });
  const lowDisk = "The disk has less free space than disk.floorBytes, so no device can start. Free some space.";
  return disk.freeBytes < disk.floorBytes ? [lowDisk, ...problems] : problems;
}

function describeChecks(title: string, checks: Check[], whenFailed: string): string {
  const rows = checks.flatMap(({ name, ok, detail, fix }) => [
    `  ${ok ? (fix ? "warn" : "ok  ") : whenFailed} ${name}: ${detail}`,
    ...(fix ? [`       ${fix}`] : []),
  ]);
  return [title, ...rows].join("\n");
}

function describePlatform({ platform, state, checks }: Diagnosis): string {
  return state === "absent"
    ? describeChecks(`${platform}: off`, checks, "--  ")
    : describeChecks(`${platform}: ${state}`, checks, "FAIL");
}

async function examine(context: Context, withExercise: boolean): Promise<Findings> {
  if (withExercise) await context.runningHome();
  const home = context.installedHome();
  // An invalid value would stop the next start, so it is an error here and not a warning.
  readHostConfig(home);
  const { allocator, daemon } = await context.processes();
  // A running allocator is asked, because its PATH and environment are the ones that devices start with.
  const diagnosing = allocator
    ? connectAllocator(home, "admin", RESTART_WAIT_MS).call("diagnose", {}, { timeoutMs: 150_000 })
    : diagnoseWhileStopped(home);
  const [platforms, disk, history] = await Promise.all([diagnosing, diskReport(home), historyWarnings(context)]);
  const status = allocator && daemon ? await context.simhost.status() : undefined;
  const host = await checkHost(context);
  const ofTokens = status?.expiringTokens?.map(({ message }) => message) ?? [];
  const warnings = [...new Set([...settingWarnings(home), ...history, ...ofTokens])];
  // The status repeats those warnings. Anything else that it warns of is a problem.
  const reported = status ? [...status.warnings, ...(await supervisorStatus(context)).warnings] : [];
  const problems = [...problemsIn(disk, status?.devices ?? []), ...reported.filter((text) => !warnings.includes(text))];
  const external = status?.external ?? [];
  const sections = [
    ...platforms.map(describePlatform),
    describeChecks("host:", host, "FAIL"),
    describeDisk(disk),
    ...external.map((device) => `${describeExternal(device)}. It takes a slot.`),
    describeWarnings(warnings),
    ...problems.map((problem) => `Problem: ${problem}`),
    !status && "The host is not running, so its devices and its history were not checked.",
  ];
  context.out.progress(`${lines(sections, "\n\n")}\n`);

  const catalogs = withExercise ? (await context.simhost.catalog()).platforms : undefined;
  const interrupt = catalogs && catchSignals();
  const steps = catalogs && interrupt && (await exercise(context, catalogs, interrupt));
  const states = platforms.map(({ state }) => state);
  const ok =
    states.includes("ready") &&
    !states.includes("broken") &&
    host.every((check) => check.ok) &&
    problems.length === 0 &&
    !interrupt?.aborted &&
    !steps?.some(({ result }) => result === "failed");
  const runtimes = catalogs?.flatMap(({ platform, runtimes }) => runtimes.map((runtime) => ({ platform, ...runtime })));
  return {
    ok,
    platforms,
    runtimes,
    host,
    disk,
    external,
    problems,
    warnings,
    exercise: steps,
    interruptedBy: interrupt?.reason,
  };
}

async function doctor(context: Context, options: { exercise?: boolean; report?: string }): Promise<number> {
  const report = options.report === undefined ? undefined : beginReport(context, options.report);
  const findings = await examine(context, options.exercise === true).catch(async (error: unknown) => {
    // A host that cannot even be examined is what a bug report is for.
    await report?.({ ok: false, error: messageOf(error) }).catch((unwritten: unknown) =>
      context.out.note(`No report was written. ${messageOf(unwritten)}`),
    );
    throw error;
  });
  // People name their own devices, so the report only counts those.
  await report?.({ ...findings, external: findings.external.length });
  if (findings.interruptedBy) {
    context.out.result(findings, "The exercise was interrupted.");
    return exitCodeOfSignal(findings.interruptedBy);
  }
  context.out.result(findings, findings.ok ? "No problem found." : "Something needs your attention: see above.");
  return findings.ok ? EXIT.done : EXIT.refused;
}

export function addDoctorCommand(program: Command): void {
  addCommand(program, "doctor", doctor)
    .description("check the host and each platform's tools, start the browser, and show what uses the disk")
    .option("--exercise", "also lease, drive and release one device of each platform, timing each step")
    .option("--report <file>", "also write a JSON report for a bug report, with tokens, names and addresses hidden");
}
