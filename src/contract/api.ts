/** Who asks for a device, how, and what they get: the values of `/v1` and of the CLI's `--json` output. */

import * as z from "zod";
import { externalDeviceSchema, pressureSchema } from "./device.ts";
import { hostNameSchema } from "./fleet.ts";
import { lineOfText, problemSchema } from "./parse.ts";
import { RESTRICTED_ROLES } from "./roles.ts";
import { heavyCommandSchema, leaseSeatSchema, seatChoiceSchema } from "./seats.ts";
import { platformCatalogSchema, platformSchema, shapeRequestSchema } from "./shape.ts";
import { userLimitSchema } from "./sharing.ts";
import { webPreferencesSchema } from "./web-preferences.ts";

export const OWNER_USER_ID = "owner";
export const MIN_TTL_MS = 1000;
export const MAX_TTL_MS = 24 * 3_600_000;

/** A tethered lease is renewed by a live process. This long without that, its device goes back. */
export const TETHER_MS = 45_000;

/** A `service_restarting` with at most this retry time is an update. Clients ask again even if they were not told to wait. */
export const BRIEF_RETRY_MS = 1000;

/** A client that waits its turn asks again at least this often. After twice as long, its wait holds up nobody. */
export const TURN_KEEP_ALIVE_MS = 5000;

/** The longest that a device command may take. Scripts have a setting of their own. */
export const LONGEST_COMMAND_MS = 600_000;

export const userIdSchema = z
  .string()
  .regex(
    /^[\p{L}\p{N}][\p{L}\p{M}\p{N}._@+-]{0,63}$/u,
    "must be 1 to 64 letters, digits or . _ @ + -, such as alice, alice.smith or ci-nightly",
  );
export const laneSchema = lineOfText(128);
export const ttlSchema = z
  .number()
  .int()
  .min(MIN_TTL_MS, "must be at least 1 second")
  .max(MAX_TTL_MS, "must be at most 24 hours");

export const ticketSchema = lineOfText(200);

export const exitCodeSchema = z.coerce.number().int().min(0).max(255);

export const roleSchema = z
  .enum(RESTRICTED_ROLES)
  .optional()
  .describe("Set if the caller's token is restricted to a role.");

export const principalSchema = z.object({
  tenantId: z.string().min(1),
  userId: userIdSchema,
  credentialId: z.string().min(1),
  leaseId: z.string().optional().describe("Set for a lease token, which works for this one lease."),
  role: roleSchema,
  expiresAt: z.string().optional().describe("Set for a token that expires."),
});

/** A principal as a front end, a link or a gateway asserts it. Users never see or send the added fields. */
export const assertedPrincipalSchema = principalSchema.extend({
  userId: z.string().min(1).max(200),
  /** The number under which a gateway has placed the request's lane on this host. A fleet's user gets no new lease without one. */
  placement: z.number().int().positive().optional(),
  /** The gateway's entry of `leases.limits` for this user. */
  limit: z.object(userLimitSchema.shape).optional(),
});
export type Principal = z.infer<typeof assertedPrincipalSchema>;

export const signInCodeSchema = z.object({
  code: z.string().describe("Open any page of the console with `#code=CODE`."),
});

export const askedShapeSchema = shapeRequestSchema
  .strict()
  .refine(({ deviceType, udid }) => (deviceType === undefined) !== (udid === undefined), {
    path: ["deviceType"],
    error: "give either a model or a udid",
  });

