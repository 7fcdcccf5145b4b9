import type { Readable } from "node:stream";
import Agent from "undici/lib/dispatcher/agent.js";
import { commandBody } from "../../agent-device/confine.ts";
import { checkEnginePackages } from "../../agent-device/packages.ts";
import type { Fields, Step } from "../../agent-device/wire.ts";
import type { DeviceAccess } from "../../contract/device.ts";
import { messageOf, SimhostError } from "../../contract/errors.ts";
import type { Check } from "../../contract/upkeep.ts";
import type { BootLogs } from "../../home/boot-logs.ts";
import { Mutex } from "../../system/async/mutex.ts";
import { errorCode } from "../../system/fs/files.ts";
import type { Log } from "../../system/fs/log.ts";
import type { OwnedRoot } from "../../system/fs/owned-root.ts";
import { discard, dispatch, type Reply, streamOf } from "../../system/net/dispatch.ts";
import { readBody } from "../../system/net/http.ts";
import { diskUse } from "../../system/process/disk-use.ts";
import { isAlive } from "../../system/process/processes.ts";
import type { CaptureKeeper, EngineReport, Engines, Handling } from "../devices/engines.ts";
import type { IncomingFile } from "../files/artifacts.ts";
import type { Capture } from "./captures.ts";
import { type CommandResult, EngineCaptures } from "./engine-captures.ts";
import { EngineFiles } from "./engine-files.ts";
import { type Engine, EngineProcesses } from "./engine-processes.ts";
import { bindBrowser } from "./engine-setup.ts";
import { IosRunners, needsRunner } from "./ios-runners.ts";

const REPORT_MS = 10_000;
const MAX_RESULT_BYTES = 16 * 2 ** 20;

/** A body may be given as a function, because a request to an engine that has died is sent again. */
export type EngineRequest = {
  method: "GET" | "POST" | "PUT";
  path: string;
  headers?: Record<string, string>;
  body?: string | (() => Readable | string);
  /** The stock command that the body holds. */
  command?: string;
};
/** `hostPaths` are the host's folders that the reply may quote. */
export type EngineReply = Reply & { hostPaths: string[] };

function headersFor({ token }: Engine): Record<string, string> {
  return {
    authorization: `Bearer ${token}`,
    "content-type": "application/json",
    // With this the engine refuses host paths, and picks the paths of its own output.
    "x-agent-device-network-access": "public-only",
  };
}

function requestFor(step: Step, access: DeviceAccess): EngineRequest {
  return { method: "POST", path: "/rpc", body: commandBody({ ...step, meta: {} }, access), command: step.command };
}

async function resultOf({ statusCode, body }: Reply): Promise<CommandResult> {
  return { ok: statusCode === 200, text: await readBody(body, MAX_RESULT_BYTES) };
}

function notStarted(what: string, hadRun: boolean, error: unknown): SimhostError {
  const message = `The device's ${what} ${hadRun ? "had stopped, and did not start again" : "did not start"}: ${messageOf(error)}`;
  const hint = "Nothing was done. Try again, and if it keeps failing, tell the host's owner.";
  return new SimhostError("engine_interrupted", message, hint);
}

/** Talks to each lease's stock agent-device daemon, and brings one back that has died. */
export class StockEngines implements Engines {
  readonly #root: OwnedRoot;
  readonly #processes: EngineProcesses;
  readonly #captures: EngineCaptures;
  readonly #runners: IosRunners;
  readonly #log: Log;
  /** A command may be silent for minutes. Each request is bounded by its signal. */
  readonly #agent = new Agent({ headersTimeout: 0, bodyTimeout: 0 });
  readonly #reviving = new Mutex();

