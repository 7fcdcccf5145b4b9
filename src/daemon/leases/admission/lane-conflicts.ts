/** Why a request cannot have what its lane already holds. */

import type { Refusal } from "../../../contract/refusals.ts";
import { RETRY_AFTER_MS } from "../../../contract/refusals.ts";
import { describeShape, type ShapeRequest, satisfies, shapeFingerprint } from "../../../contract/shape.ts";
import { shellQuote } from "../../../contract/text.ts";
import { describePreferences } from "../../../contract/web-preferences.ts";
import type { LeaseRecord } from "../../state/records.ts";
import type { LeaseKind } from "../kind.ts";

function fitsLease(lease: LeaseRecord, shape: ShapeRequest): boolean {
  if (shapeFingerprint(lease.request) === shapeFingerprint(shape)) return true;
  return lease.shape !== undefined && satisfies(lease.shape, shape);
}

function laneConflict(existing: LeaseRecord, shape: ShapeRequest): Refusal {
  return {
    reason: "lane_conflict",
    message: `Lane ${existing.lane} holds ${describeShape(existing.shape ?? existing.request)}, not ${describeShape(shape)}.`,
    hint: `Use another lane or session name, or release lease ${existing.id} first.`,
  };
}

function otherPreferences({ id, lane, web }: LeaseRecord): Refusal {
  return {
    reason: "lane_conflict",
    message: `Lane ${lane} holds a browser with other preferences: ${describePreferences(web)}.`,
    hint: `Use another lane, or release lease ${id} first.`,
  };
}

function tetherTaken({ lane }: LeaseRecord, { hints }: LeaseKind): Refusal {
  return {
    reason: "lane_conflict",
    message: `Lane ${lane} is in use by another \`simhost run\`.`,
    hint: hints.laneInUse,
    retryAfterMs: RETRY_AFTER_MS,
  };
}

function conflictWith(existing: LeaseRecord, asked: LeaseRecord, kind: LeaseKind): Refusal | undefined {
  if (!fitsLease(existing, asked.request)) return laneConflict(existing, asked.request);
  if (asked.web && describePreferences(asked.web) !== describePreferences(existing.web))
    return otherPreferences(existing);
  const isSameSeat = existing.seat?.id === asked.seat?.id;
  // The lease of a run that was killed may outlive its seat.
  if (existing.tethered && (asked.tethered || !isSameSeat)) return tetherTaken(existing, kind);
  return isSameSeat ? undefined : laneConflict(existing, asked.request);
}

/** `held` is all that the request's lanes hold, and `asked` has a lease for each device that it wants. */
export function conflictIn(held: LeaseRecord[], asked: LeaseRecord[], kind: LeaseKind): Refusal | undefined {
  const [[first], [wanted]] = [held, asked];
  if (!first || !wanted) return undefined;
  const isWhole = !wanted.group || first.group?.leaseIds.join() === held.map(({ id }) => id).join();
  if (isWhole && held.length === asked.length && held.every(({ lane }, index) => lane === asked[index]?.lane))
    return held.map((lease, index) => conflictWith(lease, asked[index] ?? wanted, kind)).find(Boolean);
  if (first.tethered && wanted.tethered) return tetherTaken(first, kind);
  const lane = first.group?.lane ?? first.lane;
  return {
    reason: "lane_conflict",
    message: `Lane ${lane} holds ${held.map(({ shape, request }) => describeShape(shape ?? request)).join(", ")}, which is not what you asked for.`,
    hint: `Use another lane, or run \`simhost cancel --lane ${shellQuote(lane)}\` first.`,
  };
}
