import { INSTALLS, requireForwarded } from "../../agent-device/commands.ts";
import { urlSourceIn } from "../../agent-device/install-source.ts";
import { parseCommand } from "../../agent-device/parse-command.ts";
import { requirePublicMethod } from "../../agent-device/public-wire.ts";
import {
  allocationOf,
  appNotUploaded,
  laneOfCommand,
  namedLeaseId,
  shapeToOpen,
  withStartOver,
} from "../../agent-device/sessions.ts";
import {
  envelopeSchema,
  type Fields,
  type LeaseCall,
  leaseCallSchema,
  refusalError,
  type StockCommand,
} from "../../agent-device/wire.ts";
import type { StockRequest } from "../../api/http/backend.ts";
import type { Principal } from "../../contract/api.ts";
import { hasReason, SimhostError } from "../../contract/errors.ts";
import { isRecord, parseInput, tryParseJson } from "../../contract/parse.ts";
import type { ShapeRequest } from "../../contract/shape.ts";
import { discard, type Reply } from "../../system/net/dispatch.ts";
import { Part } from "../../system/part.ts";
import { NoAnswerError } from "../../system/rpc/client.ts";
import type { Files } from "../files/files.ts";
import type { Fleet, HostView } from "../hosts/fleet.ts";
import { linkTo } from "../hosts/reaching.ts";
import { EndedLease } from "../placement/holdings.ts";
import type { Placement } from "../placement/placement.ts";
import { StockListings } from "./stock-listings.ts";
import { bodyOf, type Envelope, failure, isMisdirected, read, success } from "./stock-replies.ts";

const LISTING_MS = 20_000;

type Uses = Pick<Placement, "survey" | "acquisitions" | "holdings"> & {
  fleet: Fleet;
  files: Pick<Files, "bringTo" | "requireUpload">;
};

type Call = { principal: Principal; envelope: Envelope; signal: AbortSignal };

/** `request` is set for a command, and `changes` if the call may end a lease. */
type Sending = { request?: StockCommand; changes?: boolean };

function withParams(call: Call, params: Fields): Call {
  return { ...call, envelope: { ...call.envelope, params: { ...call.envelope.params, ...params } } };
}

function isGone(error: unknown): boolean {
  return error instanceof EndedLease || hasReason(error, "lease_not_found");
}

/**
 * The stock client's `/rpc`. Each call goes to the host of its lease or its lane, which answers it. No host makes a lease
 * for such a call: the gateway asks for that first, as for any other, and then sends the call after it.
 */
export class StockCalls extends Part<Uses> {
  readonly #listings = new StockListings({ fleet: this.uses.fleet, holdings: this.uses.holdings });

  async relay({ principal, body }: StockRequest, signal: AbortSignal): Promise<Reply> {
    const envelope = parseInput(
      envelopeSchema,
      typeof body === "string" ? tryParseJson(body) : undefined,
      "JSON-RPC request",
    );
    try {
      return await this.#dispatch({ principal, envelope, signal });
    } catch (error) {
      // Whoever called us says of such a command that its outcome is unknown.
      if (error instanceof NoAnswerError || !(error instanceof SimhostError)) throw error;
      return failure(envelope, error);
    }
  }

