/** What the daemon stores. These schemas have no rules beyond types, so no later rule can make a row unreadable. */

import * as z from "zod";
import { refusedOutcomeSchema } from "../../contract/api.ts";
import { artifactSchema } from "../../contract/artifacts.ts";
import { deviceAccessSchema, epochFenceSchema } from "../../contract/device.ts";
import { problemSchema } from "../../contract/parse.ts";
import { seatChoiceSchema } from "../../contract/seats.ts";
import { resolvedShapeSchema, storedShapeRequestSchema } from "../../contract/shape.ts";
import { hostEventSchema } from "../../contract/status.ts";
import { knownPreferencesSchema } from "../../contract/web-preferences.ts";

const storedProcessSchema = z.object({ pid: z.number(), startTime: z.string() });

/** A shell keeps its identity when it runs another program in its own place, so the program's name is kept too. */
const askerSchema = storedProcessSchema.extend({ executable: z.string() });
export type Asker = z.infer<typeof askerSchema>;

const streamRecordSchema = z.object({
  id: z.string(),
  kind: z.string(),
  credentialId: z.string(),
  /** Set for the live view of any user but the lease's own. */
  watcher: z.string().optional(),
});
export type StreamRecord = z.infer<typeof streamRecordSchema>;

const storedLimitSchema = z.object({
  users: z.union([z.string(), z.array(z.string())]),
  maxLeases: z.number().optional(),
  maxAgeSeconds: z.number().optional(),
  maxTtlSeconds: z.number().optional(),
});

const inSeatSchema = z.object({ id: z.string(), name: z.string() });

/** A user's lease and its allocation journal. The state names the next step, and is recorded before that step. */
export const leaseRecordSchema = z.object({
  /** Also the key of its attempt at the allocator. */
  id: z.string(),
  state: z.enum(["requested", "allocating", "publishing", "active", "ending", "releasing", "finished"]),

  ownerUserId: z.string(),
  createdByCredentialId: z.string(),
  controlCredentialId: z.string(),
  lane: z.string(),
  label: z.string().optional(),
  /** The stock client's `close` releases only what the stock client allocated. */
  origin: z.enum(["api", "stock"]),
  request: storedShapeRequestSchema,
  web: knownPreferencesSchema.optional(),
  /** Set for a simulator of the default set, which gets no engine. */
  seat: seatChoiceSchema
    .partial()
    .extend({
      id: z.string(),
      name: z.string(),
      holder: z.string().optional(),
      exact: z.boolean(),
      mayAdopt: z.boolean().optional(),
      avoid: z.array(z.string()).optional(),
      /** The process that asked for the simulator, and its parents. They may name it without using it. */
      askers: z.array(askerSchema).optional(),
    })
    .optional(),
  /** Set for a managed lease that was taken inside a seat. It ends with that seat. */
  inSeat: inSeatSchema.optional(),
  /** For a fleet's user: the number under which the gateway placed the lane here, and its entry of `leases.limits`. */
  placement: z.number().optional(),
  fleetLimit: storedLimitSchema.optional(),
  /** Set if the request takes turns. A refusal that time cures then puts it in the line. */
  takesTurns: z.boolean().optional(),
  /** The wait that this request is a later try of. */
  ticket: z.string().optional(),
  /** Set for a member of a group. One that `isReady` waits in the state `publishing` for the others. */
  group: z
    .object({
      lane: z.string(),
      leaseIds: z.array(z.string()),
      shapes: z.array(storedShapeRequestSchema),
      isReady: z.boolean().optional(),
    })
    .optional(),
  /** Why a seat's boot failed. Its next request resumes it. */
  stalled: z.string().optional(),
  /** Why a seat's simulator was not shut down when the lease ended. */
  leftRunning: z.string().optional(),

  supersedes: z.number().optional(),
  generation: z.number().optional(),
  shape: resolvedShapeSchema.optional(),
  deviceId: z.string().optional(),
  access: deviceAccessSchema.optional(),
  /** Set if the lease took over a warm device's engine. Otherwise the engine has the lease's id. */
  engineId: z.string().optional(),
  /** The streams that have been admitted, and not yet been seen closed. */
  streams: z.array(streamRecordSchema).optional(),

  tethered: z.boolean(),
  ttlMs: z.number(),
  createdAt: z.number(),
  acquiredAt: z.number().optional(),
  /** The last use or renewal, from which the idle limit runs. */
  lastActiveAt: z.number(),
  /** The last use alone. */
  lastUsedAt: z.number().optional(),
  /** How long it has been in use, in all. */
  usedMs: z.number().optional(),
  lastCommand: z.object({ name: z.string(), startedAt: z.number() }).optional(),
  /** The `lastUsedAt` at which the last silence that was announced began. */
  announcedSilenceFrom: z.number().optional(),
  endsByAgeAt: z.number().optional(),
  /** The entry of leases.limits that set `endsByAgeAt`, if one did. */
  ageRule: z.string().optional(),
  warnedOfAge: z.boolean().optional(),
  /** The size of its device when the lease began, which does not count against its quota. */
  deviceBytesAtStart: z.number().optional(),
  warnedOfDisk: z.boolean().optional(),
  expiresAt: z.number(),

  /** The head of the event log when the request came. */
  eventsAfter: z.number(),
  /** The stored outcome of a request that never got its device. */
  refusal: refusedOutcomeSchema.optional(),
  /** Once this is set, nothing starts under the lease. */
  ended: problemSchema.optional(),
  exitCode: z.number().optional(),
  /** What the host's owner gave as the reason for ending it. */
  ownersReason: z.string().optional(),
  /** Why its device is in maintenance. */
  withheldReason: z.string().optional(),
  /** Files that were lost or cut short, as sentences for the lease's notice, and whether a command has said each. */
  losses: z.array(z.object({ text: z.string(), isTold: z.boolean() })).optional(),
  /** It ended against its holder's will, and no call has said so yet. */
  untold: z.boolean().optional(),
  finishedAt: z.number().optional(),
});
export type LeaseRecord = z.infer<typeof leaseRecordSchema>;

