/** The WebSocket between a host and its gateway, as the byte stream on which HTTP/2 runs. */

import type { Http2Session, SessionOptions } from "node:http2";
import { Duplex } from "node:stream";
import type { WebSocket } from "ws";
import { LINK_PING_MS } from "../../contract/link-wire.ts";

const PIECE_BYTES = 2 ** 18;
/** What one request may have under way. A user who stops reading holds up only their own. */
const STREAM_WINDOW_BYTES = 2 ** 20;
/** Counted in timer ticks, so that a process which was itself delayed does not blame its peer. */
const SILENT_TICKS = 3;

export const LINK_SOCKET_OPTIONS = { maxPayload: PIECE_BYTES, perMessageDeflate: false } as const;

export const LINK_SESSION_OPTIONS: SessionOptions = {
  settings: { initialWindowSize: STREAM_WINDOW_BYTES, maxFrameSize: 2 ** 17, enablePush: false },
  // In megabytes. It counts what is queued to be sent: a piece for each stalled stream, and each call's whole answer.
  maxSessionMemory: 1024,
};

export class LinkSocket extends Duplex {
  readonly #socket: WebSocket;
  #silentTicks = 0;

  /** `onHeard` is called for anything that comes from the peer. */
  constructor(socket: WebSocket, onHeard?: () => void) {
    super();
    this.#socket = socket;
    const hear = (): void => {
      this.#silentTicks = 0;
      onHeard?.();
    };
    const watch = setInterval(() => ++this.#silentTicks > SILENT_TICKS && socket.terminate(), LINK_PING_MS).unref();
    socket.on("ping", hear).on("pong", hear);
    socket.on("message", (piece: Buffer) => {
      hear();
      if (!this.push(piece)) socket.pause();
    });
    socket.on("error", () => socket.terminate()).once("close", () => clearInterval(watch));
  }

  /** Ties the session's life to the WebSocket's. */
  carry(session: Http2Session): void {
    session.on("error", () => this.#socket.terminate());
    // By default all of a session's streams together may have only 64 KiB under way.
    session.once("connect", () => session.destroyed || session.setLocalWindowSize(8 * STREAM_WINDOW_BYTES));
    this.#socket.once("close", () => {
      // Without an error, a body that was cut short would end as a whole one does.
      session.destroy(new Error("The link closed."));
      this.destroy();
    });
  }

  override _read(): void {
    this.#socket.resume();
  }

  /** The frames of one flush go as one message, and so as one TLS record. */
  override _writev(chunks: { chunk: Buffer }[], done: () => void): void {
    const bytes = Buffer.concat(chunks.map(({ chunk }) => chunk));
    let from = 0;
    for (; bytes.length - from > PIECE_BYTES; from += PIECE_BYTES)
      this.#socket.send(bytes.subarray(from, from + PIECE_BYTES));
    // A failure closes the WebSocket, which ends the session.
    this.#socket.send(bytes.subarray(from), () => done());
  }
}
