import { basename, extname, join, parse } from "node:path";
import * as z from "zod";
import {
  announcedPath,
  fileNameOf,
  pathsLike,
  resolveOnClient,
  screenshotPathOf,
  suiteFolderOf,
} from "../../../agent-device/client-paths.ts";
import { stepsOf } from "../../../agent-device/confine.ts";
import { mentionsIn, readMention } from "../../../agent-device/mentioned-files.ts";
import { hideProgram, translatePaths } from "../../../agent-device/replies.ts";
import { matchScreenshots, plannedScreenshots } from "../../../agent-device/script-screenshots.ts";
import { type Script, scriptsOf } from "../../../agent-device/scripts.ts";
import { type Fields, type Step, type StockCommand, stockIdOf } from "../../../agent-device/wire.ts";
import { SimhostError } from "../../../contract/errors.ts";
import { isRecord } from "../../../contract/parse.ts";
import { CAPTURE_COMMANDS, type Capture, clientPathOf, isFileOf } from "../../engine/captures.ts";
import type { EngineFiles } from "../../engine/engine-files.ts";
import type { StockEngines } from "../../engine/stock-engines.ts";
import type { IncomingFile } from "../../files/artifacts.ts";
import { engineIdOf, type LeaseRecord } from "../../state/records.ts";

/** The client sets this field of the reply to the path at which it has saved a step's file. */
const STEP_FIELD = "lastStepFile";

const suiteTestsSchema = z.array(
  z.object({
    file: z.string(),
    status: z.string(),
    attempts: z.number().default(0),
    artifactsDir: z.string().default(""),
  }),
);

/** A file that a command made. `entry` is its place in the reply, and gets the id under which the client fetches it. */
export type MadeFile = { entry: Fields; open: (signal: AbortSignal) => Promise<IncomingFile> };

/** A step that has run, and what it returned. A `replay` that failed has its error's details as `data`. */
type StepResult = { step: Step; data: Fields; ranToEnd: boolean };

/**
 * One command's files, in both directions. The engine picks its own path for each file that it makes, so this works
 * out where on the client's machine the user asked for that file.
 */
export class CommandFiles {
  /** The counterpart on the client's machine of each path in the engine's folder. */
  readonly clientPaths = new Map<string, string>();
  readonly warnings: string[] = [];
  readonly disk: EngineFiles;
  readonly #engines: StockEngines;
  readonly #lease: LeaseRecord;
  readonly #request: StockCommand;
  readonly #steps: Step[];
  /** The engine's paths of the captures that this command has stopped. */
  readonly #taken = new Set<string>();
  #unnamed = 0;

  constructor(engines: StockEngines, lease: LeaseRecord, request: StockCommand) {
    this.#engines = engines;
    this.#lease = lease;
    this.#request = request;
    this.disk = engines.filesOf(engineIdOf(lease));
    this.#steps = stepsOf(request);
  }

