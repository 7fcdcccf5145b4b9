import type { Socket } from "node:net";
import swagger from "@fastify/swagger";
import Fastify, { type FastifyReply } from "fastify";
import {
  jsonSchemaTransform,
  serializerCompiler,
  validatorCompiler,
  type ZodTypeProvider,
} from "fastify-type-provider-zod";
import { STOCK_HEALTH } from "../../agent-device/public-wire.ts";
import { SimhostError } from "../../contract/errors.ts";
import type { Log } from "../../system/fs/log.ts";
import { isAmong } from "../../system/net/address-rule.ts";
import type { ServerTls } from "../tls/tls.ts";
import type { Authenticators } from "../tokens/authenticators.ts";
import { addApiRoutes } from "./api-routes.ts";
import type { App } from "./app.ts";
import { addAuthentication } from "./authentication.ts";
import type { Backend } from "./backend.ts";
import { Connections } from "./connections.ts";
import { addConsoleRoutes } from "./console-routes.ts";
import { weighJson } from "./json-limits.ts";
import { LIMITS } from "./limits.ts";
import { addMetroRoutes } from "./metro-routes.ts";
import { NOT_HTTP, problemOf, refuseOnSocket, rejection } from "./problems.ts";
import { sharingEvents } from "./shared-events.ts";
import { addSignInRoutes } from "./sign-in-routes.ts";
import { addStockRoutes } from "./stock-routes.ts";
import { addStreamRoutes } from "./stream-routes.ts";

type Uses = Authenticators & {
  backend: Backend;
  log: Log;
  trustedProxies: string[];
  /** Throws while a load balancer should send its requests elsewhere. */
  requireHealthy?: () => void;
};

export async function createServer({ cert, key }: ServerTls, uses: Uses): Promise<App> {
  const { backend, log, trustedProxies, requireHealthy, ...authenticators } = uses;
  const onUnexpected = (err: unknown): void => log.error({ err }, "a request failed");
  const refuse = (error: unknown, reply: FastifyReply): FastifyReply => {
    const { status, body } = rejection(problemOf(error, onUnexpected));
    return reply.code(status).type("application/json").send(body);
  };
  const isProxy = isAmong(trustedProxies);
  const connections = new Connections(isProxy);

  const app = Fastify({
    https: {
      cert,
      key,
      handshakeTimeout: LIMITS.headersMs,
      headersTimeout: LIMITS.headersMs,
      connectionsCheckingInterval: 1000,
      // Node's own refusal has no body, and nothing here depends on the header.
      requireHostHeader: false,
      // Some clients offer HTTP/2 this way with every request.
      shouldUpgradeCallback: ({ method, headers }) =>
        method === "GET" && headers.upgrade?.toLowerCase() === "websocket",
    },
    trustProxy: trustedProxies.length > 0 && ((address = ""): boolean => isProxy(address)),
    bodyLimit: LIMITS.bodyBytes,
    requestTimeout: LIMITS.requestMs,
    frameworkErrors: (error, _request, reply) => refuse(error, reply.header("connection", "close")),
    clientErrorHandler: (error, socket) =>
      connections.isMidReply(socket) ? socket.destroy() : refuseOnSocket(error, socket),
    routerOptions: { maxParamLength: 1200 },
    // Users of the stock client put this on a base URL out of habit.
    rewriteUrl: ({ url = "/" }) => url.replace(/^\/agent-device(?=\/)/, ""),
  }).withTypeProvider<ZodTypeProvider>();
  app.server.on("connection", (socket: Socket) => connections.accept(socket));
  app.server.on("checkExpectation", (_request, response) => {
    const { status, body } = rejection(NOT_HTTP);
    response.writeHead(status, { "content-type": "application/json", connection: "close" }).end(body);
  });
  app.setValidatorCompiler(validatorCompiler);
  app.setSerializerCompiler(serializerCompiler);

  // Many HTTP clients name a JSON body even when they send none.
  const parseJson = app.getDefaultJsonParser("error", "error");
  app.addContentTypeParser<string>("application/json", { parseAs: "string" }, (request, body, done) => {
    try {
      const weight = weighJson(body);
      request.turn?.brings(weight);
    } catch (refusal) {
      return done(refusal as Error);
    }
    if (body === "") done(null);
    else void parseJson(request, body, done);
  });

  addAuthentication(app, authenticators, connections);
  app.addHook("onSend", (request, _reply, payload, done) => {
    if (typeof payload === "string" || Buffer.isBuffer(payload)) request.turn?.replies(payload.length);
    done();
  });

  app.setErrorHandler((error, _request, reply) => refuse(error, reply));
  app.setNotFoundHandler(() => {
    throw new SimhostError("not_found", "There is no such route.", "See /v1/openapi.json.");
  });

  await app.register(swagger, {
    transform: jsonSchemaTransform,
    openapi: {
      openapi: "3.1.0",
      info: { title: "simhost", version: "1" },
      components: { securitySchemes: { token: { type: "http", scheme: "bearer" } } },
      security: [{ token: [] }],
    },
  });
  app.get("/health", { schema: { summary: "Whether the host answers", security: [] } }, () => {
    requireHealthy?.();
    return STOCK_HEALTH;
  });
  addApiRoutes(app, sharingEvents(backend), authenticators.leaseTokens);
  addStreamRoutes(app, backend, authenticators.liveTickets);
  addMetroRoutes(app);
  addConsoleRoutes(app);
  addSignInRoutes(app, backend, authenticators.sessions);
  await app.register(async (scope: App) => addStockRoutes(scope, backend, onUnexpected));
  return app;
}
