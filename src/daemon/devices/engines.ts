import type { Snapshot } from "../../contract/continuity.ts";
import type { DeviceAccess } from "../../contract/device.ts";
import type { Check } from "../../contract/upkeep.ts";
import { type Clock, withDeadline } from "../../system/async/clock.ts";
import type { IncomingFile } from "../files/artifacts.ts";
import { ENGINE_STOP_MS } from "./horizon.ts";

export type EngineReport = { status: Snapshot["reportingStatus"]; pid?: number };

/** A recording, trace or profile that no client has taken. `problem` says why it did not end properly. */
export type UntakenCapture = { name: string; files: (() => Promise<IncomingFile>)[]; problem?: string };
export type CaptureKeeper = (engineId: string, capture: UntakenCapture, signal: AbortSignal) => Promise<void>;

/** A lent device is somebody's own, so what is on its screen stays there. */
export type Handling = { isLent: boolean };

/** One engine for each lease, confined to its device. Engines outlive the daemon. */
export interface Engines {
  /** Starts the engine afresh, first ending whatever an earlier try left. */
  start(engineId: string, access: DeviceAccess, signal: AbortSignal): Promise<void>;
  /** On a device that nobody has yet: pays for what only an engine's first command pays for, and leaves no session open. */
  rehearse(engineId: string, access: DeviceAccess, signal: AbortSignal): Promise<void>;
  /** Resolves once a command would work, or rejects with the cause. It is quick to repeat, and leaves no session open. */
  warmUp(engineId: string, access: DeviceAccess, handling: Handling, signal: AbortSignal): Promise<void>;
  /** Starts the engine on the same device, if it has never started, is dead or is of another pin. */
  ensure(engineId: string, access: DeviceAccess, signal: AbortSignal): Promise<void>;
  /** Sets who is given an engine's untaken captures, by `finishCaptures` and before the engine is restarted. */
  keepCapturesWith(keeper: CaptureKeeper): void;
  /** Ends a recording that was never stopped, even if the engine has died, and hands over every untaken capture. */
  finishCaptures(engineId: string, access: DeviceAccess, signal: AbortSignal): Promise<void>;
  /** Looks at the engine, and changes nothing. */
  report(engineId: string): Promise<EngineReport>;
  /** Resolves once the engine answers, or turns out not to be running. */
  ping(engineId: string, signal: AbortSignal): Promise<void>;
  /** Ends an engine that hangs, as a crash would. `ensure` then replaces it. */
  kill(engineId: string, signal: AbortSignal): Promise<void>;
  /** The disk space that the engine's files take. */
  diskUse(engineId: string, signal: AbortSignal): Promise<number>;
  /** Whether the engine's packages are installed as pinned. */
  check(): Check;
  /** Returns only when no process of the engine remains. A folder that will not go stays in `ids`. */
  stop(engineId: string, signal: AbortSignal): Promise<void>;
  ids(): string[];
}

/** A browser is mostly driven by its user's own tools, which need no engine. A phone's lease is granted with one. */
export function startsAtFirstCommand({ platform }: Pick<DeviceAccess, "platform">): boolean {
  return platform === "web";
}

export const ENGINE_START_MS = 60_000;
/** A simulator may wait for its runner to be built and launched. */
export const WARM_UP_MS = 22 * 60_000;

type Uses = { clock: Clock; engines: Engines };

export function startEngine(
  { clock, engines }: Uses,
  engineId: string,
  access: DeviceAccess,
  signal?: AbortSignal,
): Promise<void> {
  return withDeadline(clock, { ms: ENGINE_START_MS, what: "Starting the engine", signal }, (bounded) =>
    engines.start(engineId, access, bounded),
  );
}

export function stopEngine({ clock, engines }: Uses, engineId: string): Promise<void> {
  return withDeadline(clock, { ms: ENGINE_STOP_MS, what: "Stopping the engine" }, (signal) =>
    engines.stop(engineId, signal),
  );
}
