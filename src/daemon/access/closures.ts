import { BRIEF_RETRY_MS } from "../../contract/api.ts";
import type { EpochFence } from "../../contract/device.ts";
import { SimhostError } from "../../contract/errors.ts";
import type { Refusal } from "../../contract/refusals.ts";
import { isoTime } from "../../contract/text.ts";
import { Part } from "../../system/part.ts";
import type { DaemonStore } from "../state/store.ts";

const MAINTENANCE_RETRY_AFTER_MS = 15_000;
const STOP_RETRY_AFTER_MS = 5000;

function closed(message: string, retryAfterMs: number): Refusal {
  return { reason: "service_restarting", message, hint: "Ask again shortly, or use --wait.", retryAfterMs };
}

/** A run of maintenance always has an end to its grace, so a fence with neither that nor a reason is a pause that has ended. */
export function isResumed({ pauseReason, graceEndsAt }: EpochFence): boolean {
  return pauseReason === undefined && graceEndsAt === undefined;
}

/** Whether the host is closed for maintenance, an update or a stop. The first two are durable, and have no time limit. */
export class Closures extends Part<{ store: DaemonStore }> {
  isStopping = false;

  activeEpoch(): EpochFence | undefined {
    const latest = this.uses.store.epoch.get();
    return latest?.closedTo === "nothing" ? undefined : latest;
  }

  isClosedForUpdate(): boolean {
    return Boolean(this.uses.store.closedForDeploy.get());
  }

  isOpen(): boolean {
    return !this.whyClosed();
  }

  /** Like `allocationRefusal`, and also for a host that is stopping. */
  whyClosed(): Refusal | undefined {
    return this.isStopping ? closed("The host is stopping.", STOP_RETRY_AFTER_MS) : this.allocationRefusal();
  }

  /** Why no new lease may begin. */
  allocationRefusal(): Refusal | undefined {
    const fence = this.activeEpoch();
    if (!fence) return this.isClosedForUpdate() ? closed("The host is being updated.", BRIEF_RETRY_MS) : undefined;
    const message = fence.pauseReason ? `The host is paused: ${fence.pauseReason}` : "The host is in maintenance.";
    return closed(message, MAINTENANCE_RETRY_AFTER_MS);
  }

  /** An update keeps leases, so it stops only commands. */
  requireOpenTo(work: "heartbeat" | "command" | "stream"): void {
    const isShut = this.activeEpoch()?.closedTo === "everything" || (work === "command" && this.isClosedForUpdate());
    const refusal = isShut ? this.allocationRefusal() : undefined;
    if (refusal) throw new SimhostError(refusal.reason, refusal.message, "Nothing was done. Try again shortly.");
  }

  /** What the user of every lease should know. */
  notice(): string | undefined {
    const { graceEndsAt } = this.activeEpoch() ?? {};
    if (graceEndsAt === undefined) return undefined;
    return `The host is going into maintenance, and will end this lease at ${isoTime(graceEndsAt)}.`;
  }

  /** Closes the host to new leases. A repeat may change the grace or the reason, and never reopens anything. */
  fence(asked: Omit<EpochFence, "closedTo">): void {
    const latest = this.uses.store.epoch.get();
    const isNext = !this.activeEpoch() && asked.epoch > (latest?.epoch ?? 0);
    const fence = { ...asked, closedTo: isNext ? "allocation" : this.require(asked.epoch).closedTo } as const;
    if (!isNext && latest?.graceEndsAt === fence.graceEndsAt && latest?.pauseReason === fence.pauseReason) return;
    const unlessPaused = isResumed(fence) ? "maintenance.resumed" : "maintenance.warning";
    this.#enter(fence, fence.pauseReason ? "maintenance.paused" : unlessPaused);
  }

  closeToEverything(epoch: number): void {
    const fence = this.require(epoch);
    if (fence.closedTo !== "everything") this.#enter({ ...fence, closedTo: "everything" }, "maintenance.fenced");
  }

  lift(epoch: number): void {
    if (this.uses.store.epoch.get()?.epoch === epoch && !this.activeEpoch()) return;
    this.require(epoch);
    this.#enter({ epoch, closedTo: "nothing" }, "maintenance.reopened");
  }

  require(epoch: number): EpochFence {
    const fence = this.activeEpoch();
    if (fence?.epoch === epoch) return fence;
    const state = fence ? `Epoch ${fence.epoch} is active` : "No epoch is active";
    throw new SimhostError("wrong_epoch", `${state}, so epoch ${epoch} changes nothing.`);
  }

  #enter(fence: EpochFence, type: string): void {
    this.uses.store.commit(() => {
      this.uses.store.epoch.set(fence);
      this.uses.store.announce({ type, reason: fence.pauseReason ?? this.notice() });
    });
  }
}
