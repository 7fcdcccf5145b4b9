/** What the four processes share: one instance for each home, a report of how the start went, and a way to fail. */

import type { ChildProcess } from "node:child_process";
import { closeSync, constants, openSync, rmSync, writeSync } from "node:fs";
import { dirname } from "node:path";
import { DatabaseSync } from "node:sqlite";
import * as z from "zod";
import { messageOf, SimhostError, toProblem } from "../contract/errors.ts";
import { problemSchema } from "../contract/parse.ts";
import type { Handlers, Protocol } from "../contract/protocol.ts";
import { type Database, isSqliteError, type Migration, SqliteDatabase } from "../system/db/database.ts";
import { logTail, makePrivateDir } from "../system/fs/files.ts";
import { createLog, type Log } from "../system/fs/log.ts";
import { spawnDetached } from "../system/process/exec.ts";
import { NODE } from "../system/process/node-path.ts";
import { identify } from "../system/process/processes.ts";
import { serveRpc } from "../system/rpc/server.ts";
import { environmentFor, type Port } from "./handed-port.ts";
import { CAPABILITIES, Home, type Resident } from "./paths.ts";
import { runningProcess } from "./service-record.ts";

const PID_RECORD_BYTES = 256;
/** Each stops a host or a gateway as its `stop` command does. */
export const STOP_SIGNALS = ["SIGTERM", "SIGINT", "SIGHUP"];

const startReportSchema = z.object({ problem: problemSchema.optional() });

/** Kept here so that a lock is never collected while its process lives. */
const takenLocks = new Map<string, DatabaseSync>();

/** Takes the service's lock, which the kernel frees however the process ends, and records the process. */
export async function becomeOnlyInstance(home: Home, service: Resident): Promise<void> {
  const lockFile = home.runFile(service, "lock");
  makePrivateDir(dirname(lockFile));
  const lock = new DatabaseSync(lockFile, { timeout: 200 });
  try {
    lock.exec("PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE");
  } catch (error) {
    lock.close();
    if (!isSqliteError(error, "busy")) throw error;
    const pid = (await runningProcess(home, service))?.pid;
    throw new SimhostError(
      "already_running",
      `A ${service}${pid ? ` (pid ${pid})` : ""} is already running for ${home.root}.`,
      service === "gateway"
        ? "End it with `simhost gateway stop`. Another replica on this machine needs a SIMHOST_HOME of its own."
        : "See `simhost status`, or end it with `simhost stop`.",
    );
  }
  takenLocks.set(lockFile, lock);
  // Written over in place, which works on a full disk.
  const record = openSync(home.runFile(service, "pid"), constants.O_WRONLY | constants.O_CREAT, 0o600);
  writeSync(record, JSON.stringify(await identify(process.pid)).padEnd(PID_RECORD_BYTES));
  closeSync(record);
}

/** The record of the process stays, until the next process to take the lock writes its own. */
export function releaseInstance(home: Home, service: Resident): void {
  takenLocks.get(home.runFile(service, "lock"))?.close();
  takenLocks.delete(home.runFile(service, "lock"));
}

/** For a process that lingers while another takes its place: nobody finds it, stops it or connects to it any more. */
export function stepAside(home: Home, service: Resident): void {
  for (const extension of ["pid", "sock"] as const) rmSync(home.runFile(service, extension), { force: true });
  releaseInstance(home, service);
}

export function credentialsOf(home: Home, service: Resident): Record<string, string> {
  return Object.fromEntries(CAPABILITIES[service].map((name) => [name, home.credential(service, name)]));
}

export type ServiceContext = {
  home: Home;
  log: Log;
  fail: (error: unknown) => never;
  openDatabase: (migrations: readonly Migration[]) => Database;
  /** `work` runs when the service is asked to stop, ahead of any that was added earlier. It must take only a moment. */
  beforeStop: (work: () => unknown) => void;
  /** Opens the service's socket. Call it last: an answer there is how others know that the service is ready. */
  serve: <P extends Protocol>(protocol: P, handlers: Handlers<P>) => Promise<unknown>;
};

function report(message: z.infer<typeof startReportSchema>): Promise<void> {
  return new Promise((resolve) => (process.connected ? process.send?.(message, () => resolve()) : resolve()));
}

