/** Which lease, lane and device a stock call is about. A host and a gateway read it alike. */

import { SimhostError } from "../contract/errors.ts";
import { textOf } from "../contract/parse.ts";
import type { ShapeRequest } from "../contract/shape.ts";
import { INSTALLS } from "./commands.ts";
import { checkStep } from "./confine.ts";
import { type Fields, idOfDeviceKey, type LeaseCall, laneOf, type StockCommand, shapeOf, stockDevice } from "./wire.ts";

/** For an error about the lease that a saved connection names. The client keeps naming an ended one until it is told to close. */
export function withStartOver(error: unknown): unknown {
  if (
    !(error instanceof SimhostError) ||
    ["forbidden", "host_unreachable", "database_unavailable"].includes(error.reason)
  )
    return error;
  return new SimhostError(error.reason, error.message, "Run `agent-device close`, then `open` again for a new device.");
}

export function namedLeaseId({ meta, flags }: StockCommand): string | undefined {
  return [meta.leaseId, flags.leaseId].find((id) => typeof id === "string");
}

export function laneOfCommand({ session, meta }: StockCommand): string {
  return laneOf(session, meta.sessionExplicit === undefined ? session !== "default" : meta.sessionExplicit === true);
}

/** The device that a command asks for in a lane that has none. Throws if it asks for none, or could not run on it. */
export function shapeToOpen(request: StockCommand, lane: string): ShapeRequest {
  const mayAllocate = request.command === "open" || INSTALLS.includes(request.command);
  const shape = mayAllocate ? shapeOf(request.flags) : undefined;
  if (!shape) {
    const hint = 'Start with `agent-device open URL_OR_APP --platform PLATFORM --device "MODEL"`.';
    throw new SimhostError("lease_not_found", `Session ${lane} has no device.`, hint);
  }
  checkStep(request, shape.platform);
  return shape;
}

export function appNotUploaded(): SimhostError {
  return new SimhostError(
    "invalid_request",
    "The app was not uploaded.",
    "Give the path of an app on your own machine.",
  );
}

/** What `lease.allocate` asks for. */
export function allocationOf(params: LeaseCall): { leaseId: string } | { lane: string; shape: ShapeRequest } {
  const id = params.deviceKey === undefined ? undefined : idOfDeviceKey(params.deviceKey);
  // A client that has lost its lease asks for the old device again, and would carry on with whatever it got.
  if (id?.startsWith("lease-")) return { leaseId: id };
  const lane = laneOf(params.session, params.session !== "default");
  const platform =
    params.platform ??
    params.deviceKey?.split(":")[0] ??
    { "ios-instance": "ios", "android-instance": "android" }[textOf(params.backend)];
  const shape = shapeOf({ udid: id, ...params, platform });
  if (shape) return { lane, shape };
  throw new SimhostError("invalid_request", "The request names no platform.", "Pass --platform ios, android or web.");
}

/** An entry of `session_list`. */
export function stockSession(lane: string, id: string, shape: ShapeRequest, createdAt: number): Fields {
  const { name: device, platform, target } = stockDevice(id, shape);
  return { name: lane, platform, target, device, id, createdAt };
}
