import * as z from "zod";
import { MAX_PAGE, replyShapeSchema } from "./api.ts";
import { isKind } from "./artifact-kinds.ts";
import { SimhostError } from "./errors.ts";
import { normalizeName } from "./text.ts";

export const artifactSchema = z.object({
  id: z.string(),
  type: z.string().describe("Such as screenshot or diagnostics."),
  fileName: z.string(),
  sizeBytes: z.number(),
  leaseId: z.string(),
  shape: replyShapeSchema.optional().describe("That of the lease's device."),
  label: z.string().optional().describe("The lease's label."),
  ownerUserId: z.string(),
  createdByCredentialId: z.string(),
  createdAt: z.string(),
  expiresAt: z.string(),
  pinned: z.boolean().describe("A pinned artifact does not expire."),
});
export type Artifact = z.infer<typeof artifactSchema>;

export function noSuchArtifact(): SimhostError {
  return new SimhostError("not_found", "There is no such artifact.", "`simhost artifacts` lists those that are kept.");
}

export function noPageBefore(before: string): SimhostError {
  return new SimhostError("not_found", `There is no page before ${before}.`, "Start again from the first page.");
}

export const artifactQuerySchema = z.object({
  limit: z.coerce.number().int().min(1).max(MAX_PAGE).optional().describe("How many of the newest to list."),
  before: z.string().max(200).optional().describe("The `next` of the page before."),
  id: z.string().max(200).optional().describe("Lists only this artifact."),
  leaseId: z.string().max(200).optional().describe("Lists only this lease's artifacts."),
  userId: z.string().max(200).optional().describe("Lists only this user's artifacts."),
  type: z.string().max(200).optional().describe("Lists only artifacts of this type."),
  since: z.iso.datetime({ offset: true }).optional().describe("Lists only those made at this time or later."),
  until: z.iso.datetime({ offset: true }).optional().describe("Lists only those made at this time or earlier."),
  choices: z.boolean().optional(),
});
export type ArtifactQuery = z.infer<typeof artifactQuerySchema>;

/** Whether an artifact passes all of a query's filters. */
export function artifactFilter({ id, leaseId, userId, type, since, until }: ArtifactQuery): (one: Artifact) => boolean {
  return (one) =>
    (!id || one.id === id) &&
    (!leaseId || one.leaseId === leaseId.trim()) &&
    (!userId || normalizeName(one.ownerUserId) === normalizeName(userId)) &&
    (!type || isKind(one.type, type)) &&
    (!since || Date.parse(one.createdAt) >= Date.parse(since)) &&
    (!until || Date.parse(one.createdAt) <= Date.parse(until));
}

export const LEASE_CHOICES = 100;

const artifactChoicesSchema = z.object({
  users: z.array(z.string()),
  types: z.array(z.string()),
  leases: z
    .array(artifactSchema.pick({ shape: true, label: true }).extend({ id: z.string() }))
    .describe("The 100 with the newest artifacts, among those that pass the other filters."),
});
export type ArtifactChoices = z.infer<typeof artifactChoicesSchema>;

export const artifactListSchema = z.object({
  artifacts: z.array(artifactSchema).describe("Oldest first."),
  next: z.string().optional().describe("Set if there are older ones. Send it as `before` to get them."),
  choices: artifactChoicesSchema.optional(),
});
export type ArtifactList = z.infer<typeof artifactListSchema>;

/** A place among the changes to a host's artifacts. Each edition of them begins with all that the host has. */
export const artifactCursorSchema = z.object({ edition: z.string().max(100), serial: z.number() });
export type ArtifactCursor = z.infer<typeof artifactCursorSchema>;

export const ARTIFACT_CHANGES_AT_ONCE = 200;

export const artifactChangesSchema = z.object({
  kept: z.array(artifactSchema.extend({ isPrivate: z.boolean() })).max(ARTIFACT_CHANGES_AT_ONCE),
  gone: z.array(z.string().max(200)).max(ARTIFACT_CHANGES_AT_ONCE),
  cursor: artifactCursorSchema,
  hasMore: z.boolean(),
});
export type ArtifactChanges = z.infer<typeof artifactChangesSchema>;
