/**
 * The allocator's calls. The allocator stores each `stored…Schema` here and returns it as it is, so those schemas have
 * no rules beyond types: a rule that was tightened later would make stored rows unreadable.
 */

import * as z from "zod";
import { replyShapeSchema } from "./api.ts";
import { probeSchema } from "./continuity.ts";
import {
  capacitySchema,
  deviceAccessSchema,
  externalDeviceSchema,
  maintenanceSchema,
  pressureSchema,
} from "./device.ts";
import { faultSchema } from "./faults.ts";
import {
  type Caller,
  checkHistory,
  copyState,
  eventPageSchema,
  eventQuerySchema,
  method,
  nothing,
  type Protocol,
} from "./protocol.ts";
import { seatChoiceSchema, simulatorRequestSchema } from "./seats.ts";
import {
  platformCatalogSchema,
  platformSchema,
  problemSchema,
  resolvedShapeSchema,
  runtimeSchema,
  shapeRequestSchema,
  udidSchema,
} from "./shape.ts";
import { diagnosisSchema, preparationRequestSchema } from "./upkeep.ts";

const refusalSchema = problemSchema.extend({
  retryAfterMs: z.number().optional(),
  /** Keys of the attempts that hold the slots. */
  holders: z.array(z.string()).optional(),
  /** The devices that were booted by hand. Those in `bystanders` take none of the slots in question. */
  external: z.array(externalDeviceSchema).optional(),
  bystanders: z.array(z.string()).optional(),
  pressure: pressureSchema.optional(),
  alternatives: z.array(replyShapeSchema.extend({ udid: z.string().optional() })).optional(),
  freeBytes: z.number().optional(),
  neededBytes: z.number().optional(),
});
export type Refusal = z.infer<typeof refusalSchema>;

/** Users get such a refusal as the outcome `waiting`, and any other as `rejected`. */
export function isCuredByWaiting({ reason }: Refusal): boolean {
  return reason === "simulator_capacity" || reason === "pressure";
}

const endReasonSchema = z.enum([
  "released",
  "cancelled",
  "superseded",
  "expired",
  "device_died",
  "device_erased",
  "host_rebooted",
  "maintenance",
]);
export type EndReason = z.infer<typeof endReasonSchema>;

const keySchema = z.string().min(1).max(200);
const leaseTimeSchema = z.number().int().positive();

/** The prefixes of the UDIDs that processes outside the seat name. A request for a model gets none of those simulators. */
const avoidSchema = z.array(z.string()).optional();

const laneKeySchema = z.string().min(1).max(400);

/** What somebody is waiting for. Once its lane has an attempt, it is no longer counted. */
const demandSchema = z.object({
  lane: laneKeySchema,
  shapes: z.array(z.object({ platform: platformSchema, udid: z.string().optional() })),
  /** If there is room for it, nothing behind it is admitted first. */
  isOverdue: z.boolean().optional(),
});
export type Demand = z.infer<typeof demandSchema>;

/** The demands that come first, in their order. A request is admitted only if room remains after them. */
const aheadSchema = z.array(demandSchema).optional();

const previewRequestSchema = z.object({ lane: laneKeySchema, shapes: z.array(shapeRequestSchema), ahead: aheadSchema });
export type PreviewRequest = z.infer<typeof previewRequestSchema>;

const attemptRequestSchema = z.object({
  key: keySchema,
  lane: laneKeySchema,
  ahead: aheadSchema,
  shape: shapeRequestSchema,
  ttlMs: leaseTimeSchema,
  /** The generation to replace. The caller has proven that nothing still drives its device. */
  supersedes: z.number().int().positive().optional(),
  /** How long the answer may wait while a warm device is validated. Waiting saves the caller a second call. */
  checkWaitMs: z.number().min(0).max(1000).optional(),
  /** Asks for a simulator of the default set, which is shut down and kept afterwards. */
  seat: z
    .object({
      exact: z.boolean(),
      /** False unless the caller has seen the simulator running, and no process outside the seat using it. */
      mayAdopt: z.boolean().optional(),
      avoid: avoidSchema,
    })
    .optional(),
});
export type AttemptRequest = z.infer<typeof attemptRequestSchema>;

const groupAttemptSchema = z.object({ members: z.array(attemptRequestSchema).min(1), ahead: aheadSchema });
export type GroupAttempt = z.infer<typeof groupAttemptSchema>;

