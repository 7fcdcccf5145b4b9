/**
 * Updates, rollbacks and controlled replacements, one at a time.
 *
 * The running supervisor takes a deploy as far as `hand-over`, and the new release's supervisor does the rest.
 * Writing the pin is the one commit point, because the pin decides which release the next start runs. The new release
 * completes an interrupted deploy, and the old release undoes it. No step ever restores earlier data.
 */

import { statSync } from "node:fs";
import { isAbsolute } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { describeVerdict } from "../../continuity/summary.ts";
import { type Device, isWithheldIdle } from "../../contract/allocator-records.ts";
import type { HostConfig } from "../../contract/config.ts";
import { hasReason, messageOf, type Problem, SimhostError, toProblem } from "../../contract/errors.ts";
import type { Deploy } from "../../contract/operations.ts";
import { sameUdid } from "../../contract/shape.ts";
import type { Home } from "../../home/paths.ts";
import { readPin, writePin } from "../../home/pin.ts";
import { RELEASE_ROOT } from "../../home/release.ts";
import { sleep, systemClock } from "../../system/async/clock.ts";
import type { Log } from "../../system/fs/log.ts";
import { randomId } from "../../system/ids.ts";
import type { Outbox } from "../alerts/outbox.ts";
import { ownRelease } from "../processes/own-release.ts";
import type { Services } from "../processes/services.ts";
import { type StepResult, StepRunner } from "../state/step-runner.ts";
import type { SupervisorStore } from "../state/store.ts";
import { requirePrevious } from "./releases.ts";
import { type DeployStep, requireHealthy, targetOf, unpinTarget } from "./steps.ts";

const CHECKS = ["keep", "preflight"];
const UNTIL_HAND_OVER = ["drain", "capture-before", "switch", "hand-over"];
/** These follow both a switch and a switch back. */
const CLOSING_STEPS = ["engines", "judge", "enforce", "reopen", "tidy"];
const FAILURES_BEFORE_ALERT = 3;
const RETRY_REPLACEMENT_MS = 15_000;
const VERSION = /^v?\d+\.\d+\.\d+(-[\w.-]+)?$/;

function undoing(deploy: Deploy, failure: Problem): Deploy {
  const done = [...deploy.done, { step: deploy.todo[0] ?? "", at: Date.now(), failed: true }];
  if (deploy.kind === "replacement")
    return { ...deploy, done, failure, outcome: "refused", baseline: undefined, todo: ["tidy"] };
  const hasSwitched = done.some(({ step }) => step === "switch");
  if (!hasSwitched) return { ...deploy, done, failure, outcome: "refused", todo: ["reopen", "tidy"] };
  return { ...deploy, done, failure, outcome: "undone", todo: ["switch-back", ...CLOSING_STEPS] };
}

function failureOf(error: unknown): Problem {
  return error instanceof SimhostError ? toProblem(error) : { reason: "update_failed", message: messageOf(error) };
}

type Uses = {
  home: Home;
  store: SupervisorStore;
  services: Services;
  outbox: Outbox;
  steps: Record<string, DeployStep>;
  config: () => HostConfig;
  log: Log;
  signal: AbortSignal;
};

export class Deploys extends StepRunner<Deploy, Uses> {
  protected readonly table = this.uses.store.deploys;

  recent(): Deploy[] {
    return this.table.where("true ORDER BY rowid DESC LIMIT 20").reverse();
  }

  warnings(): string[] {
    const { kind, todo, problem } = this.active() ?? {};
    if (!kind) return [];
    if (problem) return [`The ${kind} is stuck at the step ${todo?.[0]}, which is being retried: ${problem}`];
    return [`The ${kind} is under way, at the step ${todo?.[0]}.`];
  }

  update(source: string): Deploy {
    if (!VERSION.test(source) && !(isAbsolute(source) && statSync(source, { throwIfNoEntry: false })?.isFile())) {
      const hint = "Give an exact version, such as 1.4.0, or the path of a file from `npm pack`.";
      throw new SimhostError("invalid_request", `${source} is neither a version nor a tarball.`, hint);
    }
    return this.#begin({ kind: "update", source, todo: ["stage", ...CHECKS, "trial", ...UNTIL_HAND_OVER] });
  }

