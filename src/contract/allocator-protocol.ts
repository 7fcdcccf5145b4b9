/** The allocator's calls. */

import * as z from "zod";
import {
  avoidSchema,
  storedAttemptSchema,
  storedDeviceSchema,
  storedEventSchema,
  storedPreparationSchema,
} from "./allocator-records.ts";
import { probeSchema } from "./continuity.ts";
import { capacitySchema, externalDeviceSchema, maintenanceSchema } from "./device.ts";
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
import { refusalSchema } from "./refusals.ts";
import { reservedRoomSchema } from "./reserved-slots.ts";
import { seatChoiceSchema, simulatorRequestSchema } from "./seats.ts";
import { platformCatalogSchema, platformSchema, resolvedShapeSchema, shapeRequestSchema, udidSchema } from "./shape.ts";
import { diagnosisSchema, preparationRequestSchema } from "./upkeep.ts";

const keySchema = z.string().min(1).max(200);
const leaseTimeSchema = z.number().int().positive();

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

const eventSchema = storedEventSchema.extend({ seq: z.number() });
export type AllocatorEvent = z.infer<typeof eventSchema>;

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
  /** Set if the capacity has offers, and they count empty reserved slots as free. */
  reservedRoom: reservedRoomSchema.optional(),
  devices: z.array(storedDeviceSchema.extend({ bootedAt: z.number().optional() })),
  external: z.array(externalDeviceSchema),
  maintenance: maintenanceSchema.nullable(),
  /** Like `maintenance`, but still set once the epoch is complete. Absent until the host's first epoch. */
  latestEpoch: maintenanceSchema.optional(),
  warnings: z.array(z.string()),
  /** Absent from an allocator of release 0.4.0. */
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
