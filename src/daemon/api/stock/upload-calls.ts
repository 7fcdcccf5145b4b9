import { createReadStream } from "node:fs";
import type { IncomingMessage, ServerResponse } from "node:http";
import { addAbortSignal } from "node:stream";
import { pipeline } from "node:stream/promises";
import * as z from "zod";
import { downloadedAppName, urlSourceIn } from "../../../agent-device/install-source.ts";
import { appNotUploaded } from "../../../agent-device/sessions.ts";
import { MAX_JSON_BYTES, preflightSchema, uploadIdSchema } from "../../../agent-device/upload-wire.ts";
import type { Principal } from "../../../contract/api.ts";
import type { DeviceAccess } from "../../../contract/device.ts";
import { SimhostError } from "../../../contract/errors.ts";
import { parseInput, tryParseJson } from "../../../contract/parse.ts";
import { systemClock, withDeadline } from "../../../system/async/clock.ts";
import { randomId } from "../../../system/ids.ts";
import { reachesHost } from "../../../system/net/address-rule.ts";
import { download, type Source } from "../../../system/net/download.ts";
import { readBody, readRequest, startOfRange } from "../../../system/net/http.ts";
import { Part } from "../../../system/part.ts";
import type { EngineRequest, StockEngines } from "../../engine/stock-engines.ts";
import type { Uploads } from "../../files/uploads.ts";
import type { Audit } from "../../state/audit.ts";
import type { Upload } from "../../state/records.ts";
import type { Answer, Call } from "./call.ts";

/** Half of the time that the client gives the command. */
const DOWNLOAD_MS = 300_000;

const oneShotSchema = preflightSchema
  .partial({ sha256: true })
  .extend({ sizeBytes: z.coerce.number().int().optional(), algorithm: z.literal("sha256").optional() });

async function readJson<T>(request: IncomingMessage, schema: z.ZodType<T>): Promise<T> {
  return parseInput(schema, tryParseJson(await readRequest(request, MAX_JSON_BYTES)), "upload request");
}

/** The app that an install names: an upload, or one that has yet to be downloaded. */
type App = Upload | { fileName: string; principal: Principal; source: Source };

type Uses = { audit: Audit; uploads: Uploads; engines: StockEngines; allowsLoopback?: () => boolean };

/** The ways in which the stock client gets an app to the host, and handing that app to the engine that installs it. */
export class StockUploads extends Part<Uses> {
  /** The ticket's URL is relative and has no credential: the front end completes it. */
  async preflight({ principal }: Call, request: IncomingMessage): Promise<Answer> {
    const { artifactType: kind, ...file } = await readJson(request, preflightSchema);
    const upload = this.uses.uploads.begin(principal, { ...file, kind });
    const { id: uploadId, complete: cacheHit } = upload;
    this.uses.audit.recordSoon(principal, "upload", uploadId);
    if (!cacheHit) await this.uses.uploads.requireRoom(upload);
    return {
      status: 200,
      body: { ok: true, uploadId, cacheHit, upload: cacheHit ? undefined : { url: `/upload/direct/${uploadId}` } },
    };
  }

  /** A 308 tells the client where to carry on from. */
  async receive(
    { principal, signal }: Call,
    uploadId: string,
    request: IncomingMessage,
    out: ServerResponse,
  ): Promise<Answer> {
    const upload = this.uses.uploads.owned(principal, uploadId);
    const offset = Number(/^bytes (\d+)-/.exec(request.headers["content-range"] ?? "")?.[1] ?? 0);
    const isWhole = (): boolean => this.uses.uploads.receivedBytes(upload) === upload.sizeBytes;
    addAbortSignal(signal, request);
    // Destroying the request on any other failure would leave no way to say what it was.
    await this.uses.uploads.append(upload, offset, request.iterator({ destroyOnReturn: false }), signal);
    request.resume();
    if (isWhole()) return { status: 200, body: { ok: true } };
    out.setHeader("x-upload-offset", this.uses.uploads.receivedBytes(upload));
    return { status: 308, body: { ok: false } };
  }

  async finalize({ principal, signal }: Call, request: IncomingMessage): Promise<Answer> {
    const { uploadId } = await readJson(request, uploadIdSchema);
    await this.uses.uploads.finish(this.uses.uploads.owned(principal, uploadId), signal);
    return { status: 200, body: { ok: true, uploadId } };
  }

