import { SimhostError } from "../../src/contract/errors.ts";
import { CUT_OFF_GRACE_MS, FLEET_PREFIX } from "../../src/contract/fleet.ts";
import { memberLaneOf } from "../../src/contract/turns.ts";
import { ClosedPlacements } from "../../src/daemon/leases/admission/closed-placements.ts";
import { Changes } from "../../src/system/async/changes.ts";

export const PHONE = { platform: "ios", deviceType: "Phone" };
const CATALOG = [
  {
    platform: "ios",
    available: true,
    models: [{ id: "phone", name: "Phone", runtimeIds: ["26"] }],
    runtimes: [{ id: "26", osVersion: "26.0" }],
  },
];
const DEFAULT_TTL_MS = 30_000;
const TICK_MS = 2000;
const NO_BLOCKERS = { leases: [], external: [], heavy: [] };

const onHost = (userId) => FLEET_PREFIX + userId;

/**
 * A host as a gateway sees it: slots, lanes, keys and idle limits, behind the daemon's real `ClosedPlacements`. The whole daemon
 * would cost seconds for each seed, since a seed has to outwait a host that is cut off.
 */
export class ModelHost {
  leases = new Map();
  /** The links that this end takes to be alive. */
  links = new Set();
  isRemoved = false;
  isPaused = false;
  #keys = new Map();
  #highestClosed;
  #live = [];
  #version = 0;
  #serial = 0;
  /** The time on which idle limits run, which stands still for a while when the host is cut off. */
  #idleTime = 0;
  #cutOffMs = 0;
  #tickedAt = 0;

