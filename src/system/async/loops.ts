import { messageOf } from "../../contract/errors.ts";
import type { Fault } from "../../contract/faults.ts";
import { formatDuration } from "../../contract/text.ts";
import { Part } from "../part.ts";
import { backoffMs, type Clock, withDeadline } from "./clock.ts";
import { WorkQueue } from "./work-queue.ts";

/** Unless a job says otherwise, work that takes longer than this has hung. */
const HUNG_AFTER_MS = 120_000;
/** A failure that the next try cures, as when another process restarts, is only logged. */
const SHOWN_AFTER_MS = 2000;
const FIRST_RETRY_MS = 1000;
const LAST_RETRY_MS = 60_000;
const SHOWN_PER_JOB = 20;

/** `onError` hears each failure, but not its repeats. */
type Uses = { clock: Clock; onError: (error: unknown, about: string) => void };
type Running = { job: string; subject: string; since: number; limitMs: number };

/**
 * All of a process's background work goes through here, so that none can fail or hang unseen. A `job` is a fixed
 * phrase, such as "deleting old uploads". A `subject` is the one device, lease or lane that a piece of it is about.
 */
export class Loops extends Part<Uses> {
  /** By job, and then by subject. */
  readonly #failing = new Map<string, Map<string, { since: number; cause: string }>>();
  readonly #running = new Set<Running>();

  /**
   * Runs `pass` now, and `ms` after each end. A slow loop retries a failure sooner, and a pass that hangs is given up.
   * With an `ms` of 0, the pass itself must wait for something.
   */
  every(ms: number, job: string, pass: (signal: AbortSignal) => unknown, limitMs: number = HUNG_AFTER_MS): void {
    const { clock } = this.uses;
    const bounded = (): Promise<unknown> =>
      withDeadline(clock, { ms: limitMs, what: "It" }, async (signal) => pass(signal));
    const next = async (failures: number): Promise<void> => {
      const failed = (await this.watch(job, "", bounded, limitMs)) ? 0 : failures + 1;
      const pauseMs = failed ? Math.min(Math.max(ms, 100), backoffMs(failed, FIRST_RETRY_MS, LAST_RETRY_MS)) : ms;
      // Even a timer of no time takes a millisecond, which a loop that follows a log would add to every event.
      if (pauseMs === 0) void next(0);
      else clock.after(pauseMs, () => void next(failed));
    };
    void next(0);
  }

  /** A queue whose keys are its subjects. A key has one pass at a time, so one that hangs is shown and waited for. */
  queue(job: string, reconcile: (key: string) => Promise<void>, limitMs?: number): WorkQueue {
    return new WorkQueue(this.uses.clock, (key) => this.watch(job, key, () => reconcile(key), limitMs));
  }

  /**
   * For use inside a loop: starts the work for each item, so that none can fail or delay another. An item whose work
   * is still under way from an earlier pass is skipped.
   */
  each<T extends { id: string }>(job: string, items: readonly T[], work: (item: T) => unknown, limitMs?: number): void {
    const busy = new Set<string>();
    for (const running of this.#running) if (running.job === job) busy.add(running.subject);
    this.keepOnly(job, items);
    for (const item of items) if (!busy.has(item.id)) void this.watch(job, item.id, () => work(item), limitMs);
  }

  /** Runs `work` now, and resolves to whether it succeeded. A failure shows until the same work succeeds. */
  async watch(job: string, subject: string, work: () => unknown, limitMs: number = HUNG_AFTER_MS): Promise<boolean> {
    const running = { job, subject, since: this.uses.clock.monotonic(), limitMs };
    try {
      const result = work();
      if (result instanceof Promise) {
        this.#running.add(running);
        await result;
      }
      this.#failing.get(job)?.delete(subject);
      return true;
    } catch (error) {
      this.#noteFailure(running, error);
      return false;
    } finally {
      this.#running.delete(running);
    }
  }

  /** Forgets the job's failures about subjects that have gone, and so will never succeed. */
  keepOnly(job: string, items: readonly { id: string }[]): void {
    const failing = this.#failing.get(job);
    for (const subject of failing?.keys() ?? []) if (!items.some(({ id }) => id === subject)) failing?.delete(subject);
  }

  /** What is failing or hanging now. */
  faults(): Fault[] {
    const now = this.uses.clock.monotonic();
    const fault = (job: string, subject: string, trouble: string): Fault => {
      const message = `${job.replace(/^./, (first) => first.toUpperCase())}${subject && ` (${subject})`} ${trouble}`;
      return { job, subject: subject || undefined, message };
    };
    const failing = [...this.#failing].flatMap(([job, subjects]) =>
      [...subjects]
        .filter(([, { since }]) => now - since >= SHOWN_AFTER_MS)
        .slice(0, SHOWN_PER_JOB)
        .map(([subject, { cause }]) => fault(job, subject, `is failing, and is being retried: ${cause}`)),
    );
    const hanging = [...this.#running]
      .filter(({ since, limitMs }) => now - since > limitMs)
      .slice(0, SHOWN_PER_JOB)
      .map(({ job, subject, since }) => fault(job, subject, `has been stuck for ${formatDuration(now - since)}.`));
    return [...failing, ...hanging];
  }

  #noteFailure({ job, subject }: Running, error: unknown): void {
    const failing = this.#failing.get(job) ?? new Map<string, { since: number; cause: string }>();
    const [before, cause] = [failing.get(subject), messageOf(error).slice(0, 1000)];
    this.#failing.set(job, failing.set(subject, { since: before?.since ?? this.uses.clock.monotonic(), cause }));
    if (before?.cause !== cause) this.uses.onError(error, `${job} ${subject}`.trim());
  }
}
