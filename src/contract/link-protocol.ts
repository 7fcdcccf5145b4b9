/** What a gateway may ask of a host. Users and tokens have the fleet's own names here, without `fleet:`. */

import * as z from "zod";
import { catalogReplySchema } from "./api.ts";
import { daemonProtocol, placedLaneSchema } from "./daemon-protocol.ts";
import { eventPageSchema, eventQuerySchema, method, nothing, type Protocol } from "./protocol.ts";
import { reservedRoomSchema } from "./reserved-slots.ts";
import { hostEventSchema, statusSchema } from "./status.ts";

const ofDaemon = daemonProtocol.methods;

/** A gateway stores these, and a number that its database refused would fail the request of a user. */
const spanSchema = z.number().min(0).max(Number.MAX_SAFE_INTEGER);

const hostStatusSchema = statusSchema
  .pick({ capacity: true, leases: true, devices: true, external: true, maintenance: true, warnings: true })
  .extend({
    reservedRoom: reservedRoomSchema.optional(),
    /** The idle limit of a lease that asks for none. */
    defaultTtlMs: spanSchema,
    /** The longest for which one command can suspend an idle limit. */
    longestCommandMs: spanSchema,
    /** The shapes of the latest leases from before the link began. */
    booted: z.array(statusSchema.shape.leases.element.shape.shape).optional(),
  });
export type HostStatus = z.infer<typeof hostStatusSchema>;

const reportSchema = z.object({
  /** Of two reports on one link, the one with the higher number was read later. */
  serial: z.number(),
  /** Each part is left out if its digest is the one that the caller knows. */
  digests: z.object({ status: z.string(), catalog: z.string() }),
  status: hostStatusSchema.optional(),
  catalog: catalogReplySchema.shape.platforms.optional(),
});
export type HostReport = z.infer<typeof reportSchema>;

export const linkProtocol = {
  name: "link",
  versions: { min: 1, max: 1 },
  methods: {
    /** The first call on a link, and the only one that the host takes before it. It is safe to repeat. */
    resume: method(
      "client",
      z.object({
        revoked: z.array(z.string()),
        /** Both lists are oldest first. `after` is how many of the revocations came before the rotation. */
        rotations: z.array(ofDaemon.transferControl.input.extend({ after: z.number() })),
        /** Lanes that the gateway took from this host while it was cut off. Whatever is left in them ends. */
        givenUp: z.array(placedLaneSchema),
      }),
      z.object({ highestClosedPlacement: z.number() }),
    ),
    /** The gateway's live replicas, and the CA of their own addresses. It is sent once the link is in use, and at each change. */
    meet: method(
      "client",
      z.object({
        replicas: z.array(z.object({ id: z.string(), url: z.string().optional() })),
        ca: z.string().optional(),
      }),
      nothing,
    ),
    /** Returns as soon as anything differs from `known`, so a gateway that keeps one such call open is told of every change. */
    report: method(
      "client",
      z.object({ known: reportSchema.shape.digests.optional(), waitMs: eventQuerySchema.shape.waitMs }),
      reportSchema,
    ),
    follow: method("client", eventQuerySchema, eventPageSchema(hostEventSchema)),
    followUsage: method("client", ofDaemon.followUsage.input, ofDaemon.followUsage.output),
    followArtifacts: method("client", ofDaemon.followArtifacts.input, ofDaemon.followArtifacts.output),
    vacate: ofDaemon.vacate,

    acquire: method("client", ofDaemon.acquire.input.omit({ caller: true }), ofDaemon.acquire.output),
    acquireGroup: method("client", ofDaemon.acquireGroup.input.omit({ caller: true }), ofDaemon.acquireGroup.output),
    plan: ofDaemon.plan,
    lease: ofDaemon.lease,
    renew: ofDaemon.renew,
    release: ofDaemon.release,
    cancel: ofDaemon.cancel,
    screen: ofDaemon.screen,
    checkLiveView: ofDaemon.checkLiveView,
    artifacts: ofDaemon.artifacts,
    keepEvidence: ofDaemon.keepEvidence,
    pinArtifact: ofDaemon.pinArtifact,
    deleteArtifact: ofDaemon.deleteArtifact,

    revokeCredential: method("client", ofDaemon.revokeCredential.input, nothing),
    transferControl: method("client", ofDaemon.transferControl.input, nothing),
  },
} satisfies Protocol;
export type LinkProtocol = typeof linkProtocol;
