/** The routes that hosts call. */

import type { IncomingMessage } from "node:http";
import type { FastifyRequest } from "fastify";
import { WebSocketServer } from "ws";
import * as z from "zod";
import type { App } from "../../api/http/app.ts";
import { FailedLogins } from "../../api/http/limits.ts";
import { bearerOf } from "../../api/http/sign-in-routes.ts";
import { hasReason, SimhostError } from "../../contract/errors.ts";
import {
  FLEET_ROUTES,
  fromHeader,
  helloSchema,
  joinRequestSchema,
  LINK_HEADERS,
  toHeader,
} from "../../contract/link-wire.ts";
import { parseInput } from "../../contract/parse.ts";
import { done } from "../../contract/protocol.ts";
import { LINK_SOCKET_OPTIONS } from "../../system/net/link-socket.ts";
import type { Links } from "./links.ts";
import type { Members } from "./members.ts";

const FOR_HOSTS = { config: { checksOwnCredential: true }, bodyLimit: 2048 };
const leaveSchema = z.object({ hostId: helloSchema.shape.hostId });

export function addHostRoutes(app: App, { members, links }: { members: Members; links: Links }): void {
  const failedLogins = new FailedLogins();
  const counting = <T>(request: FastifyRequest, work: Promise<T>): Promise<T> =>
    work.catch((error: unknown) => {
      if (hasReason(error, "unauthorized")) failedLogins.count(request.ip);
      throw error;
    });

  app.post(FLEET_ROUTES.join, { ...FOR_HOSTS, schema: { hide: true, body: joinRequestSchema } }, (request) =>
    counting(request, members.join(bearerOf(request), request.body)),
  );
  app.post(FLEET_ROUTES.leave, { ...FOR_HOSTS, schema: { hide: true, body: leaveSchema } }, (request) =>
    done(counting(request, members.leave(request.body.hostId, bearerOf(request)))),
  );

  const sockets = new WebSocketServer({ ...LINK_SOCKET_OPTIONS, noServer: true, clientTracking: false });
  const welcomes = new WeakMap<IncomingMessage, string>();
  sockets.on("headers", (headers, raw) => headers.push(`${LINK_HEADERS.greeting}: ${welcomes.get(raw)}`));
  app.get(FLEET_ROUTES.link, { ...FOR_HOSTS, schema: { hide: true } }, async (request, reply) => {
    const { raw, headers } = request;
    if (headers.upgrade?.toLowerCase() !== "websocket") {
      const hint = "If there is a proxy in front of the gateway, it must pass WebSockets on.";
      throw new SimhostError("invalid_request", "A host's link is a WebSocket, and this request is not one.", hint);
    }
    const hello = parseInput(helloSchema, fromHeader(headers[LINK_HEADERS.greeting]), "handshake");
    welcomes.set(raw, toHeader(await counting(request, links.admit(hello, bearerOf(request)))));
    reply.hijack();
    app.exemptFromLimits(raw.socket);
    sockets.handleUpgrade(raw, raw.socket, Buffer.alloc(0), (socket) => links.take(hello, socket));
  });
}
