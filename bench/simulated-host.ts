import type { Lease } from "../src/contract/api.ts";
import type { Capacity } from "../src/contract/device.ts";
import { SimhostError } from "../src/contract/errors.ts";
import type { LinkProtocol } from "../src/contract/link-protocol.ts";
import type { Input, Output } from "../src/contract/protocol.ts";
import type { PlatformCatalog } from "../src/contract/shape.ts";
import { isoTime } from "../src/contract/text.ts";
import { MINUTE_MS } from "../src/contract/usage-sums.ts";
import { WEB_MODELS } from "../src/drivers/web/models.ts";
import { SETTLE_MS } from "../src/link/daemon-host.ts";
import { type Reading, reporting } from "../src/link/reports.ts";
import type { LinkedHost } from "../src/link/served-link.ts";
import { Changes } from "../src/system/async/changes.ts";
import { sleep, systemClock } from "../src/system/async/clock.ts";
import { randomId } from "../src/system/ids.ts";

const SLOTS = 16;
const TTL_MS = 3_600_000;
const RUNTIME = { id: "chromium", osVersion: "140" };
const CATALOG: PlatformCatalog[] = [
  {
    platform: "web",
    available: true,
    models: WEB_MODELS.map(({ name }) => ({ id: name, name, runtimeIds: [RUNTIME.id] })),
    runtimes: [RUNTIME],
  },
];

type Events = Output<LinkProtocol, "follow">["events"];

function slots(used: number, limit: number): Capacity["platforms"]["web"] {
  return { running: { used, limit }, managed: { used, limit }, free: limit - used };
}

function notSimulated(): never {
  throw new SimhostError("unsupported", "A simulated host only grants and ends leases.");
}

/** A host whose ledger is in memory, and whose devices take no time. It reports and announces as a real one does. */
export class SimulatedHost {
  readonly #leases = new Map<string, Lease>();
  readonly #events: Events = [];
  readonly #changes = new Changes(systemClock);

  serve(): LinkedHost {
    const untilEvent = (after: number, waitMs: number, signal: AbortSignal): Promise<boolean> =>
      this.#changes.until(() => this.#events.length > after, waitMs, signal);
    const handlers: LinkedHost["handlers"] = {
      resume: () => ({ highestClosedPlacement: 0 }),
      report: reporting({
        read: async () => this.#read(),
        untilEvent: async (after, waitMs, signal) =>
          (await untilEvent(after, waitMs, signal)) && sleep(systemClock, SETTLE_MS, signal),
      }),
      follow: async ({ after = this.#events.length, waitMs }, signal) => {
        await untilEvent(after, waitMs, signal);
        const events = this.#events.slice(after, after + 200);
        return { events, cursor: after + events.length, missed: false };
      },
      followUsage: () => ({ entries: [], settledBefore: Date.now() - (Date.now() % MINUTE_MS) }),
      followArtifacts: async ({ after, waitMs }, signal) => {
        if (after) await sleep(systemClock, waitMs, signal);
        return { kept: [], gone: [], cursor: { edition: "only", serial: 0 }, hasMore: false };
      },
      vacate: ({ userId, lane }) => ({ state: this.#inLane(userId, lane) ? "held" : "vacant", hasKeyLease: false }),
      acquire: (input) => this.#acquire(input),
      lease: ({ leaseId }) => this.#find(leaseId),
      release: ({ leaseId }) => this.#release(this.#find(leaseId)),
      acquireGroup: notSimulated,
      plan: notSimulated,
      renew: notSimulated,
      cancel: notSimulated,
      screen: notSimulated,
      checkLiveView: notSimulated,
      artifacts: notSimulated,
      keepEvidence: notSimulated,
      pinArtifact: notSimulated,
      deleteArtifact: notSimulated,
      revokeCredential: notSimulated,
      transferControl: notSimulated,
    };
    return { handlers, relay: notSimulated, openStream: notSimulated };
  }

  #read(): Reading {
    const leases = [...this.#leases.values()];
    const web = slots(leases.length, SLOTS);
    const platforms = { ios: slots(0, 0), android: slots(0, 0), web };
    const status = {
      capacity: { running: web.running, free: web.free, platforms },
      leases,
      devices: leases.map(({ id: leaseId, device: { id } = { id: "" }, shape, createdAt: bootedAt }) => ({
        ...{ id, name: id, shape, leaseId, bootedAt },
        state: "leased",
      })),
      external: [],
      maintenance: null,
      warnings: [],
      defaultTtlMs: TTL_MS,
      longestCommandMs: TTL_MS,
    };
    return { status, catalog: CATALOG, eventsAfter: this.#events.length };
  }

  #acquire({ principal: { userId }, request }: Input<LinkProtocol, "acquire">): Output<LinkProtocol, "acquire"> {
    const { lane = "", shape } = request;
    if (this.#inLane(userId, lane)) throw new SimhostError("internal_error", "The gateway asked for a lane twice.");
    if (this.#leases.size >= SLOTS) {
      const blockers = { leases: [...this.#leases.values()], external: [], heavy: [] };
      const why = { reason: "simulator_capacity", hint: "The host is full.", retryAfterMs: 1000 };
      return { outcome: "waiting", ...why, blockers, eventsAfter: this.#events.length };
    }
    const [now, expiresAt] = [isoTime(Date.now()), isoTime(Date.now() + TTL_MS)];
    const lease: Lease = {
      ...{ id: randomId("lease"), lane, ownerUserId: userId, device: { id: randomId("device") } },
      ...{ ttlMs: TTL_MS, tethered: false, createdAt: now, lastActiveAt: now, expiresAt },
      shape: { platform: shape.platform, deviceType: shape.deviceType ?? "", osVersion: RUNTIME.osVersion },
      state: "active",
    };
    this.#leases.set(lease.id, lease);
    this.#announce("lease.acquired", lease);
    return { outcome: "acquired", lease };
  }

  #release(lease: Lease): Lease {
    const ended: Lease = { ...lease, state: "ended", ended: { reason: "released", message: "It was released." } };
    this.#leases.delete(lease.id);
    this.#announce("lease.ended", ended);
    return ended;
  }

  #announce(type: string, lease: Lease): void {
    this.#events.push({ seq: this.#events.length + 1, at: isoTime(Date.now()), type, lease });
    this.#changes.notify();
  }

  #inLane(userId: string, lane: string): Lease | undefined {
    return this.#leases.values().find((lease) => lease.ownerUserId === userId && lease.lane === lane);
  }

  #find(leaseId: string): Lease {
    const lease = this.#leases.get(leaseId) ?? this.#events.findLast((event) => event.lease?.id === leaseId)?.lease;
    if (lease) return lease;
    throw new SimhostError("lease_not_found", `There is no lease ${leaseId}.`);
  }
}
