import { randomUUID } from "node:crypto";
import { isoTime } from "../../contract/text.ts";
import type { Clock } from "./clock.ts";

type Entry = { id: string; name: string; startedAt: string; outcome: "running" | "succeeded" | "failed"; ms?: number };

/** The names and outcomes of the latest pieces of work, oldest first. */
export class RecentWork {
  entries: Entry[] = [];
  readonly #clock: Clock;
  readonly #kept: number;

  constructor(clock: Clock, kept: number) {
    this.#clock = clock;
    this.#kept = kept;
  }

  async track<T>(name: string, work: () => Promise<T>, hasFailed?: (result: T) => boolean): Promise<T> {
    const began = this.#clock.monotonic();
    const entry: Entry = { id: randomUUID(), name, startedAt: isoTime(this.#clock.now()), outcome: "running" };
    this.entries = [...this.entries, entry].slice(-this.#kept);
    let outcome: Entry["outcome"] = "failed";
    try {
      const result = await work();
      if (!hasFailed?.(result)) outcome = "succeeded";
      return result;
    } finally {
      Object.assign(entry, { outcome, ms: Math.round(this.#clock.monotonic() - began) });
    }
  }
}
