import { toProblem } from "../../../contract/errors.ts";
import { hostUnreachable } from "../../../contract/fleet.ts";
import type { Refusal } from "../../../contract/refusals.ts";
import { RETRY_AFTER_MS } from "../../../contract/refusals.ts";
import type { ShapeRequest } from "../../../contract/shape.ts";
import type { Clock } from "../../../system/async/clock.ts";
import { Part } from "../../../system/part.ts";
import type { Fleet, HostView } from "../../hosts/fleet.ts";
import { laneKeyOf } from "../asked.ts";
import { type Fit, fitnessOf, fitOf, type Wanted } from "./fits.ts";
import { Paper } from "./paper.ts";

/** For so long after a replica has started, a host that it has not heard from is expected at any moment. */
const LINKING_MS = 60_000;

/** Users may ask for any number of shapes. */
const FITS_KEPT = 200;

type Seen = { lanes: string[]; warm: string[]; booted: Set<string>; free: number; fitness: unknown[] };

/** A request that is on its way to a host. `lanes` are lane keys, of which the first is the request's own. */
type Sent = { host: HostView; lanes: string[]; shapes: ShapeRequest[] };

function shapeKeyOf({ platform, deviceType, osVersion }: ShapeRequest): string {
  return `${platform}/${deviceType}/${osVersion}`;
}

/** What placing needs to know of the hosts, from their reports and from this replica's own requests. */
export class Survey extends Part<{ fleet: Fleet; clock: Clock; random: () => number }> {
  readonly #startedAt = this.uses.clock.monotonic();
  readonly #seen = new Map<HostView, Seen>();
  readonly #hostsOfLane = new Map<string, Set<HostView>>();
  readonly #sent = new Set<Sent>();
  /** By request, until any host's fitness changes. Leases that come and go do not change it. */
  readonly #fits = new Map<string, Fit>();

