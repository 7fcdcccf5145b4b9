import type { IncomingMessage, OutgoingHttpHeaders } from "node:http";
import { stringify } from "node:querystring";
import type * as z from "zod";
import {
  type AcquireRequest,
  type CatalogReply,
  catalogReplySchema,
  type GroupOutcome,
  type GroupRequest,
  groupOutcomeSchema,
  type Lease,
  type LeaseQuery,
  leaseListSchema,
  leaseSchema,
  leaseWithTokenSchema,
  type Outcome,
  outcomeSchema,
  type Plan,
  type Principal,
  planSchema,
  principalSchema,
  rejectedSchema,
  signInCodeSchema,
} from "../contract/api.ts";
import { hasReason, messageOf, SimhostError } from "../contract/errors.ts";
import { type Failure, type KeptEvidence, keptEvidenceSchema } from "../contract/evidence.ts";
import {
  type Artifact,
  type ArtifactList,
  type ArtifactQuery,
  artifactFilter,
  artifactListSchema,
  artifactSchema,
} from "../contract/history.ts";
import { tryParseJson } from "../contract/parse.ts";
import { nothing } from "../contract/protocol.ts";
import type { ShapeRequest } from "../contract/shape.ts";
import { type HostEvent, hostEventSchema, type Status, statusSchema } from "../contract/status.ts";
import { type UsageQuery, type UsageReport, usageReportSchema } from "../contract/usage.ts";
import { sleep, systemClock, withDeadline } from "../system/async/clock.ts";
import { errorCode } from "../system/fs/files.ts";
import { readBody } from "../system/net/http.ts";
import { readLines } from "../system/net/lines.ts";
import { type HttpProxy, sendThrough } from "../system/net/proxy.ts";
import { resuming } from "../system/net/resuming.ts";
import { type HostApi, patiently, refusalFrom } from "./host-api.ts";

const CALL_TIMEOUT_MS = 25_000;
/** A download that brings nothing for this long is cut, and asked for again from where it stands. */
const STALL_MS = 15_000;
const MAX_BROKEN_CONNECTIONS = 2;
/** A call that is over its user's share of the host has not begun, and is made again. */
const [MAX_TURNS, NEXT_TURN_MS] = [10, 1000];
const MAX_REPLY_BYTES = 16 * 2 ** 20;

/** Without `ca`, the system's certificate authorities are trusted. */
export type HostAddress = { url: string; ca?: string; proxy?: HttpProxy };
export type RemoteConnection = HostAddress & { token: string };

function isBrokenConnection(error: unknown): boolean {
  return ["ECONNRESET", "EPIPE"].includes(errorCode(error) ?? "") || hasReason(error, "connection_lost");
}

function queryText(query: object): string {
  return stringify(
    Object.fromEntries(Object.entries(query).filter(([, value]) => value !== undefined && value !== "")),
  );
}

/** These statuses are how a reverse proxy says that its own connection to the host failed, perhaps in mid-request. */
function gatewayProblem(url: string, status: unknown): SimhostError | undefined {
  if (status !== 502 && status !== 504) return undefined;
  const message = `The reverse proxy at ${url} got no answer from the simhost host (HTTP ${status}).`;
  return new SimhostError("connection_lost", message, "Ask the host's owner to check that the host is running.");
}

/** A proxy that inspects TLS shows a certificate of its own in place of the host's. */
export function inspectionHint({ url, proxy }: HostAddress): string {
  if (!proxy) return "";
  return ` If the ${proxy.name} inspects TLS, have it exempt ${new URL(url).hostname}, or add that name to NO_PROXY.`;
}

export function connectionProblem(address: HostAddress, error: unknown): SimhostError {
  const { url } = address;
  if (error instanceof SimhostError) return error;
  const [code, cause] = [errorCode(error) ?? "", messageOf(error) || errorCode(error)];
  if (/CERT|SIGNATURE|SSL|TLS|EPROTO/.test(code)) {
    const hint = `Run \`simhost login\` with a new invitation, or set SIMHOST_CA to the host's CA file.${inspectionHint(address)}`;
    return new SimhostError("untrusted_host", `The certificate of ${url} cannot be trusted: ${cause}.`, hint);
  }
  if (isBrokenConnection(error)) {
    return new SimhostError("connection_lost", `The connection to ${url} broke.`, "Try again.");
  }
  const hint = "Check the address, and that the host is running: its owner starts it with `simhost start`.";
  return new SimhostError("host_unreachable", `No simhost host answers at ${url}: ${cause}.`, hint);
}

export class RemoteHost implements HostApi {
  readonly #connection: RemoteConnection;

  constructor(connection: RemoteConnection) {
    this.#connection = connection;
  }

  me(): Promise<Principal> {
    return this.call("GET", "me", principalSchema);
  }

  async signInCode(): Promise<string> {
    return (await this.call("POST", "console/codes", signInCodeSchema, {})).code;
  }

  status(): Promise<Status> {
    return this.call("GET", "status", statusSchema);
  }

  usage(query: UsageQuery): Promise<UsageReport> {
    return this.call("GET", `usage/report?${queryText(query)}`, usageReportSchema);
  }

  catalog(): Promise<CatalogReply> {
    return this.call("GET", "catalog", catalogReplySchema);
  }

  plan(shape: ShapeRequest): Promise<Plan> {
    return this.call("POST", "plan", planSchema, { shape });
  }

  acquire(body: AcquireRequest, signal?: AbortSignal): Promise<Outcome> {
    return this.call("POST", "leases", outcomeSchema, body, signal);
  }

  acquireGroup(body: GroupRequest, signal?: AbortSignal): Promise<GroupOutcome> {
    return this.call("POST", "lease-groups", groupOutcomeSchema, body, signal);
  }

