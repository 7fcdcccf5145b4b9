import type { Socket } from "node:net";
import type { FastifyReply, FastifyRequest } from "fastify";
import { STOCK_ROUTES } from "../../agent-device/public-wire.ts";
import type { Principal } from "../../contract/api.ts";
import { beyondLeaseToken } from "../../contract/errors.ts";
import { LIVE_ROUTE } from "../../contract/live.ts";
import { STREAM_ROUTES } from "../../contract/streams.ts";
import { abandoned } from "../../system/net/http.ts";
import type { Authenticators } from "../tokens/authenticators.ts";
import { kindOfSecret } from "../tokens/console-sessions.ts";
import type { App } from "./app.ts";
import type { Connections } from "./connections.ts";
import { CONSOLE_PATHS } from "./console-routes.ts";
import { FailedLogins } from "./limits.ts";
import { isLiveSocket, redeemTicket, spentTicket } from "./live-access.ts";
import { METRO_ROUTES } from "./metro-routes.ts";
import { requireOpenTo } from "./role-routes.ts";
import { Shares } from "./shares.ts";
import { bearerOf, isSigningIn, spentCode } from "./sign-in-routes.ts";

/** All that a lease token may call. The backend then confines each call to the token's lease. */
const OPEN_TO_LEASE_TOKENS = new Set([
  ...STOCK_ROUTES.map(({ method, url }) => `${method} ${url}`),
  ...STREAM_ROUTES.map((url) => `GET ${url}`),
  ...METRO_ROUTES.map((url) => `POST ${url}`),
  `POST ${LIVE_ROUTE}`,
  "GET /v1/leases/:id",
  "POST /v1/leases/:id/renew",
  "DELETE /v1/leases/:id",
  "POST /v1/leases/:id/evidence",
  "GET /v1/artifacts",
]);

const ANONYMOUS_PATHS = new Set<string | undefined>(["/health", ...CONSOLE_PATHS]);

function principalOf(
  request: FastifyRequest,
  { tokens, leaseTokens, sessions }: Authenticators,
): Principal | undefined | Promise<Principal | undefined> {
  const token = bearerOf(request);
  const kind = kindOfSecret(token);
  if (isSigningIn(request) !== (kind === "code")) return undefined;
  const grant = kind ? undefined : leaseTokens.verify(token);
  if (!kind && !grant) return tokens.authenticate(token);
  const found = grant ? tokens.principalOf(grant) : sessions.principalOf(token);
  const underTerms = (principal?: Principal): Principal | undefined => principal && tokens.underTerms(principal);
  return found instanceof Promise ? found.then(underTerms) : underTerms(found);
}

function requirePresent(reply: FastifyReply): void {
  if (reply.raw.destroyed) throw abandoned();
}

/** Sets `request.principal` from the bearer token and gives the request its turn, or refuses it. */
export function addAuthentication(app: App, authenticators: Authenticators, connections: Connections): void {
  const [failedLogins, shares] = [new FailedLogins(), new Shares()];
  const redeemed = new WeakMap<FastifyRequest, Principal>();
  let doRevocationsAgree = !authenticators.admin;

  /** A ticket is only as good as the token that asked for it still is. */
  async function authenticateTicket(request: FastifyRequest): Promise<Principal> {
    const { liveTickets, tokens } = authenticators;
    const principal = redeemed.get(request) ?? (await redeemTicket(liveTickets, request));
    if (principal) redeemed.set(request, principal);
    if (principal && (principal.leaseId || tokens.isUsable(principal.credentialId)))
      return tokens.underTerms(principal);
    failedLogins.count(request.ip);
    throw spentTicket();
  }

  function refuse(request: FastifyRequest, reply: FastifyReply): never {
    // Whoever has no token keeps no connection.
    reply.header("connection", "close");
    failedLogins.count(request.ip);
    if (isSigningIn(request)) throw spentCode();
    throw authenticators.tokens.whyRefused(request.headers.authorization?.split(" ").at(-1) ?? "");
  }

  /** A token is known at once. A ticket or a browser's session may have to be looked up. */
  function authenticate(request: FastifyRequest, reply: FastifyReply): Principal | Promise<Principal> {
    if (isLiveSocket(request)) {
      reply.header("connection", "close");
      return authenticateTicket(request);
    }
    const found = principalOf(request, authenticators);
    return found instanceof Promise
      ? found.then((principal) => principal ?? refuse(request, reply))
      : (found ?? refuse(request, reply));
  }

  app.decorate("exemptFromLimits", (socket: Socket) => connections.exempt(socket));
  app.decorateRequest("principal");
  app.decorateRequest("turn");
  app.addHook("onRequest", async (request, reply) => {
    const { method, routeOptions, raw } = request;
    if (!reply.raw.socket) await connections.untilFirstInLine(raw.socket, reply.raw);
    if (ANONYMOUS_PATHS.has(routeOptions.url) || routeOptions.config.checksOwnCredential)
      return connections.serveAnyone(raw.socket, reply.raw);
    const { tokens } = authenticators;
    const found = tokens.catchUp?.()?.then(() => authenticate(request, reply)) ?? authenticate(request, reply);
    const principal = found instanceof Promise ? await found : found;
    requirePresent(reply);
    if (!principal.leaseId) tokens.noteUse(principal.credentialId);
    connections.serveUser(principal.userId, raw.socket, reply.raw);
    const turn = shares.enter(principal.userId, routeOptions.url, raw.headers, reply.raw);
    if (turn.waiting || !doRevocationsAgree) {
      await Promise.all([turn.waiting, authenticators.admin?.untilRevocationsAgree()]);
      doRevocationsAgree = true;
      await tokens.catchUp?.();
      await authenticate(request, reply);
      requirePresent(reply);
    }
    requireOpenTo(principal.role, request);
    if (principal.leaseId && !OPEN_TO_LEASE_TOKENS.has(`${method} ${routeOptions.url}`))
      throw beyondLeaseToken(principal.leaseId);
    request.principal = principal;
    request.turn = turn;
  });
}
