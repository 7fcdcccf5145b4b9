import type { AllocatorProtocol } from "../contract/allocator-protocol.ts";
import type { HostConfig } from "../contract/config.ts";
import type { DeviceAccess } from "../contract/device.ts";
import type { Caller } from "../contract/protocol.ts";
import type { Clock } from "../system/clock.ts";
import type { NewId } from "../system/ids.ts";
import type { Log } from "../system/log.ts";

/** One engine for each lease, confined to its device. Engines outlive the daemon. */
export interface Engines {
  /** Starts the engine afresh, first ending whatever an earlier try left. */
  start(leaseId: string, access: DeviceAccess, signal: AbortSignal): Promise<void>;
  /** Returns only when no process or file of the engine remains. */
  stop(leaseId: string, signal: AbortSignal): Promise<void>;
  leaseIds(): string[];
}

/** Everything outside the daemon. It is passed in, so a simulation can supply all of it. */
export type World = {
  clock: Clock;
  newId: NewId;
  log: Log;
  allocator: Caller<AllocatorProtocol>;
  engines: Engines;
  config: () => HostConfig;
};
