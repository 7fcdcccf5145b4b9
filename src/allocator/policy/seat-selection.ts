/** Which simulator of the default set a seat gets. A first boot takes minutes, so one that has booted before wins. */

import type { Device } from "../../contract/allocator-records.ts";
import { familyOf, modelKey, screenOf } from "../../contract/models.ts";
import type { Refusal } from "../../contract/refusals.ts";
import { newestFirst, pickRuntime } from "../../contract/resolve-shape.ts";
import { type SeatChoice, type SimulatorRequest, udidPrefixOf } from "../../contract/seats.ts";
import {
  describeShape,
  type Model,
  type PlatformCatalog,
  publicShape,
  type ResolvedShape,
  type Runtime,
  type ShapeRequest,
  sameUdid,
} from "../../contract/shape.ts";
import type { Simulator } from "../../drivers/driver.ts";
import { takenRefusal, unlistedRefusal } from "./refusals.ts";

const MAX_ALTERNATIVES = 32;
const MAX_PASSED_OVER = 3;

export type Selection = { shape: ResolvedShape; choice: SeatChoice } | { refusal: Refusal };

/** `avoid` has the prefixes of the UDIDs that processes outside the seat name, as a build does before it boots one. */
export type SeatRequest = SimulatorRequest & { avoid?: string[] };

/** A simulator that does not boot, or that no listing shows. `isNew` says that the host has just created it. */
export type UnfitSimulator = { udid: string; runtimeId: string; problem: string; isNew: boolean };

/** `reserved` are the live records of seats' simulators and of borrowed devices. */
export type SeatInventory = {
  catalog: PlatformCatalog;
  simulators: Simulator[];
  reserved: Device[];
  unfit?: UnfitSimulator[];
};

function unavailable(message: string, alternatives: Refusal["alternatives"] = []): Selection {
  const hint =
    alternatives.length > 0
      ? `The host has: ${[...new Set(alternatives.map(describeShape))].slice(0, 5).join(", ")}.`
      : "`xcrun simctl list` shows the simulators and models that are installed.";
  return {
    refusal: { reason: "device_unavailable", message, hint, alternatives: alternatives.slice(0, MAX_ALTERNATIVES) },
  };
}

function mustWait(message: string, attemptKey?: string): Selection {
  return { refusal: takenRefusal(message, attemptKey) };
}

/** A create that has not returned a UDID yet reserves the simulator's name instead. */
export function reservationOf({ udid, name }: Simulator, reserved: Device[]): Device | undefined {
  return reserved.find(({ shape, seat }) => (shape.udid ? sameUdid(udid, shape.udid) : seat?.simulatorName === name));
}

function shapeOf({ catalog }: SeatInventory, { udid, name, modelId, runtimeId }: Simulator): ResolvedShape | undefined {
  const osVersion = catalog.runtimes.find(({ id }) => id === runtimeId)?.osVersion;
  const deviceType = catalog.models.find(({ id }) => id === modelId)?.name ?? name;
  return osVersion === undefined ? undefined : { platform: "ios", deviceType, osVersion, modelId, runtimeId, udid };
}

function selectByUdid(inventory: SeatInventory, udid: string): Selection {
  const simulator = inventory.simulators.find((one) => sameUdid(udid, one.udid));
  const shape = simulator?.isAvailable ? shapeOf(inventory, simulator) : undefined;
  if (!simulator || !shape) return unavailable(`The default device set has no available iOS simulator ${udid}.`);
  const { state, name: simulatorName, hasBooted } = simulator;
  const reservation = reservationOf(simulator, inventory.reserved);
  if (reservation)
    return mustWait(`${simulatorName} is ${reservation.holder ? "leased" : "not yet released"}.`, reservation.holder);
  if (state === "Booted") return { shape, choice: { origin: "adopted", simulatorName, hasBooted: true } };
  return state === "Shutdown"
    ? { shape, choice: { origin: "existing", simulatorName, hasBooted } }
    : mustWait(`${simulatorName} is ${state}.`);
}

/** The model need not be installed, since another may stand in for it. */
function resolveWanted(
  { catalog }: SeatInventory,
  { deviceType, osVersion }: ShapeRequest,
): { modelId: string; model?: Model; runtime?: Runtime } {
  const isWanted = ({ id, name }: Model): boolean =>
    deviceType === undefined ? id === catalog.defaultModelId : [id, name].map(modelKey).includes(modelKey(deviceType));
  const model = catalog.models.find(isWanted);
  const installed = catalog.runtimes.toSorted(newestFirst);
  const runtime =
    pickRuntime(
      installed.filter(({ id }) => model?.runtimeIds.includes(id)),
      osVersion,
    ) ?? pickRuntime(installed, osVersion);
  return { modelId: model?.id ?? deviceType ?? "iPhone", model, runtime };
}

