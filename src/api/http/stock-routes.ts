/** The stock client's routes: allowed here by route and method, and answered by the backend. */

import { Readable } from "node:stream";
import type { FastifyReply, FastifyRequest } from "fastify";
import { unknownOutcome } from "../../agent-device/failures.ts";
import {
  commandIn,
  completeTicket,
  isPublicRpc,
  oneShotQuery,
  STOCK_ROUTES,
  stockErrorReply,
  UPLOAD_ROUTES,
} from "../../agent-device/public-wire.ts";
import { MAX_COMMAND_REPLY_BYTES, REPLY_HEADERS } from "../../contract/daemon-protocol.ts";
import { SimhostError } from "../../contract/errors.ts";
import { isRecord } from "../../contract/parse.ts";
import { type Body, type Reply, streamOf } from "../../system/net/dispatch.ts";
import { abortOnAbandon, readBody, startOfRange, UNBUFFERED, uploadIn } from "../../system/net/http.ts";
import { readLines } from "../../system/net/lines.ts";
import { NoAnswerError } from "../../system/rpc/client.ts";
import type { App } from "./app.ts";
import type { Backend } from "./backend.ts";
import { LIMITS } from "./limits.ts";
import { problemOf } from "./problems.ts";
import type { Turn } from "./shares.ts";

/** Built from the matched route, so nothing else in the client's URL travels on but the console's mark on a preview. */
function relayPath({ routeOptions: { url = "" }, params, query, headers }: FastifyRequest): string {
  if (url === "/upload") return `/upload/whole?${oneShotQuery(headers)}`;
  const values = params as Record<string, string>;
  const path = url.replace(/:(\w+)/g, (_match, name: string) => encodeURIComponent(values[name] ?? ""));
  return url.startsWith("/artifacts/") && isRecord(query) && "preview" in query ? `${path}/preview` : path;
}

function unansweredReply(command: string): { status: number; body: object } {
  const cause = { reason: "outcome_unknown", message: "The host's daemon stopped during the command." };
  return stockErrorReply(null, unknownOutcome(command, cause));
}

/** The lines of a reply with progress. Its status has gone out by the time that it is cut off, so its last line says so. */
async function* linesToTheEnd(command: string, body: Body, turn?: Turn): AsyncGenerator<string> {
  let isAnswered = false;
  try {
    for await (const line of readLines(body, MAX_COMMAND_REPLY_BYTES)) {
      isAnswered = line.startsWith('{"type":"response"');
      turn?.replies(line.length);
      yield `${line}\n`;
    }
  } catch {
    if (!isAnswered) yield `${JSON.stringify({ type: "response", response: unansweredReply(command).body })}\n`;
  }
}

/** A command always gets a whole answer, which says that its outcome is unknown if the backend's own never comes. */
async function answerCommand(command: string, relayed: Promise<Reply>, out: FastifyReply): Promise<FastifyReply> {
  let reply: Reply | undefined;
  try {
    reply = await relayed;
    const type = String(reply.headers["content-type"]);
    if (type === "application/x-ndjson")
      return sendStream(out.type(type), Readable.from(linesToTheEnd(command, reply.body, out.request.turn)));
    const text = await readBody(reply.body, MAX_COMMAND_REPLY_BYTES);
    return out.code(reply.statusCode).type(type).send(text);
  } catch (error) {
    if (!reply && !(error instanceof NoAnswerError)) throw error;
    const { status, body } = unansweredReply(command);
    return out.code(status).send(body);
  }
}

function sendStream(out: FastifyReply, body: Readable): FastifyReply {
  // Silence alone is no fault: a command may run for minutes between two lines of progress.
  out.raw.setTimeout(LIMITS.slowReaderMs, () => out.raw.writableNeedDrain && out.raw.destroy());
  return out.headers(UNBUFFERED).send(body);
}

async function relay(backend: Backend, request: FastifyRequest, reply: FastifyReply): Promise<FastifyReply> {
  const { principal, method, routeOptions } = request;
  if (routeOptions.url === "/rpc" && !isPublicRpc(request.body))
    throw new SimhostError("forbidden", "The body is not a JSON-RPC call of a method that this host offers.");
  const range = request.headers["content-range"];
  const sent = UPLOAD_ROUTES.includes(routeOptions.url ?? "") ? uploadIn(request.raw) : JSON.stringify(request.body);
  const command = routeOptions.url === "/rpc" ? commandIn(request.body) : undefined;
  // A command may take minutes, and its text is all that is needed of it.
  request.body = undefined;
  const asked = {
    principal,
    method,
    path: relayPath(request),
    range,
    from: startOfRange(request.headers.range),
    body: sent,
  };
  const { signal } = abortOnAbandon(reply.raw);
  if (command !== undefined) return answerCommand(command, backend.relay(asked, signal), reply);
  const { statusCode, headers, body } = await backend.relay(asked, signal);
  reply.code(statusCode);
  if (routeOptions.url === "/upload/preflight") {
    const ticket: unknown = JSON.parse(await readBody(body, 2 ** 16));
    return reply.send(completeTicket(ticket, `https://${request.host}`, request.headers.authorization));
  }
  for (const name of REPLY_HEADERS) if (headers[name]) reply.header(name, headers[name]);
  return sendStream(reply, streamOf(body));
}

export function addStockRoutes(app: App, backend: Backend, onUnexpected: (error: unknown) => void): void {
  app.addContentTypeParser("*", (_request, _payload, done) => done(null));
  app.setErrorHandler((error, _request, reply) => {
    const { status, body } = stockErrorReply(null, problemOf(error, onUnexpected));
    return reply.code(status).send(body);
  });
  for (const route of STOCK_ROUTES) {
    app.register(async (scope) => {
      // An upload is bytes, whatever type it claims.
      if (UPLOAD_ROUTES.includes(route.url)) scope.removeContentTypeParser(["application/json", "text/plain"]);
      scope.route({ ...route, schema: { hide: true }, handler: (request, reply) => relay(backend, request, reply) });
    });
  }
}
