/** A stored value may come from a newer release. Its unknown fields are ignored when read, and kept when rewritten. */
import type * as z from "zod";
import { isRecord, tryParseJson } from "../../contract/parse.ts";

/** Undefined if the value cannot be read. */
export function readStored<T>(schema: z.ZodType<T>, json: unknown): T | undefined {
  return schema.safeParse(tryParseJson(String(json))).data;
}

function keepsEveryField(next: unknown, stored: unknown): boolean {
  if (!isRecord(next) || !isRecord(stored)) return true;
  for (const name in stored) if (!(name in next && keepsEveryField(next[name], stored[name]))) return false;
  return true;
}

/** `known` is `stored` as a schema has read it, so the fields that it lacks are the unknown ones. Lists are replaced whole. */
function withUnknownFields(next: unknown, stored: unknown, known: unknown): unknown {
  if (!isRecord(next) || !isRecord(stored) || !isRecord(known)) return next;
  const merged = { ...next };
  for (const [name, value] of Object.entries(stored)) {
    if (name in next) merged[name] = withUnknownFields(next[name], value, known[name]);
    else if (!(name in known)) merged[name] = value;
  }
  return merged;
}

/** The text to store for `next`, in place of `earlierJson` if there is an earlier value. */
export function rewriteStored<T>(schema: z.ZodType<T>, next: T, earlierJson: unknown): string {
  if (earlierJson === undefined) return JSON.stringify(next);
  const stored = tryParseJson(String(earlierJson));
  // Only for a field that would be lost must the schema say whether it is known.
  if (keepsEveryField(next, stored)) return JSON.stringify(next);
  return JSON.stringify(withUnknownFields(next, stored, schema.safeParse(stored).data));
}
