import type { AllocatorCaller } from "../../contract/allocator-protocol.ts";
import type { Attempt } from "../../contract/allocator-records.ts";
import { LONGEST_COMMAND_MS } from "../../contract/api.ts";
import type { HostConfig } from "../../contract/config.ts";
import type { Clock } from "../../system/async/clock.ts";
import { Part } from "../../system/part.ts";
import type { LeaseRecord } from "../state/records.ts";

/** A simulator's engine takes up to 70 s to compile its video tools and draw the touches. Then the file is stored. */
export const FINISH_RECORDING_MS = 100_000;
export const ENGINE_STOP_MS = 30_000;
/** Ending a session: finalizing a recording, stopping the runner and ending the engine. */
export const TEARDOWN_MS = FINISH_RECORDING_MS + ENGINE_STOP_MS;
/** Renewal starts this long before a command would have to wait for it, and then buys this much more. */
const LEAD_MS = 60_000;
const SLACK_MS = 10 * 60_000;
const CLOCK_DRIFT_MS = 1000;

/** With the default settings, a new lease needs no renewal at first. It is part of the request, so it is fixed. */
export const FIRST_ALLOCATION_MS = 45 * 60_000;

export function longestCommandMs({ commands }: HostConfig): number {
  return Math.max(LONGEST_COMMAND_MS, commands.maxScriptSeconds * 1000);
}

type Uses = { allocator: AllocatorCaller; clock: Clock; config: () => HostConfig };

/** How far ahead the allocator has confirmed each lease. Nothing counts as confirmed after a restart. */
export class Horizon extends Part<Uses> {
  /** Each confirmation notes how the two clocks stood. After a sleep or a correction they differ, and it is void. */
  readonly #confirmed = new Map<string, { until: number; wallLeadMs: number }>();
  readonly #renewals = new Map<string, Promise<Attempt | null>>();

  note(leaseId: string, attempt: Attempt | null): void {
    const { clock } = this.uses;
    this.forget(leaseId);
    if (!attempt || attempt.finishedAt !== undefined) return;
    const leftMs = Math.min(attempt.expiresAt - clock.now(), attempt.ttlMs);
    this.#confirmed.set(leaseId, { until: clock.now() + leftMs, wallLeadMs: clock.now() - clock.monotonic() });
  }

  forget(leaseId: string): void {
    this.#confirmed.delete(leaseId);
  }

  covers(leaseId: string, commandMs: number): boolean {
    const { clock } = this.uses;
    const confirmed = this.#confirmed.get(leaseId);
    if (!confirmed || Math.abs(clock.now() - clock.monotonic() - confirmed.wallLeadMs) > CLOCK_DRIFT_MS) return false;
    return confirmed.until - clock.now() >= commandMs + TEARDOWN_MS;
  }

  isDue(lease: LeaseRecord): boolean {
    return !this.covers(lease.id, this.#wantedMs(lease));
  }

  /** Callers share one renewal. If it fails, nothing is confirmed until the allocator answers again. */
  renew(lease: LeaseRecord): Promise<Attempt | null> {
    const renewal = this.#renewals.get(lease.id) ?? this.#renewNow(lease);
    this.#renewals.set(lease.id, renewal);
    return renewal;
  }

  async #renewNow(lease: LeaseRecord): Promise<Attempt | null> {
    let attempt: Attempt | null = null;
    try {
      const ttlMs = Math.ceil(this.#wantedMs(lease) + TEARDOWN_MS + SLACK_MS);
      attempt = await this.uses.allocator.call("renew", { key: lease.id, ttlMs }, { timeoutMs: 10_000 });
      return attempt;
    } finally {
      this.note(lease.id, attempt);
      this.#renewals.delete(lease.id);
    }
  }

  /** Covering the idle limit too means that a lease outlasts any stop of the host that is shorter than it. */
  #wantedMs({ ttlMs }: LeaseRecord): number {
    return Math.max(ttlMs, longestCommandMs(this.uses.config())) + LEAD_MS;
  }
}
