import type { IncomingHttpHeaders, IncomingHttpStatusHeader, OutgoingHttpHeaders } from "node:http2";
import { type ClientHttp2Session, connect, constants } from "node:http2";
import { type Duplex, pipeline } from "node:stream";
import type { WebSocket } from "ws";
import type { StockReply, StockRequest } from "../../api/http/backend.ts";
import { BOUNDED, type DaemonProtocol } from "../../contract/daemon-protocol.ts";
import { hasReason, type Problem, SimhostError } from "../../contract/errors.ts";
import { hostUnreachable } from "../../contract/fleet.ts";
import { type LinkProtocol, linkProtocol } from "../../contract/link-protocol.ts";
import { LINK_HEADERS, LINK_PATHS, toHeader } from "../../contract/link-wire.ts";
import { tryParseJson } from "../../contract/parse.ts";
import type { CallOptions, Input, MethodName, Output } from "../../contract/protocol.ts";
import { problemSchema } from "../../contract/shape.ts";
import { systemClock, withDeadline } from "../../system/async/clock.ts";
import { readBody } from "../../system/net/http.ts";
import { LINK_SESSION_OPTIONS, LinkSocket } from "../../system/net/link-socket.ts";
import { DEFAULT_TIMEOUT_MS, NoAnswerError, UnreachableError } from "../../system/rpc/client.ts";
import type { HostLink } from "./host-link.ts";
import { ReplyStream } from "./reply-stream.ts";

const MAX_PROBLEM_BYTES = 2 ** 16;
const MAX_ANSWER_BYTES = 2 ** 22;
const MAX_LARGE_ANSWER_BYTES = 2 ** 24;
const WITH_LARGE_ANSWERS = ["screen", "artifacts"];
/** The longest for which the users of a link that was replaced may go on with it. */
const FINISH_WITHIN_MS = 30 * 60_000;
/** A phone's first stream starts its device's process. */
const OPEN_STREAM_MS = BOUNDED.timeoutMs + 1000;

type Reply = { stream: ReplyStream; headers: IncomingHttpHeaders & IncomingHttpStatusHeader };

const NO_BODY = "";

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
    const text = await this.#within(timeoutMs, signal, async (bounded) => {
      const head = { ":method": "POST", ":path": LINK_PATHS.call + method };
      return this.#read((await this.#request(head, bounded, JSON.stringify(input))).stream, maxBytes);
    });
    const answer = linkProtocol.methods[method].output.safeParse(tryParseJson(text));
    if (answer.success) return answer.data as Output<LinkProtocol, M>;
    throw this.#unanswered(`sent an answer to ${method} that this gateway cannot read`);
  }

  async relay({ principal, method, path, range, from, body }: StockRequest, signal: AbortSignal): Promise<StockReply> {
    const head = {
      ":method": method,
      ":path": LINK_PATHS.stock + path.slice(1),
      [LINK_HEADERS.principal]: toHeader(principal),
      // The host can send a text again while its daemon restarts. Other bodies pass through.
      "content-type": typeof body === "string" ? "application/json" : body && "application/octet-stream",
      "content-range": range,
      range: from === undefined ? undefined : `bytes=${from}-`,
    };
    const { stream, headers } = await this.#request(head, signal, body ?? NO_BODY);
    return { statusCode: headers[":status"] ?? 502, headers, body: stream };
  }

  openStream(input: Input<DaemonProtocol, "openStream">, webSocketKey: string): Promise<Duplex> {
    const head = {
      ":method": "POST",
      ":path": LINK_PATHS.stream,
      [LINK_HEADERS.stream]: toHeader(input),
      [LINK_HEADERS.webSocketKey]: webSocketKey,
    };
    return this.#within(OPEN_STREAM_MS, undefined, async (signal) => (await this.#request(head, signal)).stream);
  }

  #within<T>(ms: number, signal: AbortSignal | undefined, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    return withDeadline(systemClock, { ms, what: "The answer", signal }, work).catch((error: unknown) =>
      Promise.reject(hasReason(error, "timeout") ? this.#unanswered("did not answer in time") : error),
    );
  }

  /** Resolves at the head of a reply, and throws the host's refusal. Without a body, the request stays open. */
  async #request(head: OutgoingHttpHeaders, signal: AbortSignal, body?: StockRequest["body"]): Promise<Reply> {
    signal.throwIfAborted();
    if (this.closed.aborted || this.#session.closed || this.#session.destroyed) throw this.#unreachable();
    const stream = this.#session.request(head, { endStream: body === NO_BODY });
    const abandon = (): void => void stream.destroy(new Error("The caller went away."));
    signal.addEventListener("abort", abandon);
    if (typeof body === "object") pipeline(body, stream, () => undefined);
    else if (body) stream.end(body);
    const reply = await new Promise<Reply>((resolve, reject) => {
      stream.on("error", () => undefined);
      stream.on("response", (headers) =>
        resolve({ headers, stream: new ReplyStream(stream, { writable: body === undefined }) }),
      );
      stream.on("close", () => {
        signal.removeEventListener("abort", abandon);
        if (signal.aborted) reject(signal.reason);
        else if (stream.rstCode === constants.NGHTTP2_REFUSED_STREAM) reject(this.#unreachable());
        else reject(this.#unanswered("was cut off"));
      });
    });
    const failure = reply.headers[LINK_HEADERS.failure];
    if (!failure) return reply;
    const { data: problem } = problemSchema.safeParse(tryParseJson(await this.#read(reply.stream, MAX_PROBLEM_BYTES)));
    if (!problem) throw this.#unanswered("sent a refusal that this gateway cannot read");
    throw failure === "refused" ? SimhostError.from(problem) : new NoAnswerError(problem);
  }

  #read(stream: ReplyStream, maxBytes: number): Promise<string> {
    return readBody(stream, maxBytes).catch((error: unknown) => {
      throw this.#unanswered(hasReason(error, "request_too_large") ? "sent too large an answer" : "was cut off");
    });
  }

  #unreachable(): UnreachableError {
    const { reason, message, hint } = hostUnreachable(this.#hostName);
    return new UnreachableError(reason, message, hint);
  }

  #unanswered(what: string): NoAnswerError {
    const problem: Problem = { ...hostUnreachable(this.#hostName), message: `The host ${this.#hostName} ${what}.` };
    return new NoAnswerError(problem);
  }
}
