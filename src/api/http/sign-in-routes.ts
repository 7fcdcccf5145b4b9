/** How `simhost console` signs a browser in: a token buys a code, and the browser trades the code for a session. */

import type { FastifyRequest } from "fastify";
import * as z from "zod";
import { signInCodeSchema } from "../../contract/api.ts";
import { CODES_ROUTE, SESSION_ROUTE } from "../../contract/console.ts";
import { BOUNDED } from "../../contract/daemon-protocol.ts";
import { SimhostError } from "../../contract/errors.ts";
import type { Sessions } from "../tokens/authenticators.ts";
import { kindOfSecret } from "../tokens/console-sessions.ts";
import { documented } from "./api-routes.ts";
import type { App } from "./app.ts";
import type { Backend } from "./backend.ts";

export function bearerOf({ headers }: Pick<FastifyRequest, "headers">): string {
  return /^Bearer +(\S+)$/i.exec(headers.authorization ?? "")?.[1] ?? "";
}

/** The one route that takes a code, and it takes nothing else. */
export function isSigningIn({ method, routeOptions }: FastifyRequest): boolean {
  return method === "POST" && routeOptions.url === SESSION_ROUTE;
}

export function spentCode(): SimhostError {
  const message = "This sign-in link has been used, or is too old.";
  return new SimhostError("unauthorized", message, "Run `simhost console` again.");
}

export function addSignInRoutes(app: App, backend: Backend, sessions: Sessions): void {
  app.post(
    CODES_ROUTE,
    documented("A code that signs a browser in once", signInCodeSchema, {}),
    async (request, reply) => {
      // Otherwise a session could outlive its end, and its sign-out.
      if (kindOfSecret(bearerOf(request)))
        throw new SimhostError("forbidden", "A browser's session cannot sign another browser in.", "Use your token.");
      reply.header("cache-control", "no-store");
      return { code: await sessions.issueCode(request.principal) };
    },
  );

  const sessionSchema = z.object({ token: z.string(), userId: z.string() });
  const summary = "Trade the code, sent as the bearer token, for a browser's session";
  app.post(SESSION_ROUTE, documented(summary, sessionSchema, {}), async (request, reply) => {
    const token = await sessions.spend(bearerOf(request));
    if (!token) throw spentCode();
    // If this fails nobody learns the session, so none works without its entry in the audit.
    await backend.call("noteSignIn", { principal: request.principal }, BOUNDED);
    reply.header("cache-control", "no-store");
    return { token, userId: request.principal.userId };
  });

  app.delete(SESSION_ROUTE, documented("End the session that makes this call", z.object({}), {}), async (request) => {
    await sessions.end(bearerOf(request));
    return {};
  });
}
