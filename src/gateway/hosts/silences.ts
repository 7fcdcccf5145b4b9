import type { Clock } from "../../system/async/clock.ts";
import { Part } from "../../system/part.ts";
import type { HostRow } from "../store/tables.ts";

export type Silence = { ms: number; heard: number };

/** For how long no replica has had a link to each host. It is timed here, so no two clocks are compared. */
export class Silences extends Part<{ clock: Clock }> {
  #silences = new Map<string, Silence>();
  #readAt: number | undefined;

  /** A write that relies on the silence must check that `heard` is still this value. */
  of(hostId: string): Silence | undefined {
    return this.#silences.get(hostId);
  }

  /** `askedAt` is the monotonic time at which the read of the rows began. */
  note(rows: readonly Pick<HostRow, "id" | "heard">[], askedAt: number): void {
    const now = this.uses.clock.monotonic();
    const passedMs = Math.max(0, askedAt - (this.#readAt ?? askedAt));
    const next = rows.map(({ id, heard }): [string, Silence] => {
      const before = this.#silences.get(id);
      return [id, { heard, ms: before?.heard === heard ? before.ms + passedMs : 0 }];
    });
    [this.#silences, this.#readAt] = [new Map(next), now];
  }

  /** Nobody could raise `heard` meanwhile, so the time until the next read does not count. */
  noteOutage(): void {
    this.#readAt = undefined;
  }
}
