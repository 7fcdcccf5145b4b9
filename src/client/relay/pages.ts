/** The user's side of `simhost web`: steps on a web device's pages, and the files that go to them and come from them. */

import { createReadStream } from "node:fs";
import { stat } from "node:fs/promises";
import { basename } from "node:path";
import { json, text } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import * as z from "zod";
import { hasReason, SimhostError } from "../../contract/errors.ts";
import type { Download, PageStep } from "../../contract/pages.ts";
import { saveDownload } from "../../system/fs/download.ts";
import type { Link } from "./link.ts";
import { downloadFrom } from "./transfers.ts";

/** A step travels in a request's path. */
const MAX_STEP_BYTES = 16 * 2 ** 10;

const replySchema = z.object({ result: z.record(z.string(), z.unknown()), notes: z.array(z.string()) });

function explain(error: unknown): never {
  if (!hasReason(error, "unsupported")) throw error;
  throw new SimhostError("unsupported", "`simhost web` works only on a web device.", "Lease one with --platform web.");
}

export async function runStep(link: Link, step: PageStep): Promise<z.infer<typeof replySchema>> {
  const encoded = Buffer.from(JSON.stringify(step));
  if (encoded.length > MAX_STEP_BYTES)
    throw new SimhostError("invalid_request", `The command's arguments may have at most ${MAX_STEP_BYTES} bytes.`);
  const stream = await link.request(`/page-step/${encoded.toString("base64url")}`).catch(explain);
  return replySchema.parse(await json(stream.end()));
}

/** Returns the id by which a step names the file. */
export async function sendFile(link: Link, path: string): Promise<string> {
  const found = await stat(path).catch(() => undefined);
  if (!found?.isFile()) throw new SimhostError("invalid_request", `${path} is not a file on this machine.`);
  const query = new URLSearchParams({ name: basename(path) });
  const stream = await link.request(`/page-upload/${query}`, { "content-length": found.size }).catch(explain);
  const [id] = await Promise.all([text(stream), pipeline(createReadStream(path), stream)]);
  return id;
}

export function fetchFile(link: Link, { id }: Download, path: string): Promise<void> {
  return saveDownload(path, downloadFrom(link, `/page-download/${id}`));
}