  /** The whole app in one request. The client also sends this when a preflight or a ticket has failed. */
  async receiveWhole({ principal, signal }: Call, query: URLSearchParams, request: IncomingMessage): Promise<Answer> {
    const { artifactType: kind, ...file } = parseInput(oneShotSchema, Object.fromEntries(query), "x-artifact headers");
    addAbortSignal(signal, request);
    const body = request.iterator({ destroyOnReturn: false });
    const { id: uploadId } = await this.uses.uploads.take(principal, { ...file, kind }, body, signal);
    this.uses.audit.recordSoon(principal, "upload", uploadId);
    return { status: 200, body: { ok: true, uploadId } };
  }

  /** Without an upload or a URL, an install's path would be a path on the host. */
  namedIn({ principal }: Call, meta: Record<string, unknown>): App {
    const source = urlSourceIn(meta);
    if (source) return { fileName: "app", principal, source };
    if (typeof meta.uploadedArtifactId !== "string") throw appNotUploaded();
    return this.#complete(principal, meta.uploadedArtifactId);
  }

  /** For a gateway, which takes an upload to the host of its user's lease. The answer is that host's preflight request. */
  describe({ principal }: Call, uploadId: string): Answer {
    const { sha256, sizeBytes, fileName, kind } = this.#complete(principal, uploadId);
    return { status: 200, body: { sha256, sizeBytes, fileName, artifactType: kind } };
  }

  async sendBack({ principal, signal }: Call, uploadId: string, out: ServerResponse): Promise<void> {
    const upload = this.#complete(principal, uploadId);
    using _inUse = this.uses.uploads.use(upload.id);
    const start = startOfRange(out.req.headers.range);
    if (start !== undefined) out.statusCode = 206;
    await pipeline(createReadStream(this.uses.uploads.pathOf(upload), { start }), out, { signal });
  }

  #complete(principal: Principal, uploadId: string): Upload {
    const upload = this.uses.uploads.owned(principal, uploadId);
    if (!upload.complete)
      throw new SimhostError("invalid_request", "The upload is not complete.", "Run the install again.");
    return upload;
  }

  /** Returns the engine's own id for the file. */
  async handToEngine(engineId: string, access: DeviceAccess, app: App, signal: AbortSignal): Promise<string> {
    const upload = "source" in app ? await this.#download(app.principal, app.source, access, signal) : app;
    using _inUse = this.uses.uploads.use(upload.id);
    const { id: uploadAttemptId, sha256, sizeBytes, fileName, kind: artifactType } = upload;
    const ask = async (request: EngineRequest): Promise<unknown> => {
      const { statusCode, body } = await this.uses.engines.request(engineId, access, request, signal);
      const reply = tryParseJson(await readBody(body, MAX_JSON_BYTES));
      if (statusCode === 200) return reply;
      if (JSON.stringify(reply ?? "").includes("ENOSPC"))
        throw Object.assign(new Error("The engine had no room for the app"), { code: "ENOSPC" });
      throw new SimhostError(
        "invalid_request",
        `The engine could not read ${fileName} as an app.`,
        "Send an .apk, an .ipa or an .app.",
      );
    };
    // The engine's one-shot route takes the name in a header, which has room for ASCII only.
    const announced = JSON.stringify({
      uploadAttemptId: randomId(uploadAttemptId),
      sha256,
      sizeBytes,
      fileName,
      artifactType,
      platform: access.platform,
    });
    const ticket = uploadIdSchema.parse(await ask({ method: "POST", path: "/upload/preflight", body: announced }));
    await ask({
      method: "PUT",
      path: `/upload/direct/${encodeURIComponent(ticket.uploadId)}`,
      headers: { "content-type": "application/octet-stream" },
      body: () => createReadStream(this.uses.uploads.pathOf(upload)),
    });
    return uploadIdSchema.parse(await ask({ method: "POST", path: "/upload/finalize", body: JSON.stringify(ticket) }))
      .uploadId;
  }

  /** The app becomes one of the user's uploads, under the same quota. */
  #download(principal: Principal, source: Source, { platform }: DeviceAccess, signal: AbortSignal): Promise<Upload> {
    const { audit, uploads, allowsLoopback } = this.uses;
    const isDenied = allowsLoopback?.() ? (): boolean => false : reachesHost;
    return withDeadline(systemClock, { ms: DOWNLOAD_MS, what: "Downloading the app", signal }, async (bounded) => {
      using file = await download(source, isDenied, bounded);
      const described = { fileName: downloadedAppName(file.names, platform), sizeBytes: file.sizeBytes };
      const upload = await uploads.take(principal, { ...described, kind: "file" }, file.body, bounded);
      audit.recordSoon(principal, "upload", upload.id);
      return upload;
    });
  }
}
