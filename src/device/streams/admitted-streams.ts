import { randomBytes } from "node:crypto";
import type { IncomingMessage } from "node:http";
import type { Duplex } from "node:stream";
import { type WebSocket, WebSocketServer } from "ws";
import { type Problem, SimhostError } from "../../contract/errors.ts";
import { LIVE_LIMITS } from "../../contract/live.ts";
import type { Input, Output } from "../../contract/protocol.ts";
import {
  type DeviceProtocol,
  LONGEST_BREAK_MS,
  STREAM_LIMITS,
  type StreamKind,
  type ViewerIdentity,
} from "../../contract/streams.ts";
import { MAX_PIECE_BYTES } from "../../system/net/resumable.ts";
import { Part } from "../../system/part.ts";
import { RelaySession } from "./relay-session.ts";
import type { Services } from "./services.ts";

/** A break may take ten seconds to notice, and the relay some more to come back. */
const AWAY_MS = 2 * LONGEST_BREAK_MS;
const LAPSED: Problem = { reason: "stream_lapsed", message: "The host's daemon stopped vouching for the stream." };
const ABANDONED: Problem = { reason: "stream_lapsed", message: "The stream was not resumed in time." };

/** A debugging client on a stream of its own. Once `closed` aborts, nothing more of it may reach the device. */
export type CdpClient = { socket: WebSocket; closed: AbortSignal; noteUse: () => void };

/** One live view. `wire` is the connection under its socket. */
export type LiveClient = {
  streamId: string;
  identity: ViewerIdentity;
  socket: WebSocket;
  wire: Duplex;
  noteInput: () => void;
};

type Uses = {
  services: Services;
  serveCdp?: (client: CdpClient) => void;
  /** Returns the function that ends the view. */
  serveLive: (client: LiveClient) => (why: Problem) => void;
};

type Stream = {
  id: string;
  kind: StreamKind;
  viewer?: ViewerIdentity;
  ticket?: string;
  deadline?: NodeJS.Timeout;
  graceMs: number;
  /** Runs while the stream has no socket. */
  away?: NodeJS.Timeout;
  relay?: RelaySession;
  end?: (why: Problem) => void;
};

/** The streams that the daemon has admitted. Each lasts only for as long as the daemon keeps saying so. */
export class AdmittedStreams extends Part<Uses> {
  readonly #streams = new Map<string, Stream>();
  readonly #connections = new Set<AbortController>();
  readonly #servers: Record<StreamKind, WebSocketServer> = {
    relay: new WebSocketServer({ noServer: true, clientTracking: false, maxPayload: MAX_PIECE_BYTES }),
    cdp: new WebSocketServer({ noServer: true, clientTracking: false, maxPayload: STREAM_LIMITS.messageBytes }),
    live: new WebSocketServer({
      noServer: true,
      clientTracking: false,
      autoPong: false,
      maxPayload: LIVE_LIMITS.messageBytes,
    }),
  };
  #wasUsed = false;
  #wasTouched = false;

  get count(): number {
    return this.#streams.size;
  }

  admit({
    streamId: id,
    kind,
    isResume,
    forMs,
    viewer,
    graceMs = 0,
  }: Input<DeviceProtocol, "admit">): Output<DeviceProtocol, "admit"> {
    const known = this.#streams.get(id);
    if (isResume && !known) throw SimhostError.from(ABANDONED);
    if (kind === "cdp" && !this.uses.serveCdp)
      throw new SimhostError("unsupported", "Only a web device speaks CDP.", "Lease one with --platform web.");
    const stream = known ?? { id, kind, viewer, graceMs };
    this.#streams.set(id, stream);
    if (!known) this.#awaitSocket(stream);
    this.#extend(stream, forMs);
    stream.ticket = randomBytes(24).toString("hex");
    return { ticket: stream.ticket };
  }

  review({ extend, forMs, drop }: Input<DeviceProtocol, "review">): Output<DeviceProtocol, "review"> {
    for (const stream of this.#streams.values()) {
      const dropped = drop.find(({ streamId }) => streamId === stream.id);
      if (dropped) this.#end(stream, dropped.why);
      else if (extend.includes(stream.id)) this.#extend(stream, forMs);
    }
    const [wasUsed, wasTouched] = [this.#wasUsed, this.#wasTouched];
    [this.#wasUsed, this.#wasTouched] = [false, false];
    return { streamIds: [...this.#streams.keys()], wasUsed, wasTouched };
  }

  /** Takes a connection from the front end, whose path is its ticket. */
  upgrade(request: IncomingMessage, socket: Duplex, head: Buffer): void {
    const stream = this.#streams.values().find(({ ticket }) => ticket && request.url === `/${ticket}`);
    if (!stream) return void socket.destroy();
    stream.ticket = undefined;
    this.#servers[stream.kind].handleUpgrade(request, socket, head, (webSocket) => {
      clearTimeout(stream.away);
      if (stream.kind === "relay") this.#relayOf(stream).bytes.attach(webSocket);
      else if (stream.kind === "cdp") this.#serveCdp(stream, webSocket);
      else this.#serveLive(stream, webSocket, socket);
    });
  }

  #relayOf(stream: Stream): RelaySession {
    if (stream.relay) return stream.relay;
    const relay = new RelaySession({
      services: this.uses.services,
      connections: this.#connections,
      noteUse: this.#noteUse,
    });
    relay.bytes.on("detached", () => this.#awaitSocket(stream)).once("close", () => this.#forget(stream));
    Object.assign(stream, { relay, end: (why: Problem): void => relay.end(why) });
    return relay;
  }

  #serveCdp(stream: Stream, socket: WebSocket): void {
    const closed = new AbortController();
    stream.end = ({ reason }): void => {
      closed.abort();
      socket.close(1008, reason);
    };
    socket.on("error", () => socket.terminate());
    socket.once("close", () => {
      closed.abort();
      this.#forget(stream);
    });
    this.uses.serveCdp?.({ socket, closed: closed.signal, noteUse: this.#noteUse });
  }

  #serveLive(stream: Stream, socket: WebSocket, wire: Duplex): void {
    socket.on("error", () => socket.terminate()).once("close", () => this.#forget(stream));
    if (!stream.viewer) return void socket.terminate();
    const noteInput = (): void => {
      this.#wasTouched = true;
    };
    stream.end = this.uses.serveLive({ streamId: stream.id, identity: stream.viewer, socket, wire, noteInput });
  }

  readonly #noteUse = (): void => {
    this.#wasUsed = true;
  };

  #extend(stream: Stream, forMs: number): void {
    clearTimeout(stream.deadline);
    stream.deadline = setTimeout(() => this.#end(stream, LAPSED), forMs);
  }

  #awaitSocket(stream: Stream): void {
    clearTimeout(stream.away);
    stream.away = setTimeout(() => this.#end(stream, ABANDONED), AWAY_MS + stream.graceMs);
  }

  #end(stream: Stream, why: Problem): void {
    this.#forget(stream);
    stream.end?.(why);
  }

  #forget(stream: Stream): void {
    for (const timer of [stream.deadline, stream.away]) clearTimeout(timer);
    if (this.#streams.get(stream.id) === stream) this.#streams.delete(stream.id);
  }
}
