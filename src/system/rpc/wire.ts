/** Local RPC is one JSON value a line on a Unix socket: a hello, its answer, then any number of calls at once. */

import * as z from "zod";
import { SimhostError } from "../../contract/errors.ts";
import { problemSchema } from "../../contract/parse.ts";
import { formatBytes } from "../../contract/text.ts";

export const MAX_MESSAGE_LENGTH = 16 * 2 ** 20;

/** The reader would end the connection, which all users share, at a longer line. So such a message is never sent. */
export function lineOf(message: object, kind: "request" | "reply"): string {
  const line = JSON.stringify(message);
  if (line.length <= MAX_MESSAGE_LENGTH) return `${line}\n`;
  const tooLarge = `The ${kind} is larger than the ${formatBytes(MAX_MESSAGE_LENGTH)} that the host allows.`;
  throw new SimhostError(`${kind}_too_large`, tooLarge, "Ask for less at a time.");
}

export const HELLO_ID = 0;
/** Every service answers this method, for as long as its event loop turns. */
export const PING = "ping";

export const helloSchema = z.object({
  protocol: z.string(),
  versions: z.object({ min: z.number(), max: z.number() }),
  credential: z.string(),
});

export const requestSchema = z.union([
  z.object({ id: z.number(), method: z.string(), input: z.unknown() }),
  z.object({ id: z.number(), abandon: z.literal(true) }),
]);

export const replySchema = z.object({
  id: z.number(),
  output: z.unknown().optional(),
  error: problemSchema.optional(),
});
