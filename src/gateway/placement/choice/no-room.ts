/** The answer to a request that no host has taken. */

import type { RefusedOutcome } from "../../../contract/api.ts";
import { toProblem } from "../../../contract/errors.ts";
import { hostUnreachable } from "../../../contract/fleet.ts";
import type { Refusal } from "../../../contract/refusals.ts";
import { RETRY_AFTER_MS, refusedOutcome, rejection } from "../../../contract/refusals.ts";
import type { Platform } from "../../../contract/shape.ts";
import { firstSentence } from "../../../contract/text.ts";
import { roundRobin } from "../../../system/round-robin.ts";
import type { HostView } from "../../hosts/fleet.ts";
import { type Fit, isAskable, takesWork } from "./fits.ts";
import { Paper } from "./paper.ts";

const MAX_NAMED_BLOCKERS = 32;
const DRAINED_RETRY_MS = 15_000;

/** Whether nothing but its slots keeps the host from serving the shapes. */
export function isOnlyFull(host: HostView, { shapes }: Fit): boolean {
  return takesWork(host) && shapes.every(({ platform }) => !host.status?.capacity.platforms[platform].unavailable);
}

/** The host's own words for a refusal, with the names and the event numbers of the fleet. */
export function asFleets(outcome: RefusedOutcome, host: HostView, eventsAfter: number): RefusedOutcome {
  if (outcome.outcome === "rejected") return outcome;
  const leases = outcome.blockers.leases.map((lease) => ({ ...lease, host: host.name }));
  return { ...outcome, blockers: { ...outcome.blockers, leases }, eventsAfter };
}

function isInTheWay({ status }: HostView, platform: Platform, wanted: Platform[]): boolean {
  const running = status?.capacity.running;
  return wanted.includes(platform) || (running !== undefined && running.used + wanted.length > running.limit);
}

function whyFull(hosts: HostView[], { shapes }: Fit): Pick<Refusal, "message" | "hint"> {
  const shown = new Paper();
  if (hosts.some((host) => shown.spareOn(host, { shapes }) >= 0))
    return { message: "The free slots go to those who are ahead in the line.", hint: "Ask again later" };
  if (shapes[0]?.udid !== undefined) return { message: `${shapes[0].udid} is leased.` };
  const where =
    hosts.length === 1 ? `the host ${hosts[0]?.name}` : `each of the ${hosts.length} hosts that could run this`;
  return {
    message:
      shapes.length > 1
        ? `Too few slots are free for all ${shapes.length} devices on ${where}.`
        : `Every slot is taken on ${where}.`,
  };
}

function waitingFor(
  hosts: HostView[],
  fit: Fit,
  said: string | undefined,
  eventsAfter: number,
  now: number,
): RefusedOutcome {
  const wanted = fit.shapes.map(({ platform }) => platform);
  const named = hosts.slice(0, MAX_NAMED_BLOCKERS);
  const inTheWay = named.map((host) =>
    (host.status?.leases ?? []).filter(({ shape }) => isInTheWay(host, shape.platform, wanted)),
  );
  // One of each host's first, so that a cut list still names every host that it can.
  const leases = roundRobin(inTheWay);
  const external = named.flatMap(({ status }) => status?.external ?? []);
  const isCut = Math.max(hosts.length, leases.length, external.length) > MAX_NAMED_BLOCKERS;
  const why = whyFull(hosts, fit);
  const refusal = {
    reason: "simulator_capacity",
    ...why,
    message: `${said ?? why.message}${isCut ? " Only some of the holders are named." : ""}`,
    retryAfterMs: RETRY_AFTER_MS,
    external: external.slice(0, MAX_NAMED_BLOCKERS),
  };
  const outcome = refusedOutcome(refusal, { leases: leases.slice(0, MAX_NAMED_BLOCKERS), heavy: [] }, eventsAfter, now);
  return isCut && outcome.outcome === "waiting" ? { ...outcome, blockers: { ...outcome.blockers, isCut } } : outcome;
}

/** For hosts of which none was asked, and none is merely full. */
function whyUnavailable({ hosts, shapes }: Fit): Refusal {
  const platforms = hosts
    .filter(isAskable)
    .flatMap(({ status }) => shapes.flatMap(({ platform }) => status?.capacity.platforms[platform] ?? []));
  const problem = platforms.find(({ unavailable }) => unavailable)?.unavailable;
  if (problem) return { ...problem, retryAfterMs: RETRY_AFTER_MS };
  const away = hosts.find(({ isDraining }) => !isDraining);
  if (away) return { ...toProblem(hostUnreachable(away)), retryAfterMs: RETRY_AFTER_MS };
  const which = hosts.length === 1 ? `The host ${hosts[0]?.name} is` : "Every host that could run this is";
  const hint = "Ask again shortly, or use --wait.";
  return {
    reason: "service_restarting",
    message: `${which} drained, and takes no new lease.`,
    hint,
    retryAfterMs: DRAINED_RETRY_MS,
  };
}

/** `refusals` are those of the hosts that were asked. What time cures soonest is the answer. */
export function noRoom(
  fit: Fit,
  refusals: Map<HostView, RefusedOutcome>,
  eventsAfter: number,
  now: number,
): RefusedOutcome {
  const isFull = (host: HostView): boolean =>
    refusals.has(host) ? refusals.get(host)?.reason === "simulator_capacity" : isOnlyFull(host, fit) && !fit.isTooLarge;
  const isLent = fit.shapes[0]?.udid !== undefined && refusals.size > 0;
  const full = fit.hosts.filter((host) => isFull(host) && (!isLent || refusals.has(host)));
  const [only] = full.length === 1 ? full : [];
  const own = only && refusals.get(only);
  if (own) return asFleets(own, only, eventsAfter);
  if (full.length > 0) {
    // A host that shows room and has refused knows why, as when it reserves its slots.
    const shown = new Paper();
    const knowing = full.find((host) => refusals.has(host) && shown.spareOn(host, fit) >= 0);
    const said = knowing && firstSentence(refusals.get(knowing)?.message);
    return waitingFor(full, fit, said, eventsAfter, now);
  }
  const soonness = ([, { retryAfterMs }]: [HostView, RefusedOutcome]): number =>
    retryAfterMs ?? Number.MAX_SAFE_INTEGER;
  const [best] = [...refusals].sort((a, b) => soonness(a) - soonness(b));
  if (best) return asFleets(best[1], best[0], eventsAfter);
  const refusal = whyUnavailable(fit);
  return refusal.reason === "pressure"
    ? refusedOutcome(refusal, { leases: [], heavy: [] }, eventsAfter, now)
    : rejection(refusal);
}
