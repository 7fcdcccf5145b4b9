/** The devices of one agent, which are leased until it releases them or exits. */

import { isDeepStrictEqual } from "node:util";
import { causeOf, describeProgress, describeTurn } from "../client/acquire.ts";
import type { Device } from "../client/device.ts";
import { Place } from "../client/place.ts";
import type { Simhost } from "../client/simhost.ts";
import type { Lease } from "../contract/api.ts";
import { SimhostError, toProblem } from "../contract/errors.ts";
import { isSeatSimulator } from "../contract/lease-kind.ts";
import { type Extra, reportProgress } from "./answers.ts";
import { DeviceRequest } from "./device-request.ts";
import { type Asked, shapeOf, simulatorOf, type Wanted } from "./wanted.ts";
import { within } from "./within.ts";

/** The part of a call's time that it may spend waiting for a free slot. */
const WAITING_SHARE = 8 / 9;
const COME_BACK = "Call acquire again with the same arguments, to go on waiting for this same device.";

/** `isAwaited` while a call is dealing with the request. */
type Pending = { request: DeviceRequest; wanted: Wanted; place: Place; notices: string[]; isAwaited: boolean };

function howToDrive({ id, seat, device, shape }: Lease): string {
  const keeping = "The device is yours until you call release, or until you exit.";
  if (isSeatSimulator({ seat }))
    return `Use the UDID ${device?.id} with xcodebuild (-destination id=...), xcrun simctl or Maestro. ${keeping}`;
  const target = shape.platform === "web" ? "URL" : "APP_ID";
  return `Call drive with leaseId ${id} and ["open", ${target}], then ["snapshot", "-i"]. In a shell, \`simhost connect ${id} -- COMMAND\` gives a command this device. ${keeping}`;
}

function stillUnderWay({ latest, lease }: DeviceRequest): object {
  const message = latest ? describeProgress(latest) : "The host has not answered yet.";
  return { outcome: lease ? "booting" : "waiting", lease, message, hint: COME_BACK };
}

export class AgentsDevices {
  readonly #host: Simhost;
  readonly #devices = new Map<string, { device: Device; notices: string[] }>();
  readonly #requests = new Set<Pending>();
  /** The places in the line of requests that were answered with `waiting`, for the next call that wants the same. */
  readonly #places = new Map<Place, Wanted>();
  readonly #answerMs: number;

  constructor(host: Simhost, answerMs: number) {
    this.#host = host;
    this.#answerMs = answerMs;
  }

  named(leaseId: string): Device {
    const device = this.#devices.get(leaseId)?.device;
    if (device) return device;
    if (this.#unclaimed().some(({ request }) => request.lease?.id === leaseId))
      throw new SimhostError("device_booting", "You do not have that device yet.", COME_BACK);
    throw new SimhostError("lease_not_found", "You have no lease with that id.", "Call status to list yours.");
  }

  /** Releases every device, including any that are still booting. */
  async close(): Promise<void> {
    await Promise.allSettled([
      ...[...this.#requests].map(({ request }) => request.giveUp()),
      ...[...this.#devices.values()].map(({ device }) => device.release()),
      ...[...this.#places.keys()].map((place) => place.leave()),
    ]);
  }

  #ask({ label, waitSeconds, ...wanted }: Asked): Pending {
    const { reverse, seat, on } = wanted;
    const notices: string[] = [];
    const [place = new Place()] = [...this.#places].find(([, other]) => isDeepStrictEqual(other, wanted)) ?? [];
    this.#places.delete(place);
    const request = new DeviceRequest(async (following) => {
      const options = {
        ...following,
        label,
        place,
        // Only a boot goes on after its call. An agent that was told of a full host may never come back for a device.
        waitMs: Math.min(waitSeconds * 1000, this.#answerMs * WAITING_SHARE),
        onNotice: (notice: string): void => void notices.push(notice),
      };
      return seat
        ? this.#host.tryAcquireSimulator(simulatorOf(wanted), options)
        : this.#host.tryAcquire(shapeOf(wanted), { ...options, reverse, on });
    });
    const pending = { request, wanted, place, notices, isAwaited: true };
    this.#requests.add(pending);
    return pending;
  }

  async acquire(asked: Asked, extra: Extra): Promise<object> {
    using progress = reportProgress(extra);
    const { label: _label, waitSeconds: _waitSeconds, ...wanted } = asked;
    const earlier = this.#unclaimed().find((other) => isDeepStrictEqual(other.wanted, wanted));
    const pending = earlier ?? this.#ask(asked);
    const { request, notices } = pending;
    [pending.isAwaited, request.onProgress] = [true, progress.onProgress];
    const taken = await within(request.taken, this.#answerMs, extra.signal).catch((error: unknown) => {
      this.#requests.delete(pending);
      throw error;
    });
    [pending.isAwaited, request.onProgress] = [false, undefined];
    if (extra.signal.aborted) {
      // The agent never hears this answer, so it knows of the request only if an earlier call told it.
      if (!earlier) await this.#giveUp(pending);
      return {};
    }
    if (!taken) return stillUnderWay(request);
    this.#requests.delete(pending);
    if (taken.outcome === "waiting") {
      if (pending.place.ticket) this.#places.set(pending.place, wanted);
      const advice = pending.place.ticket
        ? "To keep your place, call acquire again at once with the same arguments."
        : "To wait, call acquire again with waitSeconds.";
      return { ...taken, hint: `${causeOf(taken)}${describeTurn(taken)} ${advice}` };
    }
    if (taken.outcome === "rejected") return taken;
    taken.device.lost.throwIfAborted();
    this.#devices.set(taken.lease.id, { device: taken.device, notices });
    const { lease, pageUrl } = taken.device;
    return { outcome: "acquired", lease, pageUrl, howToDrive: howToDrive(lease) };
  }

  /** The requests that were answered with `booting`, and that the agent has not come back for. */
  #unclaimed(): Pending[] {
    return [...this.#requests].filter(({ isAwaited }) => !isAwaited);
  }

  async #giveUp(pending: Pending): Promise<void> {
    pending.isAwaited = true;
    await pending.request.giveUp().finally(() => this.#requests.delete(pending));
  }

  async status(): Promise<object> {
    const yours = [...this.#devices.values()].map(({ device: { lease, lost }, notices }) => ({
      leaseId: lease.id,
      ...(lost.aborted ? { lost: toProblem(lost.reason) } : { howToDrive: howToDrive(lease) }),
      notice: notices.at(-1),
    }));
    const host = await this.#host.status().catch((error: unknown) => ({ outcome: "rejected", ...toProblem(error) }));
    const asked = this.#unclaimed().map(({ request, wanted }) => ({
      leaseId: request.lease?.id,
      wanted,
      hint: COME_BACK,
    }));
    return { yours: [...yours, ...asked], ...host };
  }

  async release(leaseId: string): Promise<object> {
    const booting = this.#unclaimed().find(({ request }) => request.lease?.id === leaseId);
    if (booting) return this.#giveUp(booting).then(() => ({ outcome: "released", leaseId }));
    const device = this.named(leaseId);
    const { notice } = await device.release();
    this.#devices.delete(leaseId);
    return {
      outcome: "released",
      leaseId,
      notice,
      lost: device.lost.aborted ? toProblem(device.lost.reason) : undefined,
    };
  }
}
