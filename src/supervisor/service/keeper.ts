/** The keeper is the process that launchd, systemd or a terminal waits for. It restarts a dead or hung supervisor. */

import { once } from "node:events";
import type { Trouble } from "../../contract/supervisor-protocol.ts";
import type { Home } from "../../home/paths.ts";
import { pinnedRoot } from "../../home/pin.ts";
import { STOP_SIGNALS } from "../../home/service.ts";
import { readHostConfig } from "../../home/settings.ts";
import type { Log } from "../../system/fs/log.ts";
import { connectSupervisor } from "../client.ts";
import { hasStopMark } from "../processes/stop-mark.ts";
import { Supervised } from "../processes/supervised.ts";

const START_MS = 180_000;
const STOP_MS = 280_000;

export async function askToStop(home: Home): Promise<void> {
  await connectSupervisor(home, 20_000).call("stop", { release: false }, { timeoutMs: STOP_MS });
}

function hangMsOf(home: Home): number {
  try {
    return readHostConfig(home).supervisor.hangSeconds * 1000;
  } catch {
    // A mistake in the settings must not stop the keeper.
    return 30_000;
  }
}

/** The next supervisor that comes up sends the webhook. */
async function reportTrouble(home: Home, log: Log, type: Trouble, message: string): Promise<void> {
  log.error({ type }, message);
  const next = connectSupervisor(home, START_MS);
  await next
    .call("reportTrouble", { type, message }, { timeoutMs: START_MS })
    .catch((err: unknown) => log.warn({ err, type }, "no supervisor took the alert"));
  next.close();
}

/** Returns once the host has been stopped on purpose. */
export async function keepSupervisor(home: Home, log: Log): Promise<void> {
  const supervisor = new Supervised({
    service: "supervisor",
    client: connectSupervisor(home),
    home,
    log,
    startMs: START_MS,
    hangMs: (): number => hangMsOf(home),
    root: (): string => pinnedRoot(home),
    onTrouble: (type, _service, message): void => void reportTrouble(home, log, type, message),
    isWanted: (): boolean => !hasStopMark(home),
  });
  const signalled = Promise.race(STOP_SIGNALS.map((signal) => once(process, signal)));
  await supervisor.ensureRunning().catch((error: unknown) => (hasStopMark(home) ? undefined : Promise.reject(error)));
  if (!(await Promise.race([supervisor.watch(), signalled]))) return;
  await supervisor.unwatch();
  await askToStop(home);
}
