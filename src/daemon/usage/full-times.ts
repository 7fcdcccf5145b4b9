import type { AllocatorCaller } from "../../contract/allocator-protocol.ts";
import { BOUNDED } from "../../contract/daemon-protocol.ts";
import { withNewerFields } from "../../contract/protocol.ts";
import type { Platform } from "../../contract/shape.ts";
import { fullPlatforms, type Span } from "../../contract/usage-sums.ts";
import type { Clock } from "../../system/async/clock.ts";
import { Part } from "../../system/part.ts";
import type { WaitRecord } from "../state/records.ts";
import type { DaemonStore } from "../state/store.ts";
import type { UsageTables } from "../state/usage-tables.ts";

/** Devices booted by hand and the machine's load change without any lease. */
const LOOK_EVERY_MS = 30_000;
/** An older look says nothing of now: the allocator has been away, or the machine asleep. */
const LOOK_LASTS_MS = 2 * LOOK_EVERY_MS;
const MAX_UNSAVED = 10_000;

type Uses = { store: DaemonStore; tables: UsageTables; allocator: AllocatorCaller; clock: Clock };

/** The platforms that each wait for a slot wants. */
function wantedBy(waits: readonly WaitRecord[]): Platform[][] {
  return waits
    .filter(({ isLapsed, refusal }) => !isLapsed && refusal.reason === "simulator_capacity")
    .map(({ shapes }) => shapes.flatMap(({ platform, udid }) => (udid === undefined ? platform : [])));
}

/** Records when a platform had no room. Only the allocator counts slots, so this asks it. */
export class FullTimes extends Part<Uses> {
  readonly #startedAt = this.uses.clock.now();
  #look = { at: this.uses.clock.monotonic(), demand: "", full: [] as string[] };
  #notedUntil = this.#look.at;
  #unsaved: (Span & { full: string[] })[] = [];

  /** Asks only if the leases or the waits have changed, or the last look is old. */
  async watch(): Promise<void> {
    const { store, allocator, clock } = this.uses;
    const wanted = wantedBy(store.waits.live());
    const demand = [...store.leases.live().flatMap(({ deviceId }) => deviceId ?? []), ...wanted].join(" ");
    if (demand === this.#look.demand && clock.monotonic() - this.#look.at < LOOK_EVERY_MS) return;
    const { capacity } = await withNewerFields({ withOffers: true }, (input) =>
      allocator.call("status", input, BOUNDED),
    );
    this.#noteUpToNow();
    this.#look = { at: clock.monotonic(), demand, full: fullPlatforms(capacity, wanted) };
  }

  /** A crash loses what was not yet saved, and counts nothing twice. */
  save(): void {
    const { store, tables, clock } = this.uses;
    this.#noteUpToNow();
    const isFirst = store.fullTimesSince.get() === undefined;
    if (this.#unsaved.length === 0 && !isFirst) return;
    store.commit(() => {
      if (isFirst) store.fullTimesSince.set(this.#startedAt);
      for (const { full, ...span } of this.#unsaved)
        for (const platform of full) tables.addFullTime(platform, span, clock.now());
    });
    this.#unsaved = [];
  }

  #noteUpToNow(): void {
    const { clock } = this.uses;
    const { at, full } = this.#look;
    const [now, monotonic] = [clock.now(), clock.monotonic()];
    const from = now - (monotonic - this.#notedUntil);
    const ms = Math.min(monotonic, at + LOOK_LASTS_MS) - this.#notedUntil;
    this.#notedUntil = monotonic;
    if (ms > 0 && full.length > 0 && this.#unsaved.length < MAX_UNSAVED)
      this.#unsaved.push({ from, until: from + ms, full });
  }
}
