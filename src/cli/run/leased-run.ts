import { once } from "node:events";
import { basename } from "node:path";
import { setTimeout as delay } from "node:timers/promises";
import type { Device, TakeOptions } from "../../client/device.ts";
import type { TakenGroup } from "../../client/group.ts";
import type { Lease, Outcome, RefusedOutcome } from "../../contract/api.ts";
import { messageOf, SimhostError, toProblem } from "../../contract/errors.ts";
import { formatDuration } from "../../contract/text.ts";
import type { Context } from "../context.ts";
import { progressReporter, reportOutcome } from "../output/outcomes.ts";
import { EXIT, type Output } from "../output/output.ts";
import { ChildCommand } from "./child-command.ts";
import type { JobEvidence } from "./evidence/job-evidence.ts";
import { catchSignals, exitCodeOfSignal } from "./signals.ts";

/** Nothing was wrong with the job: the host was away or closed, or the lease was lost before its device was ready. */
const HOST_TROUBLE = `service_restarting host_unreachable connection_lost timeout provisioning_failed maintenance
  host_rebooted host_restored host_stopped force_released device_died allocation_lost database_unavailable
  host_lost host_left host_removed`.split(/\s+/);
/** A command that is stopped may close its pages, so the evidence of a timeout gets this long before that. */
const HEAD_START_MS = 3000;

/** One device, or a whole group. */
type Held = Pick<Device, "lease" | "env" | "pageUrl" | "lost" | "isOursToRelease"> & {
  release: (job: { exitCode?: number }) => Promise<unknown>;
};
type TakenForRun = { outcome: "acquired"; lease: Lease; device: Held } | RefusedOutcome;

/** The command gets the first device's variables, and is stopped if any member is lost. */
export function asOne(taken: TakenGroup): TakenForRun {
  if (taken.outcome !== "acquired") return taken;
  const { devices, leases } = taken;
  const { lease, env, pageUrl, isOursToRelease } = devices.reduce((first) => first);
  const SIMHOST_LEASE_IDS = leases.map(({ id }) => id).join(",");
  const lost = AbortSignal.any(devices.map((device) => device.lost));
  const ofAll = { env: { ...env, SIMHOST_LEASE_IDS }, lost, release: devices.release };
  const device = { lease, pageUrl, isOursToRelease, ...ofAll };
  return { outcome: "acquired", lease, device };
}

export type Run = {
  argv: string[];
  take: (options: TakeOptions) => Promise<TakenForRun>;
  timeoutMs?: number;
  evidence?: JobEvidence;
  advise?: (outcome: Outcome) => void;
  /** Tells the host the command's pid. The command waits for that, so that no kill of this process can hide it. */
  announce?: (leaseId: string, pid: number, until: AbortSignal) => Promise<unknown>;
};

/** Returns the command's exit code, or nothing if the lease was lost first. */
async function runCommand(
  out: Output,
  device: Held,
  { argv, timeoutMs, evidence, announce }: Run,
  interrupt: AbortSignal,
): Promise<number | undefined> {
  const [began, ended] = [performance.now(), new AbortController()];
  const beforeStart =
    announce && device.isOursToRelease
      ? (pid: number): Promise<unknown> => announce(device.lease.id, pid, ended.signal)
      : undefined;
  const env = { ...process.env, ...device.env, ...evidence?.variablesFor(device) };
  const command = new ChildCommand(argv, env, out, { timeoutMs, beforeStart });
  const keepEvidence = async (outcome: string): Promise<void> => {
    // The command's arguments may hold a password, and teammates read the title.
    const title = [device.lease.label, `${basename(argv[0] ?? "")} ${outcome}`].filter(Boolean).join(": ");
    if (!interrupt.aborted) await evidence?.keep(device, began, { title });
  };
  try {
    const exitCode = await Promise.race([
      command.exitCode,
      command.timedOut,
      once(device.lost, "abort").then(() => undefined),
    ]);
    if (device.lost.aborted) out.note(`simhost: ${messageOf(device.lost.reason)} Stopping the command.`);
    const hasFailed = exitCode !== 0 && command.pid !== undefined && !device.lost.aborted;
    const isOverdue = command.isRunning;
    const outcome = isOverdue
      ? `was still running after ${formatDuration(timeoutMs ?? 0)}`
      : `exited with code ${exitCode}`;
    const kept = hasFailed ? keepEvidence(outcome) : undefined;
    if (isOverdue) await Promise.race([kept, delay(HEAD_START_MS, undefined, { ref: false })]);
    await command.stop();
    await kept;
    return device.lost.aborted ? undefined : exitCode;
  } finally {
    ended.abort();
  }
}

/** Runs a command with a device, and releases the device afterwards. If the lease is lost, the command is stopped. */
export async function runWithDevice({ out }: Context, run: Run): Promise<number> {
  const interrupt = catchSignals();
  const onNotice = (notice: string): void => out.note(`simhost: ${notice}`);
  let taken: TakenForRun;
  try {
    taken = await run.take({ signal: interrupt, onProgress: progressReporter(out, run.advise), onNotice });
  } catch (error) {
    if (!interrupt.aborted)
      return error instanceof SimhostError ? out.failure(toProblem(error), HOST_TROUBLE) : Promise.reject(error);
    onNotice("stopped waiting. A device that was booting for this run will be free again within a minute.");
    return exitCodeOfSignal(interrupt.reason);
  }
  run.advise?.(taken);
  if (taken.outcome === "rejected") return out.failure(taken, HOST_TROUBLE);
  if (taken.outcome === "waiting") return reportOutcome(out, taken);

  const { device, lease } = taken;
  run.evidence?.follow(device);
  if (!lease.tethered)
    onNotice(`lane ${lease.lane} already has lease ${lease.id}. The command uses that lease, and will not release it.`);
  if (device.pageUrl) onNotice(`see the device at ${device.pageUrl}`);
  let exitCode: number | undefined;
  try {
    exitCode = await runCommand(out, device, run, interrupt);
  } finally {
    await device.release({ exitCode }).then(
      () =>
        interrupt.reason === "SIGINT" &&
        onNotice(`interrupted. Lease ${lease.id} ${device.isOursToRelease ? "is released" : "is still yours"}.`),
      (error: unknown) => device.lost.aborted || onNotice(`${messageOf(error)} The lease will expire by itself.`),
    );
  }
  await run.evidence?.bringHome();
  if (exitCode === undefined) return EXIT.tryAgain;
  // A loss in the command's last moments shows only in the answer to the release.
  if (!device.lost.aborted) return exitCode;
  onNotice(`${messageOf(device.lost.reason)} The command may not have had its device until the end.`);
  return EXIT.tryAgain;
}