  constructor(rig, id, slots) {
    Object.assign(this, { rig, id, slots, clock: rig.driftingClock({ alive: true }) });
    this.changes = new Changes(this.clock);
    this.restart();
    const tick = () => {
      this.live();
      this.clock.after(TICK_MS * (this.#live.length > 0 ? 1 : 5), tick);
    };
    tick();
  }

  /** Leases and keys are on disk. Of the closed numbers, only the highest is. */
  restart() {
    const store = {
      commit: (work) => work(),
      reread: (lease) => lease,
      highestClosedPlacement: { get: () => this.#highestClosed, set: (number) => (this.#highestClosed = number) },
      leases: { live: () => this.live(), get: (id) => this.leases.get(id), isSetAside: () => false },
      attemptKeys: { get: (id) => this.#keys.get(id), isSetAside: () => false },
      untoldIn: (userId, lane) => this.#untoldIn(userId, lane),
    };
    const end = (lease, reason) => {
      this.rig.require(false, "A lane is given up only once its lease has ended", lease.id);
      this.end(lease, reason);
    };
    this.closedPlacements = new ClosedPlacements({
      store,
      journal: { current: (lease) => lease, end, tell: (lease) => this.#tell(lease) },
    });
    this.rig.bugs.inClosedPlacements?.(this.closedPlacements);
  }

  /** The leases that have a device at this instant. */
  live() {
    const passedMs = this.clock.monotonic() - this.#tickedAt;
    this.#tickedAt += passedMs;
    const stillMs = this.links.size > 0 ? 0 : Math.min(passedMs, Math.max(0, CUT_OFF_GRACE_MS - this.#cutOffMs));
    this.#cutOffMs = this.links.size > 0 ? 0 : this.#cutOffMs + passedMs;
    this.#idleTime += passedMs - stillMs;
    for (const lease of this.#live) if (lease.expiresAt <= this.#idleTime) this.end(lease, "expired");
    return this.#live;
  }

  end(lease, reason) {
    if (lease.ended) return;
    Object.assign(lease, { ended: { reason, message: `It has ended (${reason}).` }, untold: reason !== "released" });
    this.#live = this.#live.filter((one) => one !== lease);
    this.changed();
  }

  changed() {
    this.#version++;
    this.changes.notify();
  }

  handlers = {
    resume: ({ givenUp }) =>
      this.closedPlacements.giveUp(givenUp.map((lane) => ({ ...lane, userId: onHost(lane.userId) }))),
    report: async ({ known, waitMs }) => {
      await this.changes.until(() => known?.status !== String(this.#version), waitMs);
      const status = this.#status();
      return {
        serial: ++this.#serial,
        digests: { status: String(this.#version), catalog: "" },
        status,
        catalog: known ? undefined : CATALOG,
      };
    },
    vacate: (lane) => this.closedPlacements.vacate({ ...lane, userId: onHost(lane.userId) }),
    acquire: ({ principal, request }) => {
      const { leases, ...outcome } = this.#acquire(principal, request, [request.lane]);
      return leases ? { ...outcome, lease: leases[0] } : outcome;
    },
    acquireGroup: ({ principal, request }) =>
      this.#acquire(
        principal,
        request,
        request.shapes.map((_, index) => memberLaneOf(request.lane, index)),
      ),
    lease: ({ leaseId }) => this.#view(this.leases.get(leaseId)),
    renew: ({ leaseId, ttlMs }) => {
      const lease = this.live().find(({ id }) => id === leaseId);
      if (!lease) throw this.#tell(this.leases.get(leaseId));
      return this.#view(this.#touch(lease, ttlMs));
    },
    release: ({ leaseId }) => {
      const lease = this.leases.get(leaseId);
      this.end(lease, "released");
      return this.#view(Object.assign(lease, { untold: false }));
    },
    cancel: ({ principal, lane }) => {
      const held = this.#heldIn(onHost(principal.userId), [lane]);
      if (held.length === 0) throw new SimhostError("lease_not_found", "The lane holds no lease.");
      for (const lease of held) this.end(lease, "released");
      return this.#view(held[0]);
    },
  };

  /** In the daemon's order: the key, the lane's lease, the untold end, the closed placements, and then the slots. */
  #acquire(asserted, request, lanes) {
    const principal = { ...asserted, userId: onHost(asserted.userId) };
    const keyId = request.attemptKey && `${principal.userId}/${request.attemptKey}`;
    const known = this.leases.get(this.#keys.get(keyId)?.leaseId);
    if (known) return this.#outcomeOf(known);
    const remember = (lease) => {
      if (keyId) this.#keys.set(keyId, { leaseId: lease.id });
      return this.#outcomeOf(lease);
    };
    const refuse = (refusal) => {
      const id = this.rig.newId("lease");
      return remember(this.leases.set(id, { id, refusal }).get(id));
    };
    const held = this.#heldIn(principal.userId, [request.lane, ...lanes]);
    const untold = held.length === 0 && lanes.map((lane) => this.#untoldIn(principal.userId, lane)).find(Boolean);
    if (untold)
      return refuse({ outcome: "rejected", ...this.#tell(untold), message: "The lane's last lease has ended." });
    this.closedPlacements.requireOpenTo(principal, held[0], request.findsOnly);
    if (held.length > 0 && held.map(({ lane }) => lane).join() !== lanes.join())
      return refuse({ outcome: "rejected", reason: "lane_conflict", message: "The lane holds something else." });
    if (held.length > 0) return remember(held.map((lease) => this.#touch(lease, request.ttlMs))[0]);
    if (this.isPaused)
      return refuse({ outcome: "rejected", reason: "service_restarting", message: "Paused.", retryAfterMs: 5000 });
    if (this.#live.length + lanes.length > this.slots)
      return refuse({
        outcome: "waiting",
        reason: "simulator_capacity",
        hint: "Full.",
        retryAfterMs: 5000,
        blockers: NO_BLOCKERS,
        eventsAfter: 0,
      });

    const members = lanes.map((lane) => ({
      id: this.rig.newId("lease"),
      lane,
      ownerUserId: principal.userId,
      placement: principal.placement,
      ttlMs: 0,
    }));
    for (const lease of members) {
      Object.assign(lease, { deviceId: lease.id, members, group: request.shapes && { lane: request.lane } });
      this.leases.set(lease.id, this.#touch(lease, request.ttlMs ?? DEFAULT_TTL_MS));
    }
    this.#live = [...this.#live, ...members];
    this.rig.checkGrant(this, members, keyId);
    this.changed();
    return remember(members[0]);
  }

  #outcomeOf({ refusal, members, group, id }) {
    const leases = members?.filter((one) => group || one.id === id).map((one) => this.#view(one));
    return refusal ?? { outcome: "acquired", leases };
  }

  #heldIn(userId, lanes) {
    return this.live().filter(
      (one) => one.ownerUserId === userId && (lanes.includes(one.lane) || one.group?.lane === lanes[0]),
    );
  }

  #untoldIn(userId, lane) {
    return [...this.leases.values()].find((one) => one.untold && one.ownerUserId === userId && one.lane === lane);
  }

  #tell(lease) {
    lease.untold = false;
    return SimhostError.from(lease.ended);
  }

  #touch(lease, ttlMs = 0) {
    if (ttlMs > lease.ttlMs && lease.ttlMs > 0) this.changed();
    lease.ttlMs = Math.max(lease.ttlMs, ttlMs);
    return Object.assign(lease, { expiresAt: this.#idleTime + lease.ttlMs });
  }

  #view({ id, lane, ownerUserId, ttlMs, ended }) {
    const times = { createdAt: "2030-01-01T00:00:00Z", lastActiveAt: "", expiresAt: "" };
    const [userId, state] = [ownerUserId.slice(FLEET_PREFIX.length), ended ? "ended" : "active"];
    return {
      id,
      lane,
      ownerUserId: userId,
      shape: PHONE,
      device: { id },
      state,
      ttlMs,
      tethered: false,
      ...times,
      ended,
    };
  }

  #status() {
    const running = { used: this.live().length, limit: this.slots };
    const offer = this.isPaused
      ? { free: 0, unavailable: { reason: "service_restarting", message: "Paused." } }
      : { free: this.slots - running.used };
    const none = { running: { used: 0, limit: 0 }, managed: { used: 0, limit: 0 }, free: 0 };
    const capacity = {
      running,
      ...offer,
      platforms: { ios: { running, managed: running, ...offer }, android: none, web: none },
    };
    const leases = this.#live.map((lease) => this.#view(lease));
    return {
      capacity,
      leases,
      devices: [],
      external: [],
      maintenance: null,
      warnings: [],
      defaultTtlMs: DEFAULT_TTL_MS,
      longestCommandMs: 0,
    };
  }
}
