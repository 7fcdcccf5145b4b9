/** Who may open a live view's socket, which brings a ticket in place of a token. */

import type { FastifyRequest } from "fastify";
import * as z from "zod";
import type { Principal } from "../../contract/api.ts";
import { SimhostError } from "../../contract/errors.ts";
import { LIVE_ROUTE } from "../../contract/live.ts";
import type { Tickets } from "../tokens/authenticators.ts";

type Request = Pick<FastifyRequest, "headers" | "host" | "principal">;

export const ticketQuery = z.object({ ticket: z.string() });
const ticketedSchema = z.object({ params: z.object({ id: z.string() }), query: ticketQuery });

export function isLiveSocket({ method, routeOptions, query }: FastifyRequest): boolean {
  return method === "GET" && routeOptions.url === LIVE_ROUTE && ticketQuery.safeParse(query).success;
}

/**
 * The host answers no other site's page, so a page that has sent a token is the console. Its origin is then the host's
 * public address, whatever a reverse proxy has made of the `Host` header.
 */
export async function liveAddress(
  tickets: Tickets,
  { headers, host, principal }: Request,
  leaseId: string,
): Promise<string> {
  const page = URL.parse(headers.origin ?? "");
  const origin = page?.protocol === "https:" ? page.origin : undefined;
  const ticket = await tickets.issue({ principal, leaseId, origin });
  const path = LIVE_ROUTE.replace(":id", () => encodeURIComponent(leaseId));
  return `wss://${origin ? page?.host : host}${path}?ticket=${ticket}`;
}

/** Spends the ticket, and returns whose it was. A program sends no `Origin`, and a browser always does. */
export async function redeemTicket(tickets: Tickets, request: FastifyRequest): Promise<Principal | undefined> {
  const { data } = ticketedSchema.safeParse({ params: request.params, query: request.query });
  const grant = data && (await tickets.redeem(data.query.ticket));
  if (!grant || grant.leaseId !== data.params.id) return undefined;
  const { origin } = request.headers;
  if (origin === undefined || origin === (grant.origin ?? URL.parse(`https://${request.host}`)?.origin))
    return grant.principal;
  throw new SimhostError("forbidden", "A page of another site may not open a live view.", "Use the host's console.");
}

export function spentTicket(): SimhostError {
  const message = "This live view's address has been used, or is too old.";
  return new SimhostError("unauthorized", message, "Ask for a new one with POST /v1/leases/:id/live.");
}
