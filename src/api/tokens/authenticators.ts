/** What the API asks of whoever keeps the tokens: a host's front end, or a gateway. */

import type { Principal } from "../../contract/api.ts";
import type { SimhostError } from "../../contract/errors.ts";
import type { LeaseGrant, LeaseTokens } from "./lease-tokens.ts";

type Soon<T> = T | Promise<T>;

/** Each request asks these, so they answer at once. */
export interface Tokens {
  /** Its answer is `underTerms` already. */
  authenticate(token: string): Principal | undefined;
  /** A lease token outlives a rotation of the token under which it was issued, but not a revocation. */
  principalOf(grant: LeaseGrant): Principal | undefined;
  /** Only a caller with a real token is told more than that it is refused. */
  whyRefused(token: string): SimhostError;
  /** Whatever stands for a token has that token's role and expiry. Throws once that has passed. */
  underTerms(principal: Principal): Principal;
  isUsable(credentialId: string): boolean;
  noteUse(credentialId: string): void;
  /** For tokens that are a copy. Returns what to wait for if the copy may be behind, and throws if it is too old. */
  catchUp?(): Promise<unknown> | undefined;
}

/**
 * What a browser holds in place of a token, and the one-use codes that lead to it. Each stands for the token that asked
 * for it, and only while that token is active. Only hashes are stored.
 */
export interface Sessions {
  issueCode(principal: Principal): Soon<string>;
  /** Trades a code for a session. Undefined if another request has spent the code first. */
  spend(code: string): Soon<string | undefined>;
  end(session: string): Soon<void>;
  principalOf(secret: string): Soon<Principal | undefined>;
}

/** `origin` is that of the page which asked, if a page did. */
export type LiveGrant = { principal: Principal; leaseId: string; origin?: string };

/** A browser cannot put a token on a WebSocket, so it trades the token for a ticket. */
export interface Tickets {
  issue(grant: LiveGrant): Soon<string>;
  /** The first call spends the ticket. */
  redeem(ticket: string): Soon<LiveGrant | undefined>;
}

export type Authenticators = {
  tokens: Tokens;
  leaseTokens: LeaseTokens;
  liveTickets: Tickets;
  sessions: Sessions;
  /** No token is accepted before this has returned once. */
  admin?: { untilRevocationsAgree(): Promise<void> };
};
