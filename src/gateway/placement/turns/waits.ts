import { sql } from "kysely";
import type { RefusedOutcome } from "../../../contract/api.ts";
import type { KeyedAttempt } from "../../../contract/attempt-keys.ts";
import { firstSentence } from "../../../contract/text.ts";
import { LAPSE_MS, MAX_TIMES_PASSED, MAX_WAITS_PER_USER, waitView, withTurn } from "../../../contract/turns.ts";
import type { Account } from "../../../contract/usage-sums.ts";
import type { Clock } from "../../../system/async/clock.ts";
import type { NewId } from "../../../system/ids.ts";
import { Part } from "../../../system/part.ts";
import type { Events } from "../../history/events.ts";
import type { Usage } from "../../history/usage.ts";
import type { Queries, Transaction } from "../../store/database.ts";
import type { WaitRow } from "../../store/tables.ts";
import type { Asked } from "../asked.ts";
import type { Barred } from "../choice/paper.ts";
import { type LatestTry, type Line, WAIT_COLUMNS, type WaitRecord, waitFrom } from "./line.ts";

/** Whoever writes to `waits` holds it. It comes after a user's lock, and before that of the events. */
export const WAITS_LOCK = "waits";

type Uses = { line: Line; events: Events; usage: Pick<Usage, "noteWait">; clock: Clock; newId: NewId };

export type RefusedTry = { outcome: RefusedOutcome; account: Account; attempt?: KeyedAttempt; barred?: Barred };

/** Every change to a wait. Each runs inside the caller's transaction. */
export class Waits extends Part<Uses> {
  async find(db: Queries, userId: string, by: "id" | "lane", value: string): Promise<WaitRecord | undefined> {
    const row = await db
      .selectFrom("waits")
      .select(WAIT_COLUMNS)
      .where("userId", "=", userId)
      .where(by, "=", value)
      .executeTakeFirst();
    return row && waitFrom(row);
  }

  /** The answer to a wait's latest try, if that try had this key. */
  answerTo(db: Queries, userId: string, key: string): Promise<Pick<WaitRow, "fingerprint" | "refusal"> | undefined> {
    return db
      .selectFrom("waits")
      .select(["fingerprint", "refusal"])
      .where("userId", "=", userId)
      .where("key", "=", key)
      .executeTakeFirst();
  }

  /** A ticket counts only for its own user and lane. Without one, a request joins a wait that is still asking in its lane. */
  async of(db: Queries, { principal: { userId }, terms: { turn, lane } }: Asked): Promise<WaitRecord | undefined> {
    if (!turn) return undefined;
    const ticketed = turn === true ? undefined : await this.find(db, userId, "id", turn);
    if (ticketed && ticketed.lane === (lane ?? ticketed.lane)) return ticketed;
    const inLane = lane === undefined ? undefined : await this.find(db, userId, "lane", lane);
    return inLane?.isLapsed ? undefined : inLane;
  }

