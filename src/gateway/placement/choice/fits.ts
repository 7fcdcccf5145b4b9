/** Which hosts could serve a request if they had room. Pure functions of what the hosts have reported. */

import type { Resolution } from "../../../contract/allocator-protocol.ts";
import type { Capacity } from "../../../contract/device.ts";
import type { Refusal } from "../../../contract/refusals.ts";
import { newestFirst, pickRuntime, resolveShape } from "../../../contract/resolve-shape.ts";
import {
  type Platform,
  type PlatformCatalog,
  type Runtime,
  type ShapeRequest,
  sameUdid,
} from "../../../contract/shape.ts";
import { nearestNames } from "../../../contract/text.ts";
import type { HostView } from "../../hosts/fleet.ts";

export type Wanted = { shapes: ShapeRequest[]; on?: string };

export type Fit = {
  hosts: HostView[];
  /** Each with the model and the OS that all of these hosts would give it. */
  shapes: ShapeRequest[];
  /** The hosts have the models, but could never run that many. */
  isTooLarge: boolean;
};

export function isAskable({ link, isDraining }: HostView): boolean {
  return link !== undefined && !isDraining;
}

/** A host that is paused, in maintenance, updating or stopping says so in its capacity. */
export function takesWork(host: HostView): boolean {
  return isAskable(host) && host.status?.capacity.unavailable?.reason !== "service_restarting";
}

export function countOn(platform: Platform, shapes: ShapeRequest[]): number {
  let count = 0;
  for (const shape of shapes) if (shape.platform === platform) count++;
  return count;
}

/** `managed` are the shapes that take a slot. */
function isLargeEnough({ status }: HostView, managed: ShapeRequest[]): boolean {
  if (!status || managed.length > status.capacity.running.limit) return false;
  for (const { platform } of managed) {
    const { running, managed: own } = status.capacity.platforms[platform];
    if (countOn(platform, managed) > Math.min(running.limit, own.limit)) return false;
  }
  return true;
}

/** All that `fitOf` reads of a host for shapes that are not lent. */
export function fitnessOf(host: HostView): unknown[] {
  const { running, platforms = {} } = host.status?.capacity ?? {};
  const limits = Object.values<Capacity["platforms"][Platform]>(platforms).flatMap((one) => [
    one.running.limit,
    one.managed.limit,
  ]);
  return [host.catalog, isAskable(host), takesWork(host), running?.limit, ...limits];
}

/** Hosts with equal catalogs share one array, so a fleet of any size has only a few to resolve against. */
function resolutions(hosts: HostView[], shape: ShapeRequest): Map<PlatformCatalog[], Resolution | undefined> {
  const catalogs = [...new Set(hosts.map(({ catalog }) => catalog))];
  return new Map(
    catalogs.map((catalog) => {
      const own = catalog.find(({ platform }) => platform === shape.platform);
      return [catalog, own && resolveShape(own, shape)];
    }),
  );
}

/** A device that no host manages is on whichever host shows it. If none does yet, any that has the platform may. */
function lendersOf(hosts: HostView[], { platform, udid = "" }: ShapeRequest): HostView[] {
  const showing = hosts.filter(
    ({ status }) =>
      status?.external.some((one) => sameUdid(udid, one.udid)) || status?.devices.some(({ id }) => sameUdid(udid, id)),
  );
  if (showing.length > 0) return showing;
  return hosts.filter(({ catalog }) => catalog.some((one) => one.platform === platform && one.available));
}

/**
 * The hosts that would, by themselves, resolve the shape as the whole fleet does. So an open OS means the same
 * whichever host is free, and a host gets the request in its user's own words.
 */
function narrowed(hosts: HostView[], shape: ShapeRequest): { hosts: HostView[]; shape: ShapeRequest } {
  if (shape.udid !== undefined) return { hosts: lendersOf(hosts, shape), shape };
  const resolved = [...resolutions(hosts, shape)].flatMap(([catalog, one]) =>
    one && "shape" in one ? { ...one.shape, id: one.shape.runtimeId, catalog } : [],
  );
  const byName = resolved.toSorted((a, b) => newestFirst(a, b) || a.deviceType.localeCompare(b.deviceType));
  const picked: Runtime | undefined = pickRuntime(byName, shape.osVersion);
  const best = resolved.find((one) => one === picked);
  if (!best) return { hosts: [], shape };
  const { platform, deviceType, osVersion } = best;
  const alike = resolved.filter((one) => one.deviceType === deviceType && one.osVersion === osVersion);
  const catalogs = new Set(alike.map(({ catalog }) => catalog));
  return { hosts: hosts.filter(({ catalog }) => catalogs.has(catalog)), shape: { platform, deviceType, osVersion } };
}

