import type { IncomingHttpHeaders, IncomingHttpStatusHeader, OutgoingHttpHeaders } from "node:http2";
import { type ClientHttp2Session, type ClientHttp2Stream, connect, constants } from "node:http2";
import { type Duplex, pipeline, type Readable } from "node:stream";
import type { WebSocket } from "ws";
import type { StockRequest } from "../../api/http/backend.ts";
import { BOUNDED, type DaemonProtocol, MAX_COMMAND_REPLY_BYTES } from "../../contract/daemon-protocol.ts";
import { hasReason, type Problem, SimhostError, toProblem } from "../../contract/errors.ts";
import { hostUnreachable } from "../../contract/fleet.ts";
import { type LinkProtocol, linkProtocol } from "../../contract/link-protocol.ts";
import { LINK_HEADERS, LINK_PATHS, toHeader } from "../../contract/link-wire.ts";
import { problemSchema, tryParseJson } from "../../contract/parse.ts";
import type { CallOptions, Input, MethodName, Output } from "../../contract/protocol.ts";
import { systemClock, withDeadline } from "../../system/async/clock.ts";
import type { Body, Reply } from "../../system/net/dispatch.ts";
import { LINK_SESSION_OPTIONS, LinkSocket } from "../../system/net/link-socket.ts";
import { DEFAULT_TIMEOUT_MS, NoAnswerError, UnreachableError } from "../../system/rpc/client.ts";
import type { HostLink, StockReply } from "./host-link.ts";
import { ReplyStream } from "./reply-stream.ts";

const MAX_PROBLEM_BYTES = 2 ** 16;
const MAX_ANSWER_BYTES = 2 ** 22;
const MAX_LARGE_ANSWER_BYTES = 2 ** 24;
const WITH_LARGE_ANSWERS = ["screen", "artifacts"];
/** The longest for which the users of a link that was replaced may go on with it. */
const FINISH_WITHIN_MS = 30 * 60_000;
/** A phone's first stream starts its device's process. */
const OPEN_STREAM_MS = BOUNDED.timeoutMs + 1000;

type ReplyHead = IncomingHttpHeaders & IncomingHttpStatusHeader;

const NO_BODY = "";

function headOf({ principal, method, path, range, from, body }: StockRequest): OutgoingHttpHeaders {
  return {
    ":method": method,
    ":path": LINK_PATHS.stock + path.slice(1),
    [LINK_HEADERS.principal]: toHeader(principal),
    // The host can send a text again while its daemon restarts. Other bodies pass through.
    "content-type": typeof body === "string" ? "application/json" : body && "application/octet-stream",
    "content-range": range,
    range: from === undefined ? undefined : `bytes=${from}-`,
  };
}

function asStream(stream: ClientHttp2Stream): Readable {
  return new ReplyStream(stream, { writable: false });
}

function jsonIn(pieces: Buffer[]): unknown {
  return tryParseJson(Buffer.concat(pieces).toString());
}

/** The gateway's end of a link: an HTTP/2 client, on a WebSocket that the host has dialled. */
export class SocketLink implements HostLink {
  readonly closed: AbortSignal;
  readonly #closing = new AbortController();
  readonly #socket: WebSocket;
  readonly #session: ClientHttp2Session;
  readonly #hostName: string;