  rollBack(): Deploy {
    const { previous } = requirePrevious(this.uses.home);
    // There is no trial, because that release has run here, and a broken browser must not bar the way back.
    return this.#begin({
      kind: "rollback",
      source: previous.version,
      to: previous,
      todo: [...CHECKS, ...UNTIL_HAND_OVER],
    });
  }

  async replace(device: string): Promise<Deploy> {
    const { devices } = await this.uses.services.allocator.call("status", {});
    const found = devices.find(({ id, access, holder: leaseId }) =>
      [id, access?.id, leaseId].some((own) => sameUdid(device, own)),
    );
    if (!found)
      throw new SimhostError("not_found", `There is no device ${device}.`, "`simhost status` lists the devices.");
    return this.#beginReplacing(found);
  }

  /** Replaces one idle device that is in maintenance, if nothing else is going on. A new device is not replaced again. */
  async replaceWhatIsDue(): Promise<void> {
    const { services, store, signal } = this.uses;
    const { devices } = await services.allocator.call("status", {}, { signal });
    const due = devices.find((device) => isWithheldIdle(device) && !device.replaces && device.shape.udid === undefined);
    const { source, finishedAt = 0 } = this.recent().at(-1) ?? {};
    const hasJustFailed = source === due?.id && Date.now() - finishedAt < RETRY_REPLACEMENT_MS;
    if (due && !hasJustFailed && !this.active() && store.epochs.live().length === 0) this.#beginReplacing(due);
  }

  #beginReplacing({ id }: Device): Deploy {
    if (this.uses.store.epochs.live().length > 0) {
      const message = `${id} cannot be replaced: the host is paused or in maintenance.`;
      throw new SimhostError("device_busy", message, "Try again when the host is open.");
    }
    return this.#begin({ kind: "replacement", source: id, todo: ["take-idle", "replace", "judge", "enforce"] });
  }

  /** Call this before the services start. It undoes an interrupted deploy, unless this release is the deploy's target. */
  async decideInterrupted(successorFailure: unknown): Promise<void> {
    const { home, services } = this.uses;
    const deploy = this.active();
    if (!deploy || deploy.kind === "replacement" || (!deploy.failure && deploy.to?.root === RELEASE_ROOT)) return;
    const cause =
      successorFailure ??
      new SimhostError(
        "update_interrupted",
        `The supervisor ended during the ${deploy.kind}.`,
        "Run the command again.",
      );
    const undone = deploy.failure ? deploy : this.save(undoing(deploy, failureOf(cause)));
    if (undone.todo[0] !== "switch-back") return;
    unpinTarget(home, undone);
    await services.switchTo(undefined);
    this.save(this.advanced(undone));
  }

  /** Call this once the host serves. If it throws, the old supervisor, which is waiting, takes the host back. */
  async finishTakingOver(): Promise<void> {
    const { home, services, config } = this.uses;
    const deploy = this.active();
    if (deploy?.todo[0] !== "hand-over") return;
    const pids = await services.pids();
    await sleep(systemClock, config().updates.probationSeconds * 1000);
    await requireHealthy(home, services);
    if (!isDeepStrictEqual(await services.pids(), pids)) {
      const message = "One of the new release's processes ended soon after it started.";
      throw new SimhostError("update_failed", message, "See `simhost logs`.");
    }
    writePin(home, { version: 1, current: targetOf(deploy), previous: deploy.kept ?? deploy.from });
    this.save(this.advanced({ ...deploy, outcome: "switched", todo: ["hand-over", ...CLOSING_STEPS] }));
  }

  protected async runStep(step: string, deploy: Deploy): Promise<StepResult<Deploy> | undefined> {
    return this.uses.steps[step]?.(deploy);
  }

  protected stepDone({ id, kind, source, outcome, failure, finishedAt, evidence = [] }: Deploy): void {
    const { outbox } = this.uses;
    if (finishedAt === undefined) return;
    // A device may have gone idle during the deploy. If this check fails, the daemon's next event brings another.
    setImmediate(() => void this.replaceWhatIsDue().catch(() => undefined));
    if (failure)
      outbox.add("update.failed", { id, outcome, message: `The ${kind} (${source}) failed. ${failure.message}` });
    const unproven = evidence.find(({ result }) => !result.proven);
    if (!unproven || kind !== "replacement") return;
    const message = `The replacement of ${source} failed its continuity check: ${describeVerdict(unproven.result)}`;
    outbox.add("replacement.failed", { id, message });
  }

  /** Until there is an outcome, a failure undoes the deploy. After that the step is retried, and the owner told. */
  protected stepFailed(deploy: Deploy, error: unknown, failures: number): Deploy {
    const { id, kind, outcome } = deploy;
    const [step = "", ...rest] = deploy.todo;
    const isTemporary = kind === "replacement" && hasReason(error, "service_restarting", "timeout");
    if (!outcome && !isTemporary) return undoing(deploy, failureOf(error));

    const problem = messageOf(error);
    if (failures === FAILURES_BEFORE_ALERT)
      this.uses.outbox.add("update.failed", { id, message: `The ${kind} is stuck at the step ${step}: ${problem}` });
    // A lease's next command restarts its engine, so a failing `engines` step is given up and the host reopens.
    if (failures < FAILURES_BEFORE_ALERT || step !== "engines") return { ...deploy, problem };
    const done = [...deploy.done, { step, at: Date.now(), note: problem, failed: true }];
    return { ...deploy, todo: rest, done, problem: undefined };
  }

  #begin(asked: Pick<Deploy, "kind" | "source" | "to" | "todo">): Deploy {
    const { home, store } = this.uses;
    const active = this.active();
    if (active) {
      const hint =
        active.kind === "replacement"
          ? "Wait for it to end. `simhost status` shows its step."
          : "Wait for it to end. If it is stuck, run `simhost stop`, `simhost rollback` and `simhost start --detach`.";
      throw new SimhostError("update_in_progress", `An earlier ${active.kind} is still under way.`, hint);
    }
    if (store.epochs.live().some(({ pauseReason }) => !pauseReason)) {
      const hint = "Run `simhost maintenance resume`, which waits for it to end, then try again.";
      throw new SimhostError("maintenance_in_progress", "Maintenance is under way.", hint);
    }
    const [id, from, pinBefore] = [randomId("deploy"), ownRelease(), readPin(home)];
    return this.add({ ...asked, id, from, pinBefore, startedAt: Date.now(), done: [] });
  }
}
