/** The user's side of `simhost web`: steps on a web device's pages, and the files that go to them and come from them. */

import { basename } from "node:path";
import { json } from "node:stream/consumers";
import * as z from "zod";
import { hasReason, SimhostError } from "../../contract/errors.ts";
import type { Download, PageStep } from "../../contract/pages.ts";
import { saveDownload } from "../../system/fs/download.ts";
import type { Link } from "./link.ts";
import { downloadFrom, upload } from "./transfers.ts";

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
export function sendFile(link: Link, path: string): Promise<string> {
  const query = new URLSearchParams({ name: basename(path) });
  return upload(path, ({ size }) => link.request(`/page-upload/${query}`, { "content-length": size }).catch(explain));
}

export function fetchFile(link: Link, { id }: Download, path: string): Promise<void> {
  return saveDownload(path, downloadFrom(link, `/page-download/${id}`));
}
