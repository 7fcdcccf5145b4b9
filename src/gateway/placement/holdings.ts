import type { Lease, Principal } from "../../contract/api.ts";
import {
  beyondLeaseToken,
  emptyLane,
  hasReason,
  noSuchLease,
  type Problem,
  SimhostError,
} from "../../contract/errors.ts";
import { hostUnreachable } from "../../contract/fleet.ts";
import type { CallOptions } from "../../contract/protocol.ts";
import { leaseTokenEnded } from "../../contract/token-terms.ts";
import { leftTheLine } from "../../contract/turns.ts";
import type { NewId } from "../../system/ids.ts";
import { Part } from "../../system/part.ts";
import { NoAnswerError } from "../../system/rpc/client.ts";
import type { Leases } from "../history/leases.ts";
import type { Fleet, HostView } from "../hosts/fleet.ts";
import type { HostLink } from "../hosts/host-link.ts";
import { isLinkFailure, linkTo } from "../hosts/reaching.ts";
import type { GatewayDatabase } from "../store/database.ts";
import { userLock } from "./asked.ts";
import { leaseThatNeverWas } from "./refusals.ts";
import { placementsIn, placementsOf, raiseTtl } from "./tables/placements.ts";
import type { Waits } from "./turns/waits.ts";
import type { UntoldEnds } from "./untold-ends.ts";
import type { Vacancies } from "./vacancies.ts";

type Uses = {
  database: GatewayDatabase;
  fleet: Fleet;
  leases: Leases;
  vacancies: Vacancies;
  untoldEnds: UntoldEnds;
  waits: Waits;
  newId: NewId;
};

/** For a lease whose host cannot be asked any more, or not now. The gateway knows how it ended. */
export class EndedLease extends SimhostError {
  readonly lease: Lease;

  constructor(lease: Lease, { reason, message, hint }: Problem) {
    super(reason, message, hint);
    this.lease = lease;
  }
}

function orEnded(error: unknown): Lease {
  if (error instanceof EndedLease) return error.lease;
  throw error;
}

/** What a user does with a lease once it exists. Its host decides, and a live lease is found without the database. */
export class Holdings extends Part<Uses> {
  /** The lease's host, which has a link. `use` says whether the caller must be the lease's user. */
  async hostOf(principal: Principal, leaseId: string, use: "own" | "read" = "own"): Promise<HostView> {
    const { leases, untoldEnds } = this.uses;
    const host = await leases.hostOf(leaseId);
    if (host?.link) return host;
    // If the database is away too, the host's absence is still the better reason.
    const lease = await leases.find(leaseId).catch((error: unknown) => (host ? undefined : Promise.reject(error)));
    if (!lease && !host) throw noSuchLease(leaseId);
    if (!lease?.ended) throw hostUnreachable(host);
    if (principal.leaseId === leaseId) throw leaseTokenEnded(lease.ended);
    if (principal.leaseId) throw beyondLeaseToken(principal.leaseId);
    if (use === "own" && lease.ownerUserId !== principal.userId)
      throw new SimhostError(
        "forbidden",
        `Lease ${leaseId} belongs to ${lease.ownerUserId}.`,
        "Only that user can change it.",
      );
    if (use === "own") await untoldEnds.forget(lease.ownerUserId, lease.lane, lease.ended);
    throw new EndedLease(lease, lease.ended);
  }

  /** The host on which the lane is placed, whether or not it has a lease there. */
  async hostOfLane(userId: string, lane: string): Promise<HostView | undefined> {
    const [placed] = await this.uses.database.query((db) => placementsIn(db, userId, [lane]));
    const host = placed && this.uses.fleet.get(placed.hostId);
    if (placed && !host) throw hostUnreachable(host);
    return host;
  }

  async hostsOf(userId: string): Promise<HostView[]> {
    const placements = await this.uses.database.query((db) => placementsOf(db, userId));
    return [...new Set(placements.flatMap(({ hostId }) => this.uses.fleet.get(hostId) ?? []))];
  }

  /** As the lane's host says at this moment. */
  async holdsLease(userId: string, lane: string): Promise<boolean> {
    const host = await this.hostOfLane(userId, lane);
    await this.uses.fleet.refresh(host ? [host] : []);
    return host?.status?.leases.some((lease) => lease.ownerUserId === userId && lease.lane === lane) ?? false;
  }

  /** Why the lane's last lease was taken from it, the first time that anyone asks. */
  async takeUntoldEnd(userId: string, lane: string): Promise<Problem | undefined> {
    const { database, untoldEnds } = this.uses;
    return (await untoldEnds.take(await database.query((db) => untoldEnds.in(db, userId, [lane])))).get(lane);
  }

