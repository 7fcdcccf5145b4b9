import * as z from "zod";
import { userIdSchema } from "./api.ts";
import { faultSchema } from "./faults.ts";
import { problemSchema } from "./parse.ts";
import { copyState, method, nothing, type Protocol } from "./protocol.ts";
import { ROLES } from "./roles.ts";

const endpointSchema = z.object({
  /** The address that was bound, with its real port. */
  listen: z.string(),
  /** Reaches the host from the machine itself. */
  url: z.string(),
  /** Reaches it from elsewhere. */
  publicUrl: z.string(),
  caFile: z.string(),
  /** Absent when the certificate comes from a public authority. */
  caFingerprint: z.string().optional(),
});
export type Endpoint = z.infer<typeof endpointSchema>;

/** The defaults are what a front end of 0.4.0 means by saying nothing. */
const terms = { role: z.enum(ROLES).default("user"), expiresAt: z.string().nullable().default(null) };

export const credentialSchema = z.object({
  credentialId: z.string(),
  userId: z.string(),
  state: z.enum(["active", "retired", "revoking", "revoked", "expired", "unconfirmed"]),
  createdAt: z.string(),
  ...terms,
  lastUsedAt: z.string().nullable().default(null),
});
export type Credential = z.infer<typeof credentialSchema>;

const newTokenSchema = z.object({
  userId: z.string(),
  credentialId: z.string(),
  token: z.string(),
  invitation: z.string(),
  ...terms,
});

export type InvitedToken = z.infer<typeof newTokenSchema>;

/** When the token expires, or null for never. */
const askedExpiry = z.number().int().nullable().optional();

const credentialQuerySchema = z.object({ credentialId: z.string().max(200) });

/** A host's place in its fleet, as its owner sees it. */
const fleetStandingSchema = z.object({
  url: z.string(),
  name: z.string(),
  state: z.enum(["linked", "cut_off", "joining", "leaving", "removed"]),
  /** To how many of the gateway's replicas the host has a link. */
  linked: z.number(),
  replicas: z.number(),
  /** Why it has none. */
  problem: problemSchema.optional(),
});
export type FleetStanding = z.infer<typeof fleetStandingSchema>;

export const frontendProtocol = {
  name: "frontend",
  versions: { min: 1, max: 1 },
  methods: {
    endpoint: method("admin", nothing, endpointSchema),
    faults: method("admin", nothing, z.array(faultSchema)),
    createToken: method(
      "admin",
      z.object({ userId: userIdSchema, role: z.enum(ROLES).optional(), expiresAt: askedExpiry }),
      newTokenSchema,
    ),
    /** For a job that the owner runs. */
    leaseToken: method("admin", z.object({ leaseId: z.string() }), z.object({ token: z.string() })),
    rotateToken: method("admin", credentialQuerySchema.extend({ expiresAt: askedExpiry }), newTokenSchema),
    revokeToken: method("admin", credentialQuerySchema, credentialSchema),
    /** Lets a token from a backup work again. */
    confirmToken: method("admin", credentialQuerySchema, credentialSchema),
    copyState,
    /** Copies its own database and has the daemon copy its, with no change of a token half done in either. */
    copyForBackup: method("admin", z.object({ path: z.string(), daemonPath: z.string() }), nothing),
    /** Makes way for another front end, and exits once the requests that it has are answered. */
    retire: method("admin", nothing, nothing),
    /** Like `retire`, but goes on accepting connections until the caller gives up this call. */
    makeWay: method("admin", nothing, nothing),
    fleet: method("admin", nothing, fleetStandingSchema.nullable()),
    /** `token` is the invitation's. It returns once the host is linked. */
    joinFleet: method(
      "admin",
      z.object({ url: z.string(), ca: z.string().optional(), name: z.string(), token: z.string() }),
      fleetStandingSchema,
    ),
    /** `untold` says why the gateway does not know. */
    leaveFleet: method(
      "admin",
      nothing,
      z.object({ left: fleetStandingSchema.nullable(), untold: problemSchema.optional() }),
    ),
    listTokens: method("admin", nothing, z.array(credentialSchema)),
  },
} satisfies Protocol;
export type FrontendProtocol = typeof frontendProtocol;
