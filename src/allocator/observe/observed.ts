import { type Clock, withDeadline } from "../../system/async/clock.ts";
import { Part } from "../../system/part.ts";

/** `read` must bound its own time. */
type Uses<T> = { clock: Clock; read: () => Promise<T>; onChange?: () => void };

/** The last reading of something slow to read. A read that fails keeps the value before it. */
export class Observed<T> extends Part<Uses<T>> {
  value: T | undefined;
  /** Set while the latest read is a failed one. */
  error: unknown;
  #readAt = Number.NEGATIVE_INFINITY;
  #reading: Promise<void> | undefined;
  #beganAt = 0;
  #tookMs = 0;

  /** Whether the first read has yet to end, one way or the other. */
  get isPending(): boolean {
    return this.#readAt === Number.NEGATIVE_INFINITY;
  }

  /** Reads again unless the last read is younger than `maxAgeMs`. Callers share one read, and it never rejects. */
  refresh(maxAgeMs: number): Promise<void> {
    if (this.#isYoungerThan(maxAgeMs)) return Promise.resolve();
    this.#reading ??= this.#readNow();
    return this.#reading;
  }

  /** As `refresh`, but stops waiting after `waitMs`. The read goes on. */
  async refreshWithin(maxAgeMs: number, waitMs: number): Promise<void> {
    if (this.#isYoungerThan(maxAgeMs)) return;
    const deadline = { ms: waitMs, what: "A reading" };
    await withDeadline(this.uses.clock, deadline, () => this.refresh(maxAgeMs)).catch(() => undefined);
  }

  /** As `refreshWithin`, but does not wait at all while reads are known to take longer than that. */
  async refreshUnlessSlow(maxAgeMs: number, waitMs: number): Promise<void> {
    if (Math.max(this.#tookMs, this.readingForMs) < waitMs) await this.refreshWithin(maxAgeMs, waitMs);
    else void this.refresh(maxAgeMs);
  }

  /** How long the read that is under way has taken so far. */
  get readingForMs(): number {
    return this.#reading ? this.uses.clock.monotonic() - this.#beganAt : 0;
  }

  #isYoungerThan(maxAgeMs: number): boolean {
    return this.uses.clock.monotonic() - this.#readAt < maxAgeMs;
  }

  async #readNow(): Promise<void> {
    this.#beganAt = this.uses.clock.monotonic();
    try {
      this.value = await this.uses.read();
      this.error = undefined;
    } catch (error) {
      this.error = error;
    }
    this.#readAt = this.uses.clock.monotonic();
    this.#tookMs = this.#readAt - this.#beganAt;
    this.#reading = undefined;
    this.uses.onChange?.();
  }
}
