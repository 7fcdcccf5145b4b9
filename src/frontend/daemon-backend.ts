import { once } from "node:events";
import { connect } from "node:net";
import { type Duplex, Readable } from "node:stream";
import Pool from "undici/lib/dispatcher/pool.js";
import { type Patience, patienceOf } from "../agent-device/patience.ts";
import type { Backend, StockRequest } from "../api/http/backend.ts";
import { BOUNDED, type DaemonProtocol, daemonProtocol, RELAY_HEADERS } from "../contract/daemon-protocol.ts";
import { hasReason, SimhostError } from "../contract/errors.ts";
import type { Caller, CallOptions, Input, Output } from "../contract/protocol.ts";
import { connectDaemonPatiently } from "../daemon/client.ts";
import { concealed, concealing, concealPathsOf } from "../home/conceal.ts";
import type { Home } from "../home/paths.ts";
import { errorCode } from "../system/fs/files.ts";
import { socketAddress } from "../system/fs/short-path.ts";
import { randomId } from "../system/ids.ts";
import { discard, dispatch, type Reply, streamOf } from "../system/net/dispatch.ts";
import { resuming } from "../system/net/resuming.ts";
import { NoAnswerError, serviceUnreachable, UnreachableError } from "../system/rpc/client.ts";
import { throughRestart } from "../system/rpc/restarts.ts";

/** How much of its time limit a request may spend waiting. The rest is for the work, or for hearing the refusal. */
const SHARE_TO_WAIT = 5 / 6;
/** A daemon that is asked to stop waits for its connections to close. */
const IDLE_CONNECTION_MS = 500;

/** Gives the request a lane and, if it is tethered, a key. With those, repeating it after a restart takes no second device. */
async function acquire(
  daemon: Caller<DaemonProtocol>,
  { principal, request }: Input<DaemonProtocol, "acquire">,
  options?: CallOptions,
): Promise<Output<DaemonProtocol, "acquire">> {
  if (request.attemptKey !== undefined) return daemon.call("acquire", { principal, request }, options);
  // A ticket names its lane.
  if (request.lane === undefined && typeof request.turn === "string")
    return daemon.call("acquire", { principal, request: { ...request, attemptKey: randomId("key") } }, options);
  const [lane, attemptKey] = [request.lane ?? randomId("lane"), request.tethered ? randomId("key") : undefined];
  try {
    return await daemon.call("acquire", { principal, request: { ...request, lane, attemptKey } }, options);
  } catch (error) {
    if (request.lane !== undefined || !(error instanceof NoAnswerError || hasReason(error, "timeout"))) throw error;
    throw new SimhostError(
      "outcome_unknown",
      "The host's daemon did not answer the request, so its outcome is unknown: you may have a lease.",
      `Ask again with the lane ${lane}. A request with an attemptKey or a lane is always safe to repeat.`,
    );
  }
}

/** The API's backend on a single host: the daemon of this home. It hides that daemon's restarts and updates. */
export class DaemonBackend implements Backend {
  readonly call: Backend["call"];
  readonly acquire: Backend["acquire"];
  readonly #socketFile: string;
  readonly #credential: string;
  readonly #pool: Pool;

  constructor(home: Home) {
    const [daemon, conceal] = [connectDaemonPatiently(home, "client"), concealPathsOf(home)];
    this.call = concealing(daemon, conceal).call;
    this.acquire = (input, options): ReturnType<Backend["acquire"]> =>
      concealed(acquire(daemon, input, options), conceal);
    this.#socketFile = home.relaySocket;
    this.#credential = home.credential("daemon", "client");
    // A command may be silent for minutes. The daemon bounds each one.
    const limits = { headersTimeout: 0, bodyTimeout: 0, keepAliveMaxTimeout: IDLE_CONNECTION_MS };
    this.#pool = new Pool("http://daemon", { socketPath: socketAddress(this.#socketFile), ...limits });
  }

  async openStream(input: Input<DaemonProtocol, "openStream">, webSocketKey: string): Promise<Duplex> {
    const { socketFile, ticket } = await this.call("openStream", input, BOUNDED);
    const socket = connect(socketAddress(socketFile));
    await once(socket, "connect").catch(() => Promise.reject(serviceUnreachable("device")));
    const headers = ["host: device", "connection: upgrade", "upgrade: websocket", "sec-websocket-version: 13"];
    socket.write([`GET /${ticket} HTTP/1.1`, ...headers, `sec-websocket-key: ${webSocketKey}`, "", ""].join("\r\n"));
    return socket;
  }

  async relay(request: StockRequest, signal: AbortSignal): Promise<Reply> {
    const reply = await this.#untilTaken(request, signal);
    if (request.method !== "GET" || reply.statusCode >= 300) return reply;
    const openFrom = async (offset: number): Promise<Readable> => {
      const rest = await this.#untilTaken({ ...request, from: (request.from ?? 0) + offset }, signal);
      if (rest.statusCode === 206) return streamOf(rest.body);
      discard(rest.body);
      throw new NoAnswerError("daemon");
    };
    return { ...reply, body: Readable.from(resuming(streamOf(reply.body), openFrom), { objectMode: false }) };
  }

  /** The stock client never tries again, so its request waits here while the daemon is away or closed for an update. */
  #untilTaken(request: StockRequest, signal: AbortSignal): Promise<Reply> {
    let known: Patience | undefined;
    const patience = (): Patience => (known ??= patienceOf(request));
    return throughRestart(() => this.#send(request, signal), {
      hasTime: (waitedMs) => waitedMs < patience().limitMs * SHARE_TO_WAIT,
      isSafeToRepeat: () => patience().isSafeToRepeat,
      signal,
    });
  }

  async #send({ principal, method, path, range, from, body }: StockRequest, signal: AbortSignal): Promise<Reply> {
    const headers = {
      [RELAY_HEADERS.credential]: this.#credential,
      [RELAY_HEADERS.version]: String(daemonProtocol.versions.max),
      [RELAY_HEADERS.principal]: Buffer.from(JSON.stringify(principal)).toString("base64url"),
      "content-range": range,
      range: from === undefined ? undefined : `bytes=${from}-`,
    };
    // undici takes any async iterable as a body, though its types say only `Readable`.
    const request = { method, path, headers, body: body as string | Readable };
    const reply = await dispatch(this.#pool, request, signal).catch((error: unknown) => {
      if (!["ECONNREFUSED", "ENOENT"].includes(errorCode(error) ?? "")) throw new NoAnswerError("daemon");
      // A long path is reached through a link in /tmp, which this makes again if the system has cleaned it away.
      socketAddress(this.#socketFile);
      throw serviceUnreachable("daemon");
    });
    if (!reply.headers[RELAY_HEADERS.closedForUpdate]) return reply;
    discard(reply.body);
    await this.call("awaitOpen", {}, { signal }).catch(() => undefined);
    throw new UnreachableError(
      "service_restarting",
      "The host is being updated.",
      "Nothing was done. Try again shortly.",
    );
  }
}