  start(): void {
    this.uses.fleet.onChange((host) => this.#note(host));
    for (const host of this.uses.fleet.all()) this.#note(host);
  }

  /** Without the database. A host speaks only for itself, so if two claim the lane, neither is believed. */
  hostOfLane(userId: string, lane: string): HostView | undefined {
    const [host, other] = this.#hostsOfLane.get(laneKeyOf({ userId, lane })) ?? [];
    return other ? undefined : host;
  }

  /** Whether the host has reported a lease in the lane, or this replica is asking it for one. */
  isInUse(host: HostView, laneKey: string): boolean {
    return (
      this.#shows(host, laneKey) || [...this.#sent].some((one) => one.host === host && one.lanes.includes(laneKey))
    );
  }

  /** The request takes room on paper until the result is disposed of, or its host reports the lease. */
  sending(sent: Sent): Disposable {
    this.#sent.add(sent);
    return { [Symbol.dispose]: (): void => void this.#sent.delete(sent) };
  }

  fit(wanted: Wanted): Fit | { refusal: Refusal } {
    const { fleet, clock } = this.uses;
    const key = JSON.stringify([wanted.shapes, wanted.on]);
    const known = this.#fits.get(key);
    if (known) return known;
    const hosts = fleet.all();
    const fit = fitOf(hosts, wanted);
    if (this.#fits.size >= FITS_KEPT) this.#fits.clear();
    // Which host can lend a device changes with every report.
    if ("hosts" in fit && wanted.shapes.every(({ udid }) => udid === undefined)) this.#fits.set(key, fit);
    if (!("refusal" in fit) || !fit.unheard) return fit;
    const mayYetFit =
      wanted.on !== undefined ||
      clock.monotonic() - this.#startedAt < LINKING_MS ||
      hosts.every(({ status }) => !status);
    return mayYetFit ? { refusal: { ...toProblem(hostUnreachable(fit.unheard)), retryAfterMs: RETRY_AFTER_MS } } : fit;
  }

  /** A request does not compete with others on its own lane. */
  paper(ownLaneKey?: string): Paper {
    const paper = new Paper();
    for (const { host, shapes } of this.#unreported(ownLaneKey)) paper.take(host, shapes);
    return paper;
  }

  /**
   * The best of the hosts that have room: one with a warm device of the shape, then one that has booted it before,
   * then the one with most room. Among those as warm as any, `present` is kept, since the lane is there already.
   * With `isRoomFirst`, only room counts.
   */
  choose(
    hosts: HostView[],
    shapes: ShapeRequest[],
    paper: Paper,
    own: { laneKey: string; present?: HostView; isRoomFirst?: boolean },
  ): HostView | undefined {
    const keys = shapes.map(shapeKeyOf);
    const taking = Map.groupBy(this.#unreported(own.laneKey), ({ host }) => host);
    const wanted = (among: string[]): number => among.reduce((sum, key) => sum + Number(keys.includes(key)), 0);
    const demand = { shapes };
    let best: { host: HostView; merit: number; spare: number; lot: number } | undefined;
    const isBetter = (merit: number, spare: number, lot: number): boolean =>
      !best || (merit - best.merit || spare - best.spare || lot - best.lot) > 0;
    for (const host of hosts) {
      const seen = this.#seen.get(host);
      // This runs for every host of the fleet, so the paper is consulted only for one that could be the best.
      const mostSpare = shapes[0]?.udid === undefined ? (seen?.free ?? 0) - shapes.length : 0;
      if (!seen || mostSpare < 0) continue;
      const taken = taking.get(host)?.flatMap((sent) => sent.shapes.map(shapeKeyOf));
      const warm = Math.min(keys.length, Math.max(0, wanted(seen.warm) - (taken ? wanted(taken) : 0)));
      const hasBooted = keys.every((key) => seen.booted.has(key));
      const merit = own.isRoomFirst ? 0 : 4 * warm + 2 * Number(host === own.present) + Number(hasBooted);
      const lot = this.uses.random();
      if (!isBetter(merit, mostSpare, lot)) continue;
      const spare = paper.spareOn(host, demand);
      if (spare >= 0 && isBetter(merit, spare, lot)) best = { host, merit, spare, lot };
    }
    return best?.host;
  }

  #shows(host: HostView, laneKey: string): boolean {
    return this.#hostsOfLane.get(laneKey)?.has(host) ?? false;
  }

  /** One for each lane, however many requests there are on it. */
  #unreported(ownLaneKey: string | undefined): Sent[] {
    const others = [...this.#sent].filter(
      ({ host, lanes }) => lanes[0] !== ownLaneKey && !lanes.some((lane) => this.#shows(host, lane)),
    );
    return [...new Map(others.map((sent) => [sent.lanes[0], sent])).values()];
  }

  #note(host: HostView): void {
    const before = this.#seen.get(host);
    for (const lane of before?.lanes ?? []) {
      const hosts = this.#hostsOfLane.get(lane);
      hosts?.delete(host);
      if (hosts?.size === 0) this.#hostsOfLane.delete(lane);
    }
    this.#seen.delete(host);
    const fitness = fitnessOf(host);
    if (fitness.some((fact, index) => fact !== before?.fitness[index])) this.#fits.clear();
    if (!host.status) return;
    const { leases, devices, capacity, booted: earlier = [] } = host.status;
    const lanes = leases.map(({ ownerUserId: userId, lane }) => laneKeyOf({ userId, lane }));
    for (const lane of lanes) this.#hostsOfLane.set(lane, (this.#hostsOfLane.get(lane) ?? new Set()).add(host));
    const keysIn = (...states: string[]): string[] =>
      devices.filter(({ state }) => states.includes(state)).map(({ shape }) => shapeKeyOf(shape));
    const booted = new Set(
      [...(before?.booted ?? []), ...earlier.map(shapeKeyOf), ...keysIn("warm", "idle", "leased")].slice(-1000),
    );
    this.#seen.set(host, { lanes, warm: keysIn("warm", "idle"), booted, free: capacity.free ?? 0, fitness });
  }
}
