import { text } from "node:stream/consumers";
import * as z from "zod";
import { pathsLike } from "../../../agent-device/client-paths.ts";
import { hideProgram, translatePaths } from "../../../agent-device/replies.ts";
import { type Script, scriptsOf } from "../../../agent-device/scripts.ts";
import { describeCommand, type Stop, stepsOfScript, typedBy } from "../../../agent-device/steps.ts";
import type { StockCommand } from "../../../agent-device/wire.ts";
import { toProblem } from "../../../contract/errors.ts";
import { EVIDENCE_LIMITS, type Findings, screenNodeSchema } from "../../../contract/evidence.ts";
import { tryParseJson } from "../../../contract/parse.ts";
import type { Clock } from "../../../system/async/clock.ts";
import type { Log } from "../../../system/fs/log.ts";
import { type Scrub, scrubber } from "../../../system/scrub.ts";
import type { EngineFiles } from "../../engine/engine-files.ts";
import type { FailedAttempt } from "../../engine/failed-attempts.ts";
import type { StockEngines } from "../../engine/stock-engines.ts";
import type { EvidenceKeeper, Scene } from "../../evidence/keeper.ts";
import type { Trail, TrailStep } from "../../evidence/trail.ts";
import { engineIdOf } from "../../state/records.ts";
import type { CommandFiles } from "./command-files.ts";

/** What a job does to look around or tidy up after a failure. */
const LEAVE_AS_IS = "apps appstate close events get logs network perf record screenshot snapshot trace".split(" ");
const SCRIPTS = ["replay", "test"];
/** A suite of thousands of failing scripts would push every other failure out of its user's room. */
const MAX_KEPT_PER_SUITE = 100;

const divergenceSchema = z.object({
  step: z.object({ source: z.object({ path: z.string(), line: z.number() }) }).optional(),
  screen: z
    .object({
      refs: z.array(screenNodeSchema).optional(),
      truncated: z.boolean().optional(),
      reason: z.string().optional(),
    })
    .optional(),
});
const errorSchema = z.object({
  code: z.string().optional(),
  message: z.string().default(""),
  details: z.object({ divergence: divergenceSchema.optional().catch(undefined) }).optional(),
});
type EngineError = z.infer<typeof errorSchema>;
const startSchema = z.object({
  type: z.literal("replay_action_start"),
  line: z.number(),
  sourcePath: z.never().optional(),
});

/** A suite keeps a phone's engine to itself, so the snapshot is the short one that the engine took as the step failed. */
function snapshotIn({ details }: EngineError): Findings {
  const { refs: nodes, truncated, reason = "no reason given" } = details?.divergence?.screen ?? {};
  if (!nodes)
    return { missing: [`The snapshot could not be captured. The engine took none as the script failed (${reason}).`] };
  return { nodes, missing: truncated ? [`The snapshot has only the first ${nodes.length} elements.`] : [] };
}

/** The line of the script's own file at which it began its last step. */
async function lastLineIn(disk: EngineFiles, tracePath: string | undefined): Promise<number | undefined> {
  const trace = tracePath === undefined ? "" : await text((await disk.open(tracePath)).content);
  const last = trace.split("\n").findLast((line) => startSchema.safeParse(tryParseJson(line)).success);
  return startSchema.safeParse(tryParseJson(last ?? "")).data?.line;
}

type Uses = { evidence: EvidenceKeeper; engines: StockEngines; clock: Clock; log: Log };
type Failed = { script: Script; attempt?: number; message: string; stop: Stop; since: number; snapshot?: Findings };

/** One stock command's part in the evidence: its place among the lease's steps, and the evidence of its failed scripts. */
export class CommandEvidence {
  readonly #keeper: EvidenceKeeper;
  readonly #engines: StockEngines;
  readonly #clock: Clock;
  readonly #log: Log;
  readonly #scene: Scene;
  readonly #request: StockCommand;
  readonly #trail: Trail;
  readonly #step: TrailStep;
  readonly #kept: string[] = [];
  readonly #problems = new Set<string>();
  #following: Disposable | undefined;

