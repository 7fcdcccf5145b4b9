import { type RefusedOutcome, TETHER_MS } from "../../contract/api.ts";
import { keyConflict } from "../../contract/attempt-keys.ts";
import { type LimitSettings, Limits } from "../../contract/limits.ts";
import type { Refusal } from "../../contract/refusals.ts";
import { rejection, WAIT_CANCELLED } from "../../contract/refusals.ts";
import type { ShapeRequest } from "../../contract/shape.ts";
import { CALLED_AT_ONCE } from "../../contract/turns.ts";
import type { Clock } from "../../system/async/clock.ts";
import { Part } from "../../system/part.ts";
import type { Fleet, HostView } from "../hosts/fleet.ts";
import type { Queries, Transaction } from "../store/database.ts";
import type { AttemptKeyRow, PlacementRow, UntoldEndRow } from "../store/tables.ts";
import { type Asked, laneKeyOf, lanesOf, userLock } from "./asked.ts";
import { type Fit, isAskable } from "./choice/fits.ts";
import { isOnlyFull, noRoom } from "./choice/no-room.ts";
import { type Barred, Paper } from "./choice/paper.ts";
import type { Survey } from "./choice/survey.ts";
import type { Refusals } from "./refusals.ts";
import type { Learned, Route, Step } from "./steps.ts";
import { findKey, forgetKeysAt, putKey, storedRefusal } from "./tables/attempt-keys.ts";
import {
  dropUnsent,
  isSameSpot,
  nextNumber,
  type PlacedLane,
  placementsIn,
  placementsOf,
  raiseTtl,
  share,
  weightsOf,
} from "./tables/placements.ts";
import type { Line, Standings, WaitRecord } from "./turns/line.ts";
import type { Waits } from "./turns/waits.ts";
import type { UntoldEnds } from "./untold-ends.ts";
import type { Vacancies } from "./vacancies.ts";

const HOSTS_TRIED = 4;
/** A burst fills the best hosts faster than they report. Without this, it could spend every try on them while others stand empty. */
const TRIED_ON_MERIT = 2;

type Uses = {
  fleet: Fleet;
  survey: Survey;
  line: Line;
  waits: Waits;
  vacancies: Vacancies;
  untoldEnds: UntoldEnds;
  refusals: Refusals;
  settings: () => LimitSettings;
  clock: Clock;
};

/** One decision's readings. */
type Scene = {
  transaction: Transaction;
  db: Queries;
  asked: Asked;
  learned: Learned;
  wait: WaitRecord | undefined;
  limits: Limits;
  untold: UntoldEndRow[];
};

type Options = { fit: Fit; paper: Paper; ahead: number };

const KEY_HOST_REMOVED: Refusal = {
  reason: "host_removed",
  message: "The host that had this attempt key's request has left the fleet, and any lease of it has ended.",
  hint: "To get a new device, ask again with a new key.",
};

