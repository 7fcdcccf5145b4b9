/** A seat's calls. Its lease is an ordinary one in a lane of its own, with no engine. */

import type { AllocatorCaller } from "../../contract/allocator-protocol.ts";
import type { Lease, Outcome, Principal, SimulatorPlan } from "../../contract/api.ts";
import type { HostConfig } from "../../contract/config.ts";
import type { DaemonProtocol } from "../../contract/daemon-protocol.ts";
import type { ExternalDevice } from "../../contract/device.ts";
import { SimhostError } from "../../contract/errors.ts";
import { familyOf, modelKey } from "../../contract/models.ts";
import { type Input, withNewerFields } from "../../contract/protocol.ts";
import { ALLOCATOR_SILENT, RETRY_AFTER_MS, refusedOutcome, rejection } from "../../contract/refusals.ts";
import {
  describeProcesses,
  laneOfSeat,
  type ProcessHolder,
  type SeatRef,
  type SimulatorRequest,
} from "../../contract/seats.ts";
import { describeShape, publicShape, sameUdid, shapeFingerprint } from "../../contract/shape.ts";
import { matchesVersion } from "../../contract/versions.ts";
import type { Clock } from "../../system/async/clock.ts";
import { Part } from "../../system/part.ts";
import type { Credentials } from "../access/credentials.ts";
import type { Acquisitions } from "../leases/admission/acquisitions.ts";
import type { Ownership } from "../leases/admission/ownership.ts";
import type { Journal } from "../leases/journal.ts";
import type { Leases } from "../leases/leases.ts";
import type { Audit } from "../state/audit.ts";
import type { LeaseRecord } from "../state/records.ts";
import type { DaemonStore } from "../state/store.ts";
import type { SeatRegistry } from "./registry.ts";
import type { HolderScanner } from "./scanner.ts";
import { runningHeavy } from "./views.ts";

const RESUME_MS = 12_000;

/** What a look at the machine's processes adds to a new lease. */
type Checked = Pick<NonNullable<LeaseRecord["seat"]>, "mayAdopt" | "avoid" | "askers">;

type AcquireInput = Input<DaemonProtocol, "acquireSimulator">;

/** Whatever the first request would have accepted in its place, the second accepts too. */
function fits({ shape, request }: LeaseRecord, { shape: asked, exact }: SimulatorRequest): boolean {
  if (!shape) return shapeFingerprint(request) === shapeFingerprint(asked);
  if (asked.udid !== undefined) return sameUdid(asked.udid, shape.udid);
  const model = asked.deviceType ?? shape.modelId;
  const isSameModel = [shape.modelId, shape.deviceType].map(modelKey).includes(modelKey(model));
  const isKin = familyOf(model) !== undefined && familyOf(model) === familyOf(shape.modelId);
  return (
    (asked.osVersion === undefined || matchesVersion(shape, asked.osVersion)) && (isSameModel || (!exact && isKin))
  );
}

type Uses = {
  store: DaemonStore;
  audit: Audit;
  credentials: Credentials;
  journal: Journal;
  ownership: Ownership;
  acquisitions: Acquisitions;
  leases: Leases;
  seats: SeatRegistry;
  scanner: HolderScanner;
  allocator: AllocatorCaller;
  allocatorAdmin: AllocatorCaller;
  clock: Clock;
  config: () => HostConfig;
};

export class SeatSimulators extends Part<Uses> {
  /** It tests neither slots nor pressure, and reserves nothing. */
  async plan({ principal, who, request }: Input<DaemonProtocol, "planSimulator">): Promise<SimulatorPlan> {
    const { journal, credentials, allocator, config } = this.uses;
    credentials.requireUnrevoked(principal);
    if (who) await this.uses.seats.prove(who.seat);
    const existing = who && this.uses.ownership.inLane(principal, laneOfSeat(who));
    if (existing) return { outcome: "held", lease: journal.view(existing) };
    const avoid = (await this.uses.scanner.scan())?.udidsNamedOutside(who?.seat);
    const selection = await withNewerFields({ avoid }, (newer) =>
      allocator.call("selectSimulator", { ...request, ...newer }),
    );
    if ("refusal" in selection) return rejection(selection.refusal);
    const { shape, choice } = selection;
    const idleMs = config().leases.idleSeconds * 1000;
    return {
      outcome: "planned",
      choice: choice.origin === "created" ? "create" : "reuse",
      shape: publicShape(shape),
      udid: shape.udid,
      ...choice,
      idleMs,
    };
  }

  /** One deadline covers all of it. */
  async acquire(
    { principal, who, request, answerWithinMs, askerPid, ...terms }: AcquireInput,
    signal: AbortSignal,
  ): Promise<Outcome> {
    const { store, ownership, acquisitions, clock } = this.uses;
    const giveUpAt = clock.monotonic() + answerWithinMs;
    const lane = laneOfSeat(who);
    const { id } = await this.uses.seats.prove(who.seat);

    const existing = ownership.inLane(principal, lane);
    if (existing && !fits(existing, request)) {
      const message = `The seat ${who.seat} already holds ${describeShape(existing.shape ?? existing.request)}.`;
      const hint = "Release that simulator first, or add `--holder NAME` to lease a second one.";
      return rejection({ reason: "lease_unavailable", message, hint });
    }
    if (existing) await this.#resume(existing, Math.min(RESUME_MS, answerWithinMs / 2));
    const checked = existing ? {} : await this.#checkOtherUsers(request, who.seat, askerPid, answerWithinMs / 2);
    if ("outcome" in checked) return checked;
    if (store.seats.get(id)?.finishedAt !== undefined) await this.uses.seats.prove(who.seat);

    const seat = { id, name: who.seat, holder: who.holder, exact: request.exact, mayAdopt: false, ...checked };
    const asked = {
      ...terms,
      lane,
      shape: ownership.inLane(principal, lane)?.request ?? request.shape,
      origin: "api",
      seat,
    } as const;
    return acquisitions.acquire(principal, asked, giveUpAt - clock.monotonic(), signal);
  }

