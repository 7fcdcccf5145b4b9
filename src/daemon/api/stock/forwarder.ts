import * as z from "zod";
import { INSTALLS, timeoutOf } from "../../../agent-device/commands.ts";
import { checkStep, commandBody } from "../../../agent-device/confine.ts";
import { correctFailure, unknownOutcome } from "../../../agent-device/failures.ts";
import { rewriteReply, translatePaths } from "../../../agent-device/replies.ts";
import { type Fields, type StockCommand, StockError } from "../../../agent-device/wire.ts";
import type { HostConfig } from "../../../contract/config.ts";
import type { DeviceAccess } from "../../../contract/device.ts";
import { hasReason, type Problem, SimhostError, toProblem } from "../../../contract/errors.ts";
import { isRecord } from "../../../contract/parse.ts";
import type { Clock } from "../../../system/async/clock.ts";
import { errorCode } from "../../../system/fs/files.ts";
import type { Log } from "../../../system/fs/log.ts";
import { readLines } from "../../../system/net/lines.ts";
import { Part } from "../../../system/part.ts";
import type { DeviceProcesses } from "../../devices/device-processes.ts";
import type { EngineReply, StockEngines } from "../../engine/stock-engines.ts";
import type { EvidenceKeeper } from "../../evidence/keeper.ts";
import type { Commands } from "../../leases/admission/commands.ts";
import type { Leases } from "../../leases/leases.ts";
import type { Losses } from "../../leases/losses.ts";
import { engineIdOf, type LeaseRecord } from "../../state/records.ts";
import { type Answer, type Call, success } from "./call.ts";
import { CommandEvidence } from "./command-evidence.ts";
import { CommandFiles } from "./command-files.ts";
import type { StockDownloads } from "./downloads.ts";
import type { StockUploads } from "./upload-calls.ts";
import { WebPages } from "./web-pages.ts";

const MAX_REPLY_LENGTH = 64 * 2 ** 20;
/** How a connection ends when its engine dies. */
const CUT_OFF = ["UND_ERR_SOCKET", "UND_ERR_RES_CONTENT_LENGTH_MISMATCH", "ECONNRESET", "EPIPE"];

/** A reply with progress is lines of these two types. One without is the bare response. */
const engineLineSchema = z.discriminatedUnion("type", [
  z.object({ type: z.literal("progress"), event: z.unknown() }),
  z.object({ type: z.literal("response"), response: z.custom<Fields>(isRecord) }),
]);
type EngineLine = z.infer<typeof engineLineSchema>;

/** One command on its way. Once it `mayHaveBegun`, no failure of ours can say that nothing was done. */
type Forwarding = { call: Call; lease: LeaseRecord; request: StockCommand; mayHaveBegun: boolean };

function fieldsAt(value: unknown, ...names: string[]): Fields | undefined {
  const found = names.reduce((outer, name) => (isRecord(outer) ? outer[name] : undefined), value);
  return isRecord(found) ? found : undefined;
}

/** What a command that succeeded returned. */
export function dataOf({ body }: Answer): Fields | undefined {
  return fieldsAt(body, "result", "data");
}

/** In the reply for programs, and as progress for the CLI, which does not print every command's warnings. */
export function withWarnings(call: Call, answer: Answer, warnings: string[]): Answer {
  if (warnings.length === 0) return answer;
  const [data, error] = [dataOf(answer), fieldsAt(answer.body, "error", "data")];
  // An error has no warnings, and the CLI always prints its hint.
  if (error) error.hint = [...warnings, error.hint].filter(Boolean).join(" ");
  else for (const message of warnings) call.progress({ type: "command", status: "progress", message });
  return data ? success({ ...data, warnings: [data.warnings ?? [], warnings].flat() }) : answer;
}

async function readResponse({ body }: EngineReply, onProgress: (event: unknown) => void): Promise<Fields> {
  let response: Fields | undefined;
  for await (const text of readLines(body, MAX_REPLY_LENGTH)) {
    if (!text.trim()) continue;
    const value: unknown = JSON.parse(text);
    const line: EngineLine =
      isRecord(value) && !("type" in value) ? { type: "response", response: value } : engineLineSchema.parse(value);
    if (line.type === "progress") onProgress(line.event);
    else response = line.response;
  }
  if (!response) throw new Error("The engine's reply had no response");
  return response;
}

type Uses = {
  commands: Commands;
  leases: Leases;
  losses: Losses;
  stockUploads: StockUploads;
  downloads: StockDownloads;
  engines: StockEngines;
  deviceProcesses: DeviceProcesses;
  evidence: EvidenceKeeper;
  clock: Clock;
  log: Log;
  config: () => HostConfig;
};

/** Has a stock command admitted, confines it, sends it to the lease's engine and rewrites the reply. */
export class Forwarder extends Part<Uses> {
  async forward(call: Call, lease: LeaseRecord, request: StockCommand): Promise<Answer> {
    const timeoutMs = timeoutOf(request, this.uses.config().commands.maxScriptSeconds * 1000);
    const hasFailed = ({ body }: Answer): boolean => "error" in body;
    const command = { name: request.command, timeoutMs, signal: call.signal, hasFailed };
    const forwarding = { call, lease, request, mayHaveBegun: false };
    try {
      return await this.uses.commands.run(call.principal, lease.id, command, (access, signal) =>
        this.#send(Object.assign(forwarding, { call: { ...call, signal } }), access),
      );
    } catch (error) {
      if (!forwarding.mayHaveBegun && !CUT_OFF.includes(errorCode(error) ?? "")) throw error;
      const cause = this.#causeOf(error);
      if (!forwarding.mayHaveBegun) throw new SimhostError(cause.reason, cause.message, "Nothing was done. Try again.");
      const { reason, message, hint, details } = unknownOutcome(request.command, cause);
      throw new StockError(reason, message, hint, details);
    }
  }

