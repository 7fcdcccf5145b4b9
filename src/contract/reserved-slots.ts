/** What is free for one user, when some slots are reserved for others. */

import * as z from "zod";
import type { Capacity } from "./device.ts";
import { PLATFORMS, type Platform } from "./shape.ts";

export type SlotCounts = Record<Platform | "all", number>;

/** What a gateway needs of a host to tell each user what is free there. */
export const reservedRoomSchema = z.object({
  /** The room under each limit, reserved or not. */
  free: z.object({ all: z.number(), ios: z.number(), android: z.number(), web: z.number() }),
  /** The entries of `capacity.reserved` that have empty slots, and how many. Users have their names on the host. */
  empty: z.array(z.object({ users: z.array(z.string()), count: z.number(), platform: z.string().optional() })),
});
export type ReservedRoom = z.infer<typeof reservedRoomSchema>;

/** The capacity as shown to a user for whom only `open` slots are not reserved for others. */
export function limitedTo(open: SlotCounts, offers: Capacity): Capacity {
  const platforms = { ...offers.platforms };
  for (const name of PLATFORMS)
    platforms[name] = { ...platforms[name], free: Math.min(platforms[name].free ?? 0, open[name]) };
  const ofPlatforms = PLATFORMS.reduce((sum, name) => sum + (platforms[name].free ?? 0), 0);
  const free = Math.min(ofPlatforms, open.all);
  return { ...offers, platforms, free, reserved: (offers.free ?? 0) - free || undefined };
}

/** Of `slots` under one limit, those that a user can fill. The user's own reserved slots come before those of others. */
export function openAmong(slots: number, { own, forOthers }: { own: number; forOthers: number }): number {
  return Math.max(slots - forOthers, Math.min(slots, own));
}
