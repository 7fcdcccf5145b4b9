import { randomBytes } from "node:crypto";
import * as z from "zod";
import { issueAuthority, type KeyedCertificate } from "../../api/tls/certificates.ts";
import { randomId } from "../../system/ids.ts";
import type { GatewayDatabase } from "../store/database.ts";
import { lastingFact } from "../store/facts.ts";

export const FLEET_ID = "fleetId";

const authoritySchema = z.object({ cert: z.string(), key: z.string() });

/** What makes all replicas of a database one gateway to their users and hosts. */
export type Identity = { fleetId: string; authority: KeyedCertificate; leaseTokenKey: string };

export async function identityIn(database: GatewayDatabase): Promise<Identity> {
  const fleetId = await lastingFact(database, FLEET_ID, () => randomId("fleet"));
  const authority = await lastingFact(database, "authority", async () => JSON.stringify(await issueAuthority(fleetId)));
  const leaseTokenKey = await lastingFact(database, "leaseTokenKey", () => randomBytes(32).toString("hex"));
  return { fleetId, authority: authoritySchema.parse(JSON.parse(authority)), leaseTokenKey };
}