  /**
   * Stores the answer to a try in place of the one before, and returns it with its turn. Without `known` it begins a
   * wait, unless the user has too many.
   */
  async noteRefusal(
    transaction: Transaction,
    asked: Asked,
    known: WaitRecord | undefined,
    { outcome, account, attempt, barred }: RefusedTry,
  ): Promise<{ outcome: RefusedOutcome; wait: WaitRecord } | undefined> {
    const { line, events, clock } = this.uses;
    const [{ db }, { principal, terms, shapes, lane }, now] = [transaction, asked, clock.now()];
    await transaction.lock(WAITS_LOCK);
    const before = known ? await this.find(db, principal.userId, "id", known.id) : undefined;
    const place = before ?? (await this.#begin(transaction, principal.userId, lane));
    if (!place) return undefined;
    const latestTry: LatestTry = {
      shapes,
      label: terms.label,
      on: terms.on,
      createdAt: before?.createdAt ?? now,
      askedAt: now,
      refusal: { reason: outcome.reason, message: firstSentence(outcome.message) },
      barred,
    };
    const { id, arrival, rank, timesPassed, calledAtAsk } = place;
    const columns = {
      id,
      userId: principal.userId,
      lane,
      arrival,
      rank,
      timesPassed,
      calledAtAsk,
      isLapsed: 0,
      asks: place.asks + 1,
    };
    const wait = { ...columns, ...latestTry, ownerUserId: principal.userId, isPlaced: false };
    const ahead = (await line.read(db)).aheadOf({ ...wait, wait }).length;
    const answer = withTurn(outcome, { ticket: id, ahead });
    const row = {
      ...columns,
      latestTry: JSON.stringify(latestTry),
      key: attempt?.key ?? null,
      fingerprint: attempt?.fingerprint ?? null,
      refusal: JSON.stringify(answer),
    };
    await db
      .insertInto("waits")
      .values(row)
      .onConflict((conflict) => conflict.column("id").doUpdateSet(row))
      .execute();
    if (before) await this.#countTime(transaction, before, account);
    if (before?.isLapsed) await events.announce(transaction, { type: "turn.resumed", wait: waitView(wait) });
    if (!before || before.isLapsed) await transaction.notify("waits");
    return { outcome: answer, wait };
  }

  /** Spends the ticket. Its user has had a turn, so that user's younger waits go behind everybody who is waiting now. */
  async serve(transaction: Transaction, { id, userId }: WaitRecord, account: Account): Promise<void> {
    const { db } = transaction;
    await transaction.lock(WAITS_LOCK);
    const wait = await this.find(db, userId, "id", id);
    if (!wait) return;
    const ahead = (await this.uses.line.read(db)).aheadOf({ ...wait, wait });
    const passed = ahead.filter(({ timesPassed }) => timesPassed < MAX_TIMES_PASSED).map((one) => one.id);
    if (passed.length > 0)
      await db.updateTable("waits").set({ timesPassed: sql`"timesPassed" + 1` }).where("id", "in", passed).execute();
    const rank = await this.#nextNumber(db);
    await db
      .updateTable("waits")
      .set({ rank })
      .where("userId", "=", userId)
      .where("arrival", ">", wait.arrival)
      .execute();
    await db.deleteFrom("waits").where("id", "=", id).execute();
    await this.#countTime(transaction, wait, account);
  }

  /** Ends a wait that was not served. */
  async finish(transaction: Transaction, wait: WaitRecord): Promise<void> {
    await transaction.lock(WAITS_LOCK);
    const gone = await transaction.db
      .deleteFrom("waits")
      .where("id", "=", wait.id)
      .returning("isLapsed")
      .executeTakeFirst();
    if (gone?.isLapsed === 0) await this.uses.events.announce(transaction, { type: "turn.left", wait: waitView(wait) });
  }

  /** A wait that has lapsed holds up nobody, and gets its place back when it asks again. It may have just done so. */
  async lapse(transaction: Transaction, wait: WaitRecord): Promise<void> {
    await transaction.lock(WAITS_LOCK);
    const { numUpdatedRows } = await transaction.db
      .updateTable("waits")
      .set({ isLapsed: 1 })
      .where("id", "=", wait.id)
      .where("asks", "=", wait.asks)
      .where("isLapsed", "=", 0)
      .executeTakeFirst();
    if (numUpdatedRows > 0) await this.uses.events.announce(transaction, { type: "turn.left", wait: waitView(wait) });
  }

  /** A lane has one wait at most, and a wait that has lapsed gives way to a new one. */
  async #begin(
    transaction: Transaction,
    userId: string,
    lane: string,
  ): Promise<Pick<WaitRecord, "id" | "arrival" | "rank" | "timesPassed" | "asks" | "calledAtAsk"> | undefined> {
    const { db } = transaction;
    const inLane = await this.find(db, userId, "lane", lane);
    if (inLane && !inLane.isLapsed) return inLane;
    await db.deleteFrom("waits").where("userId", "=", userId).where("lane", "=", lane).execute();
    const own = await db
      .selectFrom("waits")
      .select(["id", "isLapsed"])
      .where("userId", "=", userId)
      .orderBy("arrival")
      .execute();
    if (own.length >= MAX_WAITS_PER_USER) {
      const givesWay = own.find(({ isLapsed }) => isLapsed);
      if (!givesWay) return undefined;
      await db.deleteFrom("waits").where("id", "=", givesWay.id).execute();
    }
    const last = await this.#nextNumber(db);
    return { id: this.uses.newId("turn"), arrival: last, rank: last, timesPassed: 0, asks: 0, calledAtAsk: 0 };
  }

  async #nextNumber(db: Queries): Promise<number> {
    const last = await db.selectFrom("waits").select("rank").orderBy("rank", "desc").limit(1).executeTakeFirst();
    return (last?.rank ?? 0) + 1;
  }

  /** The try before may have been timed by another replica's clock, so the span is kept to what it can have been. */
  async #countTime(transaction: Transaction, wait: WaitRecord, account: Account): Promise<void> {
    const until = this.uses.clock.now();
    const from = Math.min(until, Math.max(wait.askedAt, until - LAPSE_MS));
    if (!wait.isLapsed)
      await this.uses.usage.noteWait(transaction, account, { from, until }, Math.min(from, wait.createdAt));
  }
}