  async #dispatch(call: Call): Promise<Reply> {
    const { method, params } = call.envelope;
    const name = requirePublicMethod(method);
    if (name === "command") return this.#command(call, parseCommand(params));
    const leaseCall = parseInput(leaseCallSchema, params, "lease call");
    if (name === "lease.allocate") return this.#allocate(call, leaseCall);
    const leaseId = leaseCall.leaseId ?? "";
    if (name === "lease.release") return this.#toLease(call, leaseId, { changes: true, ifGone: { released: true } });
    // A longer idle limit has to be recorded first. Without the database the heartbeat goes on, with the limit as it is.
    const mayRaise = await this.uses.holdings.allowTtl(call.principal, leaseId, leaseCall.ttlMs).then(
      () => true,
      () => false,
    );
    return this.#toLease(mayRaise ? call : withParams(call, { ttlMs: undefined }), leaseId);
  }

  async #allocate(call: Call, params: LeaseCall): Promise<Reply> {
    const { holdings } = this.uses;
    const asked = allocationOf(params);
    if ("leaseId" in asked) return this.#toLease(call, asked.leaseId);
    // The idle limit goes with the request for the lease, which records it.
    const plain = withParams(call, { ttlMs: undefined });
    const send = (host: HostView): Promise<Reply> => this.#send(plain, host);
    const reused = await holdings.holdsLease(call.principal.userId, asked.lane);
    const reply = await this.#withDevice(call, { ...asked, ttlMs: params.ttlMs }, send);
    if (reply.headers["content-type"] !== "application/json") return reply;
    const { data, reply: whole } = await read(reply);
    return data ? success(call.envelope, { ...data, reused }) : whole;
  }

  async #command(call: Call, request: StockCommand): Promise<Reply> {
    const { holdings } = this.uses;
    const { principal, envelope } = call;
    const { command } = request;
    const isListing = command === "session_list" || command === "devices";
    if (isListing && principal.leaseId) return this.#toLease(call, principal.leaseId);
    if (command === "session_list") return success(envelope, { sessions: await this.#listings.sessions(principal) });
    if (command === "devices")
      return success(envelope, {
        devices: await this.#listings.devices(principal, request, (host) => this.#listOn(call, host)),
      });
    requireForwarded(command);

    const leaseId = namedLeaseId(request);
    const changes = command === "close";
    const closed = { session: request.session, endedLeases: [{ leaseId, outcome: "released" }] };
    if (leaseId !== undefined)
      return this.#toLease(call, leaseId, { request, changes, ifGone: changes ? closed : undefined });
    const lane = laneOfCommand(request);
    const send = (host: HostView): Promise<Reply> => this.#send(call, host, { request, changes });
    if (principal.leaseId) return send(await holdings.hostOf(principal, principal.leaseId));
    const reply = await this.#toLane(principal.userId, lane, send);
    if (reply) return reply;

    const untold = await holdings.takeUntoldEnd(principal.userId, lane);
    if (untold) throw SimhostError.from(untold);
    const shape = shapeToOpen(request, lane);
    if (INSTALLS.includes(command) && !urlSourceIn(request.meta)) {
      const { uploadedArtifactId } = request.meta;
      if (typeof uploadedArtifactId !== "string") throw appNotUploaded();
      await this.uses.files.requireUpload(principal, uploadedArtifactId, call.signal);
    }
    return this.#withDevice(call, { lane, shape }, send);
  }

  /** Undefined if the lane has no lease. One that its host has reported is found without the database. */
  async #toLane(userId: string, lane: string, send: (host: HostView) => Promise<Reply>): Promise<Reply | undefined> {
    const { survey, holdings } = this.uses;
    const answerOf = async (host: HostView): Promise<Reply | undefined> => {
      const reply = await send(host);
      return isMisdirected(reply) ? void discard(reply.body) : reply;
    };
    const reported = survey.hostOfLane(userId, lane);
    const reply = reported?.link && (await answerOf(reported));
    if (reply) return reply;
    const placed = await holdings.hostOfLane(userId, lane);
    return placed && answerOf(placed);
  }

  /** `ifGone` is the answer of a call that only wants to be rid of the lease. */
  async #toLease(
    call: Call,
    leaseId: string,
    { ifGone, ...sending }: Sending & { ifGone?: Fields } = {},
  ): Promise<Reply> {
    let host: HostView;
    try {
      host = await this.uses.holdings.hostOf(call.principal, leaseId);
    } catch (error) {
      if (ifGone && isGone(error)) return success(call.envelope, ifGone);
      throw withStartOver(error);
    }
    return this.#send(call, host, sending);
  }

  /** Gets the lane a lease, and then sends the call to its host, where the call waits for the boot. */
  async #withDevice(
    { principal, signal }: Call,
    { shape, ...terms }: { lane: string; shape: ShapeRequest; ttlMs?: number },
    send: (host: HostView) => Promise<Reply>,
  ): Promise<Reply> {
    const { acquisitions, holdings } = this.uses;
    const outcome = await acquisitions.acquire(
      principal,
      { terms: { ...terms, isStock: true }, shapes: [shape], isGroup: false },
      { signal },
    );
    if (!("leases" in outcome)) throw refusalError(outcome);
    const [{ id }] = outcome.leases;
    const reply = await send(await holdings.hostOf(principal, id));
    if (!isMisdirected(reply)) return reply;
    discard(reply.body);
    const { ended } = await holdings.lease(principal, id);
    throw SimhostError.from(ended ?? { reason: "lease_not_found", message: `Session ${terms.lane} has no device.` });
  }

  async #send(call: Call, host: HostView, { request, changes }: Sending = {}): Promise<Reply> {
    const { fleet, files } = this.uses;
    const { principal, signal } = call;
    const upload = request && INSTALLS.includes(request.command) ? request.meta.uploadedArtifactId : undefined;
    const uploadedArtifactId = typeof upload === "string" && (await files.bringTo(principal, upload, host, signal));
    const { envelope } = uploadedArtifactId
      ? withParams(call, { meta: { ...request?.meta, uploadedArtifactId } })
      : call;
    const reply = await linkTo(host).relayCommand(
      { principal, method: "POST", path: "/rpc", body: bodyOf(envelope) },
      signal,
    );
    if (changes) fleet.markChanged(host);
    return reply;
  }

  async #listOn(call: Call, host: HostView): Promise<Fields | undefined> {
    const { meta } = call.envelope.params;
    const signal = AbortSignal.any([call.signal, AbortSignal.timeout(LISTING_MS)]);
    const quiet = withParams(
      { ...call, signal },
      { meta: isRecord(meta) ? { ...meta, requestProgress: undefined } : meta },
    );
    return (await read(await this.#send(quiet, host))).data;
  }
}
