/** What makes two requests the same request, on a host and on a gateway. */

import type { AcquireRequest, Rejected } from "./api.ts";
import { rejection } from "./refusals.ts";
import { type ShapeRequest, shapeFingerprint } from "./shape.ts";
import { describePreferences, type KnownPreferences } from "./web-preferences.ts";

/** A user's key, and a digest of the request that came with it. */
export type KeyedAttempt = { key: string; fingerprint: string };

type Terms = Pick<AcquireRequest, "attemptKey" | "lane" | "label" | "ttlMs" | "tethered"> & {
  shape: ShapeRequest;
  /** Set for a group. */
  shapes?: ShapeRequest[];
  web?: KnownPreferences;
};

export function attemptOf({
  attemptKey: key,
  shape,
  shapes,
  lane,
  label,
  ttlMs,
  tethered,
  web,
}: Terms): KeyedAttempt | undefined {
  if (key === undefined) return undefined;
  const terms = [
    shapes?.map(shapeFingerprint) ?? shapeFingerprint(shape),
    lane ?? key,
    label,
    ttlMs,
    tethered ?? false,
  ];
  return { key, fingerprint: JSON.stringify(web ? [...terms, describePreferences(web)] : terms) };
}

export function keyConflict({ key }: KeyedAttempt): Rejected {
  const message = `The attempt key ${key} was used for a different request.`;
  return rejection({ reason: "key_conflict", message, hint: "Repeat that request exactly, or use a new key." });
}
