import { type AcquireRequest, type Lease, type Outcome, outcomeWithTokenSchema } from "../contract/api.ts";
import { hasReason } from "../contract/errors.ts";
import type { HostEvent } from "../contract/status.ts";
import { sleep, systemClock } from "../system/async/clock.ts";
import { RemoteHost } from "./remote-host.ts";

const BOOT_POLL_MS = 1000;

/**
 * A remote host as one job sees it. It asks for the lease's own token along with the lease. If the user's token is then
 * rotated, it goes on with the lease's token, so that the job is not stopped.
 */
export class JobHost extends RemoteHost {
  #lease: { id: string; token: string } | undefined;
  #isRotated = false;

  /** Undefined if the host is of a release that has no lease tokens. A member of a group comes without its token. */
  async tokenOf({ id }: Lease): Promise<string | undefined> {
    const token = this.#lease?.token ?? (await this.renewForToken(id)).leaseToken;
    if (token) this.#lease = { id, token };
    return token;
  }

  override acquire(request: AcquireRequest, signal?: AbortSignal): Promise<Outcome> {
    const ask = async (): Promise<Outcome> => {
      const answer = await this.call("POST", "leases?leaseToken=true", outcomeWithTokenSchema, request, signal);
      if (!("lease" in answer)) return answer;
      const { leaseToken: token, ...outcome } = answer;
      if (token) this.#lease = { id: outcome.lease.id, token };
      return outcome;
    };
    const followBoot = async (host: RemoteHost, leaseId: string): Promise<Outcome> => {
      await sleep(systemClock, BOOT_POLL_MS, signal);
      signal?.throwIfAborted();
      const lease = await host.renew(leaseId);
      return lease.state === "active" ? { outcome: "acquired", lease } : { outcome: "booting", lease, retryAfterMs: 0 };
    };
    return this.#asUserOrElse(ask, followBoot);
  }

  override lease(leaseId: string): Promise<Lease> {
    return this.#asUserOrElse(
      () => super.lease(leaseId),
      (host) => host.lease(leaseId),
    );
  }

  override renew(leaseId: string, ttlMs?: number): Promise<Lease> {
    return this.#asUserOrElse(
      () => super.renew(leaseId, ttlMs),
      (host) => host.renew(leaseId, ttlMs),
    );
  }

  override release(leaseId: string, exitCode?: number): Promise<Lease> {
    return this.#asUserOrElse(
      () => super.release(leaseId, exitCode),
      (host) => host.release(leaseId, exitCode),
    );
  }

  override events(after: number | undefined, signal: AbortSignal): AsyncGenerator<HostEvent> {
    // Each try with a retired token would count as a failed login.
    return super.events(after, this.#isRotated ? AbortSignal.abort() : signal);
  }

  async #asUserOrElse<T>(
    asUser: () => Promise<T>,
    asLease: (host: RemoteHost, leaseId: string) => Promise<T>,
  ): Promise<T> {
    try {
      if (!this.#isRotated) return await asUser();
    } catch (error) {
      if (!this.#lease || !hasReason(error, "unauthorized", "too_many_failed_logins")) throw error;
      this.#isRotated = true;
    }
    const { id = "", token = "" } = this.#lease ?? {};
    return asLease(new RemoteHost({ ...this.connection, token }), id);
  }
}
