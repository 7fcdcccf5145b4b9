import type { IncomingMessage, OutgoingHttpHeaders } from "node:http";
import { createSecureContext, type SecureContext } from "node:tls";
import type * as z from "zod";
import { rejectedSchema } from "../contract/api.ts";
import { hasReason, SimhostError } from "../contract/errors.ts";
import { tryParseJson } from "../contract/parse.ts";
import { type HostEvent, hostEventSchema } from "../contract/status.ts";
import { sleep, systemClock, withDeadline } from "../system/async/clock.ts";
import { readBody } from "../system/net/http.ts";
import { readLines } from "../system/net/lines.ts";
import { sendThrough } from "../system/net/proxy.ts";
import { resuming } from "../system/net/resuming.ts";
import { connectionProblem, isBrokenConnection, type RemoteConnection, reverseProxyProblem } from "./host-address.ts";
import { patiently, refusalFrom } from "./host-api.ts";
import { noteCertificate } from "./shown-certificates.ts";

const CALL_TIMEOUT_MS = 25_000;
/** A download that brings nothing for this long is cut, and asked for again from where it stands. */
const STALL_MS = 15_000;
const MAX_BROKEN_CONNECTIONS = 2;
/** A call that is over its user's share of the host has not begun, and is made again. */
const [BUSY_TRIES, BUSY_PAUSE_MS] = [10, 1000];
const MAX_REPLY_BYTES = 16 * 2 ** 20;

let lastTrusted: { ca: string; secureContext: SecureContext } | undefined;

/** Node would make the context anew for each connection. It still needs `ca`, by which it tells kept connections apart. */
function trusting(ca: string | undefined): typeof lastTrusted {
  if (ca === undefined) return undefined;
  if (lastTrusted?.ca !== ca) lastTrusted = { ca, secureContext: createSecureContext({ ca }) };
  return lastTrusted;
}

/** Carries calls, downloads and events over HTTPS. `RemoteHost` names the routes. */
export class HttpsCaller {
  protected readonly connection: RemoteConnection;

  constructor(connection: RemoteConnection) {
    this.connection = connection;
  }

