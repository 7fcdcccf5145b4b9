import { existsSync } from "node:fs";
import { join } from "node:path";
import type { DeviceAccess } from "../../contract/device.ts";
import { DEVICE_PROCESS_FILES } from "../../contract/device-files.ts";
import type { PhoneLaunch } from "../../contract/device-launch.ts";
import { SimhostError } from "../../contract/errors.ts";
import type { PhoneRules } from "../../contract/streams.ts";
import { type DeviceProcess, findDeviceProcess } from "../../home/device-process.ts";
import { COMPILE_CACHE, programPath } from "../../home/release.ts";
import { poll } from "../../system/async/clock.ts";
import { logTail, writeJsonFile } from "../../system/fs/files.ts";
import type { OwnedRoot } from "../../system/fs/owned-root.ts";
import { removeShortDir } from "../../system/fs/short-path.ts";
import { hasExited, spawnDetached } from "../../system/process/exec.ts";
import { NODE } from "../../system/process/node-path.ts";
import { isAlive, ProcessFamily, terminate } from "../../system/process/processes.ts";
import type { LeaseRecord } from "../state/records.ts";

const START_MS = 15_000;
const KILL_MS = 10_000;
/** For a phone's process to take its reversed ports off the device, which matters if that is a lent one. */
const TIDY_MS = 1000;

/** Each phone's process has a folder in `root`, named for its lease. The folder is there before the process, and after it. */
type Phones = { root: OwnedRoot; rules: () => PhoneRules };

const familyOf = (leaseId: string): ProcessFamily => new ProcessFamily(`${leaseId}-phone`);

/**
 * The daemon's way to the process that each leased device has of its own. Those processes outlive the daemon. A
 * browser's is started by its driver, and a phone's here.
 */
export class DeviceProcesses {
  readonly #phones: Phones | undefined;
  readonly #byLease = new Map<string, DeviceProcess>();
  /** By folder, the connections that rehearsals have opened. A lease goes on with its device's. */
  readonly #rehearsed = new Map<string, DeviceProcess>();

  constructor(phones?: Phones) {
    this.#phones = phones;
  }

  /** Undefined if the device has none. */
  find(leaseId: string, access: DeviceAccess): DeviceProcess | undefined {
    const dir = access.platform === "web" ? access.processDir : this.#phones?.root.pathOf(leaseId);
    const found = this.#byLease.get(leaseId) ?? this.#findIn(dir);
    if (found) this.#byLease.set(leaseId, found);
    return found;
  }

  #findIn(dir: string | undefined): DeviceProcess | undefined {
    return dir === undefined ? undefined : (this.#rehearsed.get(dir) ?? findDeviceProcess(dir));
  }

  /** One call at a time for each phone. `holder` is what other users are told if it has a port that they want. */
  async ensure(leaseId: string, access: DeviceAccess, holder: string = `lease ${leaseId}`): Promise<DeviceProcess> {
    const found = this.find(leaseId, access);
    if (found && (access.platform === "web" || (await this.isRunning(found)))) return found;
    if (access.platform !== "web") return this.#start(leaseId, access, holder);
    throw new SimhostError(
      "device_too_old",
      "This browser was started by simhost 0.4, so it has no live view, and your own tools cannot connect to it.",
      "Release the lease, and ask for a new one.",
    );
  }

  /** For a warm device. A phone has no process yet. */
  async rehearse(access: DeviceAccess, signal: AbortSignal): Promise<void> {
    const dir = access.platform === "web" ? access.processDir : undefined;
    const device = this.#findIn(dir);
    if (!dir || !device) return;
    const disconnected = await device.client.ping(START_MS);
    this.#rehearsed.set(dir, device);
    disconnected.addEventListener("abort", () => this.#rehearsed.delete(dir));
    await device.client.call("rehearse", {}, { signal });
  }

  rulesFor({ shape }: LeaseRecord): PhoneRules | undefined {
    return shape?.platform === "web" ? undefined : this.#phones?.rules();
  }

  phoneLeaseIds(): string[] {
    return this.#phones?.root.entries() ?? [];
  }

  isRunning({ process }: DeviceProcess): Promise<boolean> {
    return isAlive(process);
  }

  /** A browser ends with its process. A phone gets a new one with its next stream. */
  kill({ process }: DeviceProcess): Promise<void> {
    return terminate(process, 0);
  }

  /** Call it when the lease is over. Of a phone's process, nothing is left when it returns. */
  async stop(leaseId: string): Promise<void> {
    const known = this.#byLease.get(leaseId);
    known?.client.close();
    this.#byLease.delete(leaseId);
    const root = this.#phones?.root;
    if (!root || !existsSync(root.pathOf(leaseId))) return;
    if (known) await terminate(known.process, TIDY_MS);
    // A crash of ours may have come before the process had recorded itself.
    await familyOf(leaseId).kill(AbortSignal.timeout(KILL_MS));
    removeShortDir(root.pathOf(leaseId));
    await root.remove(leaseId);
  }

  async #start(
    leaseId: string,
    access: DeviceAccess & { platform: "android" | "ios" },
    holder: string,
  ): Promise<DeviceProcess> {
    const root = this.#phones?.root;
    if (!root) throw new SimhostError("unsupported", "This host has no streams to phones.");
    await this.stop(leaseId);
    root.ensure();
    const dir = root.pathOf(leaseId);
    const logFile = join(dir, "process.log");
    writeJsonFile(join(dir, DEVICE_PROCESS_FILES.launch), { ...access, holder } satisfies PhoneLaunch);
    // These are for `xcrun`.
    const { PATH, HOME, DEVELOPER_DIR } = process.env;
    const env = { PATH, HOME, DEVELOPER_DIR, ...familyOf(leaseId).env, NODE_COMPILE_CACHE: COMPILE_CACHE };
    const child = spawnDetached(NODE, [programPath("device"), dir], { env, cwd: root.path, logFile });
    try {
      return await poll(AbortSignal.timeout(START_MS), 10, async () => {
        if (hasExited(child)) throw new Error(`the phone's process exited as it started: ${logTail(logFile)}`);
        return this.find(leaseId, access);
      });
    } catch (error) {
      await this.stop(leaseId);
      throw error;
    }
  }
}
