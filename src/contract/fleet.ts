/** What users and owners see of a fleet, and the times on which a gateway and its hosts agree. */

import * as z from "zod";
import { capacitySchema } from "./device.ts";
import { SimhostError } from "./errors.ts";

/** On a host, the names of a fleet's users and tokens begin with this. None of the host's own can. */
export const FLEET_PREFIX = "fleet:";

export function isFleetUser(userId: string): boolean {
  return userId.startsWith(FLEET_PREFIX);
}

/** A gateway knows a host's own user as `HOST:NAME`, and no name of the fleet's has a colon. */
export function isHostsOwnUser(nameAtGateway: string): boolean {
  return nameAtGateway.includes(":");
}

/** For how long the idle limits of a fleet's leases stand still while their host is cut off. Clients wait as long. */
export const CUT_OFF_GRACE_MS = 120_000;

/** For how long a replica that has lost the database goes on serving live leases. */
export const WITHOUT_DATABASE_MS = 60_000;

export const hostNameSchema = z
  .string()
  .trim()
  .toLowerCase()
  .regex(/^[a-z\d][a-z\d._-]{0,62}$/, "must be 1 to 63 letters, digits or . _ -, such as mini-2")
  .refine((name) => `${name}:` !== FLEET_PREFIX, "is reserved");

export const HOST_STATES = ["online", "draining", "unreachable"] as const;

export const fleetHostSchema = z.object({
  name: z.string(),
  state: z.enum(HOST_STATES),
  capacity: capacitySchema.describe("As the host last reported it."),
  leases: z.number().optional().describe("How many leases it holds."),
  release: z.string().describe("The version of simhost that the host runs."),
});
export type FleetHost = z.infer<typeof fleetHostSchema>;

export function hostUnreachable(host: { name: string } | undefined): SimhostError {
  const message = `The gateway cannot reach ${host ? `the host ${host.name}` : "the host"}.`;
  return new SimhostError("host_unreachable", message, "Try again shortly. `simhost status` shows the hosts.");
}