function alternativesTo(inventory: SeatInventory, modelId: string): Refusal["alternatives"] {
  const isKin = (id: string): boolean => familyOf(id) === (familyOf(modelId) ?? familyOf(id));
  const devices = inventory.simulators
    .filter((one) => one.isAvailable && isKin(one.modelId))
    .flatMap((one) => shapeOf(inventory, one) ?? []);
  const types = inventory.catalog.models.filter(({ id, runtimeIds }) => isKin(id) && runtimeIds.length > 0);
  return [
    ...devices.map((shape) => ({ ...publicShape(shape), udid: shape.udid })),
    ...types.map(({ name }) => ({ platform: "ios" as const, deviceType: name })),
  ];
}

function refusalAfter({ udid, problem }: UnfitSimulator, { simulators }: SeatInventory): Refusal {
  if (!simulators.some((one) => one.udid === udid)) return unlistedRefusal(problem);
  return {
    reason: "provisioning_failed",
    message: `${problem} That simulator was new, so the host creates no more of its runtime for now.`,
    hint: `Ask for another --os, or delete it with \`simhost simulator tidy ${udid}\` and ask again.`,
  };
}

/** `newName` is what a simulator that has to be created is called. */
export function selectSimulator(
  inventory: SeatInventory,
  { shape: asked, exact, avoid = [] }: SeatRequest,
  newName: string,
): Selection {
  if (asked.udid !== undefined) return selectByUdid(inventory, asked.udid);
  const { modelId, model, runtime } = resolveWanted(inventory, asked);
  const closeness = (one: Simulator): number => {
    if (modelKey(one.modelId) === modelKey(modelId)) return 0;
    if (exact || !familyOf(modelId) || familyOf(one.modelId) !== familyOf(modelId)) return -1;
    return screenOf(one.modelId) === screenOf(modelId) ? 1 : 2;
  };
  const fitting = inventory.simulators.filter(
    (one) => one.isAvailable && one.runtimeId === runtime?.id && closeness(one) >= 0,
  );
  const idle = fitting
    .filter((one) => one.state === "Shutdown" && !reservationOf(one, inventory.reserved))
    .filter(({ udid }) => !avoid.includes(udidPrefixOf(udid)))
    .sort(
      (a, b) =>
        Number(b.hasBooted) - Number(a.hasBooted) ||
        closeness(a) - closeness(b) ||
        a.name.localeCompare(b.name, "en") ||
        a.udid.localeCompare(b.udid, "en"),
    );
  const unfit = (inventory.unfit ?? []).filter(({ runtimeId }) => runtimeId === runtime?.id);
  const problemOf = (one: Simulator): string | undefined => unfit.find(({ udid }) => udid === one.udid)?.problem;
  // If a simulator that we created was no use, the next would be none either. An unfit one is then the last resort.
  const failedNew = unfit.find(({ isNew }) => isNew);
  const canCreate = model && runtime && model.runtimeIds.includes(runtime.id);
  const best = idle.find((one) => !problemOf(one)) ?? (canCreate && !failedNew ? undefined : idle[0]);
  const ahead = idle.slice(0, best && idle.indexOf(best)).flatMap((one) => problemOf(one) ?? []);
  const passedOver = ahead.length > 0 ? ahead.slice(0, MAX_PASSED_OVER).join(" ") : undefined;

  // Seconds of waiting are better than another first boot.
  const comingFree = fitting.find((one) => reservationOf(one, inventory.reserved)?.state === "removing");
  if (comingFree && !best?.hasBooted) return mustWait(`${comingFree.name} is being shut down, and will then be free.`);

  const shape = best && shapeOf(inventory, best);
  if (best && shape) {
    const requestedDeviceType = closeness(best) > 0 && asked.deviceType ? (model?.name ?? asked.deviceType) : undefined;
    return {
      shape,
      choice: {
        origin: "existing",
        simulatorName: best.name,
        hasBooted: best.hasBooted,
        requestedDeviceType,
        passedOver,
      },
    };
  }
  if (canCreate && failedNew) return { refusal: refusalAfter(failedNew, inventory) };
  if (canCreate) {
    const created: ResolvedShape = {
      platform: "ios",
      deviceType: model.name,
      osVersion: runtime.osVersion,
      modelId,
      runtimeId: runtime.id,
    };
    return { shape: created, choice: { origin: "created", simulatorName: newName, hasBooted: false, passedOver } };
  }
  const missing = !runtime
    ? `no iOS ${asked.osVersion ?? ""} runtime is installed`
    : model
      ? `iOS ${runtime.osVersion} does not run that model`
      : "that model is not installed";
  return unavailable(
    `No idle simulator fits ${describeShape(asked)}, and none can be created: ${missing}.`,
    alternativesTo(inventory, modelId),
  );
}
