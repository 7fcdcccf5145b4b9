/** What a host and a gateway both hold about a token's life. */

import { type Problem, SimhostError } from "./errors.ts";
import type { Credential } from "./frontend-protocol.ts";
import type { RestrictedRole } from "./roles.ts";
import { isoTime } from "./text.ts";

/** Who keeps a token. */
export type Issuer = "host" | "gateway";

export const TOKENS_COMMAND: Record<Issuer, string> = { host: "simhost tokens", gateway: "simhost gateway tokens" };
const EXPIRY_NOTICE_MS = 14 * 24 * 3_600_000;

/** Warnings begin two weeks before a token expires, or halfway through its life if that is later. */
export function firstWarningAt(createdAt: number, expiresAt: number): number {
  return expiresAt - Math.min(EXPIRY_NOTICE_MS, (expiresAt - createdAt) / 2);
}

export function expiryWarning(issuer: Issuer, credentialId: string, userId: string, at: number): string {
  return `${userId}'s token ${credentialId} expires at ${isoTime(at)}, and its leases end then. The ${issuer}'s owner can replace it with \`${TOKENS_COMMAND[issuer]} rotate ${credentialId}\`.`;
}

export function tokenExpired(issuer: Issuer, at: number): SimhostError {
  const hint = `Ask the ${issuer}'s owner for a new one, from \`${TOKENS_COMMAND[issuer]} create\`.`;
  return new SimhostError("unauthorized", `This token expired at ${isoTime(at)}.`, hint);
}

export function tokenRefused(issuer: Issuer, wasSent: boolean): SimhostError {
  return new SimhostError(
    "unauthorized",
    wasSent ? `The ${issuer} does not accept this token.` : "The request has no bearer token.",
    `Ask the ${issuer}'s owner to run \`${TOKENS_COMMAND[issuer]} create YOUR_NAME\`, and give the invitation to \`simhost login\`.`,
  );
}

export function tokenRotated(credentialId: string): SimhostError {
  return new SimhostError("credential_inactive", `Token ${credentialId} was rotated.`, "Use the new token.");
}

/** `ended` is why the lease ended, if that is known. */
export function leaseTokenEnded(ended?: Problem): SimhostError {
  return new SimhostError("unauthorized", `This token has ended with its lease.${ended ? ` ${ended.message}` : ""}`);
}

/** What was typed may be a token, so it is never repeated. */
export function noSuchToken(issuer: Issuer): SimhostError {
  return new SimhostError(
    "not_found",
    "There is no token with that id.",
    `\`${TOKENS_COMMAND[issuer]} list\` shows the ids.`,
  );
}

export function notWorking(issuer: Issuer, { credentialId, userId, state, role }: Credential): SimhostError {
  const why =
    state === "expired"
      ? "has expired"
      : state === "unconfirmed"
        ? "is not confirmed"
        : "is revoked or already rotated";
  const create = `create ${userId}${role === "user" ? "" : ` --role ${role}`}`;
  const hint = `Run \`${TOKENS_COMMAND[issuer]} ${state === "unconfirmed" ? `confirm ${credentialId}` : create}\`.`;
  return new SimhostError("credential_inactive", `The token with id ${credentialId} ${why}.`, hint);
}

/** When a token that is made now expires, if it is to last as long as that one was made to. */
export function sameLifeAs({ createdAt, expiresAt }: Credential, now: number): number | null {
  return expiresAt === null ? null : now + Date.parse(expiresAt) - Date.parse(createdAt);
}

/** A role of a later release counts as the narrowest. */
export function restrictionOf(storedRole: unknown): RestrictedRole | undefined {
  if (!storedRole || storedRole === "user") return undefined;
  return storedRole === "viewer" ? storedRole : "metrics";
}
