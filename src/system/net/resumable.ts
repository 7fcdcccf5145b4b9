import { Duplex } from "node:stream";
import type { RawData, WebSocket } from "ws";
import * as z from "zod";
import { type Problem, SimhostError } from "../../contract/errors.ts";
import { problemSchema, tryParseJson } from "../../contract/parse.ts";
import { noteCarried } from "./spent-buffers.ts";

/** Neither end ever keeps more than about this much for the other. */
const WINDOW_BYTES = 4 * 2 ** 20;
const ACKNOWLEDGE_EVERY_BYTES = WINDOW_BYTES / 8;
/** Only a whole message is a sign of life, so one must get through between heartbeats even on a slow network. */
export const MAX_PIECE_BYTES = 2 ** 16;
const HEARTBEAT_MS = 2000;
/** Heartbeats are counted instead of time, so that a process which was itself frozen does not blame the network. */
const MISSED_HEARTBEATS = 4;

const controlSchema = z.object({ received: z.number().int().optional(), ended: problemSchema.optional() });

/** HTTP/2 writes a header and at most 16 KiB at a time. Joining them is a copy, which costs less than a message for each. */
function* piecesOf(chunks: Buffer[]): Generator<Buffer> {
  const bytes = Buffer.concat(chunks);
  for (let at = 0; at < bytes.length; at += MAX_PIECE_BYTES) yield bytes.subarray(at, at + MAX_PIECE_BYTES);
}

/**
 * A byte stream that goes on over one WebSocket after another, with no byte lost or repeated. Binary messages are its
 * bytes. Text messages count the bytes received so far, and the first on each socket says where to go on from.
 * It emits `detached` when it loses its socket, and fails with a `SimhostError` when either end calls `endFor`.
 */
export class ResumableStream extends Duplex {
  #socket: WebSocket | undefined;
  /** Set once the other end has said, on this socket, how much it has. */
  #isCaughtUp = false;
  #missed = 0;
  readonly #heartbeat = setInterval(() => this.#beat(), HEARTBEAT_MS).unref();

  readonly #unacknowledged: Buffer[] = [];
  #sent = 0;
  #acknowledged = 0;
  #whenRoom: (() => void) | undefined;

  #received = 0;
  #reported = 0;

  /** Takes the place of any earlier socket. */
  attach(socket: WebSocket): void {
    const earlier = this.#socket;
    [this.#socket, this.#isCaughtUp, this.#missed] = [socket, false, 0];
    earlier?.terminate();
    socket.on("error", () => socket.terminate());
    socket.on("message", (data, isBinary) => socket === this.#socket && this.#hear(data, isBinary));
    socket.on("close", () => {
      if (socket !== this.#socket) return;
      this.#socket = undefined;
      this.emit("detached");
    });
    this.#report();
  }

  /** Ends the stream for good, and tells the other end why if it can be reached. */
  endFor({ reason, message, hint }: Problem): void {
    this.#socket?.send(JSON.stringify({ ended: { reason, message, hint } }));
    this.destroy(new SimhostError(reason, message, hint));
  }

  override _read(): void {
    this.#socket?.resume();
  }

  override _writev(chunks: { chunk: Buffer }[], done: () => void): void {
    for (const piece of piecesOf(chunks.map(({ chunk }) => chunk))) {
      this.#unacknowledged.push(piece);
      this.#sent += piece.length;
      noteCarried(piece.length);
      if (this.#isCaughtUp) this.#socket?.send(piece);
    }
    if (this.#sent - this.#acknowledged < WINDOW_BYTES) done();
    else this.#whenRoom = done;
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    clearInterval(this.#heartbeat);
    const socket = this.#socket;
    this.#socket = undefined;
    socket?.close();
    // A peer that has gone would hold the socket, and so the process, for half a minute.
    setTimeout(() => socket?.terminate(), 1000).unref();
    done(error);
  }

  #hear(data: RawData, isBinary: boolean): void {
    this.#missed = 0;
    if (isBinary) return void this.#take(data as Buffer);
    const { received, ended } = controlSchema.safeParse(tryParseJson(String(data))).data ?? {};
    if (ended) this.destroy(SimhostError.from(ended));
    else if (received !== undefined) this.#acknowledge(received);
  }

  #take(piece: Buffer): void {
    this.#received += piece.length;
    noteCarried(piece.length);
    if (this.#received - this.#reported >= ACKNOWLEDGE_EVERY_BYTES) this.#report();
    if (!this.push(piece) && this.readableLength > WINDOW_BYTES) this.#socket?.pause();
  }

  #acknowledge(received: number): void {
    for (let piece = this.#unacknowledged[0]; piece && this.#acknowledged < received; piece = this.#unacknowledged[0]) {
      this.#acknowledged += piece.length;
      this.#unacknowledged.shift();
    }
    // Pieces arrive whole, so any other count is from a peer that does not keep to the protocol.
    if (received !== this.#acknowledged)
      return void this.endFor({
        reason: "stream_broken",
        message: "The two ends of the stream disagree on what was sent.",
      });
    // A peer that acknowledges bytes without reading them would make the socket's queue grow without end.
    if ((this.#socket?.bufferedAmount ?? 0) > this.#sent - received + WINDOW_BYTES)
      return void this.#socket?.terminate();
    if (!this.#isCaughtUp) for (const piece of this.#unacknowledged) this.#socket?.send(piece);
    this.#isCaughtUp = true;
    if (this.#sent - this.#acknowledged >= WINDOW_BYTES) return;
    const whenRoom = this.#whenRoom;
    this.#whenRoom = undefined;
    whenRoom?.();
  }

  #report(): void {
    this.#reported = this.#received;
    this.#socket?.send(JSON.stringify({ received: this.#received }));
  }

  #beat(): void {
    // A peer that sends and never reads would still have our reports queue up.
    const isStuck = (this.#socket?.bufferedAmount ?? 0) > 2 * WINDOW_BYTES;
    if (isStuck || (!this.#socket?.isPaused && ++this.#missed > MISSED_HEARTBEATS)) this.#socket?.terminate();
    else this.#report();
  }
}