/** Decides a request's next step in one transaction. Where a lane or a key goes is committed before any host hears of it. */
export class Decisions extends Part<Uses> {
  async next(transaction: Transaction, request: Asked, learned: Learned): Promise<Step> {
    const { vacancies, waits, untoldEnds, settings } = this.uses;
    const [{ db }, { userId }, { attempt }] = [transaction, request.principal, request];
    await transaction.lock(userLock(userId));
    await vacancies.record(db, learned.vacancies);
    for (const spot of learned.unsent) if (await dropUnsent(db, spot)) await forgetKeysAt(db, userId, spot);

    const key = attempt && (await findKey(db, userId, attempt.key));
    const known = key ?? (attempt && (await waits.answerTo(db, userId, attempt.key)));
    if (attempt && known && known.fingerprint !== attempt.fingerprint) return answer(keyConflict(attempt));
    if (attempt && known?.refusal) return answer(storedRefusal(attempt.key, known.refusal));

    const wait = await waits.of(db, request);
    const asked = { ...request, lane: key?.lane ?? wait?.lane ?? request.lane };
    const placements = await placementsIn(db, userId, lanesOf(asked));
    const untold = await untoldEnds.in(db, userId, lanesOf(asked));
    const limits = new Limits(settings(), { ownerUserId: userId });
    const scene = {
      transaction,
      db,
      asked,
      learned,
      wait: wait?.lane === asked.lane ? wait : undefined,
      limits,
      untold,
    };

    const [placed] = placements;
    const isKeyAway = key && !learned.vacancies.some((spot) => spot.isKeyFree && isSameSpot(key, spot));
    if (isKeyAway && !isSameSpot(key, placed)) return this.#followKey(scene, key);
    if (placed) return { ...(await this.#followLane(scene, placed, placements)), isReplay: Boolean(isKeyAway) };
    return this.#place(scene);
  }

  /** The lane has moved on, but only the key's own host can say what became of the key. */
  async #followKey({ db, asked, wait }: Scene, { hostId, number, userId, lane }: AttemptKeyRow): Promise<Step> {
    const host = await db.selectFrom("hosts").select("state").where("id", "=", hostId).executeTakeFirst();
    if (hostId === null || host?.state !== "joined") return answer(rejection(KEY_HOST_REMOVED));
    const placed = { userId, lane, hostId, number };
    return { kind: "ask", asked, placed, claim: "finds", shapes: [], wait, isReplay: true, untold: [] };
  }

  /**
   * The request goes to the lane's host. If it would have been placed there anyway, it may make a lease under the same
   * number, so that neither a lane that is used again nor two requests at once need a `vacate`.
   */
  async #followLane(scene: Scene, placed: PlacementRow, placements: PlacementRow[]): Promise<Route> {
    const { db, asked, limits } = scene;
    const [lanes, present] = [lanesOf(asked), this.uses.fleet.get(placed.hostId)];
    const isAlike =
      placements.length === lanes.length &&
      placed.weight === Number(!asked.isGroup) &&
      placements.every((one) => isSameSpot(one, placed) && one.askedLane === asked.lane);
    const fit = isAlike && present && (await this.#fitIfChosen(scene, present));
    const isShared = fit && (await share(db, placed));
    const ttlMs = isShared ? this.#ttlOf(scene, present) : limits.boundedTtl(asked.terms.ttlMs ?? 0);
    if (placements.some((one) => one.ttlMs < ttlMs)) await raiseTtl(db, placed, ttlMs);
    return this.#route(scene, placed, isShared ? "shares" : "finds", isShared ? fit.shapes : []);
  }

  async #fitIfChosen(scene: Scene, present: HostView): Promise<Fit | undefined> {
    const { db, asked, untold } = scene;
    const standings = await this.uses.line.read(db);
    if ((untold.length > 0 && !asked.terms.tethered) || (await this.#overLimit(scene, standings, 0))) return undefined;
    const options = this.#optionsOf(scene, standings);
    return "fit" in options && this.#choose(scene, options, present) === present ? options.fit : undefined;
  }

  async #place(scene: Scene): Promise<Step> {
    const { db, asked, learned, wait, untold } = scene;
    if (learned.ticket !== undefined && wait?.id !== learned.ticket) return answer(rejection(WAIT_CANCELLED));
    // A tethered lease's command expects a new device, so it gets a notice of the lane's past and not a refusal.
    if (untold.length > 0 && !asked.terms.tethered) return { kind: "tell", untold };
    if (learned.untold) return this.#refuse(scene, rejection(learned.untold));

    const standings = await this.uses.line.read(db);
    const overLimit = await this.#overLimit(scene, standings, asked.shapes.length);
    if (overLimit?.retryAfterMs !== undefined && !learned.hasTidied)
      return { kind: "tidy", placements: await placementsOf(db, asked.principal.userId) };
    if (overLimit) return this.#refuse(scene, rejection(overLimit));

    const options = this.#optionsOf(scene, standings);
    if ("refusal" in options) return this.#refuse(scene, rejection(options.refusal));
    for (let host = this.#choose(scene, options); host; host = this.#choose(scene, options)) {
      const route = await this.#placeOn(scene, host, options.fit);
      if (route) return route;
    }
    return this.#withoutRoom(scene, options);
  }

  async #withoutRoom(scene: Scene, { fit, paper, ahead }: Options): Promise<Step> {
    const { learned, wait } = scene;
    const askable = fit.hosts.filter((host) => isAskable(host) && !learned.closed.has(host));
    if (!learned.hasRefreshed && askable.length > 0 && (ahead < CALLED_AT_ONCE || learned.refusals.size > 0))
      return { kind: "refresh", hosts: [...new Set([...learned.refusals.keys(), ...askable])] };
    // One host is asked all the same, for its own word and its own reason, unless that could take a slot from a wait.
    const awaited = fit.isTooLarge ? undefined : paper.awaited();
    const isWorthAsking = fit.isTooLarge || !wait || !askable.some((host) => isOnlyFull(host, fit));
    const [probe] = askable
      .filter((host) => isWorthAsking && learned.refusals.size === 0 && !awaited?.has(host))
      .sort((a, b) => (b.status?.capacity.running.limit ?? 0) - (a.status?.capacity.running.limit ?? 0));
    const route = probe && (await this.#placeOn(scene, probe, fit));
    if (route) return route;

    const shown = new Paper();
    const barred: Barred = {};
    for (const host of learned.refusals.keys())
      if (shown.spareOn(host, fit) >= 0) barred[host.id] = shown.spareOn(host, fit) + 1;
    const open = fit.hosts.filter((host) => !learned.closed.has(host));
    const hosts = open.length > 0 ? open : fit.hosts.map((host) => ({ ...host, link: undefined }));
    return this.#refuse(
      scene,
      noRoom({ ...fit, hosts }, learned.refusals, learned.eventsAfter, this.uses.clock.now()),
      barred,
    );
  }

