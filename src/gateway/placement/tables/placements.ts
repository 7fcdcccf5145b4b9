/** The table that keeps a lane on one host. A row goes only on proof that its number has no lease and can make none. */

import { sql } from "kysely";
import type { Queries } from "../../store/database.ts";
import type { PlacementRow } from "../../store/tables.ts";

export type Spot = Pick<PlacementRow, "hostId" | "number">;
export type PlacedLane = Spot & Pick<PlacementRow, "userId" | "lane">;

export function isSameSpot(a: { hostId: string | null; number: number }, b: Spot | undefined): boolean {
  return a.hostId === b?.hostId && a.number === b.number;
}

/** In the order of `lanes`. */
export async function placementsIn(db: Queries, userId: string, lanes: string[]): Promise<PlacementRow[]> {
  const rows = await db
    .selectFrom("placements")
    .selectAll()
    .where("userId", "=", userId)
    .where("lane", "in", lanes)
    .execute();
  return rows.sort((a, b) => lanes.indexOf(a.lane) - lanes.indexOf(b.lane));
}

export function placementsOf(db: Queries, userId: string): Promise<PlacementRow[]> {
  return db.selectFrom("placements").selectAll().where("userId", "=", userId).execute();
}

/** By user, how many leases they may have at this moment. */
export async function weightsOf(db: Queries, userIds: string[]): Promise<Map<string, number>> {
  const rows = await db
    .selectFrom("placements")
    .select(["userId", sql<number>`sum(weight)`.as("weight")])
    .where("userId", "in", userIds)
    .groupBy("userId")
    .execute();
  return new Map(rows.map(({ userId, weight }) => [userId, Number(weight)]));
}

/**
 * Undefined if the host has been drained or removed. A placement also counts as hearing from the host, so the time
 * after which it may be given up begins no earlier than this.
 */
export async function nextNumber(db: Queries, hostId: string): Promise<number | undefined> {
  const host = await db
    .updateTable("hosts")
    .set({ lastPlacement: sql`"lastPlacement" + 1`, heard: sql`heard + 1` })
    .where("id", "=", hostId)
    .where("state", "=", "joined")
    .where("isDraining", "=", 0)
    .returning("lastPlacement")
    .executeTakeFirst();
  return host?.lastPlacement;
}

/** Lets one more request make a lease under the number. False if the host has been drained or removed. */
export async function share(db: Queries, { hostId, number, isShared }: PlacementRow): Promise<boolean> {
  const host = await db.selectFrom("hosts").select(["state", "isDraining"]).where("id", "=", hostId).executeTakeFirst();
  if (host?.state !== "joined" || host.isDraining) return false;
  if (!isShared)
    await db
      .updateTable("placements")
      .set({ isShared: 1 })
      .where("hostId", "=", hostId)
      .where("number", "=", number)
      .execute();
  return true;
}

/** Commit it before the host hears of the longer limit. */
export async function raiseTtl(
  db: Queries,
  { userId, lane }: Pick<PlacedLane, "userId" | "lane">,
  ttlMs: number,
): Promise<void> {
  await db
    .updateTable("placements")
    .set({ ttlMs })
    .where("userId", "=", userId)
    .where((where) => where.or([where("lane", "=", lane), where("askedLane", "=", lane)]))
    .where("ttlMs", "<", ttlMs)
    .execute();
}

/** For a lane that its host has called vacant under this very number. A group's own lane speaks for its members. */
export async function dropVacated(db: Queries, { userId, lane, hostId, number }: PlacedLane): Promise<boolean> {
  const { numDeletedRows } = await db
    .deleteFrom("placements")
    .where("hostId", "=", hostId)
    .where("number", "=", number)
    .where("userId", "=", userId)
    .where((where) => where.or([where("lane", "=", lane), where("askedLane", "=", lane)]))
    .executeTakeFirst();
  return numDeletedRows > 0;
}

/** For a number that its request never sent. False if another request has been given it too, and may have. */
export async function dropUnsent(db: Queries, { hostId, number }: Spot): Promise<boolean> {
  const { numDeletedRows } = await db
    .deleteFrom("placements")
    .where("hostId", "=", hostId)
    .where("number", "=", number)
    .where("isShared", "=", 0)
    .executeTakeFirst();
  return numDeletedRows > 0;
}
