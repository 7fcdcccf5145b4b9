/**
 * What the allocator stores. Its protocol returns the same records, so these schemas have no rules beyond types: a rule
 * that was tightened later would make stored rows unreadable.
 */

import * as z from "zod";
import { deviceAccessSchema } from "./device.ts";
import { refusalSchema } from "./refusals.ts";
import { seatChoiceSchema } from "./seats.ts";
import { platformSchema, resolvedShapeSchema, runtimeSchema } from "./shape.ts";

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

/** The prefixes of the UDIDs that processes outside the seat name. A request for a model gets none of those simulators. */
export const avoidSchema = z.array(z.string()).optional();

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
