import type { GroupOutcome, Lease, Principal, RefusedOutcome } from "../../contract/api.ts";
import { attemptOf } from "../../contract/attempt-keys.ts";
import { withLanesPast } from "../../contract/endings.ts";
import { hasReason, SimhostError, toProblem } from "../../contract/errors.ts";
import { hostUnreachable } from "../../contract/fleet.ts";
import type { LimitSettings } from "../../contract/limits.ts";
import type { CallOptions } from "../../contract/protocol.ts";
import { ONLY_FOR_WEB, RETRY_AFTER_MS, rejection } from "../../contract/refusals.ts";
import { limitOn } from "../../contract/sharing.ts";
import { shellQuote } from "../../contract/text.ts";
import { type Clock, sleep, withDeadline } from "../../system/async/clock.ts";
import type { NewId } from "../../system/ids.ts";
import { Part } from "../../system/part.ts";
import { UnreachableError } from "../../system/rpc/client.ts";
import type { Events } from "../history/events.ts";
import type { Leases } from "../history/leases.ts";
import type { Fleet, HostView } from "../hosts/fleet.ts";
import { isLinkFailure, linkTo } from "../hosts/reaching.ts";
import type { GatewayDatabase } from "../store/database.ts";
import type { PlacementRow } from "../store/tables.ts";
import { type Asked, laneKeyOf, lanesOf, type Shapes, type Terms, userLock } from "./asked.ts";
import { asFleets } from "./choice/no-room.ts";
import type { Survey } from "./choice/survey.ts";
import type { Decisions } from "./decisions.ts";
import type { Holdings } from "./holdings.ts";
import type { Refusals } from "./refusals.ts";
import { Learned, type Route } from "./steps.ts";
import type { Waits } from "./turns/waits.ts";
import type { UntoldEnds } from "./untold-ends.ts";
import type { Vacancies } from "./vacancies.ts";

/** Just inside the API's own limit. */
const ANSWER_MS = 18_800;
/** Of a request's time, what is kept for a host's answer to come back, and then for recording it. */
const [RETURN_MS, RECORD_MS] = [1000, 1000];
const MAX_STEPS = 24;
const JITTER_MS = 50;
const TIDIED_AT_ONCE = 16;

/** Refusals that are about one host, so that another may do better. */
const OF_ONE_HOST = [
  "simulator_capacity",
  "pressure",
  "disk_low",
  "service_restarting",
  "inventory_unavailable",
  "simulators_disabled",
  "platform_unavailable",
  "device_unavailable",
  "preparation_required",
  "group_too_large",
  "too_many_leases",
  "limit_exceeded",
];

type Uses = {
  database: GatewayDatabase;
  fleet: Fleet;
  events: Events;
  leases: Leases;
  survey: Survey;
  decisions: Decisions;
  vacancies: Vacancies;
  untoldEnds: UntoldEnds;
  refusals: Refusals;
  waits: Waits;
  holdings: Holdings;
  settings: () => LimitSettings;
  clock: Clock;
  newId: NewId;
  random: () => number;
};

type Budget = { signal: AbortSignal; leftMs: () => number };
type Granted = Exclude<GroupOutcome, RefusedOutcome> & { leases: [Lease, ...Lease[]] };
type Answer = Granted | RefusedOutcome;

function onAnotherHost({ lane, terms }: Asked, { name }: HostView): RefusedOutcome {
  const hint = `Use another lane, or run \`simhost cancel --lane ${shellQuote(lane)}\` first.`;
  return rejection({
    reason: "lane_conflict",
    message: `Lane ${lane} holds a device on ${name}, not on ${terms.on}.`,
    hint,
  });
}

function withEachLease({ leases: [first, ...others], ...outcome }: Granted, shown: (lease: Lease) => Lease): Granted {
  return { ...outcome, leases: [shown(first), ...others.map(shown)] };
}

/** Takes a request from host to host until one has it. Whatever cannot be known is a retriable answer, and never a second device. */
export class Acquisitions extends Part<Uses> {
  /** A request for one device is answered with a list of one. */
  async acquire(
    principal: Principal,
    request: { terms: Terms; shapes: Shapes; isGroup: boolean },
    { timeoutMs = ANSWER_MS, signal }: CallOptions = {},
  ): Promise<Answer> {
    const { settings, clock, newId } = this.uses;
    const { terms, shapes, isGroup } = request;
    if (terms.web && !shapes.some(({ platform }) => platform === "web")) return rejection(ONLY_FOR_WEB);
    const attempt = attemptOf({ ...terms, shape: shapes[0], shapes: isGroup ? shapes : undefined });
    const asked = {
      ...request,
      principal: { ...principal, limit: limitOn(settings().leases.limits, principal.userId) },
      attempt: attempt && terms.on ? { ...attempt, fingerprint: `${attempt.fingerprint} on ${terms.on}` } : attempt,
      lane: terms.lane ?? terms.attemptKey ?? newId("lane"),
    };
    const giveUpAt = clock.monotonic() + timeoutMs;
    const leftMs = (): number => giveUpAt - clock.monotonic();
    return withDeadline(clock, { ms: timeoutMs, what: "Finding a host", signal }, (stop) =>
      principal.leaseId
        ? this.#askForOwnLease(asked, { signal: stop, leftMs })
        : this.#place(asked, { signal: stop, leftMs }),
    );
  }