  /** For a call that is safe to repeat. */
  async onHost<T>(host: HostView, call: (link: HostLink) => Promise<T>): Promise<T> {
    try {
      return await call(linkTo(host));
    } catch (error) {
      throw isLinkFailure(error) || hasReason(error, "timeout") ? hostUnreachable(host) : error;
    }
  }

  /** Call it before a host hears of an idle limit, so that the lane is not given up before that has run out. */
  async allowTtl({ userId }: Principal, leaseId: string, ttlMs: number | undefined): Promise<void> {
    const { database, fleet, leases } = this.uses;
    if (ttlMs === undefined) return;
    const lease =
      fleet.hostOfLease(leaseId)?.status?.leases.find(({ id }) => id === leaseId) ?? (await leases.find(leaseId));
    if (lease?.ownerUserId === userId && !lease.tethered && ttlMs > lease.ttlMs)
      await database.query((db) => raiseTtl(db, { userId, lane: lease.lane }, ttlMs));
  }

  lease(principal: Principal, leaseId: string, options?: CallOptions): Promise<Lease> {
    return this.#ask(principal, leaseId, "read", (link) => link.call("lease", { principal, leaseId }, options)).catch(
      orEnded,
    );
  }

  async renew(principal: Principal, leaseId: string, ttlMs: number | undefined, options?: CallOptions): Promise<Lease> {
    await this.allowTtl(principal, leaseId, ttlMs);
    return this.#ask(principal, leaseId, "own", (link) => link.call("renew", { principal, leaseId, ttlMs }, options));
  }

  release(principal: Principal, leaseId: string, exitCode: number | undefined, options?: CallOptions): Promise<Lease> {
    return this.#ask(principal, leaseId, "own", (link) =>
      link.call("release", { principal, leaseId, exitCode }, options),
    ).catch(orEnded);
  }

  async cancel(principal: Principal, lane: string, options?: CallOptions): Promise<Lease> {
    const { database, fleet, vacancies } = this.uses;
    const { userId, leaseId } = principal;
    if (leaseId) return this.#cancelOn(await this.hostOf(principal, leaseId), principal, lane, options);
    const [placed] = await database.query((db) => placementsIn(db, userId, [lane]));
    if (placed) {
      const host = fleet.get(placed.hostId);
      if (!host) throw hostUnreachable(host);
      const cancel = (): Promise<Lease | undefined> =>
        this.#cancelOn(host, principal, lane, options).catch((error: unknown) =>
          hasReason(error, "lease_not_found") ? undefined : Promise.reject(error),
        );
      // A request for the lane may still be on its way there. Either it is shut out, or it has arrived by then.
      const ended = (await cancel()) ?? ((await vacancies.free([placed])) > 0 ? undefined : await cancel());
      if (ended) return ended;
    }
    return this.#cancelWait(userId, lane);
  }

  async #cancelOn(host: HostView, principal: Principal, lane: string, options?: CallOptions): Promise<Lease> {
    const lease = await linkTo(host)
      .call("cancel", { principal, lane }, options)
      .catch((error: unknown) => {
        if (!(error instanceof NoAnswerError || hasReason(error, "timeout")))
          throw isLinkFailure(error) ? hostUnreachable(host) : error;
        const message = `The host ${host.name} did not answer, so the request may or may not have been carried out.`;
        throw new SimhostError("outcome_unknown", message, "Check with `simhost status` before you repeat it.");
      });
    return this.#heard(host, lease);
  }

  async #cancelWait(userId: string, lane: string): Promise<Lease> {
    const { database, waits, newId } = this.uses;
    const wait = await database.transaction(async (transaction) => {
      await transaction.lock(userLock(userId));
      const inLane = await waits.find(transaction.db, userId, "lane", lane);
      if (inLane) await waits.finish(transaction, inLane);
      return inLane;
    });
    const [shape] = wait?.shapes ?? [];
    if (!wait || !shape) throw emptyLane(lane);
    return leaseThatNeverWas(newId("lease"), { ...wait, shape }, wait.createdAt, leftTheLine(lane));
  }

  async #ask(
    principal: Principal,
    leaseId: string,
    use: "own" | "read",
    call: (link: HostLink) => Promise<Lease>,
  ): Promise<Lease> {
    const host = await this.hostOf(principal, leaseId, use);
    const lease = await this.onHost(host, call);
    return use === "own" ? this.#heard(host, lease) : { ...lease, host: host.name };
  }

  /** The host's events bring an end to the database too, but its user may look before they have. */
  async #heard(host: HostView, lease: Lease): Promise<Lease> {
    const { fleet, leases } = this.uses;
    fleet.markChanged(host);
    const shown = { ...lease, host: host.name };
    return lease.ended ? leases.note(host, lease).catch(() => shown) : shown;
  }
}
