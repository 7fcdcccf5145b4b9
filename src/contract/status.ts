/** What the whole team may read of a host: its status, and its events. */

import * as z from "zod";
import { isCutSchema, leaseSchema, replyShapeSchema, roleSchema, waitSchema } from "./api.ts";
import { capacitySchema, externalDeviceSchema, maintenanceSchema } from "./device.ts";
import { faultSchema } from "./faults.ts";
import { fleetHostSchema } from "./fleet.ts";
import type { EventPage } from "./protocol.ts";
import { heavyCommandSchema, seatSchema } from "./seats.ts";

const publicDeviceSchema = z.object({
  id: z.string().describe("The platform's own id, such as a UDID or serial. Until the device has one, its name."),
  name: z.string().describe("The host's name for the device, which never changes and is never reused."),
  shape: replyShapeSchema,
});
export type PublicDevice = z.infer<typeof publicDeviceSchema>;

const expiringTokenSchema = z.object({ credentialId: z.string(), userId: z.string(), expiresAt: z.string() });
export type ExpiringToken = z.infer<typeof expiringTokenSchema>;

export const statusQuerySchema = z.object({
  host: z
    .string()
    .trim()
    .toLowerCase()
    .max(200)
    .optional()
    .describe("Through a gateway: lists only the hosts that have this in their name, with their leases and devices."),
});

/** A host of release 0.4.0 sends no `line`, `faults` or `expiringTokens`, and today's clients must read its status. */
export const statusSchema = z.object({
  capacity: capacitySchema,
  leases: z.array(leaseSchema),
  devices: z.array(
    publicDeviceSchema.extend({
      state: z.string(),
      host: leaseSchema.shape.host,
      bootedAt: z.string().optional(),
      leaseId: z.string().optional(),
      personal: z.boolean().optional().describe("Set for a seat's or a lent device. Only the owner sees its screen."),
      problem: z.string().optional(),
      reason: z.string().optional().describe("`uncertain_create` if the simulator may or may not have been created."),
    }),
  ),
  external: z.array(externalDeviceSchema),
  maintenance: maintenanceSchema
    .extend({
      graceEndsAt: z.string().optional().describe("When the leases that remain are ended."),
      pauseReason: z.string().optional().describe("Set while the owner has paused the host."),
    })
    .nullable(),
  eventsAfter: z.number().describe("Follow /v1/events from here to learn of every later change."),
  line: z.array(waitSchema).optional().describe("Those who wait their turn, the next to be served first."),
  seats: z.array(seatSchema),
  heavy: z.array(heavyCommandSchema),
  warnings: z.array(z.string()),
  faults: z.array(faultSchema).optional().describe("Background work that is failing. Each is among the warnings too."),
  expiringTokens: z
    .array(expiringTokenSchema.extend({ message: z.string() }))
    .optional()
    .describe("The caller's tokens that expire soon, and for the owner everyone's. Each is among the warnings too."),
  role: roleSchema,
  hosts: z.array(fleetHostSchema).optional().describe("Through a gateway: the fleet's hosts."),
  hostCounts: z
    .object({ online: z.number(), draining: z.number(), unreachable: z.number() })
    .optional()
    .describe("Through a gateway: how many hosts are in each state, listed or not."),
  isCut: isCutSchema,
});
export type Status = z.infer<typeof statusSchema>;

export const hostEventSchema = z.object({
  seq: z.number(),
  at: z.string(),
  type: z.string(),
  host: z.string().optional().describe("Through a gateway: the name of the host that the event is from or about."),
  lease: leaseSchema.optional(),
  wait: waitSchema.optional().describe("Set for `turn.*`, and for the `lease.refused` that begins a wait."),
  device: publicDeviceSchema.optional(),
  seat: seatSchema.optional(),
  external: externalDeviceSchema.optional(),
  token: expiringTokenSchema.optional(),
  reason: z.string().optional(),
});
export type HostEvent = z.infer<typeof hostEventSchema>;

/** A page's events, after a mark if some before them are no longer kept. */
export function eventsOf({ events, cursor, missed }: EventPage<HostEvent>): HostEvent[] {
  const gap = { seq: (events[0]?.seq ?? cursor + 1) - 1, at: new Date().toISOString(), type: "events.missed" };
  return missed ? [gap, ...events] : events;
}
