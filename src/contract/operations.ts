/**
 * What the supervisor stores of maintenance, updates and alerts. Its protocol returns the same records. No request is
 * parsed with these schemas, and they have no rules beyond types, so no later rule can make a row unreadable.
 */

import * as z from "zod";
import { captureSchema, evidenceRecordSchema } from "./continuity.ts";
import { problemSchema } from "./parse.ts";
import { checkSchema } from "./upkeep.ts";

// Stored lists are rewritten whole, so each entry carries its own unknown fields.
const doneStepSchema = z.looseObject({
  step: z.string(),
  at: z.number(),
  note: z.string().optional(),
  failed: z.boolean().optional(),
});
export type DoneStep = z.infer<typeof doneStepSchema>;

const doctorsReportSchema = z.object({
  platforms: z.array(z.object({ platform: z.string(), state: z.string(), checks: z.array(checkSchema) })),
  host: z.array(checkSchema),
  problems: z.array(z.string()),
});
export type DoctorsReport = z.infer<typeof doctorsReportSchema>;

/** The progress of an epoch or a deploy. Steps are plain text, because two releases share these records. */
const progressSchema = z.object({
  startedAt: z.number(),
  /** The steps to come. The first is under way. */
  todo: z.array(z.string()),
  done: z.array(doneStepSchema),
  /** Why the step under way has not finished. It is being retried. */
  problem: z.string().optional(),
  finishedAt: z.number().optional(),
});
export type Progress = z.infer<typeof progressSchema>;

export const epochSchema = progressSchema.extend({
  epoch: z.number(),
  /** `manual`, `schedule` or `pause`. It is only shown. */
  trigger: z.string(),
  /** Absent in a pause, whose leases finish by themselves. */
  graceEndsAt: z.number().optional(),
  pauseReason: z.string().optional(),
  alerted: z.boolean().optional(),
  report: doctorsReportSchema.optional(),
});
export type Epoch = z.infer<typeof epochSchema>;

export const releaseSchema = z.looseObject({ version: z.string(), root: z.string() });
export type Release = z.infer<typeof releaseSchema>;

/** Which release the host runs, once it has been updated. */
export const pinSchema = z.looseObject({ version: z.literal(1), current: releaseSchema, previous: releaseSchema });
export type Pin = z.infer<typeof pinSchema>;

export const deploySchema = progressSchema.extend({
  id: z.string(),
  kind: z.enum(["update", "rollback", "replacement"]),
  /** A version, the path of a tarball, or the name of the device to replace. */
  source: z.string(),
  from: releaseSchema,
  /** The saved copy of `from`, which a rollback would run. */
  kept: releaseSchema.optional(),
  to: releaseSchema.optional(),
  pinBefore: pinSchema.optional(),
  /** Once this is set, the steps to come undo the deploy. */
  failure: problemSchema.optional(),
  outcome: z.enum(["switched", "refused", "undone", "replaced"]).optional(),
  /** The snapshots of the devices from before the change. They are dropped once they have been judged. */
  baseline: z.object({ captures: z.array(captureSchema), startedAt: z.string() }).optional(),
  /** The name of a replaced device's successor. */
  replacement: z.string().optional(),
  evidence: z.array(evidenceRecordSchema.extend({ leaseId: z.string().optional() })).optional(),
});
export type Deploy = z.infer<typeof deploySchema>;

/** What a release's `preflight` program says about the release, and about the copy of a home that it was given. */
export const inspectionSchema = z.object({
  protocols: z.record(z.string(), z.object({ min: z.number(), max: z.number() })),
  configVersion: z.number(),
  engine: checkSchema,
  /** The settings that the release knows, and the names of the safeguards that it enforces. 0.4.0 reports neither. */
  settings: z.array(z.string()).optional(),
  enforces: z.array(z.string()).default([]),
  /** The safeguards that the home relies on. See `preflight/safeguards.ts`. */
  needs: z.array(z.object({ name: z.string(), otherwise: z.string(), fix: z.string() })).optional(),
  /** What must never be lost between releases, such as live leases and revoked credentials, by id. */
  census: z.record(z.string(), z.array(z.string())).optional(),
  /** Why the release cannot use the home. */
  unreadable: z.string().optional(),
});
export type Inspection = z.infer<typeof inspectionSchema>;

export const deliveryViewSchema = z.object({
  id: z.string(),
  type: z.string(),
  /** The receiver's origin. The rest of its URL may be a secret. */
  receiver: z.string(),
  state: z.enum(["pending", "delivered", "failed"]),
  tries: z.number(),
  createdAt: z.number(),
  problem: z.string().optional(),
});
export type DeliveryView = z.infer<typeof deliveryViewSchema>;