  constructor(socket: WebSocket, hostName: string) {
    const bytes = new LinkSocket(socket);
    this.closed = this.#closing.signal;
    this.#socket = socket;
    this.#hostName = hostName;
    this.#session = connect("http://host", { ...LINK_SESSION_OPTIONS, createConnection: () => bytes });
    this.#session.once("goaway", () => this.retire());
    // Only this end knows when the last answer has been read, so it is this end that closes.
    bytes.once("finish", () => socket.close());
    socket.once("close", () => this.#closing.abort(this.#unreachable()));
    bytes.carry(this.#session);
  }

  /** Takes no new call, and closes once those that it has are answered. */
  retire(): void {
    if (this.closed.aborted) return;
    this.#closing.abort(this.#unreachable());
    this.#session.close();
    const timer = setTimeout(() => this.#socket.terminate(), FINISH_WITHIN_MS).unref();
    this.#socket.once("close", () => clearTimeout(timer));
  }

  /** Fails the calls that are under way. The host hears the code. */
  drop(code?: number): void {
    this.#closing.abort(this.#unreachable());
    this.#socket.close(code);
    this.#session.destroy(this.closed.reason);
  }

  async call<M extends MethodName<LinkProtocol>>(
    method: M,
    input: Input<LinkProtocol, M>,
    { timeoutMs = DEFAULT_TIMEOUT_MS, signal }: CallOptions = {},
  ): Promise<Output<LinkProtocol, M>> {
    const maxBytes = WITH_LARGE_ANSWERS.includes(method) ? MAX_LARGE_ANSWER_BYTES : MAX_ANSWER_BYTES;
    const head = { ":method": "POST", ":path": LINK_PATHS.call + method };
    const { body } = await this.#within(timeoutMs, signal, (bounded) =>
      this.#request(head, bounded, JSON.stringify(input), (stream) => this.#whole(stream, maxBytes)),
    );
    const answer = linkProtocol.methods[method].output.safeParse(jsonIn(body));
    if (answer.success) return answer.data as Output<LinkProtocol, M>;
    throw this.#unanswered(`sent an answer to ${method} that this gateway cannot read`);
  }

  relay(request: StockRequest, signal: AbortSignal): Promise<StockReply> {
    return this.#request(headOf(request), signal, request.body ?? NO_BODY, asStream);
  }

  relayCommand(request: StockRequest, signal: AbortSignal): Promise<Reply> {
    return this.#request<Body>(headOf(request), signal, request.body ?? NO_BODY, (stream, headers) =>
      headers["content-type"] === "application/x-ndjson"
        ? asStream(stream)
        : this.#whole(stream, MAX_COMMAND_REPLY_BYTES),
    );
  }

  openStream(input: Input<DaemonProtocol, "openStream">, webSocketKey: string): Promise<Duplex> {
    const head = {
      ":method": "POST",
      ":path": LINK_PATHS.stream,
      [LINK_HEADERS.stream]: toHeader(input),
      [LINK_HEADERS.webSocketKey]: webSocketKey,
    };
    const bothWays = (stream: ClientHttp2Stream): Duplex => new ReplyStream(stream, { writable: true });
    return this.#within(
      OPEN_STREAM_MS,
      undefined,
      async (signal) => (await this.#request(head, signal, undefined, bothWays)).body,
    );
  }

  #within<T>(ms: number, signal: AbortSignal | undefined, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    return withDeadline(systemClock, { ms, what: "The answer", signal }, work).catch((error: unknown) =>
      Promise.reject(hasReason(error, "timeout") ? this.#unanswered("did not answer in time") : error),
    );
  }

  /** Throws the host's refusal. `take` is given any other reply at its head. Without a body, the request stays open. */
  async #request<B>(
    head: OutgoingHttpHeaders,
    signal: AbortSignal,
    body: StockRequest["body"],
    take: (stream: ClientHttp2Stream, headers: IncomingHttpHeaders) => B | Promise<B>,
  ): Promise<Omit<Reply, "body"> & { body: B }> {
    signal.throwIfAborted();
    if (this.closed.aborted || this.#session.closed || this.#session.destroyed) throw this.#unreachable();
    const stream = this.#session.request(head, { endStream: body === NO_BODY });
    const abandon = (): void => void stream.destroy(new Error("The caller went away."));
    signal.addEventListener("abort", abandon);
    if (typeof body === "object") pipeline(body, stream, () => undefined);
    else if (body) stream.end(body);
    const [headers, taken] = await new Promise<[ReplyHead, B | Promise<B>]>((resolve, reject) => {
      let hasHead = false;
      stream.on("error", () => undefined);
      stream.on("response", (given) => {
        const failure = given[LINK_HEADERS.failure];
        hasHead = true;
        resolve([given, failure ? this.#refusalIn(stream, failure) : take(stream, given)]);
      });
      stream.on("close", () => {
        signal.removeEventListener("abort", abandon);
        if (hasHead) return;
        if (signal.aborted) reject(signal.reason);
        else if (stream.rstCode === constants.NGHTTP2_REFUSED_STREAM) reject(this.#unreachable());
        else reject(this.#unanswered("was cut off"));
      });
    });
    return { statusCode: headers[":status"] ?? 502, headers, body: await taken };
  }

  async #refusalIn(stream: ClientHttp2Stream, failure: unknown): Promise<never> {
    const { data: problem } = problemSchema.safeParse(jsonIn(await this.#whole(stream, MAX_PROBLEM_BYTES)));
    if (!problem) throw this.#unanswered("sent a refusal that this gateway cannot read");
    throw failure === "refused" ? SimhostError.from(problem) : new NoAnswerError(problem);
  }

  /** Node's stream ends cleanly even when it is cancelled halfway, and only its code says so. */
  #whole(stream: ClientHttp2Stream, maxBytes: number): Promise<Buffer[]> {
    return new Promise((resolve, reject) => {
      const pieces: Buffer[] = [];
      let [size, isWhole] = [0, false];
      stream.on("data", (piece: Buffer) => {
        size += piece.length;
        if (size <= maxBytes) return void pieces.push(piece);
        reject(this.#unanswered("sent too large an answer"));
        stream.destroy(new Error("The reader went away."));
      });
      stream.on("end", () => {
        isWhole = !stream.rstCode;
        if (isWhole) resolve(pieces);
      });
      stream.on("close", () => isWhole || reject(this.#unanswered("was cut off")));
    });
  }

  #unreachable(): UnreachableError {
    const { reason, message, hint } = hostUnreachable({ name: this.#hostName });
    return new UnreachableError(reason, message, hint);
  }

  #unanswered(what: string): NoAnswerError {
    const problem: Problem = { ...toProblem(this.#unreachable()), message: `The host ${this.#hostName} ${what}.` };
    return new NoAnswerError(problem);
  }
}
