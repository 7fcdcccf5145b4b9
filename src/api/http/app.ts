import type { Server } from "node:https";
import type { Socket } from "node:net";
import type {
  FastifyBaseLogger,
  FastifyInstance,
  RawReplyDefaultExpression,
  RawRequestDefaultExpression,
} from "fastify";
import type { ZodTypeProvider } from "fastify-type-provider-zod";
import type { Principal } from "../../contract/api.ts";
import type { Turn } from "./shares.ts";

declare module "fastify" {
  interface FastifyInstance {
    /** For a host's link, which is no user's connection. */
    exemptFromLimits(socket: Socket): void;
  }
  interface FastifyContextConfig {
    /** Set on a route for hosts, which takes no user's token. */
    checksOwnCredential?: boolean;
  }
  interface FastifyRequest {
    /** Set from the bearer token before any route but `/health` runs. */
    principal: Principal;
    /** The request's place in its user's share of the host. */
    turn: Turn | undefined;
  }
}

export type App = FastifyInstance<
  Server,
  RawRequestDefaultExpression<Server>,
  RawReplyDefaultExpression<Server>,
  FastifyBaseLogger,
  ZodTypeProvider
>;