  constructor({ evidence, engines, clock, log }: Uses, scene: Scene, request: StockCommand) {
    [this.#keeper, this.#clock, this.#log, this.#scene, this.#request] = [evidence, clock, log, scene, request];
    this.#engines = engines;
    this.#trail = evidence.trailOf(scene.lease.id);
    const text = describeCommand(request).slice(0, 2 * EVIDENCE_LIMITS.lineLength);
    this.#step = this.#trail.begin({ text, outcome: "unfinished", at: clock.now() }, typedBy(request));
    if (!LEAVE_AS_IS.includes(request.command)) this.#trail.ofScripts = this.#kept;
  }

  /** Sentences for the reply. */
  get warnings(): string[] {
    const where = `The host has kept evidence. \`simhost artifacts collect ${this.#scene.lease.id}\` fetches it.`;
    return [...(this.#kept.length > 0 ? [where] : []), ...this.#problems];
  }

  /** For other texts that teammates can read. */
  scrubber(): Scrub {
    return scrubber(this.#trail.typed);
  }

  /** Takes the engine's answer, in the client's terms. */
  async answered(failure: unknown): Promise<void> {
    const error = failure === undefined ? undefined : (errorSchema.safeParse(failure).data ?? { message: "" });
    this.#step.outcome = error || this.#kept.length > 0 ? "failed" : "passed";
    this.#step.error = error?.message.slice(0, 2 * EVIDENCE_LIMITS.lineLength);
    const [script] = scriptsOf(this.#request);
    // A script that the engine could not even read has not touched the device.
    if (!error || !script || this.#request.command !== "replay" || error.code === "INVALID_ARGS") return;
    const source = error.details?.divergence?.step?.source;
    const stop = { line: source?.path === script.entry ? source.line : undefined, outcome: "failed" } as const;
    await this.#keep({ script, message: error.message, stop, since: this.#trail.lastScriptEndedAt });
  }

  /** A suite's scripts fail while it runs, so its engine must be heard from the start. */
  async beforeSending(files: CommandFiles): Promise<void> {
    if (this.#request.command !== "test") return;
    const { lease, access, signal } = this.#scene;
    // A restart would take away the socket on which the failures are heard.
    await this.#engines.ensure(engineIdOf(lease), access, signal);
    const hostPaths = this.#engines.hostPathsOf(engineIdOf(lease));
    this.#following = await files.disk.hearFailedAttempts(
      (attempt) => this.#attemptFailed(attempt, files, hostPaths),
      (err) => this.#log.warn({ err }, "a failed script got no evidence"),
    );
  }

  async #attemptFailed(
    attempt: FailedAttempt,
    { disk, clientPaths }: CommandFiles,
    hostPaths: string[],
  ): Promise<void> {
    const script = scriptsOf(this.#request).find(({ entry }) => entry === clientPaths.get(attempt.file));
    if (!script) throw new Error(`The engine named ${attempt.file}, which is not one of the suite's scripts`);
    const error = errorSchema.parse(attempt.error);
    const source = error.details?.divergence?.step?.source;
    const line = source?.path === attempt.file ? source.line : await lastLineIn(disk, attempt.tracePath);
    await this.#keep({
      script,
      attempt: Number(/attempt-(\d+)$/.exec(attempt.session)?.[1] ?? 1),
      message: hideProgram(translatePaths(hostPaths, clientPaths)(error.message)),
      stop: { line, outcome: source ? "failed" : "unfinished" },
      since: attempt.startedAt,
      snapshot: snapshotIn(error),
    });
  }

  [Symbol.dispose](): void {
    this.#following?.[Symbol.dispose]();
    this.#trail.lastCommandEndedAt = this.#clock.now();
    if (SCRIPTS.includes(this.#request.command)) this.#trail.lastScriptEndedAt = this.#clock.now();
  }

  async #keep({ script, attempt = 1, stop, since, ...failed }: Failed): Promise<void> {
    if (this.#kept.length >= MAX_KEPT_PER_SUITE)
      return void this.#problems.add(`Only the first ${MAX_KEPT_PER_SUITE} failures of a suite get evidence.`);
    const { meta, flags } = this.#request;
    const name = typeof meta.cwd === "string" ? pathsLike(meta.cwd).relative(meta.cwd, script.entry) : script.entry;
    try {
      const id = await this.#keeper.keep(this.#scene, this.#trail, {
        ...failed,
        title: attempt > 1 ? `${name}, attempt ${attempt}` : name,
        steps: stepsOfScript(script, flags, stop),
        since: Math.max(since, this.#scene.lease.createdAt),
      });
      this.#kept.push(id);
    } catch (error) {
      this.#scene.signal.throwIfAborted();
      this.#problems.add(`The host could not keep the evidence of ${name}. ${toProblem(error).message}`);
    }
  }
}
