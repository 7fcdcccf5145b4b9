import { randomBytes } from "node:crypto";
import * as z from "zod";
import { SimhostError } from "./errors.ts";
import { tryParseJson } from "./parse.ts";

/** A token carries its credential's id in the open, so that lists and logs can name it without the secret. */
export function newToken(): string {
  return `sht_${randomBytes(6).toString("hex")}_${randomBytes(24).toString("hex")}`;
}

export function credentialIdOf(token: string): string | undefined {
  const id = /^sht_([0-9a-f]{12})_[0-9a-f]{48}$/.exec(token)?.[1];
  return id && `cred_${id}`;
}

const invitationSchema = z.object({
  url: z.url({ protocol: /^https$/ }),
  token: z.string().refine((token) => credentialIdOf(token) !== undefined),
  caFingerprint: z.string().optional(),
  /** A reverse proxy's private CA, as PEM. Proxies do not send their root in the handshake, so a fingerprint would not do. */
  proxyCa: z.string().optional(),
  /** Set if it invites a host to a fleet, under this name. */
  host: z.string().optional(),
});
export type Invitation = z.infer<typeof invitationSchema>;

const INVITATION_PREFIX = "simhost1_";
/** The words after an invitation run into it once white space is gone, so it ends where its JSON does. */
const FLAT_OBJECT = /^\{(?:"(?:[^"\\]|\\.)*"|[^"}])*\}/;

export function encodeInvitation(invitation: Invitation): string {
  return INVITATION_PREFIX + Buffer.from(JSON.stringify(invitation)).toString("base64url");
}

/** Chat tools and terminals wrap and quote what is pasted, so white space and the text around it are ignored. */
export function invitationIn(pasted: string): Invitation | undefined {
  const encoded = /^[\w-]+/.exec(pasted.replace(/[\s>]+/g, "").split(INVITATION_PREFIX)[1] ?? "")?.[0];
  const json = encoded && FLAT_OBJECT.exec(Buffer.from(encoded, "base64url").toString())?.[0];
  return json ? invitationSchema.safeParse(tryParseJson(json)).data : undefined;
}

export function decodeInvitation(pasted: string, madeBy = "simhost tokens create"): Invitation {
  const invitation = invitationIn(pasted);
  if (invitation) return invitation;
  throw new SimhostError(
    "invalid_request",
    "That is not a whole invitation.",
    `Copy all of the string that starts with ${INVITATION_PREFIX}, as \`${madeBy}\` printed it.`,
  );
}
