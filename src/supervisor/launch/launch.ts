/** How the CLI starts a supervisor, or does a supervisor's work when none is running. */

import { existsSync } from "node:fs";
import { hasReason, messageOf, type SimhostError } from "../../contract/errors.ts";
import type { Endpoint } from "../../contract/frontend-protocol.ts";
import type { Release } from "../../contract/operations.ts";
import type { StopReport } from "../../contract/supervisor-protocol.ts";
import { connectFrontend } from "../../frontend/client.ts";
import type { Home } from "../../home/paths.ts";
import { pinnedRoot, writePin } from "../../home/pin.ts";
import { programPath } from "../../home/release.ts";
import { becomeOnlyInstance, spawnService } from "../../home/service.ts";
import { runningProcess } from "../../home/service-record.ts";
import { poll, systemClock, withDeadline } from "../../system/async/clock.ts";
import { succeeds } from "../../system/async/succeeds.ts";
import { createLog, type Log } from "../../system/fs/log.ts";
import { terminate } from "../../system/process/processes.ts";
import { connectSupervisor } from "../client.ts";
import { ListeningPort } from "../processes/listening-port.ts";
import { CHILDREN, saveListenAddress } from "../processes/services.ts";
import { clearStopMark, leaveStopMark } from "../processes/stop-mark.ts";
import { MANAGER_CALL_MS, wakeService } from "../service/manager.ts";
import { startFailureSince } from "../service/start-failure.ts";
import { createSupervisor } from "../supervisor.ts";
import { preflightUnsupervised } from "../updates/preflight.ts";
import { requirePrevious } from "../updates/releases.ts";
import { type Foreground, supervise } from "./succession.ts";

type Notes = { note(text: string): void };

async function takeOver(home: Home): Promise<Log> {
  await becomeOnlyInstance(home, "supervisor");
  return createLog(home.log("supervisor"));
}

export async function startInThisProcess(
  home: Home,
  listen: string | undefined,
  foreground: Foreground,
): Promise<Endpoint> {
  // This throws if the pinned release is gone. Otherwise the CLI that runs here is already that release.
  pinnedRoot(home);
  return supervise(home, await takeOver(home), listen, foreground);
}

/** Returns once the supervisor answers, or with the reason why the service could not start it. */
function awaitService(home: Home): Promise<true | SimhostError> {
  const since = Date.now();
  return withDeadline(systemClock, { ms: MANAGER_CALL_MS, what: "Starting the service" }, (signal) =>
    // The service is woken on every try, because its manager takes a keeper that is just exiting for a running one.
    poll(signal, 25, async () => {
      await wakeService(home);
      return (await succeeds(connectSupervisor(home, 1000).connect())) || startFailureSince(home, since);
    }),
  );
}

/** The service gives the host its saved environment and, on a Mac, the login session that simulators need. */
async function startByService(
  home: Home,
  listen: string | undefined,
  startHere: () => Promise<void>,
  out: Notes,
): Promise<void> {
  const restoreAddress = saveListenAddress(home, listen);
  clearStopMark(home);
  try {
    const outcome = await awaitService(home).catch(async (error: unknown) => {
      await startHere().catch((why: unknown) => (hasReason(why, "already_running") ? undefined : Promise.reject(why)));
      out.note(
        `Warning: The service did not start the host, so the host may be running outside its service. ${messageOf(error)}`,
      );
      return true as const;
    });
    if (outcome !== true) throw outcome;
  } catch (error) {
    restoreAddress();
    throw error;
  }
}

export async function startDetached(home: Home, listen: string | undefined, out: Notes): Promise<Endpoint> {
  const program = programPath("supervisor", pinnedRoot(home));
  const startHere = (): Promise<void> =>
    spawnService(home, "supervisor", program, { args: listen ? [listen] : [] }).started;
  if (!existsSync(home.launcher) || (await runningProcess(home, "supervisor"))) await startHere();
  else await startByService(home, listen, startHere, out);
  return connectFrontend(home, 5000).call("endpoint", {});
}

export async function stopUnsupervised(home: Home, release: boolean): Promise<StopReport> {
  return createSupervisor(home, await takeOver(home), new ListeningPort()).stopUnsupervised(release);
}

/** Rolls back from a release that may no longer start. A rollback that is not refused leaves the host stopped. */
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