/** One request for a device and, once granted, the allocator's lease on it. */
export const storedAttemptSchema = z.object({
  key: z.string(),
  lane: z.string(),
  /** Counts the lane's attempts from 1. It is 0 for a key that was cancelled before its request arrived. */
  generation: z.number(),
  /** A digest of the request. A later request with the same key must have the same digest. */
  fingerprint: z.string().optional(),
  state: z.enum(["pending", "granted", "refused", "ended"]),
  shape: resolvedShapeSchema.optional(),
  deviceId: z.string().optional(),
  devicesTried: z.number(),
  access: deviceAccessSchema.optional(),
  refusal: refusalSchema.optional(),
  endReason: endReasonSchema.optional(),
  /** Refines `device_died`. It is no end reason of its own, because 0.4.0 could not read a row with a new one. */
  wentOffline: z.boolean().optional(),
  seat: seatChoiceSchema.optional(),
  /** Why a seat's boot failed. The seat's next request resumes the boot. */
  stalled: z.string().optional(),
  /** Why its device is in maintenance. */
  withheldReason: z.string().optional(),
  ttlMs: z.number(),
  expiresAt: z.number(),
  finishedAt: z.number().optional(),
});
export type Attempt = z.infer<typeof storedAttemptSchema>;

/** How the attempt ended, as its user is told. */
export function endOf({ endReason, wentOffline }: Attempt): EndReason | "device_offline" | undefined {
  return wentOffline ? "device_offline" : endReason;
}

const deviceStateSchema = z.enum([
  "planned",
  "creating",
  "booting",
  "claiming",
  "validating",
  "ready",
  "leased",
  "resetting",
  "removing",
  "quarantined",
  "removed",
]);
export type DeviceState = z.infer<typeof deviceStateSchema>;

export const storedDeviceSchema = z.object({
  /** Recorded before anything exists, and the name by which a driver finds the device. Never reused. */
  id: z.string(),
  shape: resolvedShapeSchema,
  state: deviceStateSchema,
  since: z.number(),
  /** The key of the attempt that the device is for. */
  holder: z.string().optional(),
  access: deviceAccessSchema.optional(),
  /** The activation number. It rises with each request for a claim, so a late answer to an earlier one is ignored. */
  fence: z.number(),
  /** It has served a lease and been reset. */
  reused: z.boolean(),
  /** A create or reset began and was not seen to end, so it may still take effect. */
  unsettled: z.boolean(),
  /** It stands in for a device whose boot failed, and has not booted yet. */
  cold: z.boolean().optional(),
  problem: z.string().optional(),
  /** Set for a simulator of the default set. */
  seat: seatChoiceSchema
    .extend({
      /** We have booted it or granted it, so it is ours to shut down. */
      started: z.boolean(),
      /** Its create may or may not have happened. */
      uncertain: z.boolean().optional(),
      /** The other simulators' names that contain this one's, for finding the processes that use it. */
      lookalikes: z.array(z.string()).optional(),
      /** What the seat asked for, so that another simulator can be chosen. Absent if it named a UDID. */
      request: z
        .object({
          deviceType: z.string().optional(),
          osVersion: z.string().optional(),
          exact: z.boolean(),
          avoid: avoidSchema,
        })
        .optional(),
      /** The key of the attempt that it was for, once that has ended. */
      lastHolder: z.string().optional(),
      /** Set if it was given up without a shutdown. It says why, in words for the lease's user. */
      leftRunning: z.string().optional(),
    })
    .optional(),
  /** Its continuity is not proven, so it is granted to nobody new. Users see this as the state `maintenance`. */
  withheld: z
    .object({
      reason: z.string(),
      since: z.number(),
      /** It has been leased and not cleaned, so not even a proof makes it fit to grant. */
      used: z.boolean(),
    })
    .optional(),
  /** The id of the device that this one replaces. The field is cleared once this device is proven. */
  replaces: z.string().optional(),
  finishedAt: z.number().optional(),
});
export type Device = z.infer<typeof storedDeviceSchema>;

/** A seat's or a lent device. It is not one of the host's own, and may hold a person's data. */
export function isPersonal({ shape, seat }: Device): boolean {
  return shape.udid !== undefined || seat !== undefined;
}