/** As a user sends it: a field that is not known here is a typo, and is refused. */
export const acquireRequestSchema = z.strictObject({
  shape: askedShapeSchema,
  lane: laneSchema.optional().describe("Holds one lease at a time. Asking again on a lane returns its lease."),
  attemptKey: laneSchema.optional().describe("Makes the request safe to repeat: a replay gets the stored outcome."),
  label: lineOfText(200).optional().describe("Shown to whoever waits for the slot."),
  ttlMs: ttlSchema.optional().describe("How long the lease may sit idle."),
  web: webPreferencesSchema.optional().describe("For a web device: the locale and other preferences of every page."),
  tethered: z
    .boolean()
    .optional()
    .describe("Only renewals keep the lease alive, for at most 45 seconds each; device commands do not."),
  turn: z
    .union([z.boolean(), ticketSchema], { error: "must be true, or the ticket of the last refusal" })
    .optional()
    .describe("`true` waits its turn, so a refusal carries a ticket. Send that ticket with the next try."),
  on: hostNameSchema.optional().describe("Through a gateway: the one host that may give the device."),
});
export type AcquireRequest = z.infer<typeof acquireRequestSchema>;

export const MAX_GROUP_SIZE = 99;

/** A member's lane adds `#` and its number, and is a lane like any other. */
const groupLaneSchema = lineOfText(125);

export const groupRequestSchema = acquireRequestSchema.omit({ shape: true }).extend({
  shapes: z
    .array(askedShapeSchema.refine(({ udid }) => udid === undefined, "a group takes models, and no udid"))
    .min(1)
    .max(MAX_GROUP_SIZE, `a group has ${MAX_GROUP_SIZE} devices at most`),
  lane: groupLaneSchema.optional().describe("The members are on the lanes `LANE#1`, `LANE#2` and so on."),
  attemptKey: groupLaneSchema
    .optional()
    .describe("Makes the request safe to repeat: a replay gets the stored outcome."),
});
export type GroupRequest = z.infer<typeof groupRequestSchema>;

export const replyShapeSchema = z.object({
  platform: platformSchema,
  deviceType: z.string(),
  osVersion: z.string().optional(),
});

const lastCommandSchema = z.object({
  name: z
    .string()
    .describe("Without its arguments. `own tools` and `live view` stand for what the user sends on a stream."),
  startedAt: z.string(),
  isRunning: z.boolean(),
});

export const leaseSchema = z.object({
  id: z.string(),
  lane: z.string(),
  ownerUserId: z.string(),
  host: z.string().optional().describe("Through a gateway: the name of the host that has the device."),
  label: z.string().optional(),
  shape: replyShapeSchema,
  device: z.object({ id: z.string() }).optional(),
  seat: leaseSeatSchema.optional().describe("The seat that took the lease, which ends with that seat."),
  state: z.enum(["booting", "active", "ended"]),
  ttlMs: z.number(),
  tethered: z.boolean(),
  createdAt: z.string(),
  lastActiveAt: z.string().describe("When the device was last used. A renewal is not a use."),
  lastCommand: lastCommandSchema.optional().describe("The running command, or else the last one."),
  expiresAt: z.string(),
  notice: z.string().optional().describe("Something that the holder should know, such as coming maintenance."),
  ended: problemSchema.optional().describe("Why the lease ended."),
  exitCode: z.number().optional().describe("That of the command which `simhost run` ran with the lease."),
});
export type Lease = z.infer<typeof leaseSchema>;

export const leaseWithTokenSchema = leaseSchema.extend({ leaseToken: z.string().optional() });

export const isCutSchema = z.boolean().optional().describe("Set by a gateway if there were too many to list them all.");

const turnSchema = z
  .object({
    ticket: z.string().describe("Send it as `turn` within 10 seconds, with a new attempt key if you use keys."),
    ahead: z.number().describe("How many waits come first."),
  })
  .describe("Set if the request waits its turn, and time can cure the refusal.");

/** A place in the line. */
export const waitSchema = z.object({
  ownerUserId: z.string(),
  seat: z.object({ name: z.string() }).optional(),
  lane: z.string(),
  label: z.string().optional(),
  shapes: z.array(replyShapeSchema).describe("More than one for a group."),
  since: z.string(),
  reason: z.string().describe("That of its last refusal."),
  cause: z.string().describe("The same, as one sentence."),
});
export type Wait = z.infer<typeof waitSchema>;

