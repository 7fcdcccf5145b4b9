import type { Lease } from "../contract/api.ts";
import { hasReason, messageOf, type Problem, toProblem } from "../contract/errors.ts";
import { sleep, systemClock } from "../system/async/clock.ts";
import { type HostApi, TRANSIENT, waitForEvent } from "./host-api.ts";

/** The lease has just been granted, so its first renewal can leave the host to the holder's first work. */
const FIRST_WORK_MS = 1000;
const RETRY_MS = 500;
/** Idle timers stop during an update, so a lease may outlast its limit while the host does not answer. */
const HOST_AWAY_MS = 5 * 60_000;

/** Renews until `signal` aborts, and then returns nothing. If the lease is lost first, it returns why. */
export async function keepAlive(
  host: HostApi,
  lease: Lease,
  signal: AbortSignal,
  onRenewed: (lease: Lease) => void,
): Promise<Problem | undefined> {
  let renewedAt = Date.now();
  await sleep(systemClock, Math.min(FIRST_WORK_MS, lease.ttlMs / 10), signal);
  while (!signal.aborted) {
    let pauseMs = RETRY_MS;
    try {
      onRenewed(await host.renew(lease.id));
      renewedAt = Date.now();
      pauseMs = lease.ttlMs / 3;
    } catch (error) {
      // A host that cannot record a renewal has not ended the lease.
      if (!hasReason(error, ...TRANSIENT, "disk_low")) return toProblem(error);
      if (Date.now() - renewedAt > Math.max(lease.ttlMs, HOST_AWAY_MS)) {
        return { reason: "expired", message: `Lease ${lease.id} could not be renewed in time. ${messageOf(error)}` };
      }
    }
    // An event only ends the pause early. If the lease has ended, the next renewal learns why.
    await waitForEvent(host, (event) => event.type === "maintenance.warning" || event.lease?.id === lease.id, {
      ms: pauseMs,
      signal,
    });
  }
  return undefined;
}

/** Keeps a lease that has no `Device` yet. If the lease is lost meanwhile, the device's first renewal learns why. */
export function keptAliveDuring<T>(host: HostApi, lease: Lease, work: Promise<T>): Promise<T> {
  const done = new AbortController();
  void keepAlive(host, lease, done.signal, () => undefined);
  return work.finally(() => done.abort());
}
