/** A supervisor's process lives until the host stops, or until a new release's supervisor has started well. */

import { messageOf } from "../../contract/errors.ts";
import type { Endpoint } from "../../contract/frontend-protocol.ts";
import type { StopReport } from "../../contract/supervisor-protocol.ts";
import type { Port } from "../../home/handed-port.ts";
import type { Home } from "../../home/paths.ts";
import { programPath } from "../../home/release.ts";
import { becomeOnlyInstance, releaseInstance, STOP_SIGNALS, spawnService } from "../../home/service.ts";
import { systemClock, withDeadline } from "../../system/async/clock.ts";
import { succeeds } from "../../system/async/succeeds.ts";
import type { Log } from "../../system/fs/log.ts";
import { identify, terminate } from "../../system/process/processes.ts";
import { ListeningPort } from "../processes/listening-port.ts";
import { askToStop, keepSupervisor } from "../service/keeper.ts";
import { createSupervisor } from "../supervisor.ts";

const SUCCESSOR_START_MS = 150_000;

/** A terminal waits for a supervisor in the foreground, so after an update that process stays on as the keeper. */
export type Foreground = { onStopped: (report: StopReport) => void };

/** Returns undefined once the new supervisor serves. Otherwise it kills that process, and returns the failure. */
async function trySuccessor(home: Home, root: string, port: Port | undefined): Promise<unknown> {
  const { child, started } = spawnService(home, "supervisor", programPath("supervisor", root), { port });
  try {
    const deadline = { ms: SUCCESSOR_START_MS, what: "Starting the new supervisor" };
    return await withDeadline(systemClock, deadline, () => started);
  } catch (error) {
    const successor = await identify(child.pid);
    if (successor) await terminate(successor, 0);
    return error;
  }
}

/** Starts the host, and arranges for this process to end with it. A signal stops it as `simhost stop` does. */
export async function supervise(home: Home, log: Log, listen?: string, foreground?: Foreground): Promise<Endpoint> {
  const port = new ListeningPort();
  let supervisor = createSupervisor(home, log, port);
  const starting = supervisor.start(listen);
  let stopWanted = false;
  const stopWhenStarted = (): void => {
    stopWanted = true;
    supervisor.stop(false).catch(() => undefined);
  };
  for (const signal of STOP_SIGNALS) process.on(signal, stopWhenStarted);

  const live = async (): Promise<void> => {
    for (;;) {
      const ending = await supervisor.ended;
      if ("stopped" in ending) return foreground?.onStopped(ending.stopped);
      releaseInstance(home, "supervisor");
      const failure = await trySuccessor(home, ending.successorRoot, port.current);
      // If the lock is taken, a supervisor that somebody else started is already dealing with the deploy.
      const isBack = failure !== undefined && (await succeeds(becomeOnlyInstance(home, "supervisor")));
      if (!isBack) {
        port.letGo();
        return stopWanted ? askToStop(home) : foreground && keepSupervisor(home, log);
      }
      supervisor = createSupervisor(home, log, port);
      await supervisor.start(undefined, failure);
      if (stopWanted) stopWhenStarted();
    }
  };
  live().then(
    // The turn of the event loop lets the answer to `stop` go out first.
    () => setImmediate(() => process.exit(0)),
    (err: unknown) => {
      log.error({ err }, `the supervisor is stopping: ${messageOf(err)}`);
      process.exit(1);
    },
  );
  return starting;
}
