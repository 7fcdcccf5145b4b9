import { existsSync } from "node:fs";
import { type IncomingMessage, request } from "node:http";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import type { Readable } from "node:stream";
import * as z from "zod";
import type { DeviceAccess } from "../../contract/device.ts";
import { SimhostError } from "../../contract/errors.ts";
import type { Check } from "../../contract/upkeep.ts";
import { poll } from "../../system/clock.ts";
import { hasExited, spawnDetached } from "../../system/exec.ts";
import { errorCode, logTail, makePrivateDir, readRecord, writeJsonFile } from "../../system/files.ts";
import { keepAliveAgent, readBody, send } from "../../system/http.ts";
import type { Log } from "../../system/log.ts";
import type { OwnedRoot } from "../../system/owned-root.ts";
import { identify, isAlive, ProcessFamily, processIdentitySchema, terminate } from "../../system/processes.ts";
import { removeShortDir } from "../../system/short-path.ts";
import type { EngineFile, EngineReport, Engines } from "../world.ts";
import { commandBody, ENGINE_SESSION } from "./confine.ts";
import { mentionsIn, openMentioned } from "./engine-files.ts";
import { engineTempDir, prepareEngine } from "./engine-setup.ts";
import { checkEnginePackages, ENGINE_PIN, engineModule, packageDir } from "./packages.ts";
import { RunnerBuilds } from "./runner-builds.ts";
import type { Fields, Step } from "./wire.ts";

const STOP_GRACE_MS = 10_000;
const REPORT_MS = 10_000;
/** The engine writes this when its session first records. */
const RECORDING_MARK = `state/sessions/${ENGINE_SESSION}/screen-recording.resource.json`;
const RUNNER_BUILD_MS = 15 * 60_000;

/** The engine writes this once it listens. */
const announcementSchema = z.object({ httpPort: z.number(), token: z.string() });
const engineSchema = announcementSchema.extend({
  process: processIdentitySchema,
  hostPaths: z.array(z.string()),
  pin: z.string().default("agent-device@0.21.36 agent-browser@0.39.0"),
  /** The app that the session has open, to which a restarted engine is bound again. */
  app: z.string().optional(),
});
type Engine = z.infer<typeof engineSchema>;

/** A stream is given as a function, because a request to an engine that has died is sent again. */
export type EngineRequest = {
  path: string;
  method?: string;
  headers?: Record<string, string>;
  body?: string | (() => Readable);
};
export type EngineReply = { response: IncomingMessage; hostPaths: string[] };

/** Runs the stock agent-device daemon once for each lease, and finds it again after a restart of ours. */
export class StockEngines implements Engines {
  readonly #root: OwnedRoot;
  readonly #runners = new RunnerBuilds();
  readonly #log: Log;
  readonly #agent = keepAliveAgent();
  /** Engines seen alive by this process. */
  readonly #attached = new Map<string, Engine>();
  readonly #reviving = new Map<string, Promise<void>>();

  constructor(root: OwnedRoot, log: Log) {
    this.#root = root;
    this.#log = log;
  }

  leaseIds(): string[] {
    return this.#root.entries();
  }