/** The device is in quarantine because its continuity is not proven, and not because its removal failed. */
export function isWithheldIdle({ state, withheld }: Device): boolean {
  return state === "quarantined" && withheld !== undefined;
}

export const storedEventSchema = z.object({
  at: z.number(),
  type: z.string(),
  attemptKey: z.string().optional(),
  device: storedDeviceSchema.pick({ id: true, shape: true, access: true }).optional(),
  reason: z.string().optional(),
});
const eventSchema = storedEventSchema.extend({ seq: z.number() });
export type AllocatorEvent = z.infer<typeof eventSchema>;

/** The download of a runtime. */
export const storedPreparationSchema = z.object({
  id: z.string(),
  request: z.object({
    platform: platformSchema,
    osVersion: z.string(),
    imageTag: z.string().optional(),
    acceptLicenses: z.boolean(),
  }),
  state: z.enum(["downloading", "prepared", "failed"]),
  percent: z.number(),
  starts: z.number(),
  runtime: runtimeSchema.optional(),
  problem: refusalSchema.optional(),
  finishedAt: z.number().optional(),
});
export type Preparation = z.infer<typeof storedPreparationSchema>;

const resolutionSchema = z.union([z.object({ shape: resolvedShapeSchema }), z.object({ refusal: refusalSchema })]);
export type Resolution = z.infer<typeof resolutionSchema>;

const activationSchema = z.object({
  deviceId: z.string(),
  fence: z.number(),
  /** Set when another program has claimed the device. The device is then never granted. */
  conflict: z.string().max(500).optional(),
});
export type Activation = z.infer<typeof activationSchema>;

const allocatorStatusSchema = z.object({
  capacity: capacitySchema,
  devices: z.array(storedDeviceSchema.extend({ bootedAt: z.number().optional() })),
  external: z.array(externalDeviceSchema),
  maintenance: maintenanceSchema.nullable(),
  /** Like `maintenance`, but still set once the epoch is complete. */
  latestEpoch: maintenanceSchema.optional(),
  warnings: z.array(z.string()),
  faults: z.array(faultSchema).optional(),
});

const epochSchema = z.object({ epoch: maintenanceSchema.shape.epoch });
const changeSchema = z.object({ changed: z.boolean() });
const deviceQuerySchema = z.object({ deviceId: z.string() });

