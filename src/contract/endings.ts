/** Why a lease ends. */

import type { Problem } from "./errors.ts";

const WHY = {
  released: "its device was given back",
  cancelled: "it was cancelled before its device was ready",
  force_released: "the host's owner released it",
  expired: "it was not used for longer than its idle limit",
  authorization_revoked: "its user's token was revoked or has expired",
  max_age: "it reached the greatest age that this host allows",
  disk_quota: "it wrote more to the disk than this host allows one lease (leases.quotaBytes)",
  superseded: "a newer lease took its lane",
  device_died: "its device stopped running",
  device_offline: "its device went offline, and the host could not reconnect to it (health.offlineSeconds)",
  device_erased: "its device was erased from outside simhost",
  host_rebooted: "the host machine restarted",
  host_stopped: "the host was stopped with `simhost stop --release`",
  host_restored: "the host was restored from a backup",
  host_lost: "its host was cut off from the gateway for longer than the lease could last",
  host_left: "its host left the fleet",
  host_removed: "its host was removed from the fleet",
  maintenance: "the host went into maintenance",
  seat_exited: "the process of its seat exited",
  allocation_lost: "the host lost its record of the lease's device",
} as const;

export type Ending = keyof typeof WHY;

export function isEnding(reason: string): reason is Ending {
  return Object.hasOwn(WHY, reason);
}

export function endingOf(
  { id, ownersReason, ageRule = "leases.maxAgeSeconds" }: { id: string; ownersReason?: string; ageRule?: string },
  reason: Ending,
  hint: string,
): Problem {
  const said = ownersReason === undefined ? "" : `, and said: "${ownersReason}"`;
  const rule = reason === "max_age" ? ` (${ageRule})` : "";
  return { reason, message: `Lease ${id} has ended (${reason}): ${WHY[reason]}${rule}${said}.`, hint };
}

/** The next seat of that name has nothing to learn from the last one's exit, and a gateway tells its users of a host that has gone. */
export function isVoluntary(reason: string): boolean {
  return ["released", "cancelled", "seat_exited", "host_left", "host_removed"].includes(reason);
}

/** For a lease on a lane whose last lease was taken from it. `past` says why. */
export function withLanesPast<T extends { notice?: string }>(lease: T, past: Problem): T {
  const notice = [`This lane's last device is gone. ${past.message}`, lease.notice].filter(Boolean).join(" ");
  return { ...lease, notice };
}
