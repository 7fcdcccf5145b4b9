import { readFileSync } from "node:fs";
import {
  type AcquireRequest,
  type CatalogReply,
  type GroupOutcome,
  type GroupRequest,
  type Lease,
  type LeaseQuery,
  type Outcome,
  OWNER_USER_ID,
  type Plan,
  type Principal,
} from "../contract/api.ts";
import { AS_PROMISED, type DaemonProtocol } from "../contract/daemon-protocol.ts";
import { type Caller, withNewerFields } from "../contract/protocol.ts";
import type { ShapeRequest } from "../contract/shape.ts";
import { eventsOf, type HostEvent, type Status } from "../contract/status.ts";
import { credentialIdOf } from "../contract/tokens.ts";
import type { UsageQuery, UsageReport } from "../contract/usage.ts";
import { connectDaemonPatiently } from "../daemon/client.ts";
import { readInstallId } from "../home/config-file.ts";
import type { Home } from "../home/paths.ts";
import type { HostApi } from "./host-api.ts";
import { requireRunning } from "./running-host.ts";

/** How long a call waits for one of the host's processes that is restarting. */
export const RESTART_WAIT_MS = 5000;

function thisProcess(): { pid: number; seat?: string } {
  return { pid: process.pid, seat: process.env.SIMHOST_SEAT || undefined };
}

/** The host on this machine, called by its owner over the daemon's socket. */
export class LocalHost implements HostApi {
  readonly token: string;
  readonly daemon: Caller<DaemonProtocol>;
  readonly as: { principal: Principal };

  constructor(home: Home) {
    this.token = readFileSync(home.ownerToken, "utf8").trim();
    this.daemon = connectDaemonPatiently(home, "admin", () => requireRunning(home));
    const credentialId = credentialIdOf(this.token) ?? "";
    this.as = { principal: { tenantId: readInstallId(home.hostConfig), userId: OWNER_USER_ID, credentialId } };
  }

  status(): Promise<Status> {
    return this.daemon.call("status", this.as);
  }

  usage(query: UsageQuery): Promise<UsageReport> {
    return this.daemon.call("usageReport", { ...this.as, ...query });
  }

  catalog(): Promise<CatalogReply> {
    return this.daemon.call("catalog", this.as);
  }

  plan(shape: ShapeRequest): Promise<Plan> {
    return this.daemon.call("plan", { ...this.as, shape });
  }

  acquire(request: AcquireRequest, signal?: AbortSignal): Promise<Outcome> {
    return withNewerFields({ caller: thisProcess() }, (newer) =>
      this.daemon.call("acquire", { ...this.as, ...newer, request }, { ...AS_PROMISED, signal }),
    );
  }

  acquireGroup(request: GroupRequest, signal?: AbortSignal): Promise<GroupOutcome> {
    return this.daemon.call("acquireGroup", { ...this.as, caller: thisProcess(), request }, { ...AS_PROMISED, signal });
  }

  stepAside(ticket: string, signal: AbortSignal): Promise<unknown> {
    return this.daemon.call("stepAside", { ...this.as, ticket }, { signal });
  }

  lease(leaseId: string): Promise<Lease> {
    return this.daemon.call("lease", { ...this.as, leaseId });
  }

  leases(query: LeaseQuery): Promise<{ leases: Lease[] }> {
    return this.daemon.call("leases", { ...this.as, ...query });
  }

  renew(leaseId: string, ttlMs?: number): Promise<Lease> {
    return this.daemon.call("renew", { ...this.as, leaseId, ttlMs });
  }

  release(leaseId: string, exitCode?: number): Promise<Lease> {
    return this.daemon.call("release", { ...this.as, leaseId, exitCode });
  }

  cancel(lane: string): Promise<Lease> {
    return this.daemon.call("cancel", { ...this.as, lane });
  }

  forceRelease(leaseId: string, reason?: string): Promise<Lease> {
    return this.daemon.call("forceRelease", { ...this.as, leaseId, reason });
  }

  async *events(after: number | undefined, signal: AbortSignal): AsyncGenerator<HostEvent> {
    try {
      for (let cursor = after; ; ) {
        const page = await this.daemon.call("events", { ...this.as, after: cursor, waitMs: 20_000 }, { signal });
        yield* eventsOf(page);
        cursor = page.cursor;
      }
    } catch (error) {
      if (!signal.aborted) throw error;
    }
  }
}
