import * as z from "zod";
import { clip, SimhostError } from "./errors.ts";

export function describeIssues(issues: readonly { path: readonly PropertyKey[]; message: string }[]): string {
  return issues
    .slice(0, 3)
    .map(
      ({ path, message }) => (path.length > 0 ? `${clip(path.map(String).join("."), 100)}: ` : "") + clip(message, 200),
    )
    .join("; ");
}

/** Counts a list before its items are looked at. `z.array().max()` would first validate every one of them. */
export function listOfAtMost(count: number): z.ZodType<unknown[], unknown> {
  return z.custom<unknown[]>(
    (value) => Array.isArray(value) && value.length <= count,
    `must be a list of at most ${count} items`,
  );
}

/** Parses a caller's input, or throws `invalid_request` naming the field. */
export function parseInput<T>(schema: z.ZodType<T>, value: unknown, what: string): T {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  throw new SimhostError("invalid_request", `Invalid ${what}: ${describeIssues(result.error.issues)}.`);
}

/** Undefined for text that is not JSON. The parser's own message would quote the text, secrets included. */
export function tryParseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** A caller's value as text. A list or an object has none, and `String` throws for one with a key `toString`. */
export function textOf(value: unknown): string {
  return typeof value === "object" && value !== null ? "" : String(value);
}

/** One line of a user's own text. Control characters could rewrite a colleague's terminal. */
export function lineOfText(maxLength: number): z.ZodString {
  return z
    .string()
    .trim()
    .min(1, "must not be empty")
    .max(maxLength, `must be at most ${maxLength} characters`)
    .refine((text) => !/\p{Cc}/u.test(text), "must not contain control characters");
}

export const problemSchema = z.object({ reason: z.string(), message: z.string(), hint: z.string().optional() });