const waitingSchema = z.object({
  outcome: z.literal("waiting"),
  reason: z.string(),
  retryAfterMs: z.number(),
  message: z.string().optional().describe("Why there is no device, and who is in the way."),
  hint: z.string().describe("The same, followed by what to do."),
  blockers: z.object({
    leases: z.array(leaseSchema),
    external: z.array(externalDeviceSchema),
    heavy: z.array(heavyCommandSchema),
    pressure: pressureSchema.optional(),
    isCut: isCutSchema,
  }),
  eventsAfter: z.number().describe("Follow /v1/events from here to learn when a slot frees."),
  turn: turnSchema.optional(),
});
export type Waiting = z.infer<typeof waitingSchema>;

export const rejectedSchema = problemSchema.extend({
  outcome: z.literal("rejected"),
  alternatives: z.array(replyShapeSchema.extend({ udid: z.string().optional() })).optional(),
  retryAfterMs: z.number().optional(),
  freeBytes: z.number().optional(),
  neededBytes: z.number().optional(),
  turn: turnSchema.optional(),
});
export type Rejected = z.infer<typeof rejectedSchema>;

export const refusedOutcomeSchema = z.discriminatedUnion("outcome", [waitingSchema, rejectedSchema]);
export type RefusedOutcome = z.infer<typeof refusedOutcomeSchema>;

const acquiredSchema = z.object({ outcome: z.literal("acquired"), lease: leaseSchema });
const bootingSchema = z.object({ outcome: z.literal("booting"), lease: leaseSchema, retryAfterMs: z.number() });

export const outcomeSchema = z.discriminatedUnion("outcome", [
  acquiredSchema,
  bootingSchema,
  waitingSchema,
  rejectedSchema,
]);
export type Outcome = z.infer<typeof outcomeSchema>;

export const groupOutcomeSchema = z.discriminatedUnion("outcome", [
  acquiredSchema.omit({ lease: true }).extend({ leases: z.array(leaseSchema) }),
  bootingSchema.omit({ lease: true }).extend({ leases: z.array(leaseSchema) }),
  waitingSchema,
  rejectedSchema,
]);
export type GroupOutcome = z.infer<typeof groupOutcomeSchema>;

/** The answer to a request that asked for its lease's token. */
export const outcomeWithTokenSchema = z.discriminatedUnion("outcome", [
  acquiredSchema.extend({ leaseToken: z.string().optional() }),
  bootingSchema.extend({ leaseToken: z.string().optional() }),
  waitingSchema,
  rejectedSchema,
]);

export const planSchema = z.discriminatedUnion("outcome", [
  z.object({ outcome: z.literal("planned"), shape: replyShapeSchema }),
  rejectedSchema,
]);
export type Plan = z.infer<typeof planSchema>;

export const simulatorPlanSchema = z.discriminatedUnion("outcome", [
  seatChoiceSchema.extend({
    outcome: z.literal("planned"),
    choice: z.enum(["reuse", "create"]),
    shape: replyShapeSchema,
    udid: z.string().optional(),
    idleMs: z.number(),
  }),
  z.object({ outcome: z.literal("held"), lease: leaseSchema }),
  rejectedSchema,
]);
export type SimulatorPlan = z.infer<typeof simulatorPlanSchema>;

export const catalogReplySchema = z.object({ platforms: z.array(platformCatalogSchema) });
export type CatalogReply = z.infer<typeof catalogReplySchema>;

export const leaseQuerySchema = z.object({
  ended: z.boolean().optional(),
  label: lineOfText(200).optional().describe("Lists only leases with this label."),
  limit: z.coerce
    .number()
    .int()
    .min(1)
    .max(1000)
    .optional()
    .describe("With `ended`: how many of the newest. By default 50."),
});
export type LeaseQuery = z.infer<typeof leaseQuerySchema>;

export const leaseListSchema = z.object({ leases: z.array(leaseSchema), isCut: isCutSchema });

/** The most entries in one page of a list. */
export const MAX_PAGE = 10_000;
