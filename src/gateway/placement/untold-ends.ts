import type { Problem } from "../../contract/errors.ts";
import { problemSchema } from "../../contract/parse.ts";
import type { Clock } from "../../system/async/clock.ts";
import { readStored } from "../../system/db/stored-json.ts";
import { Part } from "../../system/part.ts";
import type { Fleet } from "../hosts/fleet.ts";
import type { GatewayDatabase, Queries } from "../store/database.ts";
import type { UntoldEndRow } from "../store/tables.ts";

const ASK_MS = 2000;

/** A lane's next request hears once why its last lease was taken from it, whichever host the lane goes to next. */
export class UntoldEnds extends Part<{ database: GatewayDatabase; fleet: Fleet; clock: Clock }> {
  async keep(db: Queries, where: Omit<UntoldEndRow, "problem" | "createdAt">, problem: Problem): Promise<void> {
    const { userId, lane, hostId, number } = where;
    const row = { userId, lane, hostId, number, problem: JSON.stringify(problem), createdAt: this.uses.clock.now() };
    await db
      .insertInto("untold_ends")
      .values(row)
      .onConflict((conflict) => conflict.columns(["userId", "lane"]).doUpdateSet(row))
      .execute();
  }

  in(db: Queries, userId: string, lanes: string[]): Promise<UntoldEndRow[]> {
    return db
      .selectFrom("untold_ends")
      .selectAll()
      .where("userId", "=", userId)
      .where("lane", "in", lanes)
      .orderBy("lane")
      .execute();
  }

  /** By lane, what the user is to be told now. */
  async take(rows: UntoldEndRow[]): Promise<Map<string, Problem>> {
    const told = await Promise.all(rows.map(async (row) => ({ lane: row.lane, problem: await this.#takeOne(row) })));
    return new Map(told.flatMap(({ lane, problem }) => (problem ? [[lane, problem]] : [])));
  }

  /** For an end that the user has just heard of in another way. */
  async forget(userId: string, lane: string, { reason }: Problem): Promise<void> {
    const rows = await this.uses.database.query((db) => this.in(db, userId, [lane]));
    await this.take(rows.filter(({ problem }) => readStored(problemSchema, problem)?.reason === reason));
  }

  async #takeOne({ userId, lane, hostId, number, problem }: UntoldEndRow): Promise<Problem | undefined> {
    const { database, fleet } = this.uses;
    const { numDeletedRows } = await database.query((db) =>
      db.deleteFrom("untold_ends").where("userId", "=", userId).where("lane", "=", lane).executeTakeFirst(),
    );
    if (numDeletedRows === 0n) return undefined;
    const ofHost = await fleet
      .get(hostId ?? "")
      ?.link?.call("vacate", { userId, lane, placement: number, takesUntold: true }, { timeoutMs: ASK_MS })
      .catch(() => undefined);
    return ofHost ? ofHost.untold : readStored(problemSchema, problem);
  }
}
