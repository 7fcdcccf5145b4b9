/** The files in an engine's folder that its HTTP routes do not serve. */

import { existsSync, linkSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { open, realpath, rm } from "node:fs/promises";
import { dirname, join, posix } from "node:path";
import { Readable } from "node:stream";
import type { Translate } from "../../agent-device/replies.ts";
import type { Script } from "../../agent-device/scripts.ts";
import { randomId } from "../../system/ids.ts";
import type { IncomingFile } from "../files/artifacts.ts";
import { sessionDir } from "./captures.ts";
import { type FailedAttempt, hearFailedAttempts } from "./failed-attempts.ts";

const SUITE_SCREENSHOT = /^screenshot(?:-(\d+))?\.png$/;
const SUITE_REPORTS = ["result.txt", "failure.txt", "replay-timing.ndjson"];

type OpenedFile = Pick<IncomingFile, "sizeBytes" | "content">;

function emptyFile(): OpenedFile {
  return { sizeBytes: 0, content: Readable.from([]) };
}

export class EngineFiles {
  readonly #dir: string;
  #scriptsDir: string | undefined;

  /** One of these serves one command. */
  constructor(engineDir: string) {
    this.#dir = engineDir;
  }

  get #scripts(): string {
    this.#scriptsDir ??= join(this.#dir, randomId("scripts"));
    return this.#scriptsDir;
  }

  /** The folder in which the engine makes a folder for each suite's results. */
  get suites(): string {
    return join(sessionDir(this.#dir), "test-artifacts");
  }

  /** A path outside the engine's folder is refused, whatever reply named it. */
  async open(path: string): Promise<OpenedFile> {
    const [real, root] = await Promise.all([realpath(path), realpath(this.#dir)]);
    if (!real.startsWith(`${root}/`)) throw new Error(`The engine named ${path}, which is not in its folder`);
    const file = await open(real);
    const { size } = await file.stat();
    // A log may still be growing.
    if (size > 0) return { sizeBytes: size, content: file.createReadStream({ end: size - 1 }) };
    await file.close();
    return emptyFile();
  }

  /** The engine names its log before it has logged anything. */
  async openLog(path: string): Promise<OpenedFile> {
    return existsSync(path) ? this.open(path) : emptyFile();
  }

  /** Opens a file, and deletes it. Its content lasts until it has been read. */
  async take(path: string): Promise<OpenedFile> {
    const file = await this.open(path);
    await rm(path);
    return file;
  }

  /**
   * A suite copies each script into its results, from the script's path on the engine's own disk. So the engine gets
   * copies in its folder, and never the client's paths. Adds each copy's path to `clientPaths`.
   */
  stage(scripts: Script[], clientPaths: Map<string, string>): Script[] {
    const placeOf = (path: string): string => join(this.#scripts, posix.resolve("/", path));
    const taken = new Set<string>();
    return scripts.map(({ entry, files }, at) => {
      const { dir, base } = posix.parse(placeOf(entry));
      // A script's results go in a folder that is named after the plain letters of its name, so those must differ.
      const letters = base.toLowerCase().replace(/[^a-z0-9]/g, "");
      const copy = join(dir, taken.has(letters) ? `${at + 1}-${base}` : base);
      taken.add(letters);
      mkdirSync(dirname(copy), { recursive: true });
      writeFileSync(copy, files[entry] ?? "");
      const placed = Object.entries(files).map(([path, text]) => ({ path, text, place: placeOf(path) }));
      for (const { place, path } of placed) clientPaths.set(place, path);
      clientPaths.set(copy, entry);
      // A flow may include another by its full path, so the client's paths stay as names too.
      const copies = Object.fromEntries(placed.map(({ place, text }) => [place, text]));
      return { entry: copy, files: { ...files, ...copies, [copy]: files[entry] ?? "" } };
    });
  }

  /** Holds the staged suite still after each failed attempt, until `onFailed` has settled. */
  hearFailedAttempts(
    onFailed: (attempt: FailedAttempt) => Promise<void>,
    onError: (error: unknown) => void,
  ): Promise<Disposable> {
    return hearFailedAttempts(this.#dir, this.#scripts, onFailed, onError);
  }

  removeStaged(): Promise<void> {
    return rm(this.#scripts, { recursive: true, force: true });
  }

  /** The screenshots of one attempt at a script, in order. They are links, since the results go once they are fetched. */
  linkScreenshotsIn(attemptDir: string): string[] {
    const numberOf = (name: string): number => Number(SUITE_SCREENSHOT.exec(name)?.[1] ?? 1);
    const names = existsSync(attemptDir) ? readdirSync(attemptDir).filter((name) => SUITE_SCREENSHOT.test(name)) : [];
    return names
      .sort((a, b) => numberOf(a) - numberOf(b))
      .map((name) => {
        const link = join(this.#scripts, randomId("screenshot"));
        linkSync(join(attemptDir, name), link);
        return link;
      });
  }

  translateReports(attemptDir: string, translate: Translate): void {
    const reports = SUITE_REPORTS.map((name) => join(attemptDir, name)).filter((path) => existsSync(path));
    for (const path of reports) writeFileSync(path, translate(readFileSync(path, "utf8")));
  }
}
