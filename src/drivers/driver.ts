import type { DeviceAccess, ExternalDevice } from "../contract/device.ts";
import type { Catalog, Platform, ResolvedShape } from "../contract/shape.ts";

/** The id is recorded before the device exists, and is all that a driver needs to find the device again. */
export type DeviceRef = { id: string; shape: ResolvedShape };

/** `unknown` covers transitional states, which never count against a device. */
export type Health = "running" | "stopped" | "unknown";

export type Inventory = {
  /** Everything in the driver's own root, by id. */
  devices: Map<string, Health>;
  external: ExternalDevice[];
};

export type DriverTiming = {
  /** The bound on each of create, boot and reset. */
  startMs: number;
  /** The bound on every other call. */
  callMs: number;
  /** How long an interrupted create or reset may still take effect, in a service that we do not control. */
  settleMs: number;
  inspectEveryMs: number;
};

/**
 * All that the allocator asks of a platform. It makes one call for a device at a time. Once `signal` aborts, a
 * driver starts nothing more. A `SimhostError` reaches the user, so its text says what to do next.
 */
export interface Driver {
  readonly platform: Platform;
  readonly timing: DriverTiming;
  /** The disk space that a new device may take. */
  readonly deviceBytes: number;

  /** Changes nothing. Throws `platform_unavailable` when the tools are missing. */
  catalog(signal: AbortSignal): Promise<Catalog>;
  /** Throws rather than return a partial listing. */
  inspect(signal: AbortSignal): Promise<Inventory>;

  create(device: DeviceRef, signal: AbortSignal): Promise<void>;
  /** Returns when the device takes commands. It is called again after a crash of ours. */
  boot(device: DeviceRef, signal: AbortSignal): Promise<DeviceAccess>;
  /** Throws unless the device answers and is clean. */
  validate(device: DeviceRef, signal: AbortSignal): Promise<void>;
  /** Returns only when nothing of the device remains, whatever state it was in. */
  remove(device: DeviceRef, signal: AbortSignal): Promise<void>;

  /** Present where identities are reused: stops the device and puts its clean baseline back. */
  reset?(device: DeviceRef, signal: AbortSignal): Promise<void>;
  /** Present where the driver keeps templates: deletes those that no device can be made from any more. */
  dropStaleTemplates?(signal: AbortSignal): Promise<void>;
}