  /** The artifact's bytes. A download that is cut or freezes goes on from where it stood, or fails within a minute or so. */
  async *download(id: string): AsyncGenerator<Buffer> {
    const openFrom = (offset: number): Promise<IncomingMessage> =>
      patiently(() => this.#openArtifact(id, offset), { forMs: STALL_MS, hostWasUp: offset > 0 });
    try {
      yield* resuming(await openFrom(0), openFrom);
    } catch (error) {
      throw connectionProblem(this.connection, error);
    }
  }

  #openArtifact(id: string, offset: number): Promise<IncomingMessage> {
    return this.#bounded(undefined, async (signal) => {
      const headers = offset > 0 ? { range: `bytes=${offset}-` } : {};
      const response = await this.#send("GET", `/artifacts/${encodeURIComponent(id)}`, signal, undefined, headers);
      const stalled = new SimhostError(
        "timeout",
        `The download of ${id} stood still for ${STALL_MS / 1000} s.`,
        "Try again.",
      );
      if (response.statusCode === (offset > 0 ? 206 : 200))
        return response.setTimeout(STALL_MS, () => response.destroy(stalled));
      const reason =
        { 404: "not_found", 503: "service_restarting" }[response.destroy().statusCode ?? 0] ?? "download_failed";
      throw (
        reverseProxyProblem(this.connection.url, response.statusCode) ??
        new SimhostError(reason, `The host could not send ${id} (HTTP ${response.statusCode}).`)
      );
    });
  }

  async *events(after: number | undefined, signal: AbortSignal): AsyncGenerator<HostEvent> {
    try {
      const response = await this.#send("GET", `/v1/events${after === undefined ? "" : `?after=${after}`}`, signal);
      if (response.statusCode !== 200)
        throw this.#failure(response, tryParseJson(await readBody(response, MAX_REPLY_BYTES)));
      for await (const line of readLines(response, MAX_REPLY_BYTES)) {
        if (line.startsWith("data: ")) yield hostEventSchema.parse(JSON.parse(line.slice("data: ".length)));
      }
    } catch (error) {
      if (!signal.aborted) throw connectionProblem(this.connection, error);
    }
  }

  /** A broken connection, such as from a crash of the front end, is no failure if the call is safe to repeat. */
  protected call<T>(
    method: string,
    path: string,
    schema: z.ZodType<T>,
    body?: object,
    signal?: AbortSignal,
  ): Promise<T> {
    return this.#bounded(signal, async (bounded) => {
      for (let broken = 0; ; broken++) {
        try {
          return await this.#callOnce(method, path, schema, body, bounded);
        } catch (error) {
          if (!isBrokenConnection(error) || broken === MAX_BROKEN_CONNECTIONS) throw error;
        }
      }
    });
  }

  /** For a call whose repeat would answer differently, or act on something new. */
  protected callUnrepeated<T>(method: string, path: string, schema: z.ZodType<T>, body?: object): Promise<T> {
    return this.#bounded(undefined, (bounded) =>
      this.#callOnce(method, path, schema, body, bounded).catch((error: unknown) => {
        if (!isBrokenConnection(error)) throw error;
        const message = `The connection to ${this.connection.url} broke, so the request may or may not have been carried out.`;
        throw new SimhostError(
          "outcome_unknown",
          message,
          "Check with `simhost status` or `simhost artifacts` before you repeat it.",
        );
      }),
    );
  }

  async #callOnce<T>(
    method: string,
    path: string,
    schema: z.ZodType<T>,
    body: object | undefined,
    signal: AbortSignal,
    triesLeft: number = BUSY_TRIES,
  ): Promise<T> {
    const response = await this.#send(method, `/v1/${path}`, signal, body);
    noteCertificate(this.connection.url, response.socket);
    const value = tryParseJson(await readBody(response, MAX_REPLY_BYTES));
    if (
      triesLeft > 0 &&
      response.statusCode === 429 &&
      hasReason(this.#failure(response, value), "too_many_requests")
    ) {
      await sleep(systemClock, BUSY_PAUSE_MS, signal);
      return this.#callOnce(method, path, schema, body, signal, triesLeft - 1);
    }
    const isOutcome = [200, 409, 503].includes(response.statusCode ?? 0);
    const reply = schema.safeParse(value);
    if (isOutcome && reply.success) return reply.data;
    throw this.#failure(response, value);
  }

  #bounded<T>(signal: AbortSignal | undefined, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    const { url } = this.connection;
    return withDeadline(systemClock, { ms: CALL_TIMEOUT_MS, what: `The answer from ${url}`, signal }, (bounded) =>
      work(bounded).catch((error: unknown) => Promise.reject(connectionProblem(this.connection, error))),
    );
  }

  #send(
    method: string,
    path: string,
    signal: AbortSignal,
    body?: object,
    extra: OutgoingHttpHeaders = {},
  ): Promise<IncomingMessage> {
    const { url, token, ca, proxy } = this.connection;
    const headers = { ...extra, authorization: `Bearer ${token}`, ...(body && { "content-type": "application/json" }) };
    const outgoing = { method, headers, ...trusting(ca), signal, body: body && JSON.stringify(body) };
    return sendThrough(proxy, new URL(url + path), outgoing);
  }

  #failure({ statusCode }: IncomingMessage, value: unknown): SimhostError {
    const rejected = rejectedSchema.safeParse(value);
    if (rejected.success) return refusalFrom(rejected.data);
    const message = `${this.connection.url} answered HTTP ${statusCode}, but the answer is not from a simhost host.`;
    return (
      reverseProxyProblem(this.connection.url, statusCode) ??
      new SimhostError("host_unreachable", message, "Check the address.")
    );
  }
}