/** One wait for a turn, from its first refusal until its end, however often it asks. */
export const waitRecordSchema = z.object({
  /** Its ticket. */
  id: z.string(),
  ownerUserId: z.string(),
  inSeat: inSeatSchema.optional(),
  lane: z.string(),
  label: z.string().optional(),
  /** More than one for a group. */
  shapes: z.array(storedShapeRequestSchema),
  isGroup: z.boolean().optional(),
  /** The refused request that began it. Later tries that are refused leave no lease behind. */
  leaseId: z.string(),
  createdAt: z.number(),
  /** Its latest try. Once it has finished, this is when the waiting ended. */
  askedAt: z.number(),
  /** Its order of arrival. Unlike a time, it does not move with the clock. */
  arrival: z.number(),
  /** Its order among users. It goes to the back when an older wait of its user is served. */
  rank: z.number(),
  /** How many waits from behind it have been served first. */
  timesPassed: z.number(),
  /** It has stopped asking, and holds up nobody. Its ticket still gets its place back. */
  isLapsed: z.boolean(),
  /** The answer to its latest try, and that try's key. */
  refusal: refusedOutcomeSchema,
  attempt: z.object({ key: z.string(), fingerprint: z.string() }).optional(),
  /** `served`, `cancelled`, `lapsed` or `refused`. */
  end: z.string().optional(),
  finishedAt: z.number().optional(),
});
export type WaitRecord = z.infer<typeof waitRecordSchema>;

/** A user's attempt key. It is history from the start, and is pruned as such. */
export const attemptKeySchema = z.object({
  id: z.string(),
  fingerprint: z.string(),
  leaseId: z.string(),
  finishedAt: z.number(),
});

/** Our claim on a device's identity, from before it is first executable until the allocator proves it removed. */
export const claimSchema = z.object({
  deviceId: z.string(),
  access: deviceAccessSchema,
  claimedAt: z.number(),
  finishedAt: z.number().optional(),
});
export type Claim = z.infer<typeof claimSchema>;

