import type {
  AcquireRequest,
  CatalogReply,
  GroupOutcome,
  GroupRequest,
  Lease,
  LeaseQuery,
  Outcome,
  Plan,
} from "../contract/api.ts";
import { hasReason, type Problem, SimhostError } from "../contract/errors.ts";
import { CUT_OFF_GRACE_MS } from "../contract/fleet.ts";
import type { ShapeRequest } from "../contract/shape.ts";
import type { HostEvent, Status } from "../contract/status.ts";
import type { UsageQuery, UsageReport } from "../contract/usage.ts";
import { sleep, systemClock } from "../system/async/clock.ts";

/** What a user can ask of a host, over HTTPS or over the owner's sockets. Failures are `SimhostError`s. */
export interface HostApi {
  status(): Promise<Status>;
  usage(query: UsageQuery): Promise<UsageReport>;
  catalog(): Promise<CatalogReply>;
  plan(shape: ShapeRequest): Promise<Plan>;
  acquire(request: AcquireRequest, signal?: AbortSignal): Promise<Outcome>;
  acquireGroup(request: GroupRequest, signal?: AbortSignal): Promise<GroupOutcome>;
  /** Says that the wait with this ticket has stopped asking. */
  stepAside(ticket: string, signal: AbortSignal): Promise<unknown>;
  lease(leaseId: string): Promise<Lease>;
  leases(query: LeaseQuery): Promise<{ leases: Lease[] }>;
  renew(leaseId: string, ttlMs?: number): Promise<Lease>;
  release(leaseId: string, exitCode?: number): Promise<Lease>;
  cancel(lane: string): Promise<Lease>;
  /** Events after the sequence number, or from now, until `signal` aborts or the connection ends. */
  events(after: number | undefined, signal: AbortSignal): AsyncIterable<HostEvent>;
}

/** The host or the gateway answered, but cannot decide just now. */
export const CLOSED_FOR_NOW = ["service_restarting", "database_unavailable"];

/** After a failure with one of these reasons, the same call may be made again. */
export const TRANSIENT = [
  "host_unreachable",
  "host_not_running",
  "connection_lost",
  ...CLOSED_FOR_NOW,
  "too_many_requests",
  "timeout",
];

/** A gateway has answered that it cannot reach the lease's host. The lease is kept meanwhile. */
class CutOffError extends SimhostError {}

/** For a problem that a host or a gateway has sent. */
export function refusalFrom({ reason, message, hint }: Problem): SimhostError {
  return new (reason === "host_unreachable" ? CutOffError : SimhostError)(reason, message, hint);
}

const REPEAT_EVERY_MS = 250;
const REPEAT_WHILE_CUT_OFF_MS = 1000;

type Patience = {
  forMs: number;
  /** The least time to go on for if the host may have begun the call. */
  ifBegunMs?: number;
  hostWasUp: boolean;
  signal?: AbortSignal;
  onAway?: (error: SimhostError) => void;
};

/**
 * Repeats the call while the host is away, for `forMs` from the first failure. If nothing shows that a host was ever
 * there, that failure is final. A host that is cut off from its gateway is waited for as long as it keeps its leases.
 */
export async function patiently<T>(
  call: () => Promise<T>,
  { forMs, ifBegunMs = 0, hostWasUp, signal, onAway }: Patience,
): Promise<T> {
  let giveUpAt: number | undefined;
  let wasCutOff = false;
  for (;;) {
    try {
      return await call();
    } catch (error) {
      if (hasReason(error, "connection_lost", ...CLOSED_FOR_NOW, "too_many_requests"))
        giveUpAt ??= performance.now() + Math.max(forMs, ifBegunMs);
      if (hostWasUp) giveUpAt ??= performance.now() + forMs;
      if (error instanceof CutOffError && !wasCutOff)
        [wasCutOff, giveUpAt] = [true, Math.max(giveUpAt ?? 0, performance.now() + CUT_OFF_GRACE_MS)];
      if (!hasReason(error, ...TRANSIENT) || signal?.aborted || performance.now() >= (giveUpAt ?? 0)) throw error;
      onAway?.(error);
      await sleep(systemClock, error instanceof CutOffError ? REPEAT_WHILE_CUT_OFF_MS : REPEAT_EVERY_MS, signal);
    }
  }
}

type EventWait = { ms: number; after?: number; signal?: AbortSignal };

/** Returns at the first event that matches, or after `ms`. If the stream breaks, it still waits for `ms`. */
export async function waitForEvent(
  host: HostApi,
  matches: (event: HostEvent) => boolean,
  { ms, after, signal }: EventWait,
): Promise<void> {
  const done = new AbortController();
  const either = AbortSignal.any(signal ? [done.signal, signal] : [done.signal]);
  const listen = async (): Promise<void> => {
    for await (const event of host.events(after, either)) if (matches(event)) return done.abort();
  };
  listen().catch(() => undefined);
  await sleep(systemClock, ms, either);
  done.abort();
}
