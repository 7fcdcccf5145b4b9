import * as z from "zod";
import type { Wait } from "../../../contract/api.ts";
import { type LimitSettings, Limits } from "../../../contract/limits.ts";
import { storedShapeRequestSchema } from "../../../contract/shape.ts";
import { inOrder, isOverdue, waitView, withinAllowance } from "../../../contract/turns.ts";
import { readStored } from "../../../system/db/stored-json.ts";
import { Part } from "../../../system/part.ts";
import type { Queries } from "../../store/database.ts";
import type { WaitRow } from "../../store/tables.ts";
import type { Paper } from "../choice/paper.ts";
import type { Survey } from "../choice/survey.ts";
import { weightsOf } from "../tables/placements.ts";

/** Those behind so many others hold up nobody, since those others do. */
const LONGEST_LINE = 2000;
const NEWEST = Number.MAX_SAFE_INTEGER;

const latestTrySchema = z.object({
  shapes: z.array(storedShapeRequestSchema),
  label: z.string().optional(),
  on: z.string().optional(),
  createdAt: z.number(),
  askedAt: z.number(),
  refusal: z.object({ reason: z.string(), message: z.string().optional() }),
  barred: z.record(z.string(), z.number()).optional(),
});
export type LatestTry = z.infer<typeof latestTrySchema>;

export const WAIT_COLUMNS = [
  "id",
  "userId",
  "lane",
  "arrival",
  "rank",
  "timesPassed",
  "isLapsed",
  "asks",
  "calledAtAsk",
  "latestTry",
] as const;
type Columns = Pick<WaitRow, (typeof WAIT_COLUMNS)[number]>;

export type WaitRecord = Omit<Columns, "latestTry"> & LatestTry & { ownerUserId: string; isPlaced: boolean };

/** A wait, or a request that would become one. */
type Place = { ownerUserId: string; lane: string; wait?: WaitRecord };

/** A wait that cannot be read only loses its place. */
export function waitFrom({
  latestTry,
  placedLane,
  ...row
}: Columns & { placedLane?: string | null }): WaitRecord | undefined {
  const stored = readStored(latestTrySchema, latestTry);
  return stored && { ...row, ...stored, ownerUserId: row.userId, isPlaced: Boolean(placedLane) };
}

/** The fleet's waits at one moment. */
export class Standings {
  /** All that have not lapsed. */
  readonly asking: WaitRecord[];
  /** The waits that would take a slot now, the first to be served first. */
  readonly line: WaitRecord[];
  readonly #able: WaitRecord[];

  constructor(asking: WaitRecord[], allowanceOf: (userId: string) => number) {
    this.asking = asking;
    this.#able = asking.filter(({ isPlaced, refusal }) => !isPlaced && refusal.reason !== "inventory_unavailable");
    const byUser = [...Map.groupBy(this.#able, ({ userId }) => userId)];
    this.line = inOrder(byUser.flatMap(([userId, own]) => withinAllowance(own, allowanceOf(userId))));
  }

  /** The line, and then the waits that something other than a slot holds up. */
  view(): Wait[] {
    return [...new Set([...this.line, ...this.asking])].map(waitView);
  }

  /** A request that takes no turn is the newest of all. */
  aheadOf({ ownerUserId, lane, wait }: Place, takesTurns = true): WaitRecord[] {
    const others = this.line.filter((other) => other.userId !== ownerUserId || other.lane !== lane);
    if (!takesTurns) return others;
    const own = { ownerUserId, arrival: wait?.arrival ?? NEWEST, rank: wait?.rank ?? NEWEST };
    const order = inOrder([...others, own]);
    return order.slice(0, order.indexOf(own)) as WaitRecord[];
  }

  /** How many leases the user's older waits are for. */
  owedBefore({ ownerUserId, lane, wait }: Place): number {
    const older = this.#able.filter(
      (other) => other.userId === ownerUserId && other.arrival < (wait?.arrival ?? NEWEST) && other.lane !== lane,
    );
    return older.reduce((sum, { shapes }) => sum + shapes.length, 0);
  }
}

/** Reads the line, which all replicas keep in the database. */
export class Line extends Part<{ survey: Survey; settings: () => LimitSettings }> {
  async read(db: Queries): Promise<Standings> {
    const rows = await db
      .selectFrom("waits")
      .leftJoin("placements", (join) =>
        join.onRef("placements.userId", "=", "waits.userId").onRef("placements.lane", "=", "waits.lane"),
      )
      .select([...WAIT_COLUMNS.map((column) => `waits.${column}` as const), "placements.lane as placedLane"])
      .where("isLapsed", "=", 0)
      .orderBy("arrival")
      .limit(LONGEST_LINE)
      .execute();
    const held = rows.length > 0 ? await weightsOf(db, [...new Set(rows.map(({ userId }) => userId))]) : undefined;
    return new Standings(
      rows.flatMap((row) => waitFrom(row) ?? []),
      (ownerUserId) => new Limits(this.uses.settings(), { ownerUserId }).maxLeases - (held?.get(ownerUserId) ?? 0),
    );
  }

  /** Gives the waits their slots on paper, in their order, and returns those that fit. */
  serve(waits: WaitRecord[], paper: Paper, mayBeOverdue: boolean): WaitRecord[] {
    const fits = new Map<string, ReturnType<Survey["fit"]>>();
    return waits.filter((wait) => {
      const key = JSON.stringify([wait.shapes, wait.on]);
      const fit = fits.get(key) ?? this.uses.survey.fit(wait);
      fits.set(key, fit);
      if ("refusal" in fit || fit.isTooLarge) return false;
      return paper.serve({ ...fit, barred: wait.barred, isOverdue: mayBeOverdue && isOverdue(wait) });
    });
  }
}