  touch(principal: Principal, who: SeatRef): Lease {
    return this.uses.journal.view(this.uses.leases.renew(principal, this.#leaseOf(principal, who).id));
  }

  release(principal: Principal, who: SeatRef): Promise<Lease> {
    return this.uses.leases.release(principal, this.#leaseOf(principal, who).id);
  }

  /** A process may name a simulator that is shut down, as a build does that will boot it. */
  async tidy(principal: Principal, udid: string): Promise<{ udid: string; name: string }> {
    const { store, audit, credentials, scanner, allocatorAdmin } = this.uses;
    const users = (await scanner.scan())?.holdersOf({ udid, name: "" });
    credentials.requireUnrevoked(principal);
    if (!users)
      throw new SimhostError("tidy_failed", `The host could not check whether ${udid} is in use.`, "Try again.");
    if (users.length > 0) {
      const message = `${udid} is in use by ${describeProcesses(users)}.`;
      throw new SimhostError("device_busy", message, "Try again when that has finished.");
    }
    store.commit(() => audit.record(principal, "simulator tidy", udid));
    return allocatorAdmin.call("tidySimulator", { udid }, { timeoutMs: 150_000 });
  }

  #leaseOf(principal: Principal, who: SeatRef): LeaseRecord {
    const { ownership } = this.uses;
    const lease = ownership.inLane(principal, laneOfSeat(who));
    if (lease) return lease;
    const whose = who.holder ? `The holder ${who.holder} in the seat ${who.seat}` : `The seat ${who.seat}`;
    throw (
      ownership.takeUntoldEnd(principal, laneOfSeat(who)) ??
      new SimhostError("lease_unavailable", `${whose} holds no simulator.`, "See `simhost simulator status`.")
    );
  }

  /** If the allocator is slow, the lease is answered as it stands. */
  async #resume(existing: LeaseRecord, timeoutMs: number): Promise<void> {
    const { store, journal, allocator } = this.uses;
    const attempt = await allocator.call("resumeSimulator", { key: existing.id }, { timeoutMs }).catch(() => null);
    const lease = store.reread(existing);
    if (attempt?.endReason) journal.end(lease, attempt.endReason);
    else if (attempt && lease.stalled && !lease.ended) journal.write({ ...lease, stalled: attempt.stalled });
  }

  /** Keeps the seat off simulators that a process outside it is using. Adopting a running one needs proof that none is. */
  async #checkOtherUsers(
    { shape: { udid } }: SimulatorRequest,
    seat: string,
    askerPid: number | undefined,
    timeoutMs: number,
  ): Promise<Outcome | Checked> {
    const { store, scanner, allocator } = this.uses;
    const listed = udid === undefined ? [] : await allocator.call("external", {}, { timeoutMs }).catch(() => undefined);
    if (!listed) return rejection(ALLOCATOR_SILENT);
    const scan = await scanner.scan();
    const askers = scan?.askersFrom(askerPid, seat);
    if (udid === undefined) return { askers, avoid: scan?.udidsNamedOutside(seat, askers) };
    // The allocator's refusal names the lease, which says more than its processes do.
    if (store.leases.live().some(({ shape, ended }) => !ended && sameUdid(udid, shape?.udid))) return { askers };

    const running = listed.find((one) => sameUdid(udid, one.udid));
    const outsiders = scan?.outsidersOf(running ?? { udid, name: "" }, seat, askers);
    if (outsiders ? outsiders.length === 0 : !running) return { askers, mayAdopt: running !== undefined };
    const external = scan?.withHolders(listed, askers) ?? listed.map(({ lookalikes: _, ...shown }) => shown);
    return this.#waitFor(outsiders, external, running);
  }

  /** Without `outsiders`, the look at the processes failed. A simulator that is `running` is described with its users. */
  #waitFor(outsiders: ProcessHolder[] | undefined, external: ExternalDevice[], running?: ExternalDevice): Outcome {
    const { store, clock } = this.uses;
    const who = outsiders?.every(({ seatId }) => seatId) ? "Another seat" : "A process outside your seat";
    const refusal = {
      reason: "simulator_capacity",
      message: outsiders
        ? `${who} is using that simulator: ${describeProcesses(outsiders)}.`
        : "The host could not check whether a process is using that simulator.",
      hint: outsiders ? "Ask again when that has finished" : "Ask again",
      retryAfterMs: RETRY_AFTER_MS,
      external,
      bystanders: external.map(({ udid }) => udid).filter((udid) => udid !== running?.udid),
    };
    return refusedOutcome(refusal, { leases: [], heavy: runningHeavy(store) }, store.events.head(), clock.now());
  }
}
