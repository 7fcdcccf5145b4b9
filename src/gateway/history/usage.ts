import { type RawBuilder, sql } from "kysely";
import type { RefusedOutcome } from "../../contract/api.ts";
import type { Usage as LastDay, UsageQuery, UsageReport } from "../../contract/usage.ts";
import { type Counted, lastDayOf, lastDayStart, periodStart, usageReportOf } from "../../contract/usage-report.ts";
import {
  type Account,
  AGEING,
  ANY_PLATFORM,
  bucketOf,
  entriesOf,
  KEEP_USAGE_MS,
  QUARTER_MS,
  type Span,
  SUMMED,
} from "../../contract/usage-sums.ts";
import type { Clock } from "../../system/async/clock.ts";
import type { Loops } from "../../system/async/loops.ts";
import { Part } from "../../system/part.ts";
import type { HostView } from "../hosts/fleet.ts";
import type { GatewayDatabase, Queries, Transaction } from "../store/database.ts";
import { trimToShares } from "../store/rows.ts";
import type { HostFeed } from "./host-feed.ts";
import type { UsagePage } from "./usage-feed.ts";
import { ADDING, addUsage, SOURCES, USAGE_LOCK } from "./usage-rows.ts";
export const FULL_TIMES_SINCE = "fullTimesSince";
const MAX_ROWS = 1_000_000;
const FRESH_MS = 4000;

const SUMS = sql.raw(`${SUMMED.map((name) => `coalesce(sum("${name}"), 0) AS "${name}"`).join(", ")},
  coalesce(max("longestWaitMs"), 0) AS "longestWaitMs"`);

const startOf = (widthMs: number): RawBuilder<number> => sql.raw(`at - at % ${widthMs}`);

type Uses = { database: GatewayDatabase; feed: Pick<HostFeed<UsagePage>, "catchUp">; loops: Loops; clock: Clock };

/** Hosts count the time that devices are held. The gateway counts refusals and waits, since a host sees only single tries. */
export class Usage extends Part<Uses> {
  #lastDay: { at: number; reading: Promise<LastDay> } | undefined;

  start(): void {
    this.uses.loops.every(3_600_000, "pruning usage", () => this.prune());
  }

  /** A group is one request, and so are all the tries of one wait. `accountFor` makes the account. */
  async noteRefusal({ db }: Pick<Transaction, "db">, account: Account, { outcome }: RefusedOutcome): Promise<void> {
    const now = this.uses.clock.now();
    await addUsage(db, SOURCES.own, entriesOf(account, { from: now, until: now }, { refusals: 1 }, now));
    if (outcome !== "waiting") return;
    // The next look at the slots may come only in the next minute, or after one is free again.
    await db
      .insertInto("full_times")
      .values({ at: bucketOf(now, now).from, platform: account.platform, ms: 0 })
      .onConflict((conflict) => conflict.doNothing())
      .execute();
  }

  /** `span` is the time from one try to the next, of a wait that began at `since`. */
  async noteWait({ db }: Pick<Transaction, "db">, account: Account, span: Span, since: number): Promise<void> {
    const amounts = { waitMs: span.until - span.from, longestWaitMs: span.until - since };
    if (amounts.waitMs > 0) await addUsage(db, SOURCES.own, entriesOf(account, span, amounts, this.uses.clock.now()));
  }

  /** However many consoles are open, they share one reading. */
  lastDay(): Promise<LastDay> {
    const { database, clock } = this.uses;
    const read = async (db: Queries): Promise<LastDay> => {
      const now = clock.now();
      const first = lastDayStart(now);
      const held = await sql<{ from: number; until: number | null }>`SELECT "grantedAt" AS "from", "endedAt" AS "until"
        FROM leases WHERE "grantedAt" IS NOT NULL AND ("endedAt" IS NULL OR "endedAt" >= ${first})`.execute(db);
      const refused = await sql<{ at: number; count: number }>`SELECT at, sum(refusals) AS count FROM usage
        WHERE source = ${SOURCES.own} AND at >= ${first} GROUP BY at`.execute(db);
      return lastDayOf(held.rows, refused.rows, now);
    };
    const at = clock.monotonic();
    if (!this.#lastDay || at - this.#lastDay.at > FRESH_MS) this.#lastDay = { at, reading: database.query(read) };
    return this.#lastDay.reading;
  }

  /** It is up to the moment for these hosts, and up to a minute behind for the others. */
  async report(query: UsageQuery, hosts: readonly HostView[]): Promise<UsageReport> {
    await this.uses.feed.catchUp(hosts);
    const now = this.uses.clock.now();
    const [from, { by = "user" }, quarter] = [periodStart(query, now), query, startOf(QUARTER_MS)];
    const [key, order] = by === "day" ? [quarter, sql`1`] : [sql.ref(by), sql`"heldMs" DESC, 1`];
    const counted = await this.uses.database.query(async (db): Promise<Counted> => {
      const all = async (select: RawBuilder<Record<string, unknown>>): Promise<Record<string, unknown>[]> =>
        (await select.execute(db)).rows;
      const [since] = await all(sql`SELECT value FROM facts WHERE name = ${FULL_TIMES_SINCE}`);
      return {
        sums: await all(sql`SELECT ${key} AS key, ${SUMS} FROM usage WHERE at >= ${from} GROUP BY 1 ORDER BY ${order}`),
        fullByPlatform: await all(
          sql`SELECT platform, sum(ms) AS ms FROM full_times WHERE at >= ${from} GROUP BY 1 ORDER BY 2 DESC, 1`,
        ),
        fullByQuarter: await all(sql`SELECT ${quarter} AS quarter, sum(ms) AS ms FROM full_times
          WHERE at >= ${from} AND platform = ${ANY_PLATFORM} GROUP BY 1 ORDER BY 1`),
        whileFull: await all(sql`SELECT ${SUMS} FROM full_times JOIN usage USING (at, platform) WHERE at >= ${from}`),
        fullTimesSince: since && Number(since.value),
      };
    });
    return usageReportOf(counted, query, now);
  }

  prune(): Promise<void> {
    return this.uses.database.transaction((transaction) => this.#prune(transaction));
  }

  async #prune(transaction: Transaction): Promise<void> {
    const [{ db }, now] = [transaction, this.uses.clock.now()];
    await transaction.lock(USAGE_LOCK);
    for (const { afterMs, widthMs } of AGEING) {
      // Whole widths only, so that no row holds time from later on.
      const isNarrow = sql<boolean>`at < ${Math.floor((now - afterMs) / widthMs) * widthMs} AND at <> ${startOf(widthMs)}`;
      await sql`INSERT INTO usage SELECT source, ${startOf(widthMs)}, "user", platform, shape, ${SUMS} FROM usage
        WHERE ${isNarrow} GROUP BY 1, 2, 3, 4, 5 ${ADDING}`.execute(db);
      await sql`INSERT INTO full_times SELECT ${startOf(widthMs)}, platform, sum(ms) FROM full_times WHERE ${isNarrow}
        GROUP BY 1, 2 ON CONFLICT (at, platform) DO UPDATE SET ms = full_times.ms + excluded.ms`.execute(db);
      for (const table of ["usage", "full_times"] as const) await db.deleteFrom(table).where(isNarrow).execute();
    }
    for (const table of ["usage", "full_times"] as const)
      await db
        .deleteFrom(table)
        .where("at", "<", now - KEEP_USAGE_MS)
        .execute();
    await trimToShares(db, { table: "usage", owner: "user", age: "at" }, MAX_ROWS);
  }
}
