/** Carries one file over a relay's link, to the device or from it. */

import { createReadStream, type Stats } from "node:fs";
import { stat } from "node:fs/promises";
import type { Duplex } from "node:stream";
import { pipeline } from "node:stream/promises";
import { SimhostError } from "../../contract/errors.ts";
import { readBody } from "../../system/net/http.ts";
import type { Link } from "./link.ts";

/** Returns the id by which the device knows the file. */
export async function upload(path: string, announce: (file: Stats) => Promise<Duplex>): Promise<string> {
  const file = await stat(path).catch(() => undefined);
  if (!file?.isFile()) throw new SimhostError("invalid_request", `${path} is not a file on this machine.`);
  const stream = await announce(file);
  const [id] = await Promise.all([readBody(stream, 100), pipeline(createReadStream(path), stream)]);
  return id;
}

/** A stream that is cut off ends as a whole one does, so this throws then. */
export async function* downloadFrom(link: Link, route: string): AsyncGenerator<Buffer> {
  const stream = await link.request(route);
  yield* stream.end();
  link.ended.throwIfAborted();
  if (stream.rstCode) throw new SimhostError("connection_lost", "The download was cut off.", "Try again.");
}
