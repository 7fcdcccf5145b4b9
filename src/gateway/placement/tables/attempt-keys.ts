/** The table that keeps an attempt key on one host, or keeps the refusal that it got. */

import { type RefusedOutcome, refusedOutcomeSchema } from "../../../contract/api.ts";
import { rejection } from "../../../contract/refusals.ts";
import { readStored } from "../../../system/db/stored-json.ts";
import type { Queries } from "../../store/database.ts";
import type { AttemptKeyRow } from "../../store/tables.ts";
import type { Spot } from "./placements.ts";

export function findKey(db: Queries, userId: string, key: string): Promise<AttemptKeyRow | undefined> {
  return db
    .selectFrom("attempt_keys")
    .selectAll()
    .where("userId", "=", userId)
    .where("key", "=", key)
    .executeTakeFirst();
}

export async function putKey(db: Queries, row: AttemptKeyRow): Promise<void> {
  await db
    .insertInto("attempt_keys")
    .values(row)
    .onConflict((conflict) => conflict.columns(["userId", "key"]).doUpdateSet(row))
    .execute();
}

export async function forgetKey(db: Queries, userId: string, key: string): Promise<void> {
  await db.deleteFrom("attempt_keys").where("userId", "=", userId).where("key", "=", key).execute();
}

/** For a placement that can never have had a lease. */
export async function forgetKeysAt(db: Queries, userId: string, { hostId, number }: Spot): Promise<void> {
  await db
    .deleteFrom("attempt_keys")
    .where("userId", "=", userId)
    .where("hostId", "=", hostId)
    .where("number", "=", number)
    .execute();
}

export function storedRefusal(key: string, json: string): RefusedOutcome {
  const message = `The attempt key ${key} was used before, but the gateway cannot read its stored answer.`;
  return (
    readStored(refusedOutcomeSchema, json) ??
    rejection({ reason: "key_unreadable", message, hint: "Ask again with a new key." })
  );
}
