/** The ways in which the CLI brings a supervisor into being. */

import { openSync } from "node:fs";
import { dirname } from "node:path";
import type { Endpoint } from "../contract/frontend-protocol.ts";
import type { StopReport } from "../contract/supervisor-protocol.ts";
import { connectFrontend } from "../frontend/client.ts";
import { makePrivateDir } from "../system/files.ts";
import type { Home } from "../system/home.ts";
import { createLog, type Log } from "../system/log.ts";
import { programPath } from "../system/release.ts";
import { becomeOnlyInstance, spawnService } from "../system/service.ts";
import { Supervisor, supervise } from "./supervisor.ts";

async function takeOver(home: Home): Promise<Log> {
  await becomeOnlyInstance(home, "supervisor");
  makePrivateDir(dirname(home.log("supervisor")));
  return createLog(openSync(home.log("supervisor"), "a", 0o600));
}

export async function startInThisProcess(
  home: Home,
  listen: string | undefined,
  onStopped: (report: StopReport) => void,
): Promise<Endpoint> {
  return supervise(home, await takeOver(home), listen, onStopped);
}

export async function startDetached(home: Home, listen?: string): Promise<Endpoint> {
  await spawnService(home, "supervisor", programPath("supervisor"), listen ? [listen] : []).started;
  return connectFrontend(home, 5000).call("endpoint", {});
}

export async function stopUnsupervised(home: Home, release: boolean): Promise<StopReport> {
  return new Supervisor(home, await takeOver(home)).stopUnsupervised(release);
}
