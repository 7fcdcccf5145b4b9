import { homedir } from "node:os";
import { join } from "node:path";
import type { DeviceAccess } from "../../contract/device.ts";
import { messageOf, SimhostError } from "../../contract/errors.ts";
import type { ResolvedShape } from "../../contract/shape.ts";
import type { SeatDriver } from "../driver.ts";
import { SimulatorSet } from "./simulator-set.ts";
import { SimctlRefused } from "./xcode.ts";

/** The simulators of the user's default device set, which Xcode and other tools see. */
export class IosSeatDriver extends SimulatorSet implements SeatDriver {
  override create(name: string, shape: ResolvedShape, signal: AbortSignal): Promise<string> {
    return super.create(name, shape, signal).catch((error: unknown) => {
      // Only a refusal by simctl shows that nothing was made. Any other failure is as uncertain as a timeout.
      if (error instanceof SimhostError || (error instanceof SimctlRefused && error.verb === "create")) throw error;
      throw new SimhostError("timeout", messageOf(error));
    });
  }

  async boot(udid: string, signal: AbortSignal): Promise<DeviceAccess> {
    await this.bootUntilReady(udid, signal);
    return this.accessTo(udid);
  }

  accessTo(udid: string): DeviceAccess {
    return { platform: "ios", id: udid, deviceSet: defaultSetPath() };
  }

  protected folder(): string {
    return defaultSetPath();
  }

  protected setFlags(): string[] {
    return [];
  }
}

export function defaultSetPath(): string {
  return join(homedir(), "Library", "Developer", "CoreSimulator", "Devices");
}
