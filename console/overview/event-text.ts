/** The host's events, as lines of the console's activity. */
import type { Lease } from "../../src/contract/api.ts";
import { isEnding } from "../../src/contract/endings.ts";
import type { HostEvent } from "../../src/contract/status.ts";
import { holderOf } from "../words.ts";

const IN_PLAIN_WORDS: Record<string, string> = {
  simulator_capacity: "no slot was free, or the device was in use",
  pressure: "the machine was too busy",
  service_restarting: "the host was not taking new leases",
  force_released: "the host's owner released it",
  max_age: "it reached the greatest age that the host allows",
};

const OF_THE_HOST: Record<string, string> = {
  "maintenance.warning": "Maintenance began",
  "maintenance.paused": "The host was paused",
  "maintenance.resumed": "The host resumed",
  "maintenance.reopened": "The host reopened",
  // The event is the same for all three, and comes whether or not they succeeded.
  "update.finished": "An update, a rollback or a device's replacement ended",
  "host.unreachable": "The host was cut off from the gateway",
  "host.recovered": "The host is back",
  "seat.external_device": "A seat is using a device that was booted by hand",
};

/** Each of these has several causes, so the line quotes the event's own. */
const OF_A_DEVICE: Record<string, string> = {
  "device.quarantined": "is in quarantine",
  "device.maintenance": "is closed to new leases",
  "device.left_running": "was not shut down",
};

function inPlainWords(reason: string): string {
  return IN_PLAIN_WORDS[reason] ?? reason.replaceAll("_", " ");
}

/** A request that never got its device ends with either event, depending on how far it came. */
function describeUngranted(type: string, lease: Lease, reason: string, why: string): string {
  const [who, what] = [holderOf(lease), lease.shape.deviceType];
  if (reason === "cancelled") return `${who} cancelled a request for ${what}`;
  if (type === "lease.ended") return `${who}'s request for ${what} failed: ${why}`;
  // The first request after a lease has ended against its user's will is refused with that lease's reason. So is a
  // request that is itself ended before it has a slot.
  return isEnding(reason)
    ? `${who} was told that a lease had ended: ${inPlainWords(reason)}`
    : `${who} was refused ${what}: ${why}`;
}

function describeEnd(type: string, lease: Lease, reason: string): string {
  const [who, what] = [holderOf(lease), lease.shape.deviceType];
  const expired = lease.tethered ? "the process that held it stopped renewing it" : "it was idle for too long";
  const why = reason === "expired" ? expired : inPlainWords(reason);
  if (!lease.device) return describeUngranted(type, lease, reason, why);
  return reason === "released" ? `${who} released ${what}` : `${who}'s lease of ${what} ended: ${why}`;
}

/** Undefined for an event that is not worth a line. */
export function describeEvent({ type, host, lease, device, token, reason = "" }: HostEvent): string | undefined {
  if (token) return `A token of ${token.userId} ${type === "token.expired" ? "has expired" : "expires soon"}`;
  if (lease && type === "lease.acquired") return `${holderOf(lease)} acquired ${lease.shape.deviceType}`;
  if (lease && (type === "lease.refused" || type === "lease.ended")) return describeEnd(type, lease, reason);
  if (lease && type === "lease.silent")
    return `${holderOf(lease)}'s ${lease.shape.deviceType} has long been silent, and no slot is free`;
  if (device && OF_A_DEVICE[type]) return `${device.shape.deviceType} ${OF_A_DEVICE[type]}. ${reason}`.trim();
  return OF_THE_HOST[type] && (host ? `${host}: ${OF_THE_HOST[type]}` : OF_THE_HOST[type]);
}