  constructor(root: OwnedRoot, bootLogs: BootLogs, log: Log) {
    this.#root = root;
    this.#processes = new EngineProcesses(root, log);
    this.#captures = new EngineCaptures({ root, processes: this.#processes, command: this.#command.bind(this), log });
    this.#runners = new IosRunners({
      root,
      bootLogs,
      send: ({ engineId, access }, step, signal): Promise<CommandResult> =>
        this.#command(this.#require(engineId), access, step, signal),
    });
    this.#log = log;
  }

  ids(): string[] {
    return this.#root.entries();
  }

  start(engineId: string, access: DeviceAccess, signal: AbortSignal): Promise<void> {
    this.#runners.cancel(engineId);
    return this.#processes.start(engineId, access, signal);
  }

  stop(engineId: string, signal: AbortSignal): Promise<void> {
    this.#runners.cancel(engineId);
    return this.#processes.stop(engineId, signal);
  }

  /** Opening a session would install helpers on an emulator, and a simulator has `warmUp`. */
  async rehearse(engineId: string, access: DeviceAccess, signal: AbortSignal): Promise<void> {
    if (access.platform !== "web") return;
    const dir = this.#root.pathOf(engineId);
    bindBrowser(dir, { cdpUrl: access.cdpUrl, staysConnected: true });
    for (const command of ["open", "close"]) {
      const { ok, text } = await this.#command(
        this.#require(engineId),
        access,
        { command, positionals: [], flags: {} },
        signal,
      );
      if (!ok) throw new Error(`The engine could not ${command} a session: ${text.slice(0, 1000)}`);
    }
    bindBrowser(dir, { cdpUrl: access.cdpUrl });
  }

  check(): Check {
    return checkEnginePackages();
  }

  async report(engineId: string): Promise<EngineReport> {
    const engine = this.#processes.recorded(engineId);
    if (!engine || !(await isAlive(engine.process))) return { status: "lost", pid: engine?.process.pid };
    const signal = AbortSignal.timeout(REPORT_MS);
    const status = await this.#askHealth(engineId, signal).then(
      () => "reporting" as const,
      () => (signal.aborted ? "delayed" : "lost"),
    );
    return { status, pid: engine.process.pid };
  }

  async ping(engineId: string, signal: AbortSignal): Promise<void> {
    await this.#askHealth(engineId, signal).catch(() => signal.throwIfAborted());
  }

  async #askHealth(engineId: string, signal: AbortSignal): Promise<void> {
    discard((await this.get(engineId, "/health", signal)).body);
  }

  kill(engineId: string, signal: AbortSignal): Promise<void> {
    return this.#processes.kill(engineId, signal);
  }

  diskUse(engineId: string, signal: AbortSignal): Promise<number> {
    return diskUse(this.#root.pathOf(engineId), signal);
  }

  async ensure(engineId: string, access: DeviceAccess, signal: AbortSignal): Promise<void> {
    await this.#revive(engineId, access, signal);
    if (access.platform !== "ios") return this.#reopenApp(engineId, access, signal);
    // A launch may take longer than an update waits. The next command waits for it, and opens the app.
    this.#runners
      .ensure({ engineId, access }, signal)
      .catch((err: unknown) => signal.aborted || this.#log.warn({ err, engine: engineId }, "a runner did not launch"));
  }

  /** Remembers which app an `open` or a `close` has left the session with. */
  noteCommand(engineId: string, command: string, { appBundleId }: Fields): void {
    const engine = this.#processes.attached(engineId);
    const app = command === "open" && typeof appBundleId === "string" ? appBundleId : undefined;
    if (!engine || !["open", "close"].includes(command) || (app === engine.app && !engine.isUnbound)) return;
    this.#processes.note(engineId, { ...engine, app, isUnbound: false });
  }

  capturesOf(engineId: string): Capture[] {
    return this.#captures.noted(engineId);
  }

  noteCaptures(engineId: string, captures: Capture[]): void {
    this.#captures.note(engineId, captures);
  }

  keepCapturesWith(keeper: CaptureKeeper): void {
    this.#captures.keepWith(keeper);
  }

  finishCaptures(engineId: string, access: DeviceAccess, signal: AbortSignal): Promise<void> {
    return this.#reviving.run(engineId, signal, () => this.#captures.finish(engineId, access, signal));
  }

  hostPathsOf(engineId: string): string[] {
    return this.#require(engineId).hostPaths;
  }

  filesOf(engineId: string): EngineFiles {
    return new EngineFiles(this.#root.pathOf(engineId));
  }

  async warmUp(engineId: string, access: DeviceAccess, { isLent }: Handling, signal: AbortSignal): Promise<void> {
    if (access.platform === "ios") await this.#runners.makeReady({ engineId, access }, !isLent, signal);
  }

  /** If the engine has never started or has died, one is started on the same device first. */
  async request(
    engineId: string,
    access: DeviceAccess,
    asked: EngineRequest,
    signal: AbortSignal,
  ): Promise<EngineReply> {
    if (!this.#processes.attached(engineId)) await this.#revive(engineId, access, signal);
    const pid = this.#processes.attached(engineId)?.process.pid;
    const send = async (): Promise<EngineReply> => {
      const { isUnbound } = this.#require(engineId);
      if (isUnbound || (asked.command !== undefined && needsRunner(asked.command)))
        await this.#ensureRunner(engineId, access, signal);
      if (isUnbound) await this.#reopenApp(engineId, access, signal);
      return this.#send(this.#require(engineId), asked, signal);
    };
    try {
      return await send();
    } catch (error) {
      // A refused connection is the only failure after which the command certainly has not run.
      if (errorCode(error) !== "ECONNREFUSED") throw error;
      await this.#revive(engineId, access, signal, pid);
      return send();
    }
  }

  /** As `request`, for a command that the host sends on a user's behalf. */
  async run(
    engineId: string,
    access: DeviceAccess,
    step: Step,
    signal: AbortSignal,
  ): Promise<CommandResult & { hostPaths: string[] }> {
    const reply = await this.request(engineId, access, requestFor(step, access), signal);
    return { ...(await resultOf(reply)), hostPaths: reply.hostPaths };
  }

  async get(engineId: string, path: string, signal: AbortSignal): Promise<EngineReply> {
    await this.#processes.attach(engineId);
    const reply = await this.#send(this.#require(engineId), { method: "GET", path }, signal);
    if (reply.statusCode === 200) return reply;
    discard(reply.body);
    throw new Error(`The engine answered ${reply.statusCode} for ${path}`);
  }

  /** Opens a file that a reply names. The engine deletes the file once it has been fetched. */
  async fetchFile(
    engineId: string,
    artifactId: string,
    signal: AbortSignal,
  ): Promise<Pick<IncomingFile, "sizeBytes" | "content">> {
    const { headers, body } = await this.get(engineId, `/artifacts/${artifactId}`, signal);
    return { sizeBytes: Number(headers["content-length"] ?? 0), content: streamOf(body) };
  }

  /** A command to the engine as it is, which starts neither an engine nor a runner. */
  async #command(engine: Engine, access: DeviceAccess, step: Step, signal: AbortSignal): Promise<CommandResult> {
    return resultOf(await this.#send(engine, requestFor(step, access), signal));
  }

  /** Callers take turns, each going on from where the last was cut off. `deadPid` has just refused a connection. */
  #revive(engineId: string, access: DeviceAccess, signal: AbortSignal, deadPid?: number): Promise<void> {
    return this.#reviving.run(engineId, signal, async () => {
      if (!(await this.#processes.attach(engineId)) || this.#processes.attached(engineId)?.process.pid === deadPid)
        await this.#restart(engineId, access, signal).catch((error: unknown) => {
          signal.throwIfAborted();
          this.#log.error({ err: error, engine: engineId }, "an engine did not start");
          throw notStarted("engine", this.#processes.known(engineId) !== undefined, error);
        });
    });
  }

  async #ensureRunner(engineId: string, access: DeviceAccess, signal: AbortSignal): Promise<void> {
    if (access.platform !== "ios") return;
    await this.#runners.ensure({ engineId, access }, signal).catch((error: unknown) => {
      signal.throwIfAborted();
      if (errorCode(error) === "ECONNREFUSED") throw error;
      throw notStarted("XCTest runner", true, error);
    });
  }

  /** Gives a restarted engine the app that its session had open. */
  #reopenApp(engineId: string, access: DeviceAccess, signal: AbortSignal): Promise<void> {
    return this.#reviving.run(engineId, signal, async () => {
      const { app, isUnbound } = this.#processes.attached(engineId) ?? {};
      if (app === undefined || !isUnbound) return;
      try {
        // Opening an app that is running only brings it forward.
        const { ok } = await this.#command(
          this.#require(engineId),
          access,
          { command: "open", positionals: [app], flags: {} },
          signal,
        );
        // An app that no longer opens is forgotten, or each later command would try it again.
        this.noteCommand(engineId, "open", ok ? { appBundleId: app } : {});
      } catch (error) {
        // This engine has died too. The command finds that out, and starts another.
        if (errorCode(error) !== "ECONNREFUSED") throw error;
      }
    });
  }

  async #restart(engineId: string, access: DeviceAccess, signal: AbortSignal): Promise<void> {
    await this.#captures.finish(engineId, access, signal);
    await this.start(engineId, access, signal);
  }

  #require(engineId: string): Engine {
    const engine = this.#processes.attached(engineId);
    if (engine) return engine;
    throw new SimhostError("not_found", "The device's engine has stopped, and its files are gone.");
  }

  async #send(
    engine: Engine,
    { method, path, headers, body }: EngineRequest,
    signal: AbortSignal,
  ): Promise<EngineReply> {
    const request = {
      method,
      path,
      origin: `http://127.0.0.1:${engine.httpPort}`,
      headers: { ...headersFor(engine), ...headers },
      body: typeof body === "function" ? body() : body,
    };
    return { ...(await dispatch(this.#agent, request, signal)), hostPaths: engine.hostPaths };
  }
}
