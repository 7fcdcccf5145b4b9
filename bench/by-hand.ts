/** The baselines: Chromium, the stock engine and the stock proxy, started as a script of one's own would start them. */
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { join } from "node:path";
import { announcementSchema } from "../src/daemon/engine/engine-processes.ts";
import { engineArguments, prepareEngine } from "../src/daemon/engine/engine-setup.ts";
import { browserArguments, findBrowser } from "../src/drivers/web/browser.ts";
import { WEB_MODELS } from "../src/drivers/web/models.ts";
import { poll } from "../src/system/async/clock.ts";
import { readIfPresent, readRecord } from "../src/system/fs/files.ts";
import { randomId } from "../src/system/ids.ts";
import { ProcessFamily } from "../src/system/process/processes.ts";
import { PIXEL } from "./host.ts";
import { Client } from "./http.ts";

function soon<T>(look: () => Promise<T | undefined>): Promise<T> {
  return poll(AbortSignal.timeout(60_000), 5, look);
}

export class ByHand implements AsyncDisposable {
  readonly #family = new ProcessFamily(randomId("bench"));
  readonly dir: string;

  constructor(scratch: string) {
    this.dir = mkdtempSync(join(scratch, "hand-"));
  }

  spawn(file: string, args: string[], env: NodeJS.ProcessEnv = {}): ChildProcess {
    return spawn(file, args, {
      env: { PATH: process.env.PATH, HOME: this.dir, ...env, ...this.#family.env },
      detached: true,
      stdio: ["ignore", "pipe", "ignore"],
    });
  }

  /** Runs a server of this folder, and returns the port that it prints. */
  async serve(script: string, ...args: string[]): Promise<number> {
    const { stdout } = this.spawn(process.execPath, [join(import.meta.dirname, script), ...args]);
    const [printed] = stdout ? await once(stdout, "data", { signal: AbortSignal.timeout(300_000) }) : [];
    return Number(printed);
  }

  /** With the host's own flags, which are faster than Chromium's defaults. Returns its address once it has a page. */
  async chromium(): Promise<string> {
    const [profileDir, model] = [join(this.dir, "profile"), WEB_MODELS.find(({ name }) => name === PIXEL.deviceType)];
    if (!model) throw new Error("There is no such model");
    const args = browserArguments({ model, version: "1", profileDir, asRoot: process.getuid?.() === 0 });
    this.spawn(findBrowser(null), [...args, "--remote-debugging-port=0", this.#family.flag, "about:blank"]);
    const [port, path] = await soon(async () =>
      /^(\d+)\n(\S+\/[\w-]{36})/.exec(readIfPresent(join(profileDir, "DevToolsActivePort")) ?? "")?.slice(1),
    );
    const browser = new Client(`http://127.0.0.1:${port}`, "");
    await soon(async () => (await browser.text("GET", "/json/list")).includes('"page"') || undefined);
    browser.close();
    return `ws://127.0.0.1:${port}${path}`;
  }

  /** With the host's own settings, its compile cache among them. Returns once it listens. */
  async engine(cdpUrl: string): Promise<Client> {
    const dir = mkdtempSync(join(this.dir, "engine-"));
    this.spawn(process.execPath, engineArguments(), prepareEngine(dir, { platform: "web", id: "by-hand", cdpUrl }));
    const { httpPort, token } = await soon(async () =>
      readRecord(join(dir, "state", "daemon.json"), announcementSchema),
    );
    return new Client(`http://127.0.0.1:${httpPort}`, token);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.#family.kill(AbortSignal.timeout(30_000));
    rmSync(this.dir, { recursive: true, force: true });
  }
}
