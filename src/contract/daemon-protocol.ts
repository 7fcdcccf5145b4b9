import * as z from "zod";
import {
  acquireRequestSchema,
  assertedPrincipalSchema,
  catalogReplySchema,
  exitCodeSchema,
  groupOutcomeSchema,
  laneSchema,
  leaseListSchema,
  leaseQuerySchema,
  leaseSchema,
  outcomeSchema,
  planSchema,
  simulatorPlanSchema,
  ticketSchema,
  ttlSchema,
} from "./api.ts";
import {
  artifactChangesSchema,
  artifactCursorSchema,
  artifactListSchema,
  artifactQuerySchema,
  artifactSchema,
} from "./artifacts.ts";
import { auditEntrySchema, auditQuerySchema } from "./audit.ts";
import { captureSchema } from "./continuity.ts";
import { deviceAccessSchema, epochFenceSchema, maintenanceSchema } from "./device.ts";
import { failureSchema, keptEvidenceSchema } from "./evidence.ts";
import { faultSchema } from "./faults.ts";
import { lineOfText, problemSchema } from "./parse.ts";
import {
  checkHistory,
  copyState,
  eventPageSchema,
  eventQuerySchema,
  method,
  nothing,
  type Protocol,
} from "./protocol.ts";
import { reservedRoomSchema } from "./reserved-slots.ts";
import { heavyCommandSchema, seatNameSchema, seatRefSchema, seatSchema, simulatorRequestSchema } from "./seats.ts";
import { shapeRequestSchema, udidSchema } from "./shape.ts";
import { hostEventSchema, statusQuerySchema, statusSchema } from "./status.ts";
import { admissionSchema, streamRequestSchema } from "./streams.ts";
import { checkSchema } from "./upkeep.ts";
import { usageQuerySchema, usageReportSchema, usageSchema } from "./usage.ts";
import { usageEntrySchema } from "./usage-sums.ts";
import { knownPreferencesSchema } from "./web-preferences.ts";

const asUser = z.object({ principal: assertedPrincipalSchema });
const onArtifact = asUser.extend({ artifactId: z.string().max(200) });
const onLease = asUser.extend({ leaseId: z.string().max(200) });

const leaseRequestSchema = z.object({
  ...acquireRequestSchema.shape,
  shape: shapeRequestSchema,
  web: knownPreferencesSchema.optional(),
  /** From a gateway, which may have spent some of its caller's time on other hosts. */
  answerWithinMs: z.number().min(0).optional(),
  /** From a gateway: the request may find the lease of its placement, but may not make one. */
  findsOnly: z.boolean().optional(),
  /** From a gateway: the lease is the stock client's, whose own call follows and waits for the boot. */
  isStock: z.boolean().optional(),
});
const leaseGroupSchema = leaseRequestSchema
  .omit({ shape: true })
  .extend({ shapes: z.array(shapeRequestSchema).min(1) });
export const placedLaneSchema = z.object({
  userId: assertedPrincipalSchema.shape.userId,
  lane: laneSchema,
  placement: z.number(),
});
const asSeat = asUser.extend({ who: seatRefSchema });
export const ownersReasonSchema = lineOfText(200);
const pidSchema = z.number().int().min(1);
/** The owner's own process says which it is, and the seat that its environment names. The front end never does. */
const asCaller = asUser.extend({ caller: z.object({ pid: pidSchema, seat: z.string().optional() }).optional() });
const onTicket = z.object({ ticket: z.string() });
const expiresAt = z.number().optional();
const inEpoch = z.object({ epoch: maintenanceSchema.shape.epoch });
const inDeploy = z.object({ deployId: z.string() });
const drainWait = { waitMs: z.number().min(0) };
const drainReportSchema = z.object({ busyLeases: z.array(z.string()) });

