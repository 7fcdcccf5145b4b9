import { SimhostError } from "../../contract/errors.ts";
import type { Link } from "./link.ts";

/** A stream that is cut off ends as a whole one does, so this throws then. */
export async function* downloadFrom(link: Link, route: string): AsyncGenerator<Buffer> {
  const stream = await link.request(route);
  yield* stream.end();
  link.ended.throwIfAborted();
  if (stream.rstCode) throw new SimhostError("connection_lost", "The download was cut off.", "Try again.");
}
