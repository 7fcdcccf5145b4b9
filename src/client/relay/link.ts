import { once } from "node:events";
import { type ClientHttp2Session, type ClientHttp2Stream, connect, type OutgoingHttpHeaders } from "node:http2";
import { type Agent, globalAgent } from "node:https";
import { setImmediate } from "node:timers/promises";
import type { WebSocket } from "ws";
import { hasReason, SimhostError } from "../../contract/errors.ts";
import { problemSchema, tryParseJson } from "../../contract/parse.ts";
import { LONGEST_BREAK_MS } from "../../contract/streams.ts";
import { randomId } from "../../system/ids.ts";
import { readBody } from "../../system/net/http.ts";
import { openSocket } from "../../system/net/open-socket.ts";
import { MAX_PIECE_BYTES, ResumableStream } from "../../system/net/resumable.ts";
import { TUNNEL_OPTIONS, widenWindow } from "../../system/net/tunnel.ts";
import { connectionProblem, type RemoteConnection } from "../host-address.ts";
import { patiently, refusalFrom, TRANSIENT } from "../host-api.ts";

/** A try may have begun in a network that drops packets, so it must not take all of the time. */
const HANDSHAKE_MS = 5000;
/** The first stream to a phone starts the device's process. */
const FIRST_HANDSHAKE_MS = 25_000;
const RESUME_WITHIN_MS = LONGEST_BREAK_MS + 2 * HANDSHAKE_MS;

async function refusalIn(body: AsyncIterable<Buffer>, status: unknown): Promise<SimhostError> {
  const { data: problem } = problemSchema.safeParse(tryParseJson(await readBody(body, 2 ** 16)));
  if (problem) return refusalFrom(problem);
  const hint = "If there is a proxy in front of the host, it must pass WebSockets on.";
  return new SimhostError("host_unreachable", `The stream was answered with HTTP ${status}, and not by simhost.`, hint);
}

/** Resolves with the socket paused. */
async function dial(host: RemoteConnection, path: string, handshakeTimeout: number, agent?: Agent): Promise<WebSocket> {
  const { url, token, ca, proxy } = host;
  const options = {
    ca,
    agent: proxy?.agent ?? agent,
    handshakeTimeout,
    headers: { authorization: `Bearer ${token}` },
    maxPayload: MAX_PIECE_BYTES,
    perMessageDeflate: false,
  };
  try {
    return (await openSocket(url + path, options, (answer) => refusalIn(answer, answer.statusCode))).socket;
  } catch (error) {
    throw connectionProblem(host, error);
  }
}

/** One stream to a device's process, which resumes by itself after a break, and the connections inside it. */
export class Link {
  /** Aborts, with a `SimhostError` that says why, when the stream is over for good. */
  readonly ended: AbortSignal;
  readonly #bytes = new ResumableStream();
  readonly #session: ClientHttp2Session;

  static async open(host: RemoteConnection, leaseId: string): Promise<Link> {
    const path = `/v1/leases/${encodeURIComponent(leaseId)}/stream?stream=${randomId("stream")}`;
    const patience = { forMs: RESUME_WITHIN_MS, hostWasUp: true };
    // This takes over the connection of the acquire. After a break, any connection that was kept may be dead too.
    const dialling = patiently(() => dial(host, path, FIRST_HANDSHAKE_MS, globalAgent), patience);
    const resume = (signal: AbortSignal): Promise<WebSocket> =>
      patiently(() => dial(host, `${path}&resume=true`, HANDSHAKE_MS), { ...patience, signal });
    // Our end is set up while the host admits the stream.
    const making = setImmediate().then(() => new Link(resume));
    try {
      const [link, socket] = await Promise.all([making, dialling]);
      link.#attach(socket);
      return link;
    } catch (error) {
      (await making).close();
      throw error;
    }
  }

  private constructor(resume: (signal: AbortSignal) => Promise<WebSocket>) {
    const [bytes, ending] = [this.#bytes, new AbortController()];
    const broken = new SimhostError("stream_lapsed", "The stream to the device broke, and could not be resumed.");
    this.ended = ending.signal;
    bytes.on("error", (error) =>
      ending.abort(error instanceof SimhostError && !hasReason(error, ...TRANSIENT) ? error : broken),
    );
    bytes.once("close", () => ending.abort(broken));
    bytes.on("detached", () =>
      resume(ending.signal).then(
        (socket) => this.#attach(socket),
        (error: Error) => bytes.destroy(error),
      ),
    );

    this.#session = connect("http://device", { ...TUNNEL_OPTIONS, createConnection: () => bytes });
    this.#session.on("error", () => bytes.destroy()).once("close", () => bytes.destroy());
    this.#session.once("connect", () => this.#session.destroyed || widenWindow(this.#session));
    this.ended.addEventListener("abort", () => this.#session.destroy(this.ended.reason));
  }

  #attach(socket: WebSocket): void {
    if (this.#bytes.destroyed) return void socket.terminate();
    this.#bytes.attach(socket);
    socket.resume();
  }

  /** Opens a connection to one of the device's services. It throws the service's refusal. */
  async request(path: string, headers: OutgoingHttpHeaders = {}): Promise<ClientHttp2Stream> {
    this.ended.throwIfAborted();
    const stream = this.#session.request({ ...headers, ":method": "POST", ":path": path }).on("error", () => undefined);
    const closed = new AbortController();
    stream.once("close", () => closed.abort());
    const [{ ":status": status }] = await once(stream, "response", { signal: closed.signal }).catch(() =>
      Promise.reject(this.ended.reason ?? new SimhostError("connection_lost", "The device closed the connection.")),
    );
    if (status === 200) return stream;
    // Until our side has ended too, the device counts the connection, and keeps what it had asked for.
    throw await refusalIn(stream.end(), status);
  }

  close(): void {
    this.#bytes.endFor({ reason: "stream_closed", message: "The stream was closed." });
  }
}
