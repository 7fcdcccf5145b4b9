import type { AllocatorCaller } from "../../contract/allocator-protocol.ts";
import type { Lease, LeaseQuery, Principal } from "../../contract/api.ts";
import type { HostConfig } from "../../contract/config.ts";
import type { Ending } from "../../contract/endings.ts";
import { emptyLane, SimhostError } from "../../contract/errors.ts";
import { Limits } from "../../contract/limits.ts";
import { leftTheLine } from "../../contract/turns.ts";
import type { Clock } from "../../system/async/clock.ts";
import { Part } from "../../system/part.ts";
import type { Closures } from "../access/closures.ts";
import type { Audit } from "../state/audit.ts";
import type { LeaseRecord } from "../state/records.ts";
import type { DaemonStore } from "../state/store.ts";
import type { Ownership } from "./admission/ownership.ts";
import type { Journal } from "./journal.ts";
import type { KindOf } from "./kind.ts";
import type { Standings } from "./turns/standings.ts";
import type { Waits } from "./turns/waits.ts";

const RELEASE_WAIT_MS = 15_000;
const PROBE_MS = 2500;

type EndFacts = Pick<LeaseRecord, "exitCode" | "ownersReason">;

type Uses = {
  store: DaemonStore;
  audit: Audit;
  closures: Closures;
  journal: Journal;
  ownership: Ownership;
  standings: Standings;
  waits: Waits;
  kindOf: KindOf;
  allocator: AllocatorCaller;
  clock: Clock;
  config: () => HostConfig;
};

/** What a user does with a lease once it exists. */
export class Leases extends Part<Uses> {
  #live(): LeaseRecord[] {
    return this.uses.store.leases.live().filter(({ ended, state }) => !ended && state !== "requested");
  }

  /** The leases that the caller may drive. */
  liveOf({ userId, leaseId }: Principal): LeaseRecord[] {
    return this.#live().filter(({ id, ownerUserId }) => ownerUserId === userId && id === (leaseId ?? id));
  }

  list({ ended, label, limit = 50 }: LeaseQuery = {}): Lease[] {
    const { store, journal } = this.uses;
    const hasLabel = (lease: LeaseRecord): boolean =>
      label === undefined || lease.label?.toLowerCase() === label.toLowerCase();
    const leases = ended ? store.grantedLeases(label, limit) : this.#live().filter(hasLabel);
    return leases.map((lease) => journal.view(lease));
  }

  noticeFor(lease: LeaseRecord): string | undefined {
    return this.uses.journal.noticeFor(this.uses.store.reread(lease));
  }

  renew(principal: Principal, leaseId: string, ttlMs?: number): LeaseRecord {
    const lease = this.uses.ownership.admit(principal, leaseId, "heartbeat");
    const isChosen = lease.origin === "api" && !lease.tethered && (ttlMs ?? 0) > lease.ttlMs;
    const tooLong = isChosen && new Limits(this.uses.config(), lease).refusalOfTtl(ttlMs);
    if (tooLong) throw SimhostError.from(tooLong);
    const renewed = this.uses.journal.touch(lease, ttlMs);
    this.uses.audit.recordHourly(principal, "renew", leaseId);
    return renewed;
  }

  /** `exitCode` is that of the job which used the lease. */
  async release(principal: Principal, leaseId: string, exitCode?: number): Promise<Lease> {
    const { store, ownership, journal } = this.uses;
    const loss = exitCode ? await this.#unnoticedLoss(ownership.owned(principal, leaseId)) : undefined;
    const lease = ownership.owned(principal, leaseId);
    const job = { exitCode: lease.exitCode ?? exitCode };
    if (lease.ended && job.exitCode !== lease.exitCode) store.commit(() => store.leases.put({ ...lease, ...job }));
    const ending = this.end(principal, lease, loss ?? (lease.acquiredAt === undefined ? "cancelled" : "released"), job);
    // The reply says why it had already ended, so the lane need not say it again.
    if (store.reread(lease).untold) journal.tell(lease);
    return ending;
  }

  /** A job fails as soon as its device dies or its commands are refused, which is before the host ends the lease for that. */
  async #unnoticedLoss(lease: LeaseRecord): Promise<Ending | undefined> {
    const { closures, kindOf, allocator } = this.uses;
    const { ended, state, deviceId = "" } = lease;
    if (ended || state !== "active" || kindOf(lease).noEngine) return undefined;
    if (closures.activeEpoch()?.closedTo === "everything") return "maintenance";
    const probe = await allocator.call("probe", { deviceId }, { timeoutMs: PROBE_MS }).catch(() => undefined);
    return probe?.lifecycleState === "shutdown" ? "device_died" : undefined;
  }

  async cancel(principal: Principal, lane: string): Promise<Lease> {
    const { store, ownership, journal, standings, waits } = this.uses;
    const lease = ownership.inLane(principal, lane);
    const held = [...(lease ? [lease] : []), ...ownership.groupIn(principal, lane)];
    const [ended] = await Promise.all(held.map(({ id }) => this.release(principal, id)));
    if (ended) return ended;
    const wait = standings.waitIn({ ownerUserId: principal.userId, lane });
    if (wait) store.commit(() => waits.finish(wait, "cancelled"));
    const refused = wait && store.leases.get(wait.leaseId);
    if (refused) return { ...journal.view(refused), lane, ended: leftTheLine(lane) };
    throw emptyLane(lane);
  }

  /** The release is durable at once. The wait only lets the caller find the device gone when the call returns. */
  async end(principal: Principal, lease: LeaseRecord, reason: Ending, facts: EndFacts = {}): Promise<Lease> {
    const { store, journal, audit, kindOf, allocator, clock } = this.uses;
    const giveUpAt = clock.monotonic() + RELEASE_WAIT_MS;
    journal.end({ ...store.reread(lease), ...facts }, reason, () =>
      audit.record(principal, reason === "force_released" ? "release --force" : "release", lease.id),
    );
    const isFinished = (): boolean => store.reread(lease).state === "finished";
    // An update puts teardowns off, and then restarts this process.
    await store.changes.until(() => isFinished() || Boolean(store.closedForDeploy.get()), RELEASE_WAIT_MS);
    const { deviceId } = store.reread(lease);
    const waitMs = Math.max(0, giveUpAt - clock.monotonic());
    const device =
      isFinished() && deviceId !== undefined
        ? await allocator
            .call("awaitRemoval", { deviceId, waitMs }, { timeoutMs: waitMs + 1000 })
            .catch(() => undefined)
        : undefined;
    const view = journal.view(store.reread(lease));
    // The journal hears of this from the allocator's log, which may be a moment behind.
    if (device?.seat?.leftRunning) return { ...view, notice: view.notice ?? device.seat.leftRunning };
    if (!view.device || device?.state === "removed") return view;
    const notices = [view.notice, kindOf(lease).noticeOfSlowRemoval(device?.problem, lease)];
    return { ...view, notice: notices.filter(Boolean).join(" ") || undefined };
  }
}
