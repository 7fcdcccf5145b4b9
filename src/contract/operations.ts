/** What an owner sees of maintenance, updates and alerts. Two releases share these records, so steps are plain text. */

import * as z from "zod";
import { captureSchema, evidenceRecordSchema } from "./continuity.ts";
import { problemSchema } from "./shape.ts";
import { checkSchema, diagnosisSchema } from "./upkeep.ts";

const doneStepSchema = z.object({
  step: z.string(),
  at: z.number(),
  note: z.string().optional(),
  failed: z.boolean().optional(),
});
export type DoneStep = z.infer<typeof doneStepSchema>;

const doctorsReportSchema = z.object({
  platforms: z.array(diagnosisSchema),
  host: z.array(checkSchema),
  problems: z.array(z.string()),
});
export type DoctorsReport = z.infer<typeof doctorsReportSchema>;

export const epochSchema = z.object({
  epoch: z.number(),
  trigger: z.enum(["manual", "schedule", "pause"]),
  startedAt: z.number(),
  /** Absent in a pause, whose leases finish by themselves. */
  graceEndsAt: z.number().optional(),
  pauseReason: z.string().optional(),
  /** The steps to come. The first is under way. */
  todo: z.array(z.string()),
  done: z.array(doneStepSchema),
  /** Why the step under way has not finished. It is being retried. */
  problem: z.string().optional(),
  alerted: z.boolean().optional(),
  report: doctorsReportSchema.optional(),
  finishedAt: z.number().optional(),
});
export type Epoch = z.infer<typeof epochSchema>;

export const releaseSchema = z.object({ version: z.string(), root: z.string() });
export type Release = z.infer<typeof releaseSchema>;

/** Which release the host runs, once it has been updated. */
export const pinSchema = z.object({ version: z.literal(1), current: releaseSchema, previous: releaseSchema });
export type Pin = z.infer<typeof pinSchema>;

export const deploySchema = z.object({
  id: z.string(),
  kind: z.enum(["update", "rollback", "replacement"]),
  /** A version, the path of a tarball, or the name of the device to replace. */
  source: z.string(),
  from: releaseSchema,
  /** Where `from` is kept for a rollback. */
  kept: releaseSchema.optional(),
  to: releaseSchema.optional(),
  pinBefore: pinSchema.optional(),
  startedAt: z.number(),
  todo: z.array(z.string()),
  done: z.array(doneStepSchema),
  /** Once this is set, the steps to come undo the deploy. */
  failure: problemSchema.optional(),
  problem: z.string().optional(),
  outcome: z.enum(["switched", "refused", "undone", "replaced"]).optional(),
  /** The snapshots from before, until they are judged. */
  baseline: z.object({ captures: z.array(captureSchema), startedAt: z.string() }).optional(),
  /** The name of a replaced device's successor. */
  replacement: z.string().optional(),
  evidence: z.array(evidenceRecordSchema.extend({ leaseId: z.string().optional() })).optional(),
  finishedAt: z.number().optional(),
});
export type Deploy = z.infer<typeof deploySchema>;

const rangeSchema = z.object({ min: z.number(), max: z.number() });

/** What a release's `preflight` program says of itself, and of the copy of the state that it was given. */
export const inspectionSchema = z.object({
  protocols: z.record(z.string(), rangeSchema),
  configVersion: z.number(),
  engine: checkSchema,
  /** What must never be lost between releases, such as live leases and revoked credentials, by id. */
  census: z.record(z.string(), z.array(z.string())).optional(),
  /** Why it cannot use that state. */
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
