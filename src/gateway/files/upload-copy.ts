import * as z from "zod";
import { MAX_JSON_BYTES, preflightSchema, uploadIdSchema } from "../../agent-device/upload-wire.ts";
import type { StockRequest } from "../../api/http/backend.ts";
import type { Principal } from "../../contract/api.ts";
import { SimhostError } from "../../contract/errors.ts";
import { tryParseJson } from "../../contract/parse.ts";
import { readBody } from "../../system/net/http.ts";
import type { HostView } from "../hosts/fleet.ts";
import type { StockReply } from "../hosts/host-link.ts";
import { linkTo } from "../hosts/reaching.ts";

const TRIES = 3;

const ticketSchema = uploadIdSchema.extend({ cacheHit: z.boolean() });
const refusalSchema = z.object({
  error: z.object({
    data: z.object({ message: z.string(), hint: z.string().optional(), details: z.object({ reason: z.string() }) }),
  }),
});

/** A host's refusal becomes the error of the install that needed the upload. */
async function answerOf<T>(host: HostView, { statusCode, body }: StockReply, schema: z.ZodType<T>): Promise<T> {
  const answer = tryParseJson(await readBody(body, MAX_JSON_BYTES));
  const [expected, refusal] = [schema.safeParse(answer), refusalSchema.safeParse(answer).data?.error.data];
  if (statusCode < 400 && expected.success) return expected.data;
  if (!refusal)
    throw new SimhostError("internal_error", `Host ${host.name} gave an answer about the upload that cannot be read.`);
  throw new SimhostError(
    refusal.details.reason === "disk-low" ? "disk_low" : refusal.details.reason,
    refusal.message,
    refusal.hint,
  );
}

type Copy = { principal: Principal; uploadId: string; from: HostView; to: HostView };

function readUpload(
  { principal, uploadId, from }: Omit<Copy, "to">,
  what: "description" | "content",
  signal: AbortSignal,
  offset?: number,
): Promise<StockReply> {
  // The upload is its user's, and its host knows nothing of a lease token's lease.
  const user = { ...principal, leaseId: undefined };
  const path = `/upload/${what}/${encodeURIComponent(uploadId)}`;
  return linkTo(from).relay({ principal: user, method: "GET", path, from: offset }, signal);
}

/** Throws the host's refusal unless it has all of the upload. */
export async function describeUpload(
  upload: Omit<Copy, "to">,
  signal: AbortSignal,
): Promise<z.infer<typeof preflightSchema>> {
  return answerOf(upload.from, await readUpload(upload, "description", signal), preflightSchema);
}

/** Uploads the file to one host as its user would, while reading it from the other. Returns its id and hash there. */
export async function copyUpload(upload: Copy, signal: AbortSignal): Promise<{ id: string; sha256: string }> {
  const { principal, from, to } = upload;
  const write = (request: Omit<StockRequest, "principal">): Promise<StockReply> =>
    linkTo(to).relay({ principal, ...request }, signal);

  const file = await describeUpload(upload, signal);
  const ticket = await answerOf(
    to,
    await write({ method: "POST", path: "/upload/preflight", body: JSON.stringify(file) }),
    ticketSchema,
  );
  const copy = { id: ticket.uploadId, sha256: file.sha256 };
  if (ticket.cacheHit) return copy;

  /** Resolves to how much the host has. */
  const append = async (offset: number, body: StockRequest["body"]): Promise<number> => {
    const [path, range] = [
      `/upload/direct/${encodeURIComponent(copy.id)}`,
      `bytes ${offset}-${file.sizeBytes - 1}/${file.sizeBytes}`,
    ];
    const reply = await write({ method: "PUT", path, range, body });
    await answerOf(to, reply, z.object({}));
    return reply.statusCode === 308 ? Number(reply.headers["x-upload-offset"]) || 0 : file.sizeBytes;
  };
  // An empty piece asks where an earlier try left off.
  let offset = await append(0, "");
  for (let tries = 0; offset < file.sizeBytes && tries < TRIES; tries++) {
    const content = await readUpload(upload, "content", signal, offset);
    if (content.statusCode >= 400) await answerOf(from, content, z.never());
    // The write hears of a failed read when it reads.
    content.body.on("error", () => undefined);
    offset = await append(offset, content.body).finally(() => content.body.destroy());
  }
  await answerOf(
    to,
    await write({ method: "POST", path: "/upload/finalize", body: JSON.stringify({ uploadId: copy.id }) }),
    uploadIdSchema,
  );
  return copy;
}
