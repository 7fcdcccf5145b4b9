import type { AllocatorCaller } from "../../contract/allocator-protocol.ts";
import { type Attempt, endOf } from "../../contract/allocator-records.ts";
import type { ExternalDevice } from "../../contract/device.ts";
import { hasReason, messageOf, SimhostError, toProblem } from "../../contract/errors.ts";
import type { Clock } from "../../system/async/clock.ts";
import type { Loops } from "../../system/async/loops.ts";
import type { WorkQueue } from "../../system/async/work-queue.ts";
import type { Log } from "../../system/fs/log.ts";
import { Part } from "../../system/part.ts";
import type { Claims } from "../devices/claims.ts";
import { FIRST_ALLOCATION_MS, type Horizon } from "../devices/horizon.ts";
import { refusalIfDiskIsFull } from "../files/disk.ts";
import { type LeaseRecord, laneKeyOf } from "../state/records.ts";
import type { DaemonStore } from "../state/store.ts";
import type { Activity } from "./activity.ts";
import type { Journal } from "./journal.ts";
import type { KindOf } from "./kind.ts";
import type { Standings } from "./turns/standings.ts";

const CHECK_WAIT_MS = 50;
const DRAIN_MS = 5000;
/** An iOS lease may wait 22 minutes for its runner. */
const LONGEST_STEP_MS = 25 * 60_000;

/** Asking the allocator again would get the same answer. */
const FINAL_ERRORS = ["lane_busy", "stale_generation", "version_skew", "key_unreadable"];

type Uses = {
  store: DaemonStore;
  journal: Journal;
  activity: Activity;
  horizon: Horizon;
  claims: Claims;
  standings: Standings;
  kindOf: KindOf;
  allocator: AllocatorCaller;
  /** Adds to each device that was booted by hand the processes that are using it. */
  nameHolders: (devices: ExternalDevice[]) => Promise<ExternalDevice[]>;
  clock: Clock;
  log: Log;
  loops: Loops;
};

