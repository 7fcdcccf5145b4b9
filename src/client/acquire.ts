import {
  type AcquireRequest,
  BRIEF_RETRY_MS,
  type Lease,
  type Outcome,
  type RefusedOutcome,
  type Rejected,
  TURN_KEEP_ALIVE_MS,
  type Waiting,
} from "../contract/api.ts";
import { hasReason, type Problem, SimhostError, toProblem } from "../contract/errors.ts";
import { withNewerFields } from "../contract/protocol.ts";
import { describeShape } from "../contract/shape.ts";
import type { HostEvent } from "../contract/status.ts";
import { isWorthATurn, memberLaneOf } from "../contract/turns.ts";
import { systemClock } from "../system/async/clock.ts";
import { randomId } from "../system/ids.ts";
import { CLOSED_FOR_NOW, type HostApi, patiently, refusalFrom, TRANSIENT, waitForEvent } from "./host-api.ts";
import { Place } from "./place.ts";

/** For how long a request is repeated, with the same attempt key, after its answer was lost. */
const REPEAT_FOR_MS = 10_000;
/** An update lets running commands finish first, which may take a minute by itself. */
const UPDATE_MS = 180_000;
const LOOK_AFTER_MS = 3000;
const FREES_A_SLOT = [
  "lease.ended",
  "device.removed",
  "device.ready",
  "capacity.changed",
  "maintenance.reopened",
  "update.finished",
  "events.missed",
];

export type AcquireOptions = {
  /** How long to keep asking while the device is booting, the host is down, or the refusal is one that time cures, such as a full host. */
  waitMs?: number;
  /** Once the host has a slot for the request, wait for the boot even beyond `waitMs`. Every boot has a time limit. */
  throughBoot?: boolean;
  /** Keeps the place in the line from one call to the next, until a call gets the device. */
  place?: Place;
  signal?: AbortSignal;
  onProgress?: (outcome: Outcome) => void;
};

/** The two calls that differ between one device and a group. */
export type Asking = Pick<HostApi, "acquire"> & { renew: (leaseId: string) => Promise<unknown> };

/** Why no device was given, without the advice on what to do. A 0.4.0 host's `waiting` has only the hint. */
export function causeOf(outcome: RefusedOutcome): string {
  return outcome.outcome === "waiting" ? (outcome.message ?? outcome.hint) : outcome.message;
}

export function describeTurn({ turn }: RefusedOutcome): string {
  if (!turn) return "";
  return ` ${turn.ahead === 0 ? "Nobody is" : `${turn.ahead} ${turn.ahead === 1 ? "is" : "are"}`} ahead of you in the line.`;
}

/** What a request that is still under way is waiting for. */
export function describeProgress(outcome: Outcome): string {
  return "lease" in outcome
    ? `Booting ${describeShape(outcome.lease.shape)}...`
    : causeOf(outcome) + describeTurn(outcome);
}

/** Gives the request a lane if it has none, so that every retry, and a cancel, is about the same lease. */
export function withLane<R extends Pick<AcquireRequest, "lane" | "attemptKey">>(
  request: R,
  place?: Place,
): R & { lane: string } {
  return { ...request, lane: request.lane ?? request.attemptKey ?? place?.lane ?? randomId("lane") };
}

/** The host does not answer at once while a device boots, so the status is the only early sign that a boot has begun. */
async function reportBoot(host: HostApi, lane: string, onProgress: (outcome: Outcome) => void): Promise<void> {
  const status = await host.status().catch(() => undefined);
  const lease = status?.leases.findLast(
    (candidate) => [lane, memberLaneOf(lane, 0)].includes(candidate.lane) && candidate.state === "booting",
  );
  if (lease) onProgress({ outcome: "booting", lease, retryAfterMs: 0 });
}

/** A repeated attempt key gets its first answer, even if that lease has ended since. The caller then has no device. */
function alreadyEnded({ notice }: Lease, { reason, message }: Problem): Rejected {
  const cause = ["This request's lease is gone.", message, notice].filter(Boolean).join(" ");
  return { outcome: "rejected", reason, message: cause, hint: "To get a new device, ask again with a new key." };
}

function waitingFor({ reason, message, hint }: Problem, retryAfterMs: number, eventsAfter = 0): Waiting {
  const [advice, blockers] = [`${message} ${hint ?? "Ask again later."}`, { leases: [], external: [], heavy: [] }];
  return { outcome: "waiting", reason, message, hint: advice, retryAfterMs, blockers, eventsAfter };
}

/** To a caller who has waited, a refusal that time cures is `waiting`, whatever the host calls it. */
async function afterWaiting(host: HostApi, outcome: RefusedOutcome): Promise<RefusedOutcome> {
  if (outcome.outcome === "waiting" || !isWorthATurn(outcome)) return outcome;
  const eventsAfter = (await host.status().catch(() => undefined))?.eventsAfter;
  return { ...waitingFor(outcome, outcome.retryAfterMs ?? 0, eventsAfter), turn: outcome.turn };
}

function isUpdating({ reason, retryAfterMs = Number.POSITIVE_INFINITY }: RefusedOutcome): boolean {
  return reason === "service_restarting" && retryAfterMs <= BRIEF_RETRY_MS;
}

