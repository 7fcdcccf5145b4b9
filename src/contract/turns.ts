/** The rules of the line, which a host's daemon and a gateway both keep. */

import { type RefusedOutcome, TURN_KEEP_ALIVE_MS, type Wait } from "./api.ts";
import type { Problem } from "./errors.ts";
import { publicShape, type ShapeRequest } from "./shape.ts";
import { firstSentence, isoTime } from "./text.ts";

export const ATTENDANCE_MS = 250;
/** It leaves time to notice the silence and to call the next wait, within the promised 10 seconds. */
export const LAPSE_MS = 2 * TURN_KEEP_ALIVE_MS - 3 * ATTENDANCE_MS;
/** An agent may think for minutes between two calls. */
export const KEEP_TICKET_MS = 10 * 60_000;
export const CALLED_AT_ONCE = 3;
export const MAX_WAITS_PER_USER = 1000;
/** A wait that this many have passed is passed by no more. One more may be on its way already, which makes three. */
export const MAX_TIMES_PASSED = 2;
/** A client that follows no events is told to ask sooner the nearer it is to the front. */
const RETRY_MS_PER_PLACE = 1000;

type Party = { ownerUserId: string; inSeat?: { name: string } };
type Ranked = Party & { arrival: number; rank: number };
type Refused = { refusal: { reason: string; message?: string } };

/** `index` counts from 0, and the lanes from 1. */
export function memberLaneOf(lane: string, index: number): string {
  return `${lane}#${index + 1}`;
}

/** A boot that timed out is worth another try, but it is a failure and not a queue. */
export function isWorthATurn({ reason, retryAfterMs }: { reason: string; retryAfterMs?: number }): boolean {
  return retryAfterMs !== undefined && reason !== "provisioning_failed";
}

/** Each seat counts as a user of its own. */
export function partyOf({ ownerUserId, inSeat }: Party): string {
  return `${ownerUserId}/${inSeat?.name ?? ""}`;
}

/** Every user's oldest wait comes before anybody's second. */
export function inOrder<T extends Ranked>(places: readonly T[]): T[] {
  const byAge = places.toSorted((a, b) => a.arrival - b.arrival);
  return [...Map.groupBy(byAge, partyOf).values()]
    .flatMap((own) => own.map((place, round) => ({ place, round })))
    .sort((a, b) => a.round - b.round || a.place.rank - b.place.rank || a.place.arrival - b.place.arrival)
    .map(({ place }) => place);
}

/** Of one user's waits, the oldest that fit in `allowance` leases. Nothing younger slips past one that does not. */
export function withinAllowance<T extends { arrival: number; shapes: unknown[] }>(
  own: readonly T[],
  allowance: number,
): T[] {
  let left = allowance;
  return own
    .toSorted((a, b) => a.arrival - b.arrival)
    .filter(({ shapes }) => {
      left -= shapes.length;
      return left >= 0;
    });
}

/** A wait that the machine's load keeps out would not get in if the others stood still. */
export function isOverdue({ timesPassed, refusal }: Refused & { timesPassed: number }): boolean {
  return timesPassed >= MAX_TIMES_PASSED && refusal.reason !== "pressure";
}

export function withTurn(refused: RefusedOutcome, turn: { ticket: string; ahead: number }): RefusedOutcome {
  const pacedMs =
    refused.reason === "simulator_capacity" ? RETRY_MS_PER_PLACE * (turn.ahead + 1) : refused.retryAfterMs;
  return { ...refused, retryAfterMs: Math.min(TURN_KEEP_ALIVE_MS, pacedMs ?? TURN_KEEP_ALIVE_MS), turn };
}

/** How `cancel` ends a lane that was only waiting. */
export function leftTheLine(lane: string): Problem {
  return { reason: "cancelled", message: `Lane ${lane} has given up its place in the line.` };
}

export function waitView(
  wait: Party & Refused & { lane: string; label?: string; shapes: ShapeRequest[]; createdAt: number },
): Wait {
  const { ownerUserId, inSeat, lane, label, shapes, createdAt, refusal } = wait;
  return {
    ownerUserId,
    seat: inSeat && { name: inSeat.name },
    lane,
    label,
    shapes: shapes.map(publicShape),
    since: isoTime(createdAt),
    reason: refusal.reason,
    cause: firstSentence(refusal.message) ?? "",
  };
}
