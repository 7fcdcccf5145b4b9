import { existsSync, writeFileSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import type * as z from "zod";
import { DEVICE_PROCESS_FILES } from "../../contract/device-files.ts";
import { type WebLaunch, webProcessRecordSchema } from "../../contract/device-launch.ts";
import { findDeviceProcess } from "../../home/device-process.ts";
import { programPath } from "../../home/release.ts";
import { poll } from "../../system/async/clock.ts";
import { makePrivateDir, readIfPresent, readRecord, writeJsonFile } from "../../system/fs/files.ts";
import type { OwnedRoot } from "../../system/fs/owned-root.ts";
import { removeShortDir, shortDir } from "../../system/fs/short-path.ts";
import { hasExited, spawnDetached } from "../../system/process/exec.ts";
import { NODE } from "../../system/process/node-path.ts";
import { ProcessFamily } from "../../system/process/processes.ts";
import { BootFailed } from "../driver.ts";
import { browserArguments, runsAsRoot } from "./browser.ts";
import { personaOf, type WebModel } from "./models.ts";
import { causeIn } from "./start-failure.ts";

export const START_MS = 60_000;
/** The folder of a profile that holds cookies and storage. */
export const SITE_DATA = "Default";
/** The longest socket that a browser puts among its temporary files is `.com.google.chrome.for.testing.XXXXXX/SingletonSocket`. */
const SOCKET_NAME_BYTES = 55;

type Start = {
  executable: string;
  version: string;
  model: WebModel;
  allowLoopback: boolean;
  /** A device outlives our process. A browser that is only being tried must not. */
  endsWithUs?: boolean;
};

function didNotStart(output: string): BootFailed {
  return new BootFailed(`The browser exited as it started: ${causeIn(output)}`, output);
}

/** A Chromium under a process of its own, with one folder for its profile, its home and its temporary files. */
export class BrowserProcess {
  readonly profileDir: string;
  readonly processDir: string;
  readonly #root: OwnedRoot;
  readonly #id: string;
  readonly #dir: string;
  readonly #family: ProcessFamily;

  constructor(root: OwnedRoot, id: string) {
    this.#root = root;
    this.#id = id;
    this.#dir = root.pathOf(id);
    this.#family = new ProcessFamily(id);
    this.profileDir = join(this.#dir, "profile");
    this.processDir = join(this.#dir, "run");
  }

  /** Returns once the browser has a page. */
  async start(start: Start, signal: AbortSignal): Promise<z.infer<typeof webProcessRecordSchema>> {
    const { executable, version, model, allowLoopback, endsWithUs } = start;
    const { profileDir, processDir } = this;
    const logFile = join(this.#dir, "browser.log");

    // A start that a crash of ours cut off begins again.
    if (existsSync(logFile)) await this.#family.kill(signal);
    this.#root.ensure();
    await Promise.all([profileDir, processDir, logFile].map((path) => rm(path, { recursive: true, force: true })));

    const env = this.#confine();
    const settings = { model, version, profileDir, asRoot: runsAsRoot() };
    const args = [...browserArguments(settings), this.#family.flag, "about:blank"];
    const launch: WebLaunch = { platform: "web", executable, args, allowLoopback, persona: personaOf(model, version) };
    writeJsonFile(join(processDir, DEVICE_PROCESS_FILES.launch), launch);
    signal.throwIfAborted();
    const options = { env, cwd: this.#dir, logFile, ipc: endsWithUs };
    const child = spawnDetached(NODE, [programPath("device"), processDir], options);
    return poll(signal, 5, async () => {
      if (hasExited(child)) throw didNotStart(readIfPresent(logFile) ?? "");
      return readRecord(join(processDir, DEVICE_PROCESS_FILES.record), webProcessRecordSchema);
    });
  }

  /** Undefined if the browser has no process of its own. */
  async screenshot(signal: AbortSignal): Promise<Buffer | undefined> {
    const { client } = findDeviceProcess(this.processDir) ?? {};
    const picture = await client?.call("screenshot", {}, { signal }).finally(() => client.close());
    return picture && Buffer.from(picture.pngBase64, "base64");
  }

  async remove(signal: AbortSignal): Promise<void> {
    await this.#family.kill(signal);
    await this.#root.remove(this.#id);
    for (const dir of [join(this.#dir, "tmp"), this.processDir]) removeShortDir(dir);
  }

  /** Keeps what the browser writes in its own folder, and returns its environment. */
  #confine(): NodeJS.ProcessEnv {
    const home = makePrivateDir(join(this.#dir, "home"));
    const temporary = shortDir(makePrivateDir(join(this.#dir, "tmp")), SOCKET_NAME_BYTES);
    // On macOS Chrome ignores HOME and TMPDIR, and would use the Downloads and the temporary folder of the Mac's user.
    const preferences = { download: { default_directory: join(home, "Downloads") } };
    writeFileSync(join(makePrivateDir(join(this.profileDir, SITE_DATA)), "Preferences"), JSON.stringify(preferences));
    return {
      ...this.#family.env,
      PATH: process.env.PATH,
      LANG: process.env.LANG,
      // A service often has no locale, and Chromium then cannot open a file whose name is not ASCII.
      LC_CTYPE: "C.UTF-8",
      HOME: home,
      TMPDIR: temporary,
      MAC_CHROMIUM_TMPDIR: temporary,
    };
  }
}
