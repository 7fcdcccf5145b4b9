/** The ways in which the CLI brings a supervisor into being, or acts in place of one. */

import type { Endpoint } from "../contract/frontend-protocol.ts";
import type { Release } from "../contract/operations.ts";
import type { StopReport } from "../contract/supervisor-protocol.ts";
import { connectFrontend } from "../frontend/client.ts";
import type { Home } from "../system/home.ts";
import type { Log } from "../system/log.ts";
import { createLog } from "../system/log.ts";
import { pinnedRoot, writePin } from "../system/pin.ts";
import { terminate } from "../system/processes.ts";
import { programPath } from "../system/release.ts";
import { becomeOnlyInstance, spawnService } from "../system/service.ts";
import { runningProcess } from "../system/service-record.ts";
import { leaveStopMark } from "./keeper.ts";
import { CHILDREN } from "./services.ts";
import type { Foreground } from "./succession.ts";
import { supervise } from "./succession.ts";
import { Supervisor } from "./supervisor.ts";
import { preflightUnsupervised } from "./updates/preflight.ts";
import { requirePrevious } from "./updates/releases.ts";

async function takeOver(home: Home): Promise<Log> {
  await becomeOnlyInstance(home, "supervisor");
  return createLog(home.log("supervisor"));
}

export async function startInThisProcess(
  home: Home,
  listen: string | undefined,
  foreground: Foreground,
): Promise<Endpoint> {
  // The CLI has already passed to the pinned release, unless that is gone.
  pinnedRoot(home);
  return supervise(home, await takeOver(home), listen, foreground);
}

export async function startDetached(home: Home, listen?: string): Promise<Endpoint> {
  await spawnService(home, "supervisor", programPath("supervisor", pinnedRoot(home)), listen ? [listen] : []).started;
  return connectFrontend(home, 5000).call("endpoint", {});
}

export async function stopUnsupervised(home: Home, release: boolean): Promise<StopReport> {
  return new Supervisor(home, await takeOver(home)).stopUnsupervised(release);
}

/** The way back from a release that no longer starts. Unless it is refused, it leaves the host stopped. */
export async function rollBackUnsupervised(home: Home): Promise<Release> {
  const pin = requirePrevious(home);
  await takeOver(home);
  await preflightUnsupervised(home, pin);
  leaveStopMark(home);
  for (const service of CHILDREN) {
    const running = await runningProcess(home, service);
    if (running) await terminate(running, 5000);
  }
  writePin(home, { ...pin, current: pin.previous, previous: pin.current });
  return pin.previous;
}
