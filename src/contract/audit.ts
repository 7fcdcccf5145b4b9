/** The audit of a host, and of a gateway. */

import * as z from "zod";
import { MAX_PAGE, OWNER_USER_ID, type Principal } from "./api.ts";

export const auditEntrySchema = z.object({
  at: z.string(),
  userId: z.string(),
  actedByCredentialId: z.string().nullable(),
  action: z.string(),
  /** The id of a lease, a token or an artifact, or the name of a setting. */
  subject: z.string(),
});
export type AuditEntry = z.infer<typeof auditEntrySchema>;

export const auditQuerySchema = z.object({
  userId: z.string().optional(),
  subject: z.string().optional(),
  since: z.iso.datetime().optional(),
  until: z.iso.datetime().optional(),
  limit: z.number().int().min(1).max(MAX_PAGE),
});
export type AuditQuery = z.infer<typeof auditQuerySchema>;

export function newTokenAction(userId: string, role = "user"): string {
  return `create ${role === "user" ? "" : `${role} `}token for ${userId}`;
}

/** A subject may be whatever a user sent as an id. */
export const MAX_SUBJECT_LENGTH = 200;

/** The owner acts over a local socket, with no credential. */
export type Actor = Pick<Principal, "userId"> & Partial<Principal>;

export const OWNER: Actor = { userId: OWNER_USER_ID };
