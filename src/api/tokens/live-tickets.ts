import { randomBytes } from "node:crypto";
import { LIVE_LIMITS } from "../../contract/live.ts";
import { sha256 } from "../../system/ids.ts";
import type { LiveGrant, Tickets } from "./authenticators.ts";

export const UNUSED_PER_USER = 64;

/** A host's tickets last only in memory. */
export class LiveTickets implements Tickets {
  /** By the ticket's hash, oldest first. */
  readonly #grants = new Map<string, LiveGrant>();

  issue(grant: LiveGrant): string {
    const own = [...this.#grants].filter(([, { principal }]) => principal.userId === grant.principal.userId);
    for (const [key] of own.slice(0, 1 - UNUSED_PER_USER)) this.#grants.delete(key);
    const ticket = randomBytes(24).toString("hex");
    const key = sha256(ticket);
    this.#grants.set(key, grant);
    setTimeout(() => this.#grants.delete(key), LIVE_LIMITS.ticketMs).unref();
    return ticket;
  }

  redeem(ticket: string): LiveGrant | undefined {
    const key = sha256(ticket);
    const grant = this.#grants.get(key);
    this.#grants.delete(key);
    return grant;
  }
}