  async start(leaseId: string, access: DeviceAccess, signal: AbortSignal): Promise<void> {
    await this.stop(leaseId, signal);
    signal.throwIfAborted();
    this.#root.ensure();
    const dir = makePrivateDir(this.#root.pathOf(leaseId));
    const logFile = join(dir, "engine.log");
    const env = { ...prepareEngine(dir, access), ...new ProcessFamily(leaseId).env };
    const child = spawnDetached(process.execPath, [engineModule()], { env, cwd: dir, logFile });
    const announced = await poll(signal, 10, async () => {
      if (hasExited(child)) throw new Error(`it exited as it started: ${logTail(logFile)}`);
      return readRecord(join(dir, "state", "daemon.json"), announcementSchema);
    });
    const hostPaths = [
      engineTempDir(dir),
      dirname(this.#root.path),
      dirname(packageDir("agent-device")),
      process.execPath,
      join(homedir(), ".agent-device"),
    ];
    const engine = engineSchema.parse({ ...announced, process: await identify(child.pid), hostPaths, pin: ENGINE_PIN });
    signal.throwIfAborted();
    this.#save(leaseId, engine);
  }

  check(): Check {
    return checkEnginePackages();
  }

  async report(leaseId: string): Promise<EngineReport> {
    const engine = readRecord(this.#recordFile(leaseId), engineSchema);
    if (!engine || !(await isAlive(engine.process))) return { status: "lost", pid: engine?.process.pid };
    const signal = AbortSignal.timeout(REPORT_MS);
    const status = await this.get(leaseId, "/health", signal).then(
      ({ response }) => response.resume() && ("reporting" as const),
      () => (signal.aborted ? "delayed" : "lost"),
    );
    return { status, pid: engine.process.pid };
  }

  async ensure(leaseId: string, access: DeviceAccess, signal: AbortSignal): Promise<void> {
    if (this.#reviving.has(leaseId) || !(await this.#attach(leaseId))) await this.#revive(leaseId, access, signal);
  }

  /** Remembers which app an `open` or a `close` has left the session with. */
  noteCommand(leaseId: string, command: string, { appBundleId }: Fields): void {
    const engine = this.#attached.get(leaseId);
    const app = command === "open" && typeof appBundleId === "string" ? appBundleId : undefined;
    if (engine && ["open", "close"].includes(command) && app !== engine.app) this.#save(leaseId, { ...engine, app });
  }

  async *finishRecording(leaseId: string, access: DeviceAccess, signal: AbortSignal): AsyncGenerator<EngineFile> {
    const hasRecorded = existsSync(join(this.#root.pathOf(leaseId), RECORDING_MARK));
    if (!hasRecorded || !(await this.#attach(leaseId))) return;
    const { text } = await this.#command(
      leaseId,
      access,
      { command: "record", positionals: ["stop"], flags: {} },
      signal,
    );
    for (const mention of mentionsIn(JSON.parse(text)))
      yield await openMentioned(mention, (path) => this.get(leaseId, path, signal));
  }

  async warmUp(leaseId: string, access: DeviceAccess, signal: AbortSignal): Promise<void> {
    if (access.platform !== "ios") return;
    await this.#runners.ensure(access.xcodeBuild ?? "", signal, async () => {
      const step = { command: "prepare", positionals: ["ios-runner"], flags: { timeoutMs: RUNNER_BUILD_MS } };
      const { ok, text } = await this.#command(leaseId, access, step, signal);
      if (!ok) throw new Error(`The XCTest runner was not built: ${text.slice(0, 1000)}`);
    });
  }

  async stop(leaseId: string, signal: AbortSignal): Promise<void> {
    this.#attached.delete(leaseId);
    const engine = readRecord(this.#recordFile(leaseId), engineSchema);
    if (engine) await terminate(engine.process, STOP_GRACE_MS);
    await new ProcessFamily(leaseId).kill(signal);
    await this.#root
      .remove(leaseId)
      .catch((err: unknown) => this.#log.warn({ err, lease: leaseId }, "an engine's folder stays"));
    removeShortDir(join(this.#root.pathOf(leaseId), "tmp"));
  }

  /** Sends a command. If the engine has died, a new one is started on the same device first. */
  async post(leaseId: string, access: DeviceAccess, asked: EngineRequest, signal: AbortSignal): Promise<EngineReply> {
    await this.ensure(leaseId, access, signal);
    try {
      return await this.#send(leaseId, asked, signal);
    } catch (error) {
      // A refused connection is the only failure after which the command certainly has not run.
      if (errorCode(error) !== "ECONNREFUSED") throw error;
      await this.#revive(leaseId, access, signal);
      return this.#send(leaseId, asked, signal);
    }
  }

  async get(leaseId: string, path: string, signal: AbortSignal): Promise<EngineReply> {
    await this.#attach(leaseId);
    const reply = await this.#send(leaseId, { path }, signal);
    if (reply.response.statusCode === 200) return reply;
    throw new Error(`The engine answered ${reply.response.resume().statusCode} for ${path}`);
  }

  /** A command of our own. */
  async #command(
    leaseId: string,
    access: DeviceAccess,
    step: Step,
    signal: AbortSignal,
  ): Promise<{ ok: boolean; text: string }> {
    const { response } = await this.#send(
      leaseId,
      { path: "/rpc", body: commandBody({ ...step, meta: {} }, access) },
      signal,
    );
    return { ok: response.statusCode === 200, text: await readBody(response, 2 ** 24) };
  }

  #save(leaseId: string, engine: Engine): void {
    writeJsonFile(this.#recordFile(leaseId), engine);
    this.#attached.set(leaseId, engine);
  }

  #recordFile(leaseId: string): string {
    return join(this.#root.pathOf(leaseId), "engine.json");
  }

  async #attach(leaseId: string): Promise<boolean> {
    if (this.#attached.has(leaseId)) return true;
    const engine = readRecord(this.#recordFile(leaseId), engineSchema);
    if (engine?.pin !== ENGINE_PIN || !(await isAlive(engine.process))) return false;
    this.#attached.set(leaseId, engine);
    return true;
  }

  #revive(leaseId: string, access: DeviceAccess, signal: AbortSignal): Promise<void> {
    const reviving =
      this.#reviving.get(leaseId) ??
      this.#restart(leaseId, access, signal).finally(() => this.#reviving.delete(leaseId));
    this.#reviving.set(leaseId, reviving);
    return reviving;
  }

  /** Opening an app that is running only brings it forward. A page would be loaded anew, so web has no such step. */
  async #restart(leaseId: string, access: DeviceAccess, signal: AbortSignal): Promise<void> {
    const app = readRecord(this.#recordFile(leaseId), engineSchema)?.app;
    await this.start(leaseId, access, signal);
    if (app === undefined || access.platform === "web") return;
    const { ok } = await this.#command(leaseId, access, { command: "open", positionals: [app], flags: {} }, signal);
    if (ok) this.noteCommand(leaseId, "open", { appBundleId: app });
  }

  async #send(
    leaseId: string,
    { path, headers: extra, body, method = body === undefined ? "GET" : "POST" }: EngineRequest,
    signal: AbortSignal,
  ): Promise<EngineReply> {
    const engine = this.#attached.get(leaseId);
    if (!engine) throw new SimhostError("not_found", "The engine that had this is gone.", "Run the command again.");
    const headers = {
      authorization: `Bearer ${engine.token}`,
      "content-type": "application/json",
      // With this the engine refuses host paths, and picks the paths of its own output.
      "x-agent-device-network-access": "public-only",
      ...extra,
    };
    const options = { agent: this.#agent, host: "127.0.0.1", port: engine.httpPort, method, path, headers, signal };
    return {
      response: await send(request(options), body),
      hostPaths: engine.hostPaths,
    };
  }
}