function fitAmong(all: HostView[], asked: ShapeRequest[]): Omit<Fit, "isTooLarge"> {
  // A group goes to one host, so a host that lacks any of its shapes has no say in the others.
  let hosts = all;
  for (const shape of asked.length > 1 ? asked : []) {
    const known = resolutions(hosts, shape);
    hosts = hosts.filter(({ catalog }) => "shape" in (known.get(catalog) ?? {}));
  }
  const shapes = asked.map((shape) => {
    const fitting = narrowed(hosts, shape);
    hosts = fitting.hosts;
    return fitting.shape;
  });
  return { hosts, shapes };
}

/** What is installed on any of the hosts, as if they were one, so that a refusal names all that there is. */
export function unitedCatalog(hosts: HostView[], { platform }: ShapeRequest): PlatformCatalog {
  const all = [...new Set(hosts.map(({ catalog }) => catalog))].flat().filter((one) => one.platform === platform);
  const usable = all.filter(({ problem }) => !problem);
  const failing = all.find(({ problem }) => problem?.reason === "inventory_unavailable") ?? all[0];
  const problem = { reason: "platform_unavailable", message: `No host of the fleet runs ${platform} devices.` };
  if (usable.length === 0) return failing ?? { platform, available: false, problem, models: [], runtimes: [] };
  const byName = Map.groupBy(
    usable.flatMap(({ models }) => models),
    ({ name }) => name,
  );
  const models = [...byName].map(([name, same]) => ({
    id: same[0]?.id ?? name,
    name,
    runtimeIds: [...new Set(same.flatMap(({ runtimeIds }) => runtimeIds))],
  }));
  const installed = usable.flatMap((one) => one.runtimes);
  const runtimes = [...new Map(installed.map((one) => [`${one.id} ${one.osVersion}`, one])).values()];
  return { platform, available: true, defaultModelId: usable[0]?.defaultModelId, models, runtimes };
}

function whyNoneFits(hosts: HostView[], shapes: ShapeRequest[]): Refusal {
  const resolved = shapes.map((shape) => resolveShape(unitedCatalog(hosts, shape), shape));
  return (
    resolved.find((one) => "refusal" in one)?.refusal ?? {
      reason: "device_unavailable",
      message: "No one host has all of these devices, and a group runs on one host.",
      hint: "Ask for them one at a time, or for others. `simhost catalog` lists every device.",
    }
  );
}

function noSuchHost(hosts: HostView[], name: string): Refusal {
  const nearest = nearestNames(
    name,
    hosts.map((host) => host.name),
    3,
  );
  const suggestion = nearest.length > 0 ? ` The nearest are ${nearest.join(", ")}.` : "";
  return {
    reason: "host_not_found",
    message: `The fleet has no host named ${name}.${suggestion}`,
    hint: "`simhost status` lists the hosts.",
  };
}

const NO_HOSTS: Refusal = {
  reason: "host_not_found",
  message: "No host has joined this gateway yet.",
  hint: "Its owner can add one with `simhost gateway hosts invite NAME`.",
};

/**
 * Hosts that take work come first, so that draining the host with the newest OS stops nobody. `unheard` is set if a
 * host whose catalog is not known yet might have fitted.
 */
export function fitOf(fleet: HostView[], { shapes, on }: Wanted): Fit | { refusal: Refusal; unheard?: HostView } {
  const named = on === undefined ? fleet : fleet.filter(({ name }) => name === on);
  if (named.length === 0) return { refusal: on === undefined || fleet.length === 0 ? NO_HOSTS : noSuchHost(fleet, on) };
  const managed = shapes.filter(({ udid }) => udid === undefined);
  const large = named.filter((host) => isLargeEnough(host, managed));
  for (const isOfTier of [takesWork, isAskable, (): boolean => true]) {
    const fit = fitAmong(large.filter(isOfTier), shapes);
    if (fit.hosts.length > 0) return { ...fit, isTooLarge: false };
  }
  const small = fitAmong(named, shapes);
  if (small.hosts.length > 0) return { ...small, isTooLarge: true };
  return { refusal: whyNoneFits(named, shapes), unheard: named.find(({ status }) => !status) };
}