export const allocatorProtocol = {
  name: "allocator",
  versions: { min: 1, max: 1 },
  methods: {
    catalog: method("client", nothing, z.array(platformCatalogSchema)),
    resolve: method("client", shapeRequestSchema, resolutionSchema),
    /** The running, unmanaged devices that the owner lets users lease. */
    lendable: method("client", nothing, z.array(resolvedShapeSchema)),
    /**
     * With `withOffers`, the capacity also says what can be leased now, which may take two seconds to find out.
     * With `forClass` too, that leaves out the slots that are reserved for other classes.
     */
    status: method(
      "client",
      z.object({ withOffers: z.boolean().optional(), forClass: z.string().optional() }),
      allocatorStatusSchema,
    ),
    disk: method("client", nothing, z.object({ freeBytes: z.number(), floorBytes: z.number() })),
    events: method("client", eventQuerySchema, eventPageSchema(eventSchema)),

    acquire: method("client", attemptRequestSchema, storedAttemptSchema),
    /** Admits all of the members or none, in one transaction. From then on each is an attempt like any other. */
    acquireGroup: method("client", groupAttemptSchema, z.array(storedAttemptSchema)),
    /** The refusal that such a request would get now. It records nothing, and reserves nothing. */
    preview: method("client", previewRequestSchema, z.object({ refusal: refusalSchema.optional() })),
    /** The lanes of those demands in the line for which there is room now. */
    due: method("client", z.object({ line: z.array(demandSchema) }), z.object({ lanes: z.array(z.string()) })),
    lookup: method("client", z.object({ key: keySchema }), storedAttemptSchema.nullable()),
    renew: method("client", z.object({ key: keySchema, ttlMs: leaseTimeSchema }), storedAttemptSchema.nullable()),
    /** Ends the attempt at any stage, even before its request has arrived. */
    release: method("client", attemptRequestSchema.pick({ key: true, lane: true }), storedAttemptSchema),

    device: method("client", deviceQuerySchema, storedDeviceSchema.nullable()),
    /** For a device of which `device` has no record: whether there is proof, even so, that it has been removed. */
    provenRemoved: method("client", deviceQuerySchema.extend({ platform: platformSchema }), z.boolean()),
    activate: method("client", activationSchema, z.object({ accepted: z.boolean() })),
    /** Returns once the device is no longer being removed, or after `waitMs`. */
    awaitRemoval: method(
      "client",
      deviceQuerySchema.extend({ waitMs: eventQuerySchema.shape.waitMs }),
      storedDeviceSchema.pick({ state: true, problem: true, seat: true }).partial(),
    ),

    /** Starts a download, or joins the one under way for the same runtime. */
    prepare: method("admin", preparationRequestSchema, storedPreparationSchema),
    /** Returns at the preparation's next change, or after `waitMs`. */
    preparation: method(
      "admin",
      z.object({ id: z.string(), waitMs: eventQuerySchema.shape.waitMs }),
      storedPreparationSchema,
    ),
    diagnose: method("admin", nothing, z.array(diagnosisSchema)),
    prepareMaintenance: method("admin", epochSchema, maintenanceSchema),
    resumeMaintenance: method("admin", epochSchema, maintenanceSchema),
    /** Only while that epoch is drained. `skipped` says why nothing was done. */
    restartPlatformServices: method("admin", epochSchema, z.object({ skipped: z.array(z.string()) })),
    copyState,
    checkHistory,
    retryQuarantined: method("admin", deviceQuerySchema, storedDeviceSchema),
    forgetQuarantined: method("admin", deviceQuerySchema, storedDeviceSchema),
    resolveCreate: method("admin", deviceQuerySchema, storedDeviceSchema),
    /** The devices that were booted by hand, by a recent listing. */
    external: method("client", nothing, z.array(externalDeviceSchema)),
    selectSimulator: method(
      "client",
      simulatorRequestSchema.extend({ avoid: avoidSchema }),
      z.union([
        z.object({ shape: resolvedShapeSchema, choice: seatChoiceSchema }),
        z.object({ refusal: refusalSchema }),
      ]),
    ),
    /** Allows one create or boot in the next moment. The caller has just checked that the seat still wants it. */
    permit: method("client", z.object({ key: keySchema }), nothing),
    /** Allows one shutdown in the next moment or, with `leaveRunning`, gives the reason why there must be none. */
    settleShutdown: method("client", deviceQuerySchema.extend({ leaveRunning: z.string().optional() }), nothing),
    resumeSimulator: method("client", z.object({ key: keySchema }), storedAttemptSchema.nullable()),
    tidySimulator: method("admin", z.object({ udid: udidSchema }), z.object({ udid: z.string(), name: z.string() })),

    screen: method(
      "client",
      deviceQuerySchema.extend({ maxAgeMs: z.number().optional() }),
      z.object({ pngBase64: z.string() }),
    ),
    /** The space that a managed device's files take. It is 0 for any other device. */
    diskUse: method("client", deviceQuerySchema, z.object({ bytes: z.number() })),
    probe: method("client", deviceQuerySchema, probeSchema),
    /** Freezes these devices until the next call: the allocator neither judges them dead nor removes them. */
    holdDevices: method("admin", z.object({ deviceIds: z.array(z.string()) }), nothing),
    withhold: method("admin", deviceQuerySchema.extend({ reason: z.string() }), changeSchema),
    /** Takes a device out of the pool for its replacement, unless it is busy. */
    withholdIdle: method("admin", deviceQuerySchema, nothing),
    /** `evidenceFrom` is when the proof begins, which must be after the device was withheld. */
    reinstate: method("admin", deviceQuerySchema.extend({ evidenceFrom: z.number() }), changeSchema),
    /** Removes an idle device, and returns its successor, which is withheld until proven. Repeat it to follow that. */
    replace: method("admin", deviceQuerySchema, storedDeviceSchema),
    reloadConfig: method("admin", nothing, nothing),
    /** Removes every device that nobody holds, ahead of a stop, and returns those that remain. */
    windDown: method("admin", nothing, z.array(storedDeviceSchema)),
    /** Undoes `windDown`, after a stop that never finished. */
    reopen: method("admin", nothing, nothing),
  },
} satisfies Protocol;
export type AllocatorProtocol = typeof allocatorProtocol;
export type AllocatorCaller = Caller<AllocatorProtocol>;
