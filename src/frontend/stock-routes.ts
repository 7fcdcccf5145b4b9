/** The stock client's routes: allowed here by route and method, and answered by the daemon. */

import type { IncomingMessage } from "node:http";
import type { FastifyReply, FastifyRequest } from "fastify";
import type { DaemonProtocol } from "../contract/daemon-protocol.ts";
import { RELAY_HEADERS } from "../contract/daemon-protocol.ts";
import { SimhostError } from "../contract/errors.ts";
import type { Caller } from "../contract/protocol.ts";
import { completeTicket, isPublicRpc, type OpenRelay, STOCK_ROUTES, stockErrorReply } from "../daemon/client.ts";
import { poll, sleep, systemClock } from "../system/clock.ts";
import { errorCode } from "../system/files.ts";
import { abandonedSignal, type Body, readBody, send } from "../system/http.ts";
import { serviceUnreachable } from "../system/rpc-client.ts";
import type { App } from "./app.ts";
import { LIMITS } from "./limits.ts";
import { problemOf } from "./problems.ts";

export const DAEMON_RESTART_MS = 5000;
const UPDATE_WAIT_MS = 75_000;
const REPLY_HEADERS = ["content-type", "content-length", "content-disposition", "x-upload-offset"];

/** Built from the matched route, so nothing else in the client's URL travels on. */
function relayPath({ routeOptions, params }: FastifyRequest): string {
  const values = params as Record<string, string>;
  return (routeOptions.url ?? "").replace(/:(\w+)/g, (_match, name: string) => encodeURIComponent(values[name] ?? ""));
}

/** Waits out a restart of the daemon, but only while the request cannot have reached it. */
async function relay(
  openRelay: OpenRelay,
  request: FastifyRequest,
  body: Body | undefined,
  signal: AbortSignal,
): Promise<IncomingMessage> {
  const giveUpAt = performance.now() + DAEMON_RESTART_MS;
  for (;;) {
    try {
      const outgoing = openRelay(request.principal, request.method, relayPath(request), signal);
      const range = request.headers["content-range"];
      return await send(range ? outgoing.setHeader("content-range", range) : outgoing, body);
    } catch (error) {
      const neverSent = ["ECONNREFUSED", "ENOENT"].includes(errorCode(error) ?? "");
      if (!neverSent || performance.now() > giveUpAt) throw serviceUnreachable("daemon");
      await sleep(systemClock, 25);
    }
  }
}

/** The stock client never retries, so a call that an update turns away waits here, for as long as the client would. */
async function relayWhenOpen(
  daemon: Caller<DaemonProtocol>,
  send: () => Promise<IncomingMessage>,
  signal: AbortSignal,
): Promise<IncomingMessage> {
  let patience: AbortSignal | undefined;
  const isOpen = (): Promise<true | undefined> =>
    daemon.call("awaitOpen", {}, { signal }).then(
      (answer) => answer.isOpen || undefined,
      () => undefined,
    );
  for (;;) {
    const answer = await send();
    if (!answer.headers[RELAY_HEADERS.held] || patience?.aborted) return answer;
    patience ??= AbortSignal.timeout(UPDATE_WAIT_MS);
    answer.resume();
    await poll(AbortSignal.any([signal, patience]), 50, isOpen).catch(() => undefined);
    signal.throwIfAborted();
  }
}

export function addStockRoutes(
  app: App,
  { daemon, openRelay }: { daemon: Caller<DaemonProtocol>; openRelay: OpenRelay },
  onUnexpected: (error: unknown) => void,
): void {
  app.addContentTypeParser("*", (_request, _payload, done) => done(null));
  app.setErrorHandler((error, _request, reply) => {
    const { status, body } = stockErrorReply(null, problemOf(error, onUnexpected));
    return reply.code(status).send(body);
  });

  const handler = async (request: FastifyRequest, reply: FastifyReply): Promise<FastifyReply> => {
    const isRpc = request.routeOptions.url === "/rpc";
    if (isRpc && !isPublicRpc(request.body)) {
      throw new SimhostError("forbidden", "That is not a JSON-RPC call of a public method.");
    }
    const body = request.method === "PUT" ? request.raw : JSON.stringify(request.body);
    const signal = abandonedSignal(reply.raw);
    const answer = await relayWhenOpen(daemon, () => relay(openRelay, request, body, signal), signal);
    if (request.routeOptions.url === "/upload/preflight") {
      const ticket = completeTicket(
        JSON.parse(await readBody(answer, 2 ** 16)),
        `https://${request.host}`,
        request.headers.authorization,
      );
      return reply.code(answer.statusCode ?? 502).send(ticket);
    }
    for (const name of REPLY_HEADERS) if (answer.headers[name]) reply.header(name, answer.headers[name]);
    reply.code(answer.statusCode ?? 502);
    // Most answers come whole with their head, and need no stream.
    if (answer.complete && answer.readableLength > 0) {
      const whole: Buffer = answer.read(answer.readableLength);
      answer.resume();
      return reply.send(whole);
    }
    // Silence alone is no fault: a command may run for minutes between two lines of progress.
    reply.raw.setTimeout(LIMITS.slowReaderMs, () => reply.raw.writableNeedDrain && reply.raw.destroy());
    return reply.send(answer);
  };
  for (const route of STOCK_ROUTES) app.route({ ...route, schema: { hide: true }, handler });
}
