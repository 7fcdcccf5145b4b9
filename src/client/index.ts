/** The package's export. */
export type {
  AcquireRequest,
  CatalogReply,
  GroupOutcome,
  GroupRequest,
  Lease,
  Outcome,
  Plan,
  RefusedOutcome,
  Rejected,
  SimulatorPlan,
  Wait,
  Waiting,
} from "../contract/api.ts";
export { SimhostError } from "../contract/errors.ts";
export type { Platform, Shape, ShapeRequest } from "../contract/shape.ts";
export type { HostEvent, Status } from "../contract/status.ts";
export type { UsageQuery, UsageReport } from "../contract/usage.ts";
export type { AcquireOptions } from "./acquire.ts";
export type { ConnectOptions } from "./connection.ts";
export type { Device, Taken } from "./device.ts";
export type { Devices, TakenGroup } from "./group.ts";
export { Place } from "./place.ts";
export {
  type Connected,
  type DeviceOptions,
  RefusedError,
  Simhost,
  type SimulatorOptions,
  type SimulatorWanted,
} from "./simhost.ts";
export type { ToolOptions } from "./tool-options.ts";
