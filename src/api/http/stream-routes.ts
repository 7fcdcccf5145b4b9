/** The WebSocket routes. The backend admits each stream, and from then on this only passes bytes along. */

import { type IncomingMessage, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import type { FastifyReply, FastifyRequest } from "fastify";
import * as z from "zod";
import { BOUNDED } from "../../contract/daemon-protocol.ts";
import { SimhostError } from "../../contract/errors.ts";
import { liveAddressSchema } from "../../contract/live.ts";
import { STREAM_ROUTES, type StreamRequest, streamRequestSchema } from "../../contract/streams.ts";
import { randomId } from "../../system/ids.ts";
import { splice } from "../../system/net/splice.ts";
import type { Tickets } from "../tokens/authenticators.ts";
import { documented, idParams } from "./api-routes.ts";
import type { App } from "./app.ts";
import type { Backend } from "./backend.ts";
import { liveAddress, ticketQuery } from "./live-access.ts";

const relayQuery = z.object({ stream: streamRequestSchema.shape.streamId, resume: z.stringbool().default(false) });
const keySchema = z.string().regex(/^[\w+/]{22}==$/);

export function addStreamRoutes(app: App, backend: Backend, liveTickets: Tickets): void {
  const upgrades = new WeakSet<IncomingMessage>();

  // Node hands a WebSocket's request over without a response. With one, it passes the same checks as any other request.
  app.server.on("upgrade", (request: IncomingMessage, socket: Socket, head: Buffer) => {
    upgrades.add(request);
    socket.on("error", () => socket.destroy()).unshift(head);
    const response = new ServerResponse(request);
    response.shouldKeepAlive = false;
    response.assignSocket(socket);
    response.once("finish", () => socket.destroySoon());
    app.routing(request, response);
  });

  async function pass(
    { raw, principal }: Pick<FastifyRequest, "raw" | "principal">,
    reply: Pick<FastifyReply, "hijack">,
    leaseId: string,
    stream: StreamRequest,
  ): Promise<void> {
    const { data: key } = keySchema.safeParse(raw.headers["sec-websocket-key"]);
    if (!key || !upgrades.has(raw))
      throw new SimhostError(
        "invalid_request",
        "This route is a WebSocket.",
        "Open it with a WebSocket client, at a wss: address.",
      );
    const device = await backend.openStream({ principal, leaseId, ...stream }, key);
    reply.hijack();
    raw.socket.setTimeout(0).setNoDelay().setKeepAlive(true, 30_000);
    splice(raw.socket, device);
  }

  const [relayRoute, cdpRoute, liveRoute] = STREAM_ROUTES;
  app.get(relayRoute, { schema: { hide: true, params: idParams, querystring: relayQuery } }, (request, reply) =>
    pass(request, reply, request.params.id, {
      kind: "relay",
      streamId: request.query.stream,
      isResume: request.query.resume,
    }),
  );
  const summary = "A WebSocket that speaks the Chrome DevTools Protocol to a web lease's browser";
  app.get(cdpRoute, { schema: { summary, params: idParams } }, (request, reply) =>
    pass(request, reply, request.params.id, { kind: "cdp", streamId: randomId("cdp"), isResume: false }),
  );

  app.post(
    liveRoute,
    documented("The address of a WebSocket with a lease's live view", liveAddressSchema, { params: idParams }),
    async (request, reply) => {
      await backend.call("checkLiveView", { principal: request.principal, leaseId: request.params.id }, BOUNDED);
      reply.header("cache-control", "no-store");
      return { url: await liveAddress(liveTickets, request, request.params.id) };
    },
  );
  app.get(liveRoute, { schema: { hide: true, params: idParams, querystring: ticketQuery } }, (request, reply) =>
    pass(request, reply, request.params.id, { kind: "live", streamId: randomId("live"), isResume: false }),
  );
}
