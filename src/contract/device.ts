import * as z from "zod";
import { problemSchema } from "./parse.ts";
import { processHolderSchema } from "./seats.ts";

/** How programs on the host reach a device. Remote users see only `id`. */
export const deviceAccessSchema = z.discriminatedUnion("platform", [
  z.object({
    platform: z.literal("web"),
    id: z.string(),
    cdpUrl: z.string(),
    /** The folder of the device's own process. A browser that 0.4.0 booted has none. */
    processDir: z.string().optional(),
  }),
  z.object({ platform: z.literal("ios"), id: z.string(), deviceSet: z.string(), xcodeBuild: z.string().optional() }),
  z.object({ platform: z.literal("android"), id: z.string(), adbServerPort: z.number(), adb: z.string() }),
]);
export type DeviceAccess = z.infer<typeof deviceAccessSchema>;

/** A running device that is not ours. It takes a slot and is never touched. */
export const externalDeviceSchema = z.object({
  udid: z.string(),
  name: z.string(),
  holders: z.array(processHolderSchema),
  /** Other devices' names that contain this one's. They are for finding its holders, and are not shown. */
  lookalikes: z.array(z.string()).optional(),
});
export type ExternalDevice = z.infer<typeof externalDeviceSchema>;

const usageSchema = z.object({ used: z.number(), limit: z.number() });

/** What a request would find at this moment. A host of release 0.4.0 sends neither field. */
const offerSchema = z.object({
  free: z.number().optional().describe("How many more devices can be leased now. Warm devices count as free."),
  unavailable: problemSchema.optional().describe("Why none can, unless it is only that every slot is taken."),
});
export type Offer = z.infer<typeof offerSchema>;

const platformUsageSchema = offerSchema.extend({ running: usageSchema, managed: usageSchema });

export const capacitySchema = offerSchema.extend({
  reserved: z.number().optional().describe("The empty slots that only other users can lease. They are not in `free`."),
  running: usageSchema,
  platforms: z.object({ ios: platformUsageSchema, android: platformUsageSchema, web: platformUsageSchema }),
});
export type Capacity = z.infer<typeof capacitySchema>;

export const pressureSchema = z.object({
  cause: z.enum(["load", "memory", "probe_unavailable"]),
  loadRatio: z.number().optional(),
  availableMemoryRatio: z.number().optional(),
});
export type Pressure = z.infer<typeof pressureSchema>;

export const maintenanceSchema = z.object({
  epoch: z.number().int().positive(),
  phase: z.enum(["draining", "drained", "resuming", "complete"]),
});
export type Maintenance = z.infer<typeof maintenanceSchema>;

/** The daemon's record of the latest maintenance epoch. A pause has no end to its grace. */
export const epochFenceSchema = z.object({
  epoch: maintenanceSchema.shape.epoch,
  closedTo: z.enum(["allocation", "everything", "nothing"]),
  graceEndsAt: z.number().optional(),
  pauseReason: z.string().optional(),
});
export type EpochFence = z.infer<typeof epochFenceSchema>;
