import type { OutgoingHttpHeaders, ServerHttp2Stream } from "node:http2";
import { type IncomingHttpHeaders, performServerHandshake, type ServerHttp2Session } from "node:http2";
import { pipeline } from "node:stream";
import type { WebSocket } from "ws";
import type { Backend, StockRequest } from "../api/http/backend.ts";
import { assertedPrincipalSchema } from "../contract/api.ts";
import { daemonProtocol, REPLY_HEADERS } from "../contract/daemon-protocol.ts";
import { SimhostError, toProblem } from "../contract/errors.ts";
import { type LinkProtocol, linkProtocol } from "../contract/link-protocol.ts";
import { fromHeader, LINK_HEADERS, LINK_PATHS, LINK_PING_MS } from "../contract/link-wire.ts";
import { parseInput, tryParseJson } from "../contract/parse.ts";
import type { Handlers, Input, MethodName } from "../contract/protocol.ts";
import type { Body, Reply } from "../system/net/dispatch.ts";
import { readRequest, startOfRange, uploadIn } from "../system/net/http.ts";
import { LINK_SESSION_OPTIONS, LinkSocket } from "../system/net/link-socket.ts";
import { splice } from "../system/net/splice.ts";
import { NoAnswerError } from "../system/rpc/client.ts";

const MAX_REQUEST_BYTES = 2 ** 24;
/** Each user who gives up a request resets its stream, and by default a burst of those ends the session. */
const RESETS = { streamResetBurst: 2 ** 30, streamResetRate: 2 ** 30, maxSessionRejectedStreams: 2 ** 30 };

/** What a host offers on one link. Users and tokens have the fleet's own names here. */
export type LinkedHost = Pick<Backend, "openStream"> & {
  relay: (request: StockRequest, signal: AbortSignal) => Promise<Reply>;
  handlers: Omit<Handlers<LinkProtocol>, "meet">;
};

type Uses = {
  host: LinkedHost;
  onMet: (replicas: Input<LinkProtocol, "meet">) => void;
  onHeard: () => void;
  onError: (error: unknown, about: string) => void;
};

/** The host's end of a link: an HTTP/2 server, on the WebSocket that it has dialled. */
export class ServedLink {
  /** Resolves with the WebSocket's close code. */
  readonly closed: Promise<number>;
  /** Resolves once the gateway sends no new calls: the link has closed, or a newer one has replaced it. */
  readonly spent: Promise<unknown>;
  readonly #socket: WebSocket;
  readonly #session: ServerHttp2Session;
  readonly #uses: Uses;
  #isResumed = false;

