import { existsSync, readdirSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import * as z from "zod";
import { ENGINE_PIN } from "../../agent-device/packages.ts";
import type { DeviceAccess } from "../../contract/device.ts";
import { platformSchema } from "../../contract/shape.ts";
import { poll } from "../../system/async/clock.ts";
import { isOwnDir, logTail, makePrivateDir, readRecord, writeJsonFile } from "../../system/fs/files.ts";
import type { Log } from "../../system/fs/log.ts";
import type { OwnedRoot } from "../../system/fs/owned-root.ts";
import { removeShortDir } from "../../system/fs/short-path.ts";
import { hasExited, spawnDetached } from "../../system/process/exec.ts";
import { NODE } from "../../system/process/node-path.ts";
import {
  identify,
  isAlive,
  ProcessFamily,
  processIdentitySchema,
  signalIfAlive,
  terminate,
  waitForExit,
} from "../../system/process/processes.ts";
import { captureSchema } from "./captures.ts";
import { engineArguments, hostPathsOf, prepareEngine } from "./engine-setup.ts";
import { pagesSetup } from "./pages-setup.ts";
import { removeHelperSockets, removeLaunchFiles } from "./runner-files.ts";

const RECORD = "engine.json";
const STOP_GRACE_MS = 10_000;

/** The engine writes this once it listens. */
export const announcementSchema = z.object({ httpPort: z.number(), token: z.string() });
const engineSchema = announcementSchema.extend({
  process: processIdentitySchema,
  hostPaths: z.array(z.string()),
  pin: z.string(),
  /** The app that the session has open, which a restarted engine opens again. */
  app: z.string().optional(),
  /** Set from a restart until that app is open again. */
  isUnbound: z.boolean(),
  platform: platformSchema,
  /** The recordings, traces and profiles that were started, and whose files no client has taken. 0.4.0 wrote no such list. */
  captures: z.array(captureSchema).default([]),
});
export type Engine = z.infer<typeof engineSchema>;

/** Starts and stops the stock agent-device daemons, and finds them again after a restart of ours. */
export class EngineProcesses {
  readonly #root: OwnedRoot;
  readonly #log: Log;
  /** Engines seen alive by this process. */
  readonly #attached = new Map<string, Engine>();

  constructor(root: OwnedRoot, log: Log) {
    this.#root = root;
    this.#log = log;
  }

  async start(engineId: string, access: DeviceAccess, signal: AbortSignal): Promise<void> {
    // Its folder is made before its first process, and goes after its last.
    const app = existsSync(this.#root.pathOf(engineId)) ? await this.#clear(engineId, signal) : undefined;
    // A page would be loaded anew, so a web session is not opened again.
    const session = { app, isUnbound: app !== undefined && access.platform !== "web", captures: [] };
    this.#attached.set(engineId, await this.#spawn(engineId, access, session, signal));
  }

  /** Starts an engine on what a dead one left, recorder and all, so that it can stop the recording. It takes no commands. */
  async resume(engineId: string, access: DeviceAccess, dead: Engine, signal: AbortSignal): Promise<Engine> {
    this.#attached.delete(engineId);
    // An engine that finds a dead engine's claim on the device deletes that engine's recording.
    for (const stale of ["claims", join("state", "daemon.json")])
      await rm(join(this.#root.pathOf(engineId), stale), { recursive: true, force: true });
    // With no pin, no later command attaches to it.
    return this.#spawn(engineId, access, { ...dead, pin: "" }, signal);
  }

  async #spawn(engineId: string, access: DeviceAccess, session: Partial<Engine>, signal: AbortSignal): Promise<Engine> {
    signal.throwIfAborted();
    this.#root.ensure();
    const dir = makePrivateDir(this.#root.pathOf(engineId));
    const logFile = join(dir, "engine.log");
    const pages = pagesSetup(access);
    const env = { ...prepareEngine(dir, access), ...pages.env, ...new ProcessFamily(engineId).env };
    const child = spawnDetached(NODE, [...pages.args, ...engineArguments()], { env, cwd: dir, logFile });
    const announced = await poll(signal, 5, async () => {
      if (hasExited(child)) throw new Error(`it exited as it started: ${logTail(logFile)}`);
      return readRecord(join(dir, "state", "daemon.json"), announcementSchema);
    });
    const engine = engineSchema.parse({
      pin: ENGINE_PIN,
      ...session,
      ...announced,
      process: await identify(child.pid),
      hostPaths: hostPathsOf(dir, access),
      platform: access.platform,
    });
    signal.throwIfAborted();
    writeJsonFile(this.#recordFile(engineId), engine);
    return engine;
  }

  async stop(engineId: string, signal: AbortSignal): Promise<void> {
    await this.#end(engineId, signal);
    await this.#root
      .remove(engineId)
      .catch((err: unknown) => this.#log.warn({ err, engine: engineId }, "an engine's folder stays"));
    removeShortDir(join(this.#root.pathOf(engineId), "tmp"));
  }

  /** Only the engine itself, so that a recorder which it started can still be stopped properly. */
  async kill(engineId: string, signal: AbortSignal): Promise<void> {
    const engine = this.known(engineId);
    if (!engine) return;
    await signalIfAlive(engine.process, "SIGKILL");
    await waitForExit(engine.process, signal);
    if (this.attached(engineId)?.process.pid === engine.process.pid) this.#attached.delete(engineId);
  }

  recorded(engineId: string): Engine | undefined {
    return readRecord(this.#recordFile(engineId), engineSchema);
  }

  attached(engineId: string): Engine | undefined {
    return this.#attached.get(engineId);
  }

  /** The engine as last known, whether or not it runs. */
  known(engineId: string): Engine | undefined {
    return this.attached(engineId) ?? this.recorded(engineId);
  }

  note(engineId: string, noted: Engine): void {
    if (this.#attached.has(engineId)) this.#attached.set(engineId, noted);
    // The command has run, so a full disk must not turn its reply into a failure.
    try {
      writeJsonFile(this.#recordFile(engineId), noted);
    } catch (err) {
      this.#log.warn({ err, engine: engineId }, "a session's app or captures were not recorded");
    }
  }

  async attach(engineId: string): Promise<boolean> {
    if (this.#attached.has(engineId)) return true;
    const engine = this.recorded(engineId);
    if (engine?.pin !== ENGINE_PIN || !(await isAlive(engine.process))) return false;
    this.#attached.set(engineId, engine);
    return true;
  }

  /** Ends the engine's processes, and returns its record. */
  async #end(engineId: string, signal: AbortSignal): Promise<Engine | undefined> {
    this.#attached.delete(engineId);
    const engine = this.recorded(engineId);
    // What a browser's engine would tidy up goes with its folder and its device in any case.
    if (engine && engine.platform !== "web") await terminate(engine.process, STOP_GRACE_MS);
    await new ProcessFamily(engineId).kill(signal);
    if (engine?.platform === "ios") {
      removeLaunchFiles(this.#root.pathOf(engineId));
      await removeHelperSockets(engine.process);
    }
    return engine;
  }

  /** Makes way for a new engine. The record stays until it is replaced, so a start that fails does not forget the app. */
  async #clear(engineId: string, signal: AbortSignal): Promise<string | undefined> {
    const [engine, dir] = [await this.#end(engineId, signal), this.#root.pathOf(engineId)];
    this.#root.verify();
    // Nothing is deleted through a link.
    const paths = isOwnDir(dir) ? readdirSync(dir).flatMap((name) => (name === RECORD ? [] : join(dir, name))) : [dir];
    for (const path of paths) await rm(path, { recursive: true, force: true, maxRetries: 3 });
    return engine?.app;
  }

  #recordFile(engineId: string): string {
    return join(this.#root.pathOf(engineId), RECORD);
  }
}
