import { sql } from "kysely";
import type { Wait } from "../../contract/api.ts";
import { fullPlatforms, MINUTE_MS } from "../../contract/usage-sums.ts";
import type { Clock } from "../../system/async/clock.ts";
import { Part } from "../../system/part.ts";
import { capacityOfFleet } from "../hosts/capacity.ts";
import type { Fleet } from "../hosts/fleet.ts";
import type { GatewayDatabase } from "../store/database.ts";
import { lastingFact } from "../store/facts.ts";
import { FULL_TIMES_SINCE } from "./usage.ts";

export const LOOK_EVERY_MS = 1000;
/** An older look says nothing of now. */
const LOOK_LASTS_MS = 10_000;

type Uses = { database: GatewayDatabase; fleet: Fleet; clock: Clock; line: () => Promise<Wait[]> };

/** Records when no host had room for a platform. Each replica times every minute, and the longest time stands. */
export class FullTimes extends Part<Uses> {
  #lookedAt: number | undefined;
  #minute = { at: 0, fullMs: new Map<string, number>() };

  async look(): Promise<void> {
    const { database, fleet, clock, line } = this.uses;
    const [now, monotonic] = [clock.now(), clock.monotonic()];
    if (this.#lookedAt === undefined) await lastingFact(database, FULL_TIMES_SINCE, () => String(now));
    const ms = Math.min(LOOK_LASTS_MS, monotonic - (this.#lookedAt ?? monotonic));
    this.#lookedAt = monotonic;
    const wanted = (await line()).flatMap(({ reason, shapes }) =>
      reason === "simulator_capacity" ? [shapes.map(({ platform }) => platform)] : [],
    );
    const full = fullPlatforms(capacityOfFleet(fleet.all()), wanted);
    if (full.length === 0) return;

    const at = now - (now % MINUTE_MS);
    if (this.#minute.at !== at) this.#minute = { at, fullMs: new Map() };
    const { fullMs } = this.#minute;
    const rows = full.map((platform) => ({ at, platform, ms: Math.min(MINUTE_MS, (fullMs.get(platform) ?? 0) + ms) }));
    for (const row of rows) fullMs.set(row.platform, row.ms);
    const longest = sql`ON CONFLICT (at, platform) DO UPDATE SET ms = excluded.ms WHERE excluded.ms > full_times.ms`;
    await database.query((db) => db.insertInto("full_times").values(rows).modifyEnd(longest).execute());
  }
}
