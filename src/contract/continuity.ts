/** The continuity gate's formats. Field names are those of AutoMobile's gate, whose files it reads unchanged. */
import * as z from "zod";

const verdictSchema = z.enum([
  "same-device-continuity",
  "controlled-replacement",
  "boot-recovery",
  "shutdown",
  "reporting-delay",
  "orphaned-or-erased-state",
  "failed-probe",
  "incomplete-evidence",
]);
export type Verdict = z.infer<typeof verdictSchema>;

export const lifecycleStateSchema = z.enum(["booted", "shutdown", "booting", "shutting-down", "unknown"]);
export const reportingStatusSchema = z.enum(["reporting", "delayed", "lost", "unknown"]);

const text = z.string().optional();

/** Evidence of one device at one time. What could not be had is absent. */
const snapshotSchema = z.object({
  udid: text,
  runtimeDeviceType: text,
  hostIdentity: text,
  automobileVersion: text,
  workerIncarnation: text,
  processSupervisor: text,
  processIds: z.record(z.string(), z.number()),
  coreSimulatorDataRoot: text,
  bootedSince: text,
  lifecycleState: lifecycleStateSchema,
  responsive: z.boolean(),
  reportingStatus: reportingStatusSchema,
  activeWork: z.boolean(),
  // The rest are ours, and optional.
  platform: text,
  capturedAt: text,
  /** Changes when the data is erased in place. */
  dataFingerprint: text,
  /** Changes when the system inside the device restarts, even if the device's process does not. */
  bootId: text,
});
export type Snapshot = z.infer<typeof snapshotSchema>;

const windowSchema = z.object({ startedAt: text, completedAt: text, plannedReplacement: z.boolean() });
export type DeployWindow = z.infer<typeof windowSchema>;

/** Its message never quotes the evidence, so it needs no redaction. */
const findingSchema = z.object({
  side: z.enum(["before", "after", "deploy", "both"]),
  field: z.string(),
  /** The verdict that this alone would give. Without one it is a warning. */
  verdict: verdictSchema.optional(),
  message: z.string(),
});
export type Finding = z.infer<typeof findingSchema>;

const resultSchema = z.object({
  verdict: verdictSchema,
  proven: z.boolean(),
  recommendedState: z.enum(["available", "maintenance"]),
  reasons: z.array(z.string()),
  findings: z.array(findingSchema),
});
export type ContinuityResult = z.infer<typeof resultSchema>;

const redactedSchema = snapshotSchema.extend({ processIds: z.record(z.string(), z.string()) });
export type RedactedSnapshot = z.infer<typeof redactedSchema>;

/** Safe to publish. */
export const evidenceRecordSchema = z.object({
  before: redactedSchema,
  after: redactedSchema,
  deploy: windowSchema,
  result: resultSchema,
});
export type EvidenceRecord = z.infer<typeof evidenceRecordSchema>;

export const captureSchema = z.object({ name: z.string(), leaseId: z.string().optional(), snapshot: snapshotSchema });
export type Capture = z.infer<typeof captureSchema>;

/** What a driver can find out about a device without changing it. */
export const probeSchema = z.object({
  lifecycleState: lifecycleStateSchema,
  responsive: z.boolean(),
  bootedAt: z.number().optional(),
  bootId: text,
  dataRoot: text,
  dataFingerprint: text,
  /** The process that owns the platform's devices. */
  servicePid: z.number().optional(),
});
export type Probe = z.infer<typeof probeSchema>;
