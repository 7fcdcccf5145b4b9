/** Acquires, drives and releases one device of each platform, in the same way as a user would. */

import { mkdtempSync, readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { stockCliModule } from "../../agent-device/packages.ts";
import { acquire, causeOf } from "../../client/acquire.ts";
import { stockEnvironment } from "../../client/device-environment.ts";
import type { HostApi } from "../../client/host-api.ts";
import type { Lease, Outcome } from "../../contract/api.ts";
import { hasReason, messageOf } from "../../contract/errors.ts";
import type { Platform, PlatformCatalog, Shape } from "../../contract/shape.ts";
import { formatDuration } from "../../contract/text.ts";
import { readAllocatorConfig } from "../../home/settings.ts";
import { poll, sleep, systemClock } from "../../system/async/clock.ts";
import { randomId } from "../../system/ids.ts";
import { runTool } from "../../system/process/exec.ts";
import type { Context } from "../context.ts";
import { excerptOf } from "./excerpt.ts";

/** Longer than the stock client's own limits, so that its own account of a timeout is what gets reported. */
const COMMAND_MS = 6 * 60_000;
/** The load of one platform's boot is an average, and stays above the host's limit for minutes. */
const CALM_DOWN_MS = 10 * 60_000;
const CLEAN_UP_MS = 15 * 60_000;
/** Something that every device of the platform can open without a network. */
const BUILT_IN_APP: Record<Platform, string[]> = {
  ios: ["com.apple.Preferences"],
  android: ["com.android.settings"],
  web: [],
};

export type ExerciseStep = {
  platform: Platform;
  step: string;
  result: "ok" | "failed";
  ms: number;
  detail?: string;
  /** What the stock client printed, and then the engine's log of the command, if the command failed. */
  output?: string[];
};

class CommandFailed extends Error {
  readonly output: string[];

  constructor(printed: string, logs: string[]) {
    super(excerptOf(printed)[0] ?? "The stock client failed, and printed nothing.");
    this.output = [printed, ...logs].flatMap(excerptOf);
  }
}

/** `interrupt` aborts at Ctrl-C. */
type Exercising = { context: Context; host: HostApi; interrupt: AbortSignal };
type Report = (step: ExerciseStep) => void;
type RunStep = (step: string, work: () => Promise<string | undefined>) => Promise<boolean>;

function describeStep({ platform, step, result, ms, detail = "" }: ExerciseStep): string {
  return `${platform.padEnd(8)}${step.padEnd(11)}${result.padEnd(8)}${`${(ms / 1000).toFixed(1)} s`.padStart(8)}  ${detail}`.trimEnd();
}

/** The stock client saves the engine's log of a failed command in its home, and prints the path. */
function logsNamedIn(printed: string, clientHome: string): string[] {
  return readdirSync(clientHome, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.name.endsWith(".ndjson") && printed.includes(entry.name))
    .map(({ parentPath, name }) => readFileSync(join(parentPath, name), "utf8"));
}

async function drive({ context, interrupt }: Exercising, lease: Lease, runStep: RunStep): Promise<void> {
  const connection = await stockEnvironment(context.home, await context.httpsLogin(), lease.lane);
  const scratch = mkdtempSync(join(tmpdir(), "simhost-exercise-"));
  const env = {
    ...connection,
    PATH: process.env.PATH,
    HOME: scratch,
  };
  const stock = async (...args: string[]): Promise<undefined> => {
    const result = await runTool(process.execPath, [stockCliModule(), ...args], {
      timeoutMs: COMMAND_MS,
      env,
      signal: interrupt,
    });
    const printed = `${result.stderr}\n${result.stdout}`;
    if (result.exitCode !== 0) throw new CommandFailed(printed, logsNamedIn(printed, scratch));
  };
  const picture = join(scratch, "screen.png");
  const screenshot = (): Promise<string> => stock("screenshot", picture).then(() => `${statSync(picture).size} bytes`);
  try {
    if (!(await runStep("open", () => stock("open", ...BUILT_IN_APP[lease.shape.platform])))) return;
    await runStep("snapshot", () => stock("snapshot"));
    await runStep("press", () => stock("press", "5", "300"));
    await runStep("screenshot", screenshot);
    await runStep("close", () => stock("close"));
  } finally {
    rmSync(scratch, { recursive: true, force: true });
  }
}

/** A reusable device is done when it is clean and idle again. Any other is done when it is gone. */
async function cleanedUp({ host, interrupt }: Exercising, name: string | undefined): Promise<string> {
  return poll(AbortSignal.any([interrupt, AbortSignal.timeout(CLEAN_UP_MS)]), 200, async () => {
    const device = (await host.status()).devices.find((candidate) => candidate.name === name);
    if (device?.state === "quarantined") throw new Error(device.problem);
    return device ? (["idle", "leased"].includes(device.state) ? "reset for reuse" : undefined) : "removed";
  });
}

/** Waits out a busy machine, and nothing else: asking again after a failed boot would hide the failure. */
async function acquireWhenCalm(
  { context, host, interrupt }: Exercising,
  request: { shape: Shape; lane: string },
): Promise<{ outcome: Outcome; waitedMs: number }> {
  const began = performance.now();
  for (let round = 0; ; round++) {
    const waitedMs = round === 0 ? 0 : performance.now() - began;
    const outcome = await acquire(
      host,
      { ...request, label: "simhost doctor" },
      { throughBoot: true, signal: interrupt },
    );
    if (outcome.outcome !== "waiting" || outcome.reason !== "pressure" || waitedMs > CALM_DOWN_MS)
      return { outcome, waitedMs };
    if (round === 0) context.out.note(`${causeOf(outcome)} Waiting for up to ${formatDuration(CALM_DOWN_MS)}.`);
    await sleep(systemClock, outcome.retryAfterMs, interrupt);
  }
}

function stepRunner(platform: Platform, report: Report, interrupt: AbortSignal): RunStep {
  return async (step, work) => {
    if (interrupt.aborted) return false;
    const began = performance.now();
    const outcome = await work().then(
      (detail) => ({ result: "ok", detail }) as const,
      (error: unknown) => {
        const output = error instanceof CommandFailed ? error.output : undefined;
        return { result: "failed", detail: interrupt.aborted ? "Interrupted." : messageOf(error), output } as const;
      },
    );
    report({ platform, step, ms: Math.round(performance.now() - began), ...outcome });
    return outcome.result === "ok";
  };
}

async function exerciseOne(
  exercising: Exercising,
  lane: string,
  catalog: PlatformCatalog,
  report: Report,
): Promise<void> {
  const { platform, models, defaultModelId } = catalog;
  const { host, interrupt } = exercising;
  const runStep = stepRunner(platform, report, interrupt);

  let lease = undefined as Lease | undefined;
  let name: string | undefined;
  await runStep("acquire", async () => {
    const deviceType = models.find(({ id }) => id === defaultModelId)?.name ?? "default";
    const { outcome, waitedMs } = await acquireWhenCalm(exercising, { shape: { platform, deviceType }, lane });
    if (!("lease" in outcome)) throw new Error(causeOf(outcome));
    lease = outcome.lease;
    name = (await host.status()).devices.find(({ leaseId }) => leaseId === outcome.lease.id)?.name;
    const waited = waitedMs > 0 ? `, after ${formatDuration(waitedMs)} of waiting for a busy machine` : "";
    return `${deviceType} version ${outcome.lease.shape.osVersion}${waited}`;
  });
  if (!lease) return;
  const { id } = lease;
  await drive(exercising, lease, runStep).catch((error: unknown) => runStep("drive", () => Promise.reject(error)));
  if (await runStep("release", () => host.release(id).then(() => undefined)))
    await runStep("clean up", () => cleanedUp(exercising, name));
}

/** Leaves out what the owner has switched off, unless that is everything: an exercise of nothing must not pass. */
function platformsToTry({ home, out }: Context, catalogs: PlatformCatalog[]): PlatformCatalog[] {
  const { capacity } = readAllocatorConfig(home);
  const installed = catalogs.filter(({ runtimes }) => runtimes.length > 0);
  const off = installed.filter(({ platform }) => capacity[platform].running === 0);
  if (off.length === installed.length) return installed;
  for (const { platform } of off)
    out.note(`The exercise skips ${platform}, because capacity.${platform}.running is 0.`);
  return installed.filter((catalog) => !off.includes(catalog));
}

/** A step's failure is a result, so that the other platforms are still tried and the report is still written. */
export async function exercise(
  context: Context,
  catalogs: PlatformCatalog[],
  interrupt: AbortSignal,
): Promise<ExerciseStep[]> {
  const host = await context.host();
  const steps: ExerciseStep[] = [];
  const report: Report = (step) => {
    steps.push(step);
    context.out.progress(describeStep(step));
  };
  for (const catalog of platformsToTry(context, catalogs)) {
    const lane = randomId("lane");
    await exerciseOne({ context, host, interrupt }, lane, catalog, report);
    if (!interrupt.aborted) continue;
    // The lane has no lease if the interrupt came before the request, or after the release.
    await host
      .cancel(lane)
      .catch((error: unknown) => hasReason(error, "lease_not_found") || context.out.note(messageOf(error)));
    break;
  }
  return steps;
}
