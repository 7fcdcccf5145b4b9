/** What a gateway's owner may ask of it, over its socket. None of it is served over HTTPS. */

import * as z from "zod";
import { daemonProtocol } from "./daemon-protocol.ts";
import { fleetHostSchema, hostNameSchema } from "./fleet.ts";
import { frontendProtocol } from "./frontend-protocol.ts";
import { method, nothing, type Protocol } from "./protocol.ts";
import { supervisorProtocol } from "./supervisor-protocol.ts";

const { endpoint, faults, createToken, rotateToken, revokeToken, listTokens } = frontendProtocol.methods;

const unreachedSchema = z.object({
  /** By name. Each applies the change before it serves the fleet again. */
  unreachedHosts: z.array(z.string()),
  /** By address or id. Each applies the change when it next reaches the database, and stops serving if it cannot. */
  unreachedReplicas: z.array(z.string()),
});
export type Unreached = z.infer<typeof unreachedSchema>;

const onHost = z.object({ name: hostNameSchema });

/** How many hosts are listed unless the owner asks for another number. */
export const LISTED_HOSTS = 1000;
export const hostQuerySchema = z.object({ limit: z.coerce.number().int().min(1).max(10_000).optional() });

export const gatewayProtocol = {
  name: "gateway",
  versions: { min: 1, max: 1 },
  methods: {
    endpoint,
    faults,
    reloadConfig: method("admin", z.object({ changed: z.string() }), nothing),
    audit: daemonProtocol.methods.audit,
    deliveries: supervisorProtocol.methods.deliveries,
    testWebhooks: supervisorProtocol.methods.testWebhooks,
    webhookSecret: method("admin", nothing, z.object({ secret: z.string() })),
    inviteHost: method("admin", onHost, z.object({ invitation: z.string(), expiresAt: z.string(), url: z.string() })),
    listHosts: method(
      "admin",
      hostQuerySchema,
      z.object({
        hosts: z.array(fleetHostSchema),
        /** Those that have not joined yet. */
        invited: z.array(z.object({ name: z.string(), expiresAt: z.string() })),
        isCut: z.boolean().optional(),
      }),
    ),
    drainHost: method("admin", onHost.extend({ isDraining: z.boolean() }), nothing),
    removeHost: method("admin", onHost, nothing),
    listTokens,
    createToken,
    rotateToken: method("admin", rotateToken.input, rotateToken.output.extend(unreachedSchema.shape)),
    revokeToken: method("admin", revokeToken.input, revokeToken.output.extend(unreachedSchema.shape)),
  },
} satisfies Protocol;
export type GatewayProtocol = typeof gatewayProtocol;
