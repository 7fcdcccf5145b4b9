import { existsSync } from "node:fs";
import { gatewaySettingsSchema } from "../../contract/config.ts";
import { messageOf, SimhostError } from "../../contract/errors.ts";
import type { Endpoint } from "../../contract/frontend-protocol.ts";
import { parseInput } from "../../contract/parse.ts";
import { readConfigFile } from "../../home/config-file.ts";
import { connectGateway, databaseUrlFromEnvironment, gatewaySettings } from "../../home/gateway-home.ts";
import type { Home } from "../../home/paths.ts";
import { programPath } from "../../home/release.ts";
import { becomeOnlyInstance, contextOf, GATEWAY_FLAGS, spawnService } from "../../home/service.ts";
import { runningProcess } from "../../home/service-record.ts";
import { setIn } from "../../home/settings-files.ts";
import {
  GATEWAY_SERVICE,
  type InstalledService,
  installService,
  requireManager,
  wakeService,
} from "../../supervisor/service/manager.ts";
import { poll, systemClock, withDeadline } from "../../system/async/clock.ts";
import { succeeds } from "../../system/async/succeeds.ts";
import { readIfPresent, writeJsonFile } from "../../system/fs/files.ts";
import { terminate } from "../../system/process/processes.ts";
import { LogReader } from "./log-files.ts";

/** Long enough for a migration. */
const START_MS = 180_000;
/** A gateway takes less than this to finish its requests. */
const STOP_MS = 55_000;

export type Addresses = { listen?: string; advertise?: string };

/** Returns whether it was running. */
export async function stopGateway(home: Home): Promise<boolean> {
  const running = await runningProcess(home, "gateway");
  if (running) await terminate(running, STOP_MS);
  return running !== undefined;
}

/** Node sizes its heap as it starts, so this process starts over with a gateway's flags, under the same pid. */
function takeGatewayFlags(): void {
  const { execPath, execArgv, argv, env } = process;
  if (GATEWAY_FLAGS.every((flag) => execArgv.includes(flag))) return;
  // bin/node24.js sets this.
  const { simhostLauncherEnv } = globalThis as { simhostLauncherEnv?: object };
  process.execve?.(execPath, [execPath, ...execArgv, ...GATEWAY_FLAGS, ...argv.slice(1)], {
    ...env,
    ...simhostLauncherEnv,
  });
}

async function startHere(home: Home): Promise<Endpoint> {
  await becomeOnlyInstance(home, "gateway");
  const { serveGateway } = await import("../../gateway/serve.ts");
  const context = contextOf(home, "gateway");
  const endpoint = await serveGateway(context);
  context.log.info({}, "the gateway is serving");
  return endpoint;
}

async function startInBackground(home: Home): Promise<Endpoint> {
  const { started } = spawnService(home, "gateway", programPath("gateway"));
  await withDeadline(systemClock, { ms: START_MS, what: "Starting the gateway" }, () => started);
  return connectGateway(home).call("endpoint", {});
}

/** A service has no SIMHOST_DATABASE_URL. A start from here tries that database, and saves its address privately. */
async function adoptDatabase(home: Home): Promise<void> {
  const url = databaseUrlFromEnvironment();
  if (!url || url === readIfPresent(home.databaseUrl)?.trim()) return;
  await startInBackground(home);
  await stopGateway(home);
}

/** The last reason that the log gives for a start that failed. */
function failureIn(log: LogReader): string | undefined {
  return log.readNew().findLast(({ fields }) => fields.isFatal === true)?.message;
}

/** For a service that has just been told to start. */
async function awaitService(home: Home): Promise<Endpoint> {
  const log = new LogReader("gateway", home.log("gateway"));
  log.readNew();
  const answer = async (): Promise<Endpoint | undefined> => {
    const endpoint = await connectGateway(home, 1000)
      .call("endpoint", {})
      .catch(() => undefined);
    const failure = !endpoint && failureIn(log);
    if (failure) throw new Error(`Its log says: ${failure}`);
    // It is woken on every try, because its manager takes a gateway that is just exiting for a running one.
    if (!endpoint) await wakeService(home, GATEWAY_SERVICE);
    return endpoint;
  };
  const deadline = { ms: START_MS, what: "Starting it" };
  return withDeadline(systemClock, deadline, (signal) => poll(signal, 25, answer)).catch((error: unknown) => {
    const hint = "The service keeps trying until you run `simhost gateway uninstall`.";
    throw new SimhostError("start_failed", `The service did not start the gateway. ${messageOf(error)}`, hint);
  });
}

async function startByService(home: Home): Promise<Endpoint> {
  await adoptDatabase(home);
  await wakeService(home, GATEWAY_SERVICE);
  return awaitService(home);
}

/** The addresses are kept only if the gateway starts on them. */
export async function startGateway(home: Home, addresses: Addresses, isDetached: boolean): Promise<Endpoint> {
  const typed = Object.entries(addresses).map(([key, text]) => [key, text.trim()] as const);
  parseInput(gatewaySettingsSchema, Object.fromEntries(typed), "address");
  if (!isDetached) takeGatewayFlags();
  const before = readConfigFile(home.hostConfig);
  const isByService = existsSync(home.launcher) && !(await runningProcess(home, "gateway"));
  try {
    for (const [key, text] of typed) setIn(gatewaySettings(home), key, text);
    return await (isDetached ? (isByService ? startByService : startInBackground) : startHere)(home);
  } catch (error) {
    writeJsonFile(home.hostConfig, before);
    throw error;
  }
}

export async function installGatewayService(
  home: Home,
): Promise<InstalledService & Pick<Endpoint, "url" | "publicUrl" | "caFile">> {
  requireManager(home, GATEWAY_SERVICE);
  databaseUrlFromEnvironment();
  // Nothing would restart a gateway that was started by hand, so the service takes its place.
  const wasRunning = await stopGateway(home);
  const service = await adoptDatabase(home)
    .then(() => installService(home, GATEWAY_SERVICE))
    .catch(async (error: unknown) => {
      // It goes on as it was, with the database that it has saved.
      delete process.env.SIMHOST_DATABASE_URL;
      if (wasRunning) await succeeds(startInBackground(home));
      throw error;
    });
  const { url, publicUrl, caFile } = await awaitService(home);
  return { ...service, url, publicUrl, caFile };
}