export function contextOf(home: Home, service: Resident): ServiceContext {
  process.umask(0o077);
  const log = createLog(home.log(service));
  const fail = (error: unknown): never => {
    log.error({ err: error, isFatal: true }, `the ${service} is stopping: ${messageOf(error)}`);
    return process.exit(1);
  };
  const serve: ServiceContext["serve"] = (protocol, handlers) => {
    const credentials = credentialsOf(home, service);
    // In the background, so that `status` names a damaged row before any request trips over it.
    Promise.try(() => handlers.checkHistory?.({} as never, new AbortController().signal)).catch((err: unknown) =>
      log.warn({ err }, "the history was not checked"),
    );
    return serveRpc(home.runFile(service, "sock"), { protocol, handlers, credentials, log, onCorruptState: fail });
  };
  const lastWork: (() => unknown)[] = [];
  const stop = async (): Promise<void> => {
    for (const work of lastWork) await Promise.try(work).catch((err: unknown) => log.warn({ err }, "stopping anyway"));
    // Nothing listens for this second signal, so it ends the process.
    process.kill(process.pid, "SIGTERM");
  };
  const beforeStop: ServiceContext["beforeStop"] = (work) => {
    if (lastWork.unshift(work) === 1) process.once("SIGTERM", stop);
  };
  const openDatabase: ServiceContext["openDatabase"] = (migrations) => {
    const database = new SqliteDatabase(home.database(service), migrations);
    // A stopped host keeps nothing in a log that a flipped bit could cut short.
    beforeStop(() => database.checkpoint());
    return database;
  };
  process.on("uncaughtException", fail);
  return { home, log, fail, openDatabase, beforeStop, serve };
}

/** The body of a service's `main`. All state is durable, so the process may be killed at any moment. */
export async function runService(
  service: Resident,
  start: (context: ServiceContext) => Promise<unknown>,
): Promise<void> {
  const context = contextOf(Home.fromEnvironment(), service);
  const { home, log, fail } = context;
  try {
    await becomeOnlyInstance(home, service);
    await start(context);
  } catch (error) {
    await report({ problem: { ...toProblem(error), message: messageOf(error) } });
    fail(error);
  }
  log.info({}, `the ${service} is serving`);
  await report({});
  if (process.connected) process.disconnect?.();
}

const NODE_FLAGS = [
  "--disable-warning=ExperimentalWarning",
  // Left alone, Node lets the space for new objects grow to many megabytes, and keeps them while the process idles.
  "--max-semi-space-size=1",
  // It would also drop the code of an acquire between one and the next, and compile it again while the user waits.
  "--no-flush-bytecode",
];
/** No request passes through the supervisor, and the optimizing compilers would take 10 MB. */
const SUPERVISOR_FLAGS = [...NODE_FLAGS, "--no-opt", "--no-maglev"];

/** With so little space, a busy gateway would spend a tenth of its time collecting garbage. */
export const GATEWAY_FLAGS = [...NODE_FLAGS, "--max-semi-space-size=8"];

/** Starts a service in its own session. `started` resolves once it serves, or rejects with its reason. */
export function spawnService(
  home: Home,
  service: Resident,
  mainModule: string,
  { args = [], port }: { args?: string[]; port?: Port } = {},
): { child: ChildProcess; started: Promise<void> } {
  const logFile = home.log(service);
  const { SIMHOST_TOKEN: _token, SIMHOST_DATABASE_URL, ...inherited } = process.env;
  const own = service === "gateway" && { SIMHOST_DATABASE_URL };
  const flags = service === "supervisor" ? SUPERVISOR_FLAGS : service === "gateway" ? GATEWAY_FLAGS : NODE_FLAGS;
  // The home is an argument only so that `ps` shows which host a process belongs to.
  const child = spawnDetached(NODE, [...flags, mainModule, home.root, ...args], {
    env: { ...inherited, ...own, ...environmentFor(port), SIMHOST_HOME: home.root },
    cwd: home.root,
    logFile,
    ipc: true,
    fd: port?.fd,
  });
  const started = new Promise<void>((resolve, reject) => {
    child.once("message", (message) => {
      const { problem } = startReportSchema.parse(message);
      if (problem) reject(SimhostError.from(problem));
      else resolve();
    });
    const died = (): void =>
      reject(
        new SimhostError("start_failed", `The ${service} ended as it started: ${logTail(logFile)}`, `See ${logFile}.`),
      );
    child.once("disconnect", died).once("error", died);
  });
  return { child, started };
}
