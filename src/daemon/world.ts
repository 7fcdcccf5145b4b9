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
  /** Does whatever is too slow for a user's first command. A failure here is left for that command to report. */
  warmUp(leaseId: string, access: DeviceAccess, signal: AbortSignal): Promise<void>;
  /** Returns only when no process of the engine remains. A folder that will not go stays in `leaseIds`. */
  stop(leaseId: string, signal: AbortSignal): Promise<void>;
  leaseIds(): string[];
}

/** Claims that other automation daemons on this machine respect. */
export interface PeerClaims {
  /** Returns who holds the identity instead, if anybody does. It is safe to repeat. */
  take(deviceId: string, access: DeviceAccess): Promise<string | undefined>;
  drop(deviceId: string, access: DeviceAccess): Promise<void>;
}

/** Everything outside the daemon. It is passed in, so a simulation can supply all of it. */
export type World = {
  clock: Clock;
  newId: NewId;
  log: Log;
  allocator: Caller<AllocatorProtocol>;
  engines: Engines;
  peerClaims: PeerClaims;
  config: () => HostConfig;
};