export const daemonProtocol = {
  name: "daemon",
  versions: { min: 1, max: 1 },
  methods: {
    /** Only a gateway, which asks for all of its users at once, gets `reservedRoom`. */
    status: method(
      "client",
      asUser.extend(statusQuerySchema.shape),
      statusSchema.extend({ reservedRoom: reservedRoomSchema.optional() }),
    ),
    metrics: method("client", asUser, z.object({ text: z.string() })),
    usage: method("client", asUser, usageSchema),
    usageReport: method("client", asUser.extend(usageQuerySchema.shape), usageReportSchema),
    screen: method("client", asUser.extend({ deviceId: z.string().max(200) }), z.object({ pngBase64: z.string() })),
    catalog: method("client", asUser, catalogReplySchema),
    plan: method("client", asUser.extend({ shape: shapeRequestSchema }), planSchema),
    events: method("client", asUser.extend(eventQuerySchema.shape), eventPageSchema(hostEventSchema)),
    /** Returns when the host is not closed for an update, or after a few seconds. */
    awaitOpen: method("client", nothing, z.object({ isOpen: z.boolean() })),
    leases: method("client", asUser.extend(leaseQuerySchema.shape), leaseListSchema),
    lease: method("client", onLease, leaseSchema),
    acquire: method("client", asCaller.extend({ request: leaseRequestSchema }), outcomeSchema),
    acquireGroup: method("client", asCaller.extend({ request: leaseGroupSchema }), groupOutcomeSchema),
    stepAside: method("client", asUser.extend({ ticket: ticketSchema }), nothing),
    renew: method("client", onLease.extend({ ttlMs: ttlSchema.optional() }), leaseSchema),
    release: method("client", onLease.extend({ exitCode: exitCodeSchema.optional() }), leaseSchema),
    /** Refuses as `openStream` would refuse a live view, and opens nothing. */
    checkLiveView: method("client", onLease, nothing),
    openStream: method("client", onLease.extend(streamRequestSchema.shape), admissionSchema),
    artifacts: method("client", asUser.extend(artifactQuerySchema.shape), artifactListSchema),
    keepEvidence: method("client", onLease.extend({ failure: failureSchema }), keptEvidenceSchema),
    pinArtifact: method("client", onArtifact.extend({ pinned: z.boolean() }), artifactSchema),
    deleteArtifact: method("client", onArtifact, artifactSchema),
    /** Audits that a browser has been given a console session. */
    noteSignIn: method("client", asUser, nothing),
    cancel: method("client", asUser.extend({ lane: laneSchema }), leaseSchema),
    /**
     * Unless it has a lease in the lane, closes the placement for good: no request that carries its number can make a lease
     * any more, however late it comes. Only a `vacant` answer lets the lane go to another host.
     */
    vacate: method(
      "client",
      placedLaneSchema.extend({
        /** An attempt key that is to move too. */
        key: laneSchema.optional(),
        /** The caller will tell the lane's user why its last lease ended, so the host need not. */
        takesUntold: z.boolean().optional(),
      }),
      z.object({
        state: z.enum(["held", "vacant"]),
        /** The key has led to a lease on this host, so it must stay here. */
        hasKeyLease: z.boolean().optional(),
        untold: problemSchema.optional(),
      }),
    ),
    /** Closes the placements that a gateway gave up while this host was cut off, and ends what is left of them. */
    giveUp: method(
      "client",
      z.object({ lanes: z.array(placedLaneSchema) }),
      z.object({ highestClosedPlacement: z.number() }),
    ),

    audit: method("admin", auditQuerySchema, z.array(auditEntrySchema)),
    forceRelease: method("admin", onLease.extend({ reason: ownersReasonSchema.optional() }), leaseSchema),
    revokeCredential: method("admin", z.object({ credentialId: z.string() }), nothing),
    revokedCredentials: method("admin", nothing, z.array(z.string())),
    transferControl: method(
      "admin",
      z.object({
        userId: z.string(),
        from: z.string(),
        to: z.string(),
        expiresAt,
        leavesLeases: z.boolean().optional(),
      }),
      nothing,
    ),
    undoTransfer: method("admin", z.object({ from: z.string(), to: z.string() }), nothing),
    noteCredential: method(
      "admin",
      z.object({ userId: z.string(), credentialId: z.string(), role: z.string().optional(), expiresAt }),
      nothing,
    ),
    /** Audits something that the owner, or the owner's schedule, did in another process. */
    noteOwnerAction: method(
      "admin",
      z.object({ action: z.string(), subject: z.string(), isScheduled: z.boolean().optional() }),
      nothing,
    ),
    /** The faults of the front end and the supervisor, which the daemon cannot ask for. */
    noteFaults: method("admin", z.object({ faults: z.array(faultSchema) }), nothing),
    /** Unless the state is `joined`, it ends the fleet's leases. */
    noteMembership: method("admin", z.object({ state: z.enum(["joined", "left", "removed"]) }), nothing),
    /** `wantsNews` asks for a ping: a lease is past its idle limit, and ends once the gateway is heard. */
    noteGatewayHeard: method(
      "admin",
      z.object({ heard: z.object({ agoMs: z.number().min(0), isAfterBreak: z.boolean() }).optional() }),
      z.object({ wantsNews: z.boolean() }),
    ),
    timeLimits: method("client", nothing, z.object({ defaultTtlMs: z.number(), longestCommandMs: z.number() })),
    deviceAccess: method("admin", onLease, deviceAccessSchema),
    reloadConfig: method("admin", nothing, nothing),
    /** Takes no more leases and finishes pending releases, ahead of a stop. */
    windDown: method(
      "admin",
      z.object({ release: z.boolean() }),
      z.object({ keptLeases: z.number(), leases: z.array(leaseSchema).optional() }),
    ),
    /** Undoes `windDown`, after a stop that never finished. */
    reopen: method("admin", nothing, nothing),

    addSeat: method(
      "admin",
      z.object({
        name: seatNameSchema,
        pids: z.array(pidSchema).min(1),
        lead: lineOfText(200).optional(),
        /** For a run that needs the seat to exist: it joins other such runs, and leaves a seat that was named on purpose alone. */
        onDemand: z.boolean().optional(),
      }),
      seatSchema,
    ),
    planSimulator: method(
      "admin",
      asSeat.partial({ who: true }).extend({ request: simulatorRequestSchema }),
      simulatorPlanSchema,
    ),
    acquireSimulator: method(
      "admin",
      asSeat.extend({
        ...acquireRequestSchema.pick({ label: true, ttlMs: true, tethered: true, attemptKey: true }).shape,
        request: simulatorRequestSchema,
        answerWithinMs: z.number().min(0).max(20_000),
        /** The process that asks. It and its parents may name the simulator without using it. */
        askerPid: pidSchema.optional(),
      }),
      outcomeSchema,
    ),
    /** Names the command that `simulator run` has started, so that the lease lasts while it does, even if the run is killed. */
    startedWithSimulator: method("admin", onLease.extend({ runnerPid: pidSchema, pid: pidSchema }), nothing),
    touchSimulator: method("admin", asSeat, leaseSchema),
    releaseSimulator: method("admin", asSeat, leaseSchema),
    tidySimulator: method(
      "admin",
      asUser.extend({ udid: udidSchema }),
      z.object({ udid: z.string(), name: z.string() }),
    ),
    joinHeavy: method(
      "admin",
      z.object({
        pid: pidSchema,
        executable: z.string().max(64),
        seat: seatNameSchema.optional(),
        label: lineOfText(200).optional(),
        within: z.string().optional(),
      }),
      z.object({ ticket: z.string().optional() }),
    ),
    awaitHeavyTurn: method(
      "admin",
      onTicket.extend({ wait: z.boolean(), forMs: z.number().min(0).optional() }),
      z.object({ ahead: z.array(heavyCommandSchema) }),
    ),
    startedHeavy: method("admin", onTicket.extend({ pid: pidSchema }), nothing),
    /** `ended` says why, if the owner has ended the command. */
    leaveHeavy: method("admin", onTicket, z.object({ ended: problemSchema.optional() })),
    /** Returns once the command's processes are gone, and its slot is free. */
    endHeavy: method("admin", onTicket.extend({ reason: ownersReasonSchema.optional() }), heavyCommandSchema),

    follow: method("admin", eventQuerySchema, eventPageSchema(hostEventSchema)),
    /** The usage from a time on. What is before `settledBefore` will not change any more. */
    followUsage: method(
      "client",
      z.object({ from: z.number() }),
      z.object({ entries: z.array(usageEntrySchema), settledBefore: usageEntrySchema.shape.at }),
    ),
    followArtifacts: method(
      "client",
      z.object({ after: artifactCursorSchema.optional(), waitMs: eventQuerySchema.shape.waitMs }),
      artifactChangesSchema,
    ),
    diagnose: method("admin", nothing, z.array(checkSchema)),
    checkHistory,
    copyState,
    capture: method("admin", z.object({ only: z.array(z.string()).optional() }), z.array(captureSchema)),

    latestEpoch: method("admin", nothing, z.object({ fence: epochFenceSchema.optional(), liveLeases: z.number() })),
    fenceEpoch: method("admin", epochFenceSchema.omit({ closedTo: true }), nothing),
    /** Stops heartbeats and commands too, and waits for the commands that were admitted. */
    drainCommands: method("admin", inEpoch.extend(drainWait), drainReportSchema),
    /** Ends every lease and, only once no engine is left, has the allocator drain. Repeat it to learn the phase. */
    drainAllocator: method("admin", inEpoch, maintenanceSchema),
    sweepArtifacts: method("admin", inEpoch, nothing),
    liftEpoch: method("admin", inEpoch, nothing),

    /** Stops new leases, commands, expiry and teardown until `releaseHold`, and waits for the commands that were admitted. */
    holdForDeploy: method("admin", inDeploy.extend(drainWait), drainReportSchema),
    releaseHold: method("admin", inDeploy, nothing),
    /** Restarts, on the same device, each engine that is dead or of another pin. */
    refreshEngines: method(
      "admin",
      z.object({ evenIfEnding: z.boolean().optional() }),
      z.object({ problems: z.array(z.string()) }),
    ),
  },
} satisfies Protocol;
export type DaemonProtocol = typeof daemonProtocol;

/** The headers of the daemon's reply that are passed on to the stock client. */
export const REPLY_HEADERS = [
  "content-type",
  "content-length",
  "content-disposition",
  "content-range",
  "x-upload-offset",
];
/** The longest answer to a command that is passed on. It is more than the daemon takes from an engine. */
export const MAX_COMMAND_REPLY_BYTES = 2 ** 27;

/** The stock client's routes reach the daemon as HTTP on a second socket, with these headers and no others. */
export const RELAY_HEADERS = {
  credential: "x-simhost-credential",
  version: "x-simhost-protocol",
  principal: "x-simhost-principal",
  /** On a reply: the host is closed for an update, nothing was done, and the request can be sent again. */
  closedForUpdate: "x-simhost-held",
} as const;

/** A caller's limit for a user's call. The promise is an answer within 20 seconds, whatever is wrong behind the caller. */
export const AS_PROMISED = { timeoutMs: 19_000 };

/** The daemon's own limit for a user's call. It leaves room, within the promised 20 seconds, for the hops on either side. */
export const BOUNDED = { timeoutMs: 17_000 };