/**
 * A `service_restarting` with no retry time is no decision: the daemon did not answer. So it is an error here. So is a
 * gateway's `host_unreachable`, to a caller who waits.
 */
async function decisionOn(
  asking: Asking,
  { turn, ...request }: AcquireRequest,
  { signal, throughBoot, waitMs }: AcquireOptions,
): Promise<Outcome> {
  const ask = (newer: Pick<AcquireRequest, "turn">): Promise<Outcome> =>
    asking.acquire({ ...request, ...newer }, signal);
  // A host from before there were turns serves whoever asks first.
  const outcome = await (turn ? withNewerFields<Pick<AcquireRequest, "turn">, Outcome>({ turn }, ask) : ask({}));
  if (outcome.outcome === "rejected" && CLOSED_FOR_NOW.includes(outcome.reason) && outcome.retryAfterMs === undefined)
    throw SimhostError.from(outcome);
  if (outcome.outcome === "rejected" && outcome.reason === "host_unreachable" && outcome.retryAfterMs === undefined) {
    if (throughBoot) throw refusalFrom(outcome);
    if (waitMs) throw SimhostError.from(outcome);
  }
  return outcome;
}

/** The host calls a wait when its turn has come, so a free slot does not wake the whole line. */
function isWorthAskingAgain({ type, wait }: HostEvent, lane: string, isInLine: boolean): boolean {
  if (type === "turn.called") return wait?.lane === lane;
  return isInLine ? type === "events.missed" : FREES_A_SLOT.includes(type);
}

/** Asks for a device. The host keeps no queue, so waiting is asking again: on one lane, with a new key each time. */
export async function acquire(
  host: HostApi,
  asked: AcquireRequest,
  options: AcquireOptions = {},
  asking: Asking = host,
): Promise<Outcome> {
  const { place = new Place(), signal } = options;
  try {
    return await keepAsking(host, withLane(asked, place), { ...options, place }, asking);
  } finally {
    // A caller who brought a place or a turn means to come back.
    if (signal?.aborted || !(options.place ?? asked.turn)) await place.leave();
  }
}

async function keepAsking(
  host: HostApi,
  asked: AcquireRequest & { lane: string },
  options: AcquireOptions & { place: Place },
  asking: Asking,
): Promise<Outcome> {
  const { waitMs = 0, throughBoot = false, place, signal, onProgress } = options;
  const began = performance.now();
  const leftOf = (ms: number): number => began + ms - performance.now();
  const onAway = (error: SimhostError): void => onProgress?.(waitingFor(error, BRIEF_RETRY_MS));
  let request = { ...asked, attemptKey: asked.attemptKey ?? randomId("key") };
  for (let round = 0; ; round++) {
    const cancelLook =
      onProgress && systemClock.after(LOOK_AFTER_MS, () => void reportBoot(host, request.lane, onProgress));
    const forMs = waitMs > 0 && round === 0 ? waitMs : Math.max(REPEAT_FOR_MS, leftOf(waitMs));
    const patience = { forMs, ifBegunMs: REPEAT_FOR_MS, hostWasUp: round > 0 || waitMs > 0, signal, onAway };
    const turn = place.ticket ?? asked.turn ?? waitMs > 0;
    let outcome: Outcome;
    try {
      outcome = await patiently(() => decisionOn(asking, { ...request, turn }, options), patience).finally(cancelLook);
    } catch (error) {
      if (signal?.aborted || !hasReason(error, ...TRANSIENT)) throw error;
      if (waitMs > 0) return waitingFor(error, BRIEF_RETRY_MS);
      if (CLOSED_FOR_NOW.includes(error.reason)) return { outcome: "rejected", ...toProblem(error) };
      throw error;
    }
    place.note(host, "turn" in outcome ? outcome.turn?.ticket : undefined);
    if (outcome.outcome === "acquired")
      return outcome.lease.ended ? alreadyEnded(outcome.lease, outcome.lease.ended) : outcome;
    if (outcome.outcome === "booting") {
      if (leftOf(waitMs) <= 0 && !throughBoot) return outcome;
      onProgress?.(outcome);
      // A failure can be ignored here, because the next answer reports the same cause.
      if (request.tethered) await asking.renew(outcome.lease.id).catch(() => undefined);
      continue;
    }
    const leftMs = leftOf(isUpdating(outcome) ? Math.max(waitMs, UPDATE_MS) : waitMs);
    if (leftMs <= 0 || outcome.retryAfterMs === undefined) return waitMs > 0 ? afterWaiting(host, outcome) : outcome;
    onProgress?.(outcome);
    const after = outcome.outcome === "waiting" ? outcome.eventsAfter : undefined;
    // The answer to the caller's own key may be an old one, from a wait that has since left the line.
    const isInLine = outcome.turn !== undefined && request.attemptKey !== asked.attemptKey;
    const willBeCalled = isInLine && outcome.reason === "simulator_capacity";
    const ms = Math.min(willBeCalled ? TURN_KEEP_ALIVE_MS : outcome.retryAfterMs, leftMs);
    await waitForEvent(host, (event) => isWorthAskingAgain(event, asked.lane, isInLine), { after, ms, signal });
    request = { ...request, attemptKey: randomId("key") };
  }
}