  /** A lease token can make no lease, and its host knows what else it may not do. */
  async #askForOwnLease(asked: Asked, budget: Budget): Promise<Answer> {
    const { principal, terms } = asked;
    const { holdings, events } = this.uses;
    const host = await holdings.hostOf(principal, principal.leaseId ?? "");
    await holdings.allowTtl(principal, principal.leaseId ?? "", terms.ttlMs);
    const outcome = await this.#call(host, asked, undefined, budget);
    return "leases" in outcome
      ? withEachLease(outcome, (lease) => ({ ...lease, host: host.name }))
      : asFleets(outcome, host, events.head());
  }

  async #place(asked: Asked, budget: Budget): Promise<Answer> {
    const { database, decisions, fleet, events, untoldEnds } = this.uses;
    const learned = new Learned(events.head());
    for (let steps = 0; steps < MAX_STEPS; steps++) {
      budget.signal.throwIfAborted();
      const step = await database.transaction((transaction) => decisions.next(transaction, asked, learned));
      switch (step.kind) {
        case "answer":
          return step.outcome;
        case "refresh":
          await Promise.all([fleet.refreshChanged(), fleet.refresh(step.hosts)]);
          learned.hasRefreshed = true;
          break;
        case "tidy":
          await this.#tidy(step.placements);
          learned.hasTidied = true;
          break;
        case "tell":
          learned.untold ??= [...(await untoldEnds.take(step.untold)).values()][0];
          break;
        case "ask": {
          learned.ticket ??= step.wait?.id;
          const outcome = await this.#ask(step, learned, budget);
          if (outcome) return outcome;
        }
      }
    }
    throw new SimhostError(
      "service_restarting",
      `Lane ${asked.lane} kept changing while the gateway placed it.`,
      "Ask again.",
    );
  }

  /** Undefined if the request is to be decided again. */
  async #ask(route: Route, learned: Learned, budget: Budget): Promise<Answer | undefined> {
    const { fleet, survey, vacancies, clock, random } = this.uses;
    const { asked, placed, claim, shapes } = route;
    const host = fleet.get(placed.hostId);
    if (!host?.link || host.link.closed.aborted) return this.#unsent(route, host, learned);
    let refusal: RefusedOutcome | undefined;
    try {
      const lanes = lanesOf(asked).map((lane) => laneKeyOf({ ...placed, lane }));
      using _sending = survey.sending({ host, lanes, shapes });
      const outcome = await this.#call(host, asked, route, budget).finally(() => fleet.markChanged(host));
      if (!("leases" in outcome)) refusal = asFleets(outcome, host, learned.eventsAfter);
      else if ((asked.terms.on ?? host.name) !== host.name) refusal = onAnotherHost(asked, host);
      else return await this.#granted(route, host, outcome);
    } catch (error) {
      if (error instanceof UnreachableError) return this.#unsent(route, host, learned);
      if (isLinkFailure(error) || hasReason(error, "timeout", "service_restarting")) return this.#unknown(route, host);
      if (!hasReason(error, "placement_closed")) throw error;
    }
    if (refusal && !OF_ONE_HOST.includes(refusal.reason)) return this.#refused(route, refusal);

    const vacancy = await vacancies.ask(placed, asked.attempt?.key).catch(() => "unanswered" as const);
    if (vacancy === "unanswered") return refusal ? this.#refused(route, refusal) : this.#unknown(route, host);
    // The host replays its refusal to a key that stays there, and a lane's own lease is what refuses a request that only finds.
    const staysHere = vacancy ? asked.attempt && !vacancy.isKeyFree : asked.attempt || claim === "finds";
    if (refusal && staysHere) return this.#refused(route, refusal);
    if (vacancy) learned.vacancies.push(vacancy);
    if (refusal && vacancy) {
      learned.refusals.set(host, refusal);
      // A host that has refused what it showed room for must be looked at again.
      learned.hasRefreshed &&= survey.paper().spareOn(host, { shapes: asked.shapes }) < 0;
    }
    // Another request on the lane has got in between, and the two must not keep undoing each other.
    if (!refusal && (claim === "makes" || !vacancy)) await sleep(clock, random() * JITTER_MS, budget.signal);
    return undefined;
  }

  async #call(host: HostView, asked: Asked, route: Route | undefined, { signal, leftMs }: Budget): Promise<Answer> {
    const { turn: _turn, on: _on, ...terms } = asked.terms;
    const timeoutMs = Math.max(1, leftMs() - RECORD_MS);
    const principal = { ...asked.principal, placement: route?.placed.number };
    const answerWithinMs = Math.max(0, timeoutMs - RETURN_MS);
    const request = { ...terms, lane: asked.lane, findsOnly: route?.claim === "finds", answerWithinMs };
    const [link, options] = [linkTo(host), { timeoutMs, signal }];
    if (asked.isGroup) {
      const outcome = await link.call(
        "acquireGroup",
        { principal, request: { ...request, shapes: asked.shapes } },
        options,
      );
      if (!("leases" in outcome)) return outcome;
      const [first, ...others] = outcome.leases;
      if (!first) throw new SimhostError("internal_error", `The host ${host.name} granted a group with no members.`);
      return { ...outcome, leases: [first, ...others] };
    }
    const outcome = await link.call("acquire", { principal, request: { ...request, shape: asked.shapes[0] } }, options);
    if (!("lease" in outcome)) return outcome;
    const { lease, ...rest } = outcome;
    return { ...rest, leases: [lease] };
  }

  /** The device is the user's by now, so a database that fails here does not take it away. */
  async #granted({ asked, wait, untold }: Route, host: HostView, outcome: Granted): Promise<Answer> {
    const { database, leases, waits, refusals, untoldEnds, fleet, clock } = this.uses;
    const isTold = outcome.outcome === "acquired" && asked.terms.tethered;
    const record = async (): Promise<Awaited<ReturnType<UntoldEnds["take"]>>> => {
      await database.transaction(async (transaction) => {
        if (wait) await transaction.lock(userLock(wait.userId));
        if (wait) await waits.serve(transaction, wait, refusals.accountOf(asked));
        await leases.write(
          transaction.db,
          outcome.leases.map((lease) => ({ host, lease })),
        );
      });
      // The next in line must not be promised the slot that has just been taken.
      if (wait) await fleet.refresh([host]);
      return untoldEnds.take(isTold ? untold : []);
    };
    const told = await withDeadline(clock, { ms: RECORD_MS, what: "Recording a lease" }, record).catch(() => undefined);
    const shown = (lease: Lease): Lease => {
      const past = told?.get(lease.lane);
      return { ...(past ? withLanesPast(lease, past) : lease), host: host.name };
    };
    return withEachLease(outcome, shown);
  }

  /** The key stays on the host, which keeps its answer. */
  async #refused({ asked, wait, isReplay }: Route, outcome: RefusedOutcome): Promise<RefusedOutcome> {
    const { database, refusals } = this.uses;
    if (isReplay && !asked.terms.turn) return outcome;
    return database
      .transaction(async (transaction) => {
        await transaction.lock(userLock(asked.principal.userId));
        return refusals.record(transaction, asked, { outcome, wait, isKeyFree: false });
      })
      .catch(() => outcome);
  }

  /** A number that nobody has sent can be taken back without the host. */
  async #unsent(route: Route, host: HostView | undefined, learned: Learned): Promise<RefusedOutcome | undefined> {
    if (route.claim !== "makes" || !host) return this.#unknown(route, host);
    learned.unsent.push(route.placed);
    learned.closed.add(host);
    return undefined;
  }

  #unknown(route: Route, host: HostView | undefined): Promise<RefusedOutcome> {
    const { terms, lane } = route.asked;
    const cause = toProblem(hostUnreachable(host));
    if (terms.lane === undefined && terms.attemptKey === undefined && !route.wait) {
      const message = `${cause.message} The request's outcome is unknown: you may have a lease.`;
      const hint = `Ask again with the lane ${lane}. A request with an attemptKey or a lane is always safe to repeat.`;
      throw new SimhostError("outcome_unknown", message, hint);
    }
    const message = `${cause.message} Lane ${lane} may have a device there, so it stays there until the host is back or the lease must have expired.`;
    const hint = "Ask again shortly, or use another lane and a new key.";
    return this.#refused(route, rejection({ ...cause, message, hint, retryAfterMs: RETRY_AFTER_MS }));
  }

  /** A lease that has ended counts against its user until its lane is freed, which must not wait for the sweeper. */
  async #tidy(placements: PlacementRow[]): Promise<void> {
    const { fleet, survey, vacancies } = this.uses;
    const hosts = new Set(placements.flatMap(({ hostId }) => fleet.get(hostId) ?? []));
    await Promise.all([fleet.refreshChanged(), fleet.refresh([...hosts])]);
    const unused = placements.filter((placed) => {
      const host = fleet.get(placed.hostId);
      return placed.weight > 0 && host?.link && !survey.isInUse(host, laneKeyOf(placed));
    });
    for (let from = 0; from < Math.min(unused.length, 8 * TIDIED_AT_ONCE); from += TIDIED_AT_ONCE)
      await vacancies.free(unused.slice(from, from + TIDIED_AT_ONCE));
  }
}
