/** A host's place in a fleet. The file holds its credential, and is there only from `join` until `leave`. */

import * as z from "zod";
import { readRecord } from "../system/fs/files.ts";
import type { Home } from "./paths.ts";

const membershipSchema = z.object({
  /** `joining` and `leaving` are intents, written before the gateway is asked. */
  state: z.enum(["joining", "joined", "leaving", "removed"]),
  url: z.string(),
  ca: z.string().optional(),
  credential: z.string(),
  /** By which a repeat of the same `join` is known. */
  invitationHash: z.string(),
  name: z.string(),
  hostId: z.string().optional(),
});
export type Membership = z.infer<typeof membershipSchema>;

export function readMembership(home: Home): Membership | undefined {
  return readRecord(home.membership, membershipSchema);
}
