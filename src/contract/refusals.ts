/** Why a request gets no device, and how its user is told. */

import * as z from "zod";
import type { Lease, RefusedOutcome, Rejected, Waiting } from "./api.ts";
import { replyShapeSchema } from "./api.ts";
import { externalDeviceSchema, pressureSchema } from "./device.ts";
import type { Problem } from "./errors.ts";
import { problemSchema } from "./parse.ts";
import { describeExternal, describeHeavy } from "./seats.ts";
import { describeShape } from "./shape.ts";
import { formatDuration } from "./text.ts";

/** A tool that fails on a full disk may delete what it had written, so a full disk can have a little space free. */
export const FULL_BELOW_BYTES = 64 * 2 ** 20;

/** The allocator stores these, so the schema has no rules beyond types. */
export const refusalSchema = problemSchema.extend({
  retryAfterMs: z.number().optional(),
  /** Keys of the attempts that hold the slots. */
  holders: z.array(z.string()).optional(),
  /** The devices that were booted by hand. Those in `bystanders` take none of the slots in question. */
  external: z.array(externalDeviceSchema).optional(),
  bystanders: z.array(z.string()).optional(),
  pressure: pressureSchema.optional(),
  alternatives: z.array(replyShapeSchema.extend({ udid: z.string().optional() })).optional(),
  freeBytes: z.number().optional(),
  neededBytes: z.number().optional(),
});
export type Refusal = z.infer<typeof refusalSchema>;

/** Users get such a refusal as the outcome `waiting`, and any other as `rejected`. */
export function isCuredByWaiting({ reason }: Refusal): boolean {
  return reason === "simulator_capacity" || reason === "pressure";
}

export const RETRY_AFTER_MS = 5000;

/** A listing that failed may work the next time, so `--wait` waits for it. */
export function refusalOf(problem: Problem): Refusal {
  return problem.reason === "inventory_unavailable" ? { ...problem, retryAfterMs: RETRY_AFTER_MS } : problem;
}

export const ALLOCATOR_SILENT: Refusal = {
  reason: "service_restarting",
  message: "The host's allocator is not answering.",
  hint: "Ask again shortly.",
  retryAfterMs: RETRY_AFTER_MS,
};

export const ONLY_FOR_WEB: Refusal = {
  reason: "invalid_request",
  message: "Only a web device takes a locale, a time zone and the other preferences of pages.",
  hint: "Leave them out. On a phone, use `agent-device settings`.",
};

export const EMPTY_GROUP: Refusal = { reason: "invalid_request", message: "A group needs at least one shape." };

export const WAIT_CANCELLED: Refusal = { reason: "cancelled", message: "The wait was cancelled.", hint: "Ask again." };

export function rejection(refusal: Refusal): Rejected {
  const { holders: _holders, external: _external, bystanders: _bystanders, pressure: _pressure, ...shown } = refusal;
  return { outcome: "rejected", ...shown };
}

function describeHolder(lease: Lease, now: number): string {
  const label = lease.label ? ` "${lease.label}"` : "";
  const age = formatDuration(now - Date.parse(lease.createdAt));
  if (lease.seat && !lease.seat.isManaged) {
    const { name, holder } = lease.seat;
    const udid = lease.device ? ` ${lease.device.id}` : ", still booting,";
    return `seat ${name}${holder ? ` (${holder})` : ""}${label} has had ${describeShape(lease.shape)}${udid} for ${age}`;
  }
  return `${lease.seat ? `seat ${lease.seat.name}` : lease.ownerUserId}${label} has had ${describeShape(lease.shape)} for ${age} in lane ${lease.lane}`;
}

/** What time can cure is `waiting`, and names its cause. The rest is `rejected`. */
export function refusedOutcome(
  refusal: Refusal,
  { leases, heavy }: Pick<Waiting["blockers"], "leases" | "heavy">,
  eventsAfter: number,
  now: number,
): RefusedOutcome {
  const { reason, message, hint, retryAfterMs = 0, external = [], bystanders = [], pressure } = refusal;
  if (!isCuredByWaiting(refusal)) return rejection(refusal);
  const inTheWay = external.filter(({ udid }) => !bystanders.includes(udid));
  const others = external.filter(({ udid }) => bystanders.includes(udid)).map(({ name, udid }) => `${name} (${udid})`);
  const aside = others.length > 0 ? ` Booted outside simhost, but not in your way: ${others.join(", ")}.` : "";
  const who = [
    ...leases.map((lease) => describeHolder(lease, now)),
    ...inTheWay.map(describeExternal),
    // A build takes no device's slot, but it may be the load.
    ...(pressure ? heavy : []).map(
      (command) => `${describeHeavy(command)} has been building for ${formatDuration(now - Date.parse(command.since))}`,
    ),
  ];
  const adopt =
    inTheWay.length > 0 && !hint
      ? "If you booted one of these devices by hand, shut it down, or lease it with `simhost simulator acquire --udid UDID`. "
      : "";
  const ask = hint ?? `Ask ${who.length === 1 ? "its user" : "one of them"} to ${pressure ? "stop" : "release"}`;
  const cause = `${message}${aside}${who.length > 0 ? ` ${who.join("; ")}.` : ""}`;
  return {
    outcome: "waiting",
    reason,
    retryAfterMs,
    message: cause,
    hint: `${cause} ${adopt}${who.length > 0 || hint ? `${ask}, or wait` : "Wait"} with \`--wait SECONDS\`.`,
    blockers: { leases, external, heavy, pressure },
    eventsAfter,
  };
}
