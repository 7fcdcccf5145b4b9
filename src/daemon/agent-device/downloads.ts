/** Takes what a command made from its engine, before the reply goes out, and serves it from our own store. */
import type { ServerResponse } from "node:http";
import { pipeline } from "node:stream/promises";
import * as z from "zod";
import { isRecord } from "../../contract/parse.ts";
import { readBody } from "../../system/http.ts";
import type { ArtifactRecord, LeaseRecord } from "../store.ts";
import type { Call } from "./call.ts";
import { ENGINE_SESSION } from "./confine.ts";
import type { EngineReply } from "./engines.ts";
import { hidePaths } from "./replies.ts";

const MAX_DIAGNOSTICS_BYTES = 8 * 2 ** 20;
const engineIdSchema = z.string().regex(/^\w[\w-]*$/);

const mentionSchema = z.object({
  artifactId: engineIdSchema,
  artifactType: z.string().default("file"),
  fileName: z.string().default("artifact"),
});
const diagnosticsSchema = z.object({
  error: z.object({ data: z.object({ diagnosticsRecord: z.object({ requestId: engineIdSchema }) }) }),
});

function recordsIn(value: unknown): Record<string, unknown>[] {
  if (Array.isArray(value)) return value.flatMap(recordsIn);
  return isRecord(value) ? [value, ...Object.values(value).flatMap(recordsIn)] : [];
}

async function fetchFromEngine(call: Call, leaseId: string, path: string, signal: AbortSignal): Promise<EngineReply> {
  const reply = await call.engines.get(leaseId, path, signal);
  if (reply.response.statusCode === 200) return reply;
  reply.response.resume();
  throw new Error(`The engine answered ${reply.response.statusCode} for ${path}`);
}

/** Stores each artifact that the reply names, and puts our id for it in the engine's place. */
export async function keepArtifacts(call: Call, lease: LeaseRecord, reply: object, signal: AbortSignal): Promise<void> {
  const { artifacts } = call.daemon;
  for (const fields of recordsIn(reply).filter((record) => "artifactId" in record)) {
    const { artifactId, artifactType: type, fileName } = mentionSchema.parse(fields);
    const { response } = await fetchFromEngine(call, lease.id, `/artifacts/${artifactId}`, signal);
    const plainName = fileName.replace(/[/\\\p{Cc}]|^\./gu, "_").slice(-200);
    const made = {
      id: artifacts.newId(),
      type,
      fileName: plainName,
      sizeBytes: Number(response.headers["content-length"] ?? 0),
      leaseId: lease.id,
    };
    await artifacts.keep(call.principal, made, response, signal).finally(() => response.resume());
    fields.artifactId = made.id;
  }
  await keepDiagnostics(call, lease, reply, signal).catch((err: unknown) =>
    call.log.warn({ err }, "a command's log was not kept"),
  );
}

async function keepDiagnostics(call: Call, lease: LeaseRecord, reply: object, signal: AbortSignal): Promise<void> {
  const requestId = diagnosticsSchema.safeParse(reply).data?.error.data.diagnosticsRecord.requestId;
  if (!requestId) return;
  const { response, hostPaths } = await fetchFromEngine(
    call,
    lease.id,
    `/sessions/${ENGINE_SESSION}/requests/${requestId}/diagnostics`,
    signal,
  );
  const text = hidePaths(await readBody(response, MAX_DIAGNOSTICS_BYTES), hostPaths);
  const { artifacts } = call.daemon;
  const made = {
    id: artifacts.newId(),
    type: "diagnostics",
    fileName: `${requestId}.ndjson`,
    sizeBytes: Buffer.byteLength(text),
    leaseId: lease.id,
  };
  await artifacts.keep(call.principal, { ...made, source: `${lease.lane}/${requestId}` }, [text], signal);
}

/** Always as a download of plain bytes, so that a browser never runs one as a page. */
async function sendFile({ daemon, signal }: Call, artifact: ArtifactRecord, out: ServerResponse): Promise<void> {
  await using file = await daemon.artifacts.open(artifact);
  out.setHeader("content-type", "application/octet-stream");
  out.setHeader("content-length", (await file.stat()).size);
  out.setHeader("content-disposition", `attachment; filename="${artifact.fileName.replace(/[^\w.-]/g, "_")}"`);
  await pipeline(file.createReadStream(), out, { signal });
}

export function sendArtifact(call: Call, artifactId: string, out: ServerResponse): Promise<void> {
  return sendFile(
    call,
    call.daemon.artifacts.find(({ id }) => id === artifactId),
    out,
  );
}

export function sendDiagnostics(call: Call, session: string, requestId: string, out: ServerResponse): Promise<void> {
  const isIt = ({ ownerUserId, source }: ArtifactRecord): boolean =>
    ownerUserId === call.principal.userId && source === `${session}/${requestId}`;
  return sendFile(call, call.daemon.artifacts.find(isIt), out);
}