  /** `added` is how many leases the request would add to the user's placements. */
  async #overLimit(
    { db, asked, wait, limits }: Scene,
    standings: Standings,
    added: number,
  ): Promise<Refusal | undefined> {
    const [{ terms, shapes, lane }, { userId }] = [asked, asked.principal];
    const tooLong = terms.isStock || terms.tethered ? undefined : limits.refusalOfTtl(terms.ttlMs);
    const held = (await weightsOf(db, [userId])).get(userId) ?? 0;
    const withOthers = held + standings.owedBefore({ ownerUserId: userId, lane, wait }) + added;
    return (
      tooLong ??
      limits.refusalOf(
        shapes.map(({ platform }) => platform),
        withOthers,
      )
    );
  }

  #optionsOf({ asked, wait }: Scene, standings: Standings): Options | { refusal: Refusal } {
    const { survey, line } = this.uses;
    const [{ terms, shapes, lane }, { userId }] = [asked, asked.principal];
    const fit = survey.fit({ shapes, on: terms.on });
    if ("refusal" in fit) return fit;
    const paper = survey.paper(laneKeyOf({ userId, lane }));
    const ahead = standings.aheadOf({ ownerUserId: userId, lane, wait }, Boolean(terms.turn));
    line.serve(ahead, paper, wait !== undefined);
    return { fit, paper, ahead: ahead.length };
  }

  #choose({ asked, learned, wait }: Scene, { fit, paper }: Options, present?: HostView): HostView | undefined {
    if (learned.refusals.size >= HOSTS_TRIED) return undefined;
    const untried = fit.hosts.filter((host) => !learned.refusals.has(host) && !learned.closed.has(host));
    // Otherwise a wait could spend every try on the same few hosts that keep their slots for others.
    const likely = untried.filter(
      (host) => !wait?.barred?.[host.id] || paper.spareOn(host, { ...fit, barred: wait.barred }) >= 0,
    );
    const isRoomFirst = learned.refusals.size >= TRIED_ON_MERIT;
    const own = { laneKey: laneKeyOf({ ...asked.principal, ...asked }), present, isRoomFirst };
    const { survey } = this.uses;
    return (
      survey.choose(likely, fit.shapes, paper, own) ??
      (likely.length < untried.length ? survey.choose(untried, fit.shapes, paper, own) : undefined)
    );
  }

  /** Undefined if the database knows better than the view, and the host takes no new work. */
  async #placeOn(scene: Scene, host: HostView, fit: Fit): Promise<Route | undefined> {
    const { db, asked, learned } = scene;
    const number = await nextNumber(db, host.id);
    if (number === undefined) return void learned.closed.add(host);
    const placed = { userId: asked.principal.userId, lane: asked.lane, hostId: host.id, number };
    const bounds = { ttlMs: this.#ttlOf(scene, host), commandMs: Math.ceil(host.status?.longestCommandMs ?? 0) };
    const rows = lanesOf(asked).map((lane) => {
      const weight = Number(!asked.isGroup || lane !== asked.lane);
      return { ...placed, lane, askedLane: asked.lane, weight, ...bounds, isShared: 0 };
    });
    await db.insertInto("placements").values(rows).execute();
    return this.#route(scene, placed, "makes", fit.shapes);
  }

  #ttlOf({ asked: { terms }, limits }: Scene, host: HostView): number {
    const ttlMs = limits.boundedTtl(terms.ttlMs ?? host.status?.defaultTtlMs ?? 0);
    return Math.ceil(terms.tethered ? TETHER_MS : ttlMs);
  }

  /** Binds the request's key to the placement. */
  async #route(scene: Scene, placed: PlacedLane, claim: Route["claim"], shapes: ShapeRequest[]): Promise<Route> {
    const [{ db, asked, wait, untold }, { userId, hostId, number }] = [scene, placed];
    const bound = { userId, lane: asked.lane, hostId, number, refusal: null, createdAt: this.uses.clock.now() };
    if (asked.attempt) await putKey(db, { ...asked.attempt, ...bound });
    return { kind: "ask", asked, placed, claim, shapes, wait, isReplay: false, untold };
  }

  async #refuse({ transaction, asked, wait }: Scene, outcome: RefusedOutcome, barred?: Barred): Promise<Step> {
    return answer(await this.uses.refusals.record(transaction, asked, { outcome, wait, isKeyFree: true, barred }));
  }
}

function answer(outcome: RefusedOutcome): Step {
  return { kind: "answer", outcome };
}