/** A credential that expires or has been revoked, or whose leases have passed to another. These are never pruned. */
export const credentialRecordSchema = z.object({
  id: z.string(),
  revoked: z.boolean(),
  successor: z.string().optional(),
  /** By lease, the credential that controlled it before the rotation to this one. */
  inherited: z.record(z.string(), z.string()).optional(),
  expiry: z.object({ userId: z.string(), at: z.number(), warnFrom: z.number(), isAnnounced: z.boolean() }).optional(),
  finishedAt: z.undefined().optional(),
});
export type CredentialRecord = z.infer<typeof credentialRecordSchema>;
export type Expiry = NonNullable<CredentialRecord["expiry"]>;

export const uploadSchema = z.object({
  id: z.string(),
  ownerUserId: z.string(),
  createdByCredentialId: z.string(),
  sha256: z.string(),
  sizeBytes: z.number(),
  fileName: z.string(),
  /** An app bundle is a folder, sent as a gzipped tar. */
  kind: z.enum(["file", "app-bundle"]),
  /** All of it has come, and matches its hash. */
  complete: z.boolean(),
  usedAt: z.number(),
  finishedAt: z.number().optional(),
});
export type Upload = z.infer<typeof uploadSchema>;

export const artifactRecordSchema = artifactSchema.extend({
  written: z.boolean(),
  /** For a command's log: its session and request, by which the stock client asks for it. */
  source: z.string().optional(),
  /** Left by a command that failed. Such files have room of their own. */
  ofFailure: z.boolean().optional(),
  /** Only its maker and the host's owner may see it: it was made on a lent device, or is a suite's results. */
  isPrivate: z.boolean().optional(),
  finishedAt: z.number().optional(),
});
export type ArtifactRecord = z.infer<typeof artifactRecordSchema>;

export const seatRecordSchema = z.object({
  id: z.string(),
  name: z.string(),
  processes: z.array(storedProcessSchema),
  lead: z.string().optional(),
  /** Made by a run that named it. It lasts until the last such run has exited. */
  onDemand: z.boolean().optional(),
  createdAt: z.number(),
  finishedAt: z.number().optional(),
});
export type SeatRecord = z.infer<typeof seatRecordSchema>;

/** The command that a `simulator run` started. The record lasts until the command has exited. */
export const runCommandSchema = z.object({
  leaseId: z.string(),
  udid: z.string(),
  /** Absent if the run had been killed by the time that it was looked for. */
  runner: storedProcessSchema.optional(),
  command: storedProcessSchema,
});
export type RunCommand = z.infer<typeof runCommandSchema>;

/** A heavy command's place in the queue. Its arguments are never stored. */
export const heavyTicketSchema = z.object({
  id: z.string(),
  state: z.enum(["waiting", "running"]),
  /** The runner, and then its command. */
  processes: z.array(storedProcessSchema),
  executable: z.string(),
  seat: z.string().optional(),
  label: z.string().optional(),
  since: z.number(),
  /** Set once the host's owner has asked for its end. */
  ended: problemSchema.optional(),
  finishedAt: z.number().optional(),
});
export type HeavyTicket = z.infer<typeof heavyTicketSchema>;

export const storedFenceSchema = epochFenceSchema.extend({ epoch: z.number() });
export const storedEventSchema = hostEventSchema.omit({ seq: true });

/** Lanes are scoped to their user, whose name cannot hold a slash. */
export function laneKeyOf({ ownerUserId, lane }: Pick<LeaseRecord, "ownerUserId" | "lane">): string {
  return `${ownerUserId}/${lane}`;
}

export function engineIdOf({ id, engineId }: LeaseRecord): string {
  return engineId ?? id;
}

/** A seat's simulator or a lent device may be a person's own, with their own accounts on its screen. */
export function isOnPersonalDevice({ seat, shape, request }: LeaseRecord): boolean {
  return seat !== undefined || (shape ?? request).udid !== undefined;
}
