/** Files that a lease's engine holds. */
import type { ServerResponse } from "node:http";
import { pipeline } from "node:stream/promises";
import { SimhostError } from "../../contract/errors.ts";
import { readBody } from "../../system/http.ts";
import type { Call } from "./call.ts";
import { ENGINE_SESSION } from "./confine.ts";
import type { EngineReply } from "./engines.ts";
import { hidePaths, splitArtifactId } from "./replies.ts";

const DOWNLOAD_MS = 90_000;
const MAX_DIAGNOSTICS_BYTES = 8 * 2 ** 20;
const ENGINE_ID = /^\w[\w-]*$/;

function notFound(what: string): SimhostError {
  return new SimhostError("not_found", `There is no such ${what}.`, "It is kept only while its lease lasts.");
}

async function fetchFromEngine(call: Call, leaseId: string, path: string, what: string): Promise<EngineReply> {
  const reply = await call.engines.get(leaseId, path, AbortSignal.any([call.signal, AbortSignal.timeout(DOWNLOAD_MS)]));
  if (reply.response.statusCode === 200) return reply;
  reply.response.resume();
  throw notFound(what);
}

/** The engine deletes an artifact once it is downloaded, so only the lease's owner may take it. */
export async function sendArtifact(call: Call, artifactId: string, out: ServerResponse): Promise<void> {
  const { leaseId, engineArtifactId } = splitArtifactId(artifactId);
  if (!ENGINE_ID.test(engineArtifactId)) throw notFound("artifact");
  const lease = call.daemon.admission.held(call.principal, leaseId);
  const { response } = await fetchFromEngine(call, lease.id, `/artifacts/${engineArtifactId}`, "artifact");
  for (const name of ["content-type", "content-length", "content-disposition"]) {
    const value = response.headers[name];
    if (value) out.setHeader(name, value);
  }
  await pipeline(response, out);
}

export async function sendDiagnostics(
  call: Call,
  session: string,
  requestId: string,
  out: ServerResponse,
): Promise<void> {
  const lease = call.daemon.admission.inLane(call.principal, session);
  if (!lease || !ENGINE_ID.test(requestId)) throw notFound("log");
  const path = `/sessions/${ENGINE_SESSION}/requests/${requestId}/diagnostics`;
  const { response, hostPaths } = await fetchFromEngine(call, lease.id, path, "log");
  const text = hidePaths(await readBody(response, MAX_DIAGNOSTICS_BYTES), hostPaths);
  out.setHeader("content-type", "application/x-ndjson").end(text);
}
