/** Serves the stock client's routes to the front end, which has authenticated the caller. */

import { createServer, type IncomingMessage, type Server, type ServerResponse } from "node:http";
import { parseCommand } from "../../../agent-device/parse-command.ts";
import { publicMethodOf, requirePublicMethod, stockErrorReply } from "../../../agent-device/public-wire.ts";
import { shortened } from "../../../agent-device/replies.ts";
import {
  envelopeSchema,
  type Fields,
  type LeaseCall,
  leaseCallSchema,
  StockError,
} from "../../../agent-device/wire.ts";
import { assertedPrincipalSchema, type Principal } from "../../../contract/api.ts";
import { daemonProtocol, RELAY_HEADERS } from "../../../contract/daemon-protocol.ts";
import { hasReason, SimhostError, toProblem } from "../../../contract/errors.ts";
import { isRecord, parseInput, tryParseJson } from "../../../contract/parse.ts";
import type { Conceal } from "../../../home/conceal.ts";
import type { Log } from "../../../system/fs/log.ts";
import { sameSecret } from "../../../system/ids.ts";
import { abortOnAbandon, readRequest } from "../../../system/net/http.ts";
import type { Credentials } from "../../access/credentials.ts";
import type { Doorway } from "../../access/doorway.ts";
import type { Ownership } from "../../leases/admission/ownership.ts";
import type { Answer, Call } from "./call.ts";
import type { StockCommands } from "./command-calls.ts";
import type { StockDownloads } from "./downloads.ts";
import type { StockLeases } from "./lease-calls.ts";
import type { StockUploads } from "./upload-calls.ts";

const MAX_RPC_BYTES = 2 ** 20;

type Uses = {
  credentials: Credentials;
  doorway: Doorway;
  ownership: Ownership;
  stockLeases: StockLeases;
  stockCommands: StockCommands;
  stockUploads: StockUploads;
  downloads: StockDownloads;
  conceal: Conceal;
  log: Log;
};

function dispatch(
  { ownership, stockCommands, stockLeases }: Uses,
  call: Call,
  name: string,
  params: Fields,
): Answer | Promise<Answer> {
  if (call.principal.leaseId) ownership.requireLive(call.principal, call.principal.leaseId);
  const leaseCall = (): LeaseCall => parseInput(leaseCallSchema, params, "lease call");
  switch (requirePublicMethod(name)) {
    case "command":
      return stockCommands.run(call, parseCommand(params));
    case "lease.allocate":
      return stockLeases.allocate(call, leaseCall());
    case "lease.heartbeat":
      return stockLeases.heartbeat(call, leaseCall());
    case "lease.release":
      return stockLeases.release(call, leaseCall());
  }
}

function principalOf({ headers }: IncomingMessage, credential: string): Principal {
  if (!sameSecret(String(headers[RELAY_HEADERS.credential]), credential))
    throw new SimhostError("unauthorized", "The daemon refused the local credential.");
  const version = Number(headers[RELAY_HEADERS.version]);
  if (!(version >= daemonProtocol.versions.min && version <= daemonProtocol.versions.max)) {
    throw new SimhostError(
      "version_skew",
      "The front end and the daemon are of different releases.",
      "Restart the host.",
    );
  }
  const asserted = String(headers[RELAY_HEADERS.principal]);
  const { data: principal } = assertedPrincipalSchema.safeParse(
    tryParseJson(Buffer.from(asserted, "base64url").toString()),
  );
  if (!principal) throw new SimhostError("unauthorized", "The request does not say which user sent it.");
  return principal;
}

function failure({ log, conceal }: Uses, id: unknown, error: unknown): Answer {
  if (!(error instanceof SimhostError)) log.error({ err: error }, "a stock request failed");
  const details = error instanceof StockError ? error.details : undefined;
  return stockErrorReply(id, conceal({ ...toProblem(error), details }));
}

function sendJson(out: ServerResponse, { status, body }: Answer): void {
  out.statusCode = status;
  out.setHeader("content-type", "application/json").end(JSON.stringify(body));
}

/** With progress the reply is a stream of lines, always 200, whose last line is the answer. */
async function serveRpc(uses: Uses, base: Call, request: IncomingMessage, out: ServerResponse): Promise<void> {
  const envelope = tryParseJson(await readRequest(request, MAX_RPC_BYTES));
  const { id = null, method: name, params } = parseInput(envelopeSchema, envelope, "JSON-RPC request");
  if (!uses.doorway.isOpen()) {
    out.setHeader(RELAY_HEADERS.closedForUpdate, "1");
    const hint = "Nothing was done. Try again shortly.";
    return sendJson(out, failure(uses, id, new SimhostError("service_restarting", "The host is being updated.", hint)));
  }
  using _inside = publicMethodOf(name)?.startsWith("lease.") ? undefined : uses.doorway.enter();
  const streams = isRecord(params.meta) && Boolean(params.meta.requestProgress);
  if (streams) out.setHeader("content-type", "application/x-ndjson");
  const progress = (event: unknown): void => {
    if (streams && !out.writableNeedDrain) out.write(`${JSON.stringify({ type: "progress", event })}\n`);
  };

  let answer: Answer;
  try {
    answer = await dispatch(uses, { ...base, progress }, name, params);
  } catch (error) {
    answer = failure(uses, id, error);
    // A gateway tells this answer by its status, so that it need not read any other.
    if (hasReason(error, "placement_closed") && !out.headersSent) return sendJson(out, answer);
  }
  const body = "error" in answer.body ? { error: shortened(answer.body.error) } : answer.body;
  const response = { ...body, jsonrpc: "2.0", id };
  if (streams) out.end(`${JSON.stringify({ type: "response", response })}\n`);
  else sendJson(out, { status: answer.status, body: response });
}

async function route(uses: Uses, call: Call, request: IncomingMessage, out: ServerResponse): Promise<void> {
  const [path = "", query] = (request.url ?? "").split("?");
  const [area, first = "", second = "", third = ""] = path.split("/").slice(1).map(decodeURIComponent);
  if (area === "rpc") return serveRpc(uses, call, request, out);
  uses.ownership.requireLiveToken(call.principal);
  if (area === "artifacts") return uses.downloads.sendArtifact(call, first, second === "preview", out);
  if (area === "sessions") return uses.downloads.sendDiagnostics(call, first, third, out);
  if (first === "preflight") return sendJson(out, await uses.stockUploads.preflight(call, request));
  if (first === "direct") return sendJson(out, await uses.stockUploads.receive(call, second, request, out));
  // The front end has no route to these two, which are for a gateway.
  if (first === "description") return sendJson(out, uses.stockUploads.describe(call, second));
  if (first === "content") return uses.stockUploads.sendBack(call, second, out);
  if (first === "finalize") return sendJson(out, await uses.stockUploads.finalize(call, request));
  return sendJson(out, await uses.stockUploads.receiveWhole(call, new URLSearchParams(query), request));
}

export function createRelayServer(uses: Uses, credential: string): Server {
  return createServer(async (request, out) => {
    out.sendDate = false;
    try {
      const principal = principalOf(request, credential);
      const work = abortOnAbandon(out);
      out.on("close", uses.credentials.watch(principal, work));
      await route(uses, { principal, signal: work.signal, progress: () => undefined }, request, out);
    } catch (error) {
      request.resume();
      if (out.headersSent) out.destroy();
      else sendJson(out, failure(uses, null, error));
    }
  });
}