/** Takes each lane's leases through the journal, one step at a time. After a restart it simply goes on. */
export class Lanes extends Part<Uses> {
  readonly #queue: WorkQueue = this.uses.loops.queue(
    "taking a lane's next step",
    (laneKey) => this.#reconcile(laneKey),
    LONGEST_STEP_MS,
  );
  /** By first member, the groups for which a call is on its way. */
  readonly #asking = new Map<string, Promise<void>>();
  readonly #steps: Record<LeaseRecord["state"], (lease: LeaseRecord) => Promise<void>> = {
    requested: (lease) => (lease.group ? this.#requestGroup(lease) : this.#request(lease)),
    allocating: (lease) => this.#follow(lease),
    publishing: (lease) => (lease.group?.isReady ? this.#follow(lease) : this.#publish(lease)),
    active: (lease) => this.#follow(lease),
    ending: (lease) => this.#tearDown(lease),
    releasing: (lease) => this.#release(lease),
    finished: async () => undefined,
  };

  wake(lease: LeaseRecord): void {
    this.#queue.wake(laneKeyOf(lease));
  }

  /** Ends the leases whose time is up, and renews the others at the allocator before a command would have to wait for that. */
  keepTime(): void {
    const { store, activity, journal, horizon, loops } = this.uses;
    void loops.watch("saving leases' times", "", () => {
      activity.save();
      journal.fixAgeLimits();
    });
    loops.each("keeping a lease's time limits", store.leases.live(), (lease) => {
      const current = journal.current(lease);
      if (current.state === "active") journal.warnOfAge(current);
    });
    const due = store.leases
      .live()
      .filter((lease) => !lease.ended && lease.generation !== undefined && horizon.isDue(lease));
    // Not in the lane, which may be busy for minutes. If the allocator has ended the lease, the lane finds out why.
    loops.each("extending a lease's reservation", due, async (lease) => {
      const attempt = await horizon.renew(lease);
      if (!attempt || attempt.finishedAt !== undefined) this.wake(lease);
    });
  }

  /** Each step that changes the journal wakes the lane again. */
  async #reconcile(laneKey: string): Promise<void> {
    const [oldest, next] = this.uses.store.unfinishedIn(laneKey);
    // Once the old engine is proven gone, the successor takes over the slot without it ever being free.
    const handOver = oldest?.state === "releasing" && next?.state === "requested" && next.supersedes !== undefined;
    const lease = handOver ? next : oldest;
    if (lease) await this.#steps[lease.state](lease);
  }

  async #request(lease: LeaseRecord): Promise<void> {
    const { store, journal, kindOf, allocator } = this.uses;
    const request = {
      key: lease.id,
      lane: laneKeyOf(lease),
      shape: lease.request,
      ttlMs: FIRST_ALLOCATION_MS,
      supersedes: lease.supersedes,
      checkWaitMs: CHECK_WAIT_MS,
      ahead: this.uses.standings.demandsBefore(lease),
      ...kindOf(lease).termsOf(lease),
    };
    try {
      this.#apply(lease, await this.#withHolders(await allocator.call("acquire", request)));
    } catch (error) {
      if (!hasReason(error, ...FINAL_ERRORS)) throw error;
      journal.refuse(store.reread(lease), toProblem(error));
    }
  }

  /** Whichever member's lane is the last to be clear of earlier leases asks for all of them. */
  async #requestGroup(lease: LeaseRecord): Promise<void> {
    const { store } = this.uses;
    const [first = lease, ...others] = store.membersOf(lease);
    const isClear = (member: LeaseRecord): boolean => store.unfinishedIn(laneKeyOf(member))[0]?.id === member.id;
    if (![first, ...others].every(isClear)) return;
    // The lanes share one call, and each hears of its failure, so each tries again.
    const call = this.#asking.get(first.id) ?? this.#askForAll(first).finally(() => this.#asking.delete(first.id));
    this.#asking.set(first.id, call);
    await call;
  }

  async #askForAll(first: LeaseRecord): Promise<void> {
    const { store, journal, standings, allocator } = this.uses;
    const members = store
      .membersOf(first)
      .map((one) => ({ key: one.id, lane: laneKeyOf(one), shape: one.request, ttlMs: FIRST_ALLOCATION_MS }));
    try {
      const [decided, ...rest] = await allocator.call("acquireGroup", {
        members,
        ahead: standings.demandsBefore(first),
      });
      for (const attempt of decided ? [await this.#withHolders(decided), ...rest] : []) {
        const member = store.leases.get(attempt.key);
        if (member?.state === "requested") this.#apply(member, attempt);
      }
    } catch (error) {
      if (!hasReason(error, ...FINAL_ERRORS)) throw error;
      journal.refuse(store.reread(first), toProblem(error));
    }
  }

  async #follow(lease: LeaseRecord): Promise<void> {
    const { journal, kindOf, allocator } = this.uses;
    const attempt = await allocator.call("lookup", { key: lease.id });
    this.#apply(lease, attempt && (await this.#withHolders(attempt)));
    if (attempt?.state === "pending" && !attempt.stalled)
      await kindOf(lease).whileBooting(lease, () => !journal.current(lease).ended);
  }

  async #withHolders(attempt: Attempt): Promise<Attempt> {
    const { refusal } = attempt;
    if (!refusal?.external) return attempt;
    return { ...attempt, refusal: { ...refusal, external: await this.uses.nameHolders(refusal.external) } };
  }

  /** Brings the journal in line with the allocator, which alone knows what became of an attempt. */
  #apply(asked: LeaseRecord, attempt: Attempt | null): void {
    const { store, journal, horizon, kindOf } = this.uses;
    const before = store.reread(asked);
    if (before.ended) return;
    horizon.note(before.id, attempt);
    if (!attempt) return void journal.end(before, "allocation_lost");

    const { generation, shape, deviceId, access, refusal } = attempt;
    const endReason = endOf(attempt);
    const lease = kindOf(before).withAttempt({ ...before, generation, shape, deviceId, access }, attempt);
    const alongside = (): void => this.#noteSuperseded(lease);
    if (refusal && deviceId === undefined) journal.turnAway(lease, refusal, alongside);
    else if (refusal) journal.refuse(lease, refusal);
    else if (endReason) journal.end(lease, endReason);
    else if (lease.state === "active") journal.noteWithheld(lease, attempt.withheldReason);
    else if (attempt.state !== "granted") {
      if (before.state !== "allocating" || before.stalled !== lease.stalled || before.deviceId !== deviceId)
        journal.write({ ...lease, state: "allocating" }, alongside);
    } else if (lease.state !== "publishing") {
      // `publishing` records the intent to make the device usable, so a lease that is usable already goes without it.
      kindOf(lease).takeGrant(lease, (granted, isUsable) =>
        isUsable ? journal.publish(granted, alongside) : journal.write({ ...granted, state: "publishing" }, alongside),
      );
    }
  }

  /** The lane's generation has moved on, so no later request may name its predecessor's. */
  #noteSuperseded(lease: LeaseRecord): void {
    const { store } = this.uses;
    for (const earlier of store.unfinishedIn(laneKeyOf(lease))) {
      if (earlier.id !== lease.id) store.leases.put({ ...earlier, generation: undefined });
    }
  }

  async #publish(lease: LeaseRecord): Promise<void> {
    const { store, journal, claims, kindOf, allocator, log } = this.uses;
    const ended = new AbortController();
    const stopWatching = store.changes.listen(() => store.reread(lease).ended && ended.abort());
    try {
      await kindOf(lease).makeUsable(lease, claims.require(lease), ended.signal);
    } catch (error) {
      // If the device has gone meanwhile, that is the real reason.
      if (!ended.signal.aborted) await this.#follow(lease);
      if (ended.signal.aborted) return;
      log.error({ err: error, lease: lease.id }, "an engine did not start");
      const message = `The device booted, but its automation engine did not start: ${messageOf(error)}`;
      const hint = "Ask again, with a new attempt key if you gave one. If it keeps failing, tell the host's owner.";
      const refusal = (await refusalIfDiskIsFull(allocator)) ?? { reason: "provisioning_failed", message, hint };
      return void journal.refuse(store.reread(lease), refusal);
    } finally {
      stopWatching();
    }
    // The grant may be from before a restart of ours, and the device may have died since.
    await this.#follow(lease);
    const current = store.reread(lease);
    if (current.state === "publishing") journal.publish(current);
  }

  async #tearDown(lease: LeaseRecord): Promise<void> {
    const { store, journal, activity, horizon, kindOf } = this.uses;
    await activity.drain(lease.id, lease.ended && SimhostError.from(lease.ended), DRAIN_MS);
    if (!(await kindOf(lease).tearDown(lease))) return;
    horizon.forget(lease.id);
    journal.write({ ...store.reread(lease), state: "releasing" });
  }

  async #release(lease: LeaseRecord): Promise<void> {
    const { store, journal, horizon, allocator, clock } = this.uses;
    const { deviceId } = await allocator.call("release", { key: lease.id, lane: laneKeyOf(lease) });
    horizon.forget(lease.id);
    journal.write({ ...store.reread(lease), deviceId, state: "finished", finishedAt: clock.now() });
  }
}