  /** Throws, before anything has run, for a path at which no file could be saved. */
  checkPaths(): void {
    for (const step of this.#steps) {
      const planned = scriptsOf(step).flatMap((script) => plannedScreenshots(script, step.flags, {}));
      const paths = [
        step.command === "screenshot" ? screenshotPathOf(step) : undefined,
        ...planned.map(({ path }) => path),
      ];
      for (const path of paths) if (path !== undefined) resolveOnClient(this.#request, path);
    }
  }

  /** The command with no path of the client's that the engine would act on. */
  forEngine(): StockCommand {
    const request = this.#request;
    const steps = this.#steps.map((step) => {
      if (step.command !== "test") return step;
      this.clientPaths.set(this.disk.suites, suiteFolderOf(request, step));
      return {
        ...step,
        flags: { ...step.flags, replayScriptSources: this.disk.stage(scriptsOf(step), this.clientPaths) },
      };
    });
    const flags = request.command === "batch" ? { ...request.flags, batchSteps: steps } : (steps[0]?.flags ?? {});
    // Without a folder for them, the engine would not offer a suite's results.
    return { ...request, flags, meta: { ...request.meta, clientArtifactPaths: { artifactsDir: this.disk.suites } } };
  }

  /** The files that the command made. `data` is what it returned, or the details of its error. */
  madeBy(data: Fields, hasSucceeded: boolean, hostPaths: string[]): MadeFile[] {
    return this.#resultsIn(data, hasSucceeded).flatMap((result) => {
      const { step, data: returned } = result;
      if (step.command === "replay") return this.#madeByReplay(result);
      if (step.command === "logs") return this.#appLog(result);
      this.#noteCapture(result);
      const mentioned = mentionsIn(returned).map((entry) => this.#mentioned(result, entry));
      if (step.command === "screenshot" && mentioned.length === 0) throw missingScreenshot();
      return step.command === "test" ? [...mentioned, ...this.#madeBySuite(result, hostPaths)] : mentioned;
    });
  }

  /** Call it once the files are safe. Until then, the end of the lease would still keep a stopped capture. */
  forgetTakenCaptures(): void {
    const engineId = engineIdOf(this.#lease);
    const captures = this.#engines.capturesOf(engineId);
    const left = captures.filter(({ enginePath }) => !this.#taken.has(enginePath));
    if (left.length < captures.length) this.#engines.noteCaptures(engineId, left);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (this.#steps.some(({ command }) => command === "test")) await this.disk.removeStaged();
  }

  #resultsIn(data: Fields, hasSucceeded: boolean): StepResult[] {
    const request = this.#request;
    if (request.command !== "batch")
      return hasSucceeded || request.command === "replay" ? [{ step: request, data, ranToEnd: hasSucceeded }] : [];
    const results = data.results ?? data.partialResults;
    return this.#steps.flatMap((step, at) => {
      const result: unknown = Array.isArray(results) ? results[at] : undefined;
      return isRecord(result) && isRecord(result.data) ? [{ step, data: result.data, ranToEnd: true }] : [];
    });
  }

  /** The engine only names its log. `logs path` and `logs stop` bring a copy to the client's machine. */
  #appLog({ step, data: { path } }: StepResult): MadeFile[] {
    if (typeof path !== "string") return [];
    const [type, fileName] = ["app-log", basename(path)];
    const localPath = resolveOnClient(this.#request, `.agent-device/${fileName}`);
    this.clientPaths.set(path, localPath);
    if (!/^(path|stop)$/i.test(step.positionals[0] ?? "path")) return [];
    const field = this.#request.command === "logs" ? "path" : STEP_FIELD;
    const open = async (): Promise<IncomingFile> => ({ type, fileName, ...(await this.disk.openLog(path)) });
    return [{ entry: { field, artifactType: type, fileName, localPath }, open }];
  }

  #noteCapture({ step, data }: StepResult): void {
    const command = CAPTURE_COMMANDS.find((name) => name === step.command);
    const [engineId, enginePath] = [engineIdOf(this.#lease), data.outPath];
    if (!command || !step.positionals.some((word) => /^start$/i.test(word)) || typeof enginePath !== "string") return;
    const asked = announcedPath(this.#request, "outPath");
    const lacksExtension = command === "record" && asked !== undefined && pathsLike(asked).extname(asked) === "";
    const clientPath = lacksExtension ? asked + extname(enginePath) : asked;
    this.clientPaths.set(enginePath, clientPath ?? basename(enginePath));
    this.#engines.noteCaptures(engineId, [...this.#engines.capturesOf(engineId), { command, enginePath, clientPath }]);
  }

  #mentioned({ step, data }: StepResult, entry: Fields): MadeFile {
    const { artifactId, artifactType: type, field, fileName: engineName } = readMention(entry);
    const [request, engineId] = [this.#request, engineIdOf(this.#lease)];
    const isStop = step.positionals.some((word) => /^stop$/i.test(word));
    // Several recordings may be waiting, but only one trace or profile.
    const isIt = (one: Capture): boolean =>
      one.command === step.command && (one.command === "record" ? isFileOf(one, engineName) : isStop);
    const capture = this.#engines.capturesOf(engineId).findLast(isIt);
    if (capture) this.#taken.add(capture.enginePath);

    const isSuite = type === "test-artifacts";
    let clientPath = isSuite ? suiteFolderOf(request, step) : announcedPath(request, field);
    if (capture) clientPath ??= isFileOf(capture, engineName) ? clientPathOf(capture, engineName) : capture.clientPath;
    if (step.command === "screenshot") clientPath ??= this.#screenshotPath(screenshotPathOf(step));
    const fileName = isSuite ? `${engineName}.tar.gz` : fileNameOf(clientPath ?? engineName);

    const enginePath = data[field];
    if (clientPath !== undefined && !isSuite && typeof enginePath === "string")
      this.clientPaths.set(enginePath, clientPath);
    if (capture?.clientPath !== undefined) this.#translateParts(data, capture);
    Object.assign(entry, { fileName, localPath: clientPath ?? entry.localPath });
    return {
      entry,
      open: async (signal): Promise<IncomingFile> => ({
        type,
        fileName,
        ...(await this.#engines.fetchFile(engineId, artifactId, signal)),
      }),
    };
  }

  #translateParts({ chunks }: Fields, capture: Capture): void {
    for (const { path } of z.array(z.object({ path: z.string() })).safeParse(chunks).data ?? [])
      this.clientPaths.set(path, clientPathOf(capture, basename(path)) ?? path);
  }

  #madeByReplay({ step, data, ranToEnd }: StepResult): MadeFile[] {
    const [script] = scriptsOf(step);
    const listed = z.array(z.string()).safeParse(data.artifactPaths).data ?? [];
    const shots = listed.filter((path) => basename(path) === "screenshot.png");
    if (!script) return [];
    return this.#nameScreenshots({ step, script, shots, ranToEnd }).map(({ path, clientPath }) => {
      this.clientPaths.set(path, clientPath);
      return stepScreenshot(clientPath, () => this.disk.take(path));
    });
  }

  /** The screenshots are in the suite's results too, but only under the engine's numbers. */
  #madeBySuite({ step, data }: StepResult, hostPaths: string[]): MadeFile[] {
    const translate = translatePaths(hostPaths, this.clientPaths);
    return (suiteTestsSchema.safeParse(data.tests).data ?? []).flatMap(({ file, status, attempts, artifactsDir }) => {
      const script = scriptsOf(step).find(({ entry }) => entry === this.clientPaths.get(file));
      if (!script) return [];
      return Array.from({ length: attempts }, (_unused, at) => at + 1).flatMap((attempt) => {
        const dir = join(artifactsDir, `attempt-${attempt}`);
        this.disk.translateReports(dir, (text) => hideProgram(translate(text)));
        const [shots, ranToEnd] = [this.disk.linkScreenshotsIn(dir), status === "passed" && attempt === attempts];
        return this.#nameScreenshots({ step, script, shots, ranToEnd, resultsDir: translate(dir) }).map(
          ({ path, clientPath }) => stepScreenshot(clientPath, () => this.disk.open(path)),
        );
      });
    });
  }

  #nameScreenshots(run: {
    step: Step;
    script: Script;
    shots: string[];
    ranToEnd: boolean;
    resultsDir?: string;
  }): { path: string; clientPath: string }[] {
    const { step, script, shots, ranToEnd, resultsDir } = run;
    const planned = plannedScreenshots(script, step.flags, this.#builtIns(script, resultsDir));
    if (ranToEnd && shots.length < planned.filter(({ isSure }) => isSure).length) throw missingScreenshot();
    const matched = matchScreenshots(planned, shots.length, ranToEnd);
    return shots.map((path, at) => {
      const clientPath = this.#screenshotPath(matched[at]?.path);
      if (!matched[at])
        this.warnings.push(
          `The conditions or loops of ${script.entry} leave open which step took screenshot ${at + 1}, so it is saved as ${clientPath}.`,
        );
      return { path, clientPath };
    });
  }

  #builtIns({ entry }: Script, resultsDir: string | undefined): Fields {
    const { lane, request, shape } = this.#lease;
    const { cwd } = this.#request.meta;
    return {
      AD_SESSION: lane,
      AD_FILENAME: typeof cwd === "string" ? pathsLike(cwd).relative(cwd, entry) : parse(entry).base,
      AD_PLATFORM: request.platform,
      AD_DEVICE: shape?.deviceType,
      AD_DEVICE_ID: stockIdOf(this.#lease),
      AD_ARTIFACTS: resultsDir,
    };
  }

  #screenshotPath(asked: string | undefined): string {
    return resolveOnClient(this.#request, asked ?? `screenshot-${Date.now()}-${++this.#unnamed}.png`);
  }
}

function stepScreenshot(clientPath: string, open: () => ReturnType<EngineFiles["open"]>): MadeFile {
  const fileName = fileNameOf(clientPath);
  return {
    entry: { field: STEP_FIELD, artifactType: "screenshot", fileName, localPath: clientPath },
    open: async () => ({ type: "screenshot", fileName, ...(await open()) }),
  };
}

function missingScreenshot(): SimhostError {
  return new SimhostError(
    "file_lost",
    "A screenshot step succeeded, but the device's engine did not hand over its file.",
  );
}