  constructor(socket: WebSocket, uses: Uses) {
    const bytes = new LinkSocket(socket, uses.onHeard);
    const session = performServerHandshake(bytes, { ...LINK_SESSION_OPTIONS, ...RESETS });
    this.#socket = socket;
    this.#session = session;
    this.#uses = uses;
    const pings = setInterval(() => this.ping(), LINK_PING_MS).unref();
    this.closed = new Promise((resolve) => socket.once("close", resolve));
    this.spent = Promise.race([this.closed, new Promise((resolve) => session.once("goaway", resolve))]);
    void this.closed.then(() => clearInterval(pings));
    session.on("stream", (stream, headers) => void this.#answer(stream, headers));
    bytes.carry(session);
    socket.resume();
  }

  ping(): void {
    this.#socket.ping();
  }

  /** The gateway sends no new calls, and closes the link when it has had its answers. */
  sayGoodbye(): void {
    if (!this.#session.closed && !this.#session.destroyed) this.#session.goaway();
  }

  drop(): void {
    this.#socket.terminate();
  }

  async #answer(stream: ServerHttp2Stream, headers: IncomingHttpHeaders): Promise<void> {
    const [abandoned, path = ""] = [new AbortController(), headers[":path"]];
    stream.on("error", () => undefined);
    stream.on("close", () => {
      const isAnswered = stream.writableFinished && !stream.aborted;
      if (!isAnswered) abandoned.abort(new SimhostError("abandoned", "The caller went away."));
    });
    try {
      if (!this.#isResumed && path !== `${LINK_PATHS.call}resume`)
        throw new SimhostError("service_restarting", "The host has not heard what it has missed.", "Try again.");
      if (path.startsWith(LINK_PATHS.stock)) await this.#relay(stream, headers, abandoned.signal);
      else if (path === LINK_PATHS.stream) await this.#passStream(stream, headers);
      else await this.#call(stream, path.slice(LINK_PATHS.call.length), abandoned.signal);
    } catch (error) {
      if (stream.destroyed || stream.closed) return;
      if (!(error instanceof SimhostError)) this.#uses.onError(error, "answering the gateway");
      const failure = error instanceof NoAnswerError ? "unanswered" : "refused";
      if (stream.headersSent) return void stream.destroy(new Error("The answer was cut short."));
      stream.respond({ ":status": 500, [LINK_HEADERS.failure]: failure });
      // Once the answer is out, the gateway need not send the rest of its request.
      stream.resume().end(JSON.stringify(toProblem(error)), () => stream.close());
    }
  }

  async #call(stream: ServerHttp2Stream, name: string, signal: AbortSignal): Promise<void> {
    const { host, onMet } = this.#uses;
    if (!Object.hasOwn(linkProtocol.methods, name))
      throw new SimhostError("unsupported", `This host's release has no method ${name}.`, "Update the host.");
    const method = name as MethodName<LinkProtocol>;
    const text = await readRequest(stream, MAX_REQUEST_BYTES);
    const input: unknown = parseInput<unknown>(linkProtocol.methods[method].input, tryParseJson(text), "request");
    const handler = (method === "meet" ? onMet : host.handlers[method]) as (...args: unknown[]) => unknown;
    const output = (await handler(input, signal)) ?? {};
    if (method === "resume") this.#isResumed = true;
    stream.respond();
    stream.end(JSON.stringify(output));
  }

  async #relay(stream: ServerHttp2Stream, headers: IncomingHttpHeaders, signal: AbortSignal): Promise<void> {
    const { ":method": method = "", ":path": path = "", "content-type": type } = headers;
    const request = {
      principal: parseInput(assertedPrincipalSchema, fromHeader(headers[LINK_HEADERS.principal]), "principal"),
      method,
      path: path.slice(LINK_PATHS.stock.length - 1),
      range: headers["content-range"],
      from: startOfRange(headers.range),
      body: type === "application/json" ? await readRequest(stream, MAX_REQUEST_BYTES) : type && uploadIn(stream),
    };
    const { statusCode, headers: given, body } = await this.#uses.host.relay(request, signal);
    const head: OutgoingHttpHeaders = { ":status": statusCode };
    for (const name of REPLY_HEADERS) head[name] = given[name];
    if (!this.#respond(stream, head, body)) return;
    if (Array.isArray(body)) stream.resume().end(Buffer.concat(body));
    else pipeline(body, stream, () => stream.readableEnded || stream.resume());
  }

  async #passStream(stream: ServerHttp2Stream, headers: IncomingHttpHeaders): Promise<void> {
    const input = parseInput(
      daemonProtocol.methods.openStream.input,
      fromHeader(headers[LINK_HEADERS.stream]),
      "stream",
    );
    const key = String(headers[LINK_HEADERS.webSocketKey]);
    const device = await this.#uses.host.openStream(input, key);
    if (this.#respond(stream, {}, device)) splice(stream, device);
  }

  /** False if the caller has gone, and then `source` is closed. */
  #respond(stream: ServerHttp2Stream, head: OutgoingHttpHeaders, source: Body): boolean {
    if (!stream.destroyed && !stream.closed) stream.respond(head);
    else if (!Array.isArray(source)) source.on("error", () => undefined).destroy();
    return stream.headersSent;
  }
}