  stepAside(ticket: string, signal: AbortSignal): Promise<unknown> {
    return this.call("DELETE", `turns/${encodeURIComponent(ticket)}`, nothing, undefined, signal);
  }

  lease(leaseId: string): Promise<Lease> {
    return this.call("GET", `leases/${encodeURIComponent(leaseId)}`, leaseSchema);
  }

  leases(query: LeaseQuery): Promise<{ leases: Lease[] }> {
    return this.call("GET", `leases?${queryText(query)}`, leaseListSchema);
  }

  renew(leaseId: string, ttlMs?: number): Promise<Lease> {
    return this.call("POST", `leases/${encodeURIComponent(leaseId)}/renew`, leaseSchema, { ttlMs });
  }

  /** Renews the lease, and gets a token that works for it alone. */
  renewForToken(leaseId: string): Promise<Lease & { leaseToken?: string }> {
    return this.call("POST", `leases/${encodeURIComponent(leaseId)}/renew?leaseToken=true`, leaseWithTokenSchema, {});
  }

  release(leaseId: string, exitCode?: number): Promise<Lease> {
    const query = exitCode === undefined ? "" : `?exitCode=${exitCode}`;
    return this.call("DELETE", `leases/${encodeURIComponent(leaseId)}${query}`, leaseSchema);
  }

  cancel(lane: string): Promise<Lease> {
    return this.#callUnrepeated("POST", "cancel", leaseSchema, { lane });
  }

  /** The artifacts that pass the query's filters, oldest first: one page with a `limit`, and otherwise all. */
  async artifacts(query: ArtifactQuery = {}): Promise<ArtifactList> {
    const page = await this.call("GET", `artifacts?${queryText(query)}`, artifactListSchema);
    // A host of an earlier release ignores the filters that it does not know.
    const artifacts = page.artifacts.filter(artifactFilter(query));
    if (query.limit || !page.next) return { ...page, artifacts };
    return { artifacts: [...(await this.artifacts({ ...query, before: page.next })).artifacts, ...artifacts] };
  }

  keepEvidence(leaseId: string, failure: Failure): Promise<KeptEvidence> {
    return this.call("POST", `leases/${encodeURIComponent(leaseId)}/evidence`, keptEvidenceSchema, failure);
  }

  pinArtifact(id: string, pinned: boolean): Promise<Artifact> {
    return this.call("PATCH", `artifacts/${encodeURIComponent(id)}`, artifactSchema, { pinned });
  }

  deleteArtifact(id: string): Promise<Artifact> {
    return this.#callUnrepeated("DELETE", `artifacts/${encodeURIComponent(id)}`, artifactSchema);
  }

  /** The artifact's bytes. A download that is cut or freezes goes on from where it stood, or fails within a minute or so. */
  async *download(id: string): AsyncGenerator<Buffer> {
    const openFrom = (offset: number): Promise<IncomingMessage> =>
      patiently(() => this.#openArtifact(id, offset), { forMs: STALL_MS, hostWasUp: offset > 0 });
    try {
      yield* resuming(await openFrom(0), openFrom);
    } catch (error) {
      throw connectionProblem(this.#connection, error);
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
        gatewayProblem(this.#connection.url, response.statusCode) ??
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
      if (!signal.aborted) throw connectionProblem(this.#connection, error);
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
  #callUnrepeated<T>(method: string, path: string, schema: z.ZodType<T>, body?: object): Promise<T> {
    return this.#bounded(undefined, (bounded) =>
      this.#callOnce(method, path, schema, body, bounded).catch((error: unknown) => {
        if (!isBrokenConnection(error)) throw error;
        const message = `The connection to ${this.#connection.url} broke, so the request may or may not have been carried out.`;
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
    turnsLeft: number = MAX_TURNS,
  ): Promise<T> {
    const response = await this.#send(method, `/v1/${path}`, signal, body);
    const value = tryParseJson(await readBody(response, MAX_REPLY_BYTES));
    if (
      turnsLeft > 0 &&
      response.statusCode === 429 &&
      hasReason(this.#failure(response, value), "too_many_requests")
    ) {
      await sleep(systemClock, NEXT_TURN_MS, signal);
      return this.#callOnce(method, path, schema, body, signal, turnsLeft - 1);
    }
    const isOutcome = [200, 409, 503].includes(response.statusCode ?? 0);
    const reply = schema.safeParse(value);
    if (isOutcome && reply.success) return reply.data;
    throw this.#failure(response, value);
  }

  #bounded<T>(signal: AbortSignal | undefined, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    const { url } = this.#connection;
    return withDeadline(systemClock, { ms: CALL_TIMEOUT_MS, what: `The answer from ${url}`, signal }, (bounded) =>
      work(bounded).catch((error: unknown) => Promise.reject(connectionProblem(this.#connection, error))),
    );
  }

  #send(
    method: string,
    path: string,
    signal: AbortSignal,
    body?: object,
    extra: OutgoingHttpHeaders = {},
  ): Promise<IncomingMessage> {
    const { url, token, ca, proxy } = this.#connection;
    const headers = { ...extra, authorization: `Bearer ${token}`, ...(body && { "content-type": "application/json" }) };
    return sendThrough(proxy, new URL(url + path), { method, headers, ca, signal, body: body && JSON.stringify(body) });
  }

  #failure({ statusCode }: IncomingMessage, value: unknown): SimhostError {
    const rejected = rejectedSchema.safeParse(value);
    if (rejected.success) return refusalFrom(rejected.data);
    const message = `${this.#connection.url} answered HTTP ${statusCode}, but the answer is not from a simhost host.`;
    return (
      gatewayProblem(this.#connection.url, statusCode) ??
      new SimhostError("host_unreachable", message, "Check the address.")
    );
  }
}