  #causeOf(error: unknown): Problem {
    if (CUT_OFF.includes(errorCode(error) ?? "")) {
      const message = "The device's engine stopped during the command.";
      return { reason: "engine_interrupted", message, hint: "The device is still yours." };
    }
    if (!(error instanceof SimhostError)) this.uses.log.warn({ err: error }, "a command's answer was lost");
    return toProblem(error);
  }

  async #send(forwarding: Forwarding, access: DeviceAccess): Promise<Answer> {
    const { call, lease, request } = forwarding;
    const { leases, losses, engines, deviceProcesses, evidence: keeper, clock, log } = this.uses;
    // A browser that 0.4.0 booted has no process of its own.
    const browser = access.platform === "web" ? deviceProcesses.find(lease.id, access) : undefined;
    const pages = browser && new WebPages(browser);
    if (pages && request.command === "logs") return this.#sendConsole(forwarding, pages);
    using evidence = new CommandEvidence(
      { evidence: keeper, engines, clock, log },
      { ...call, lease, access },
      request,
    );
    await using files = new CommandFiles(engines, lease, request);
    files.checkPaths();
    const reply = await this.#ask(forwarding, access, files, evidence);
    const inClientTerms = (value: unknown): unknown =>
      rewriteReply(value, lease, translatePaths(reply.hostPaths, files.clientPaths));

    const response = await readResponse(reply, (event) => call.progress(inClientTerms(event)));
    const data = fieldsAt(response, "result", "data");
    if (data) engines.noteCommand(engineIdOf(lease), request.command, data);
    if (isRecord(response.error)) correctFailure(response.error, request);
    const unkept = await this.#keepFiles(forwarding, files, evidence, response, reply.hostPaths);
    const failure = fieldsAt(response, "error", "data") ?? response.error;
    await evidence.answered(failure && inClientTerms(failure));
    const news = (await pages?.amend(data)) ?? [];
    const answer = { status: reply.statusCode, body: inClientTerms(response) as Fields };
    const notices = [...losses.takeUntold(lease), leases.noticeFor(lease) ?? []].flat();
    return withWarnings(call, answer, [...news, ...files.warnings, ...unkept, ...evidence.warnings, ...notices]);
  }

  async #sendConsole({ call, lease, request }: Forwarding, pages: WebPages): Promise<Answer> {
    const { data, file } = await pages.logs(request, call.signal);
    return withWarnings(call, success(data), await this.uses.downloads.keepResults(call, lease, file ? [file] : []));
  }

  async #ask(
    forwarding: Forwarding,
    access: DeviceAccess,
    files: CommandFiles,
    evidence: CommandEvidence,
  ): Promise<EngineReply> {
    const { call, lease, request } = forwarding;
    const { stockUploads, engines } = this.uses;
    const engineId = engineIdOf(lease);
    const upload = INSTALLS.includes(request.command) ? stockUploads.namedIn(call, request.meta) : undefined;
    // Fetching or handing over an app takes time and room, so a device that takes none says so first.
    if (upload) checkStep(request, access.platform);
    const engineUploadId = upload && (await stockUploads.handToEngine(engineId, access, upload, call.signal));
    // The client's path means nothing here, so the engine hears only the file's name.
    const positionals = upload ? [...request.positionals.slice(0, -1), upload.fileName] : request.positionals;
    // A restart empties the engine's folder, so each try puts the command's scripts there anew.
    const body = (): string => {
      const text = commandBody({ ...files.forEngine(), positionals }, access, engineUploadId);
      forwarding.mayHaveBegun = true;
      return text;
    };
    try {
      await evidence.beforeSending(files);
      const asked = { method: "POST", path: "/rpc", body, command: request.command } as const;
      return await engines.request(engineId, access, asked, call.signal);
    } catch (error) {
      // Only a restart fails with this reason, and only a request that no engine accepted leads to a restart.
      if (hasReason(error, "engine_interrupted")) forwarding.mayHaveBegun = false;
      throw error;
    }
  }

  /** Stores what the command made, lists it in the response for the client to fetch, and returns warnings. */
  async #keepFiles(
    { call, lease }: Forwarding,
    files: CommandFiles,
    evidence: CommandEvidence,
    response: Fields,
    hostPaths: string[],
  ): Promise<string[]> {
    const { downloads } = this.uses;
    const data = fieldsAt(response, "result", "data");
    if (!data) {
      const made = files.madeBy(fieldsAt(response, "error", "data", "details") ?? {}, false, hostPaths);
      await downloads.keepLog(call, lease, response.error, () => evidence.scrubber());
      return downloads.keepAfterFailure(call, lease, made);
    }
    const made = files.madeBy(data, true, hostPaths);
    const warnings = await downloads.keepResults(call, lease, made);
    files.forgetTakenCaptures();
    // The client downloads only what is listed at the top of the reply, and not what a step lists.
    if (made.length > 0) data.artifacts = made.map(({ entry }) => entry);
    return warnings;
  }
}
