/** The device's side of adb's transport protocol, by which an adb server opens many connections over one socket. */

import type { Socket } from "node:net";
import { Duplex } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";

const HEADER_BYTES = 24;
const MAX_PAYLOAD_BYTES = 2 ** 18;
/** From this version on, nobody checks a payload's sum. */
const VERSION = 0x0100_0001;
/** Some libraries write without waiting for our answer. */
const MAX_UNREAD_BYTES = 2 ** 26;
/** While this much waits for the adb server to read it, we read nothing that could call for more. */
const MAX_UNSENT_BYTES = 2 ** 23;
const CATCH_UP_MS = 5;
const MAX_CONNECTIONS = 1024;
const NOTHING = Buffer.alloc(0);

type Packet = { command: string; arg0: number; arg1: number; payload: Buffer };
type Send = (command: string, payload?: Buffer) => void;

/** It throws at the first bytes that are not adb's, such as a web page's request. */
async function* packetsOf(socket: AsyncIterable<Buffer>): AsyncGenerator<Packet> {
  let chunks: Buffer[] = [];
  let missing = HEADER_BYTES;
  for await (const chunk of socket) {
    chunks.push(chunk);
    missing -= chunk.length;
    // Joining at every chunk would copy a packet that trickles in once for each of its bytes.
    if (missing > 0) continue;
    let unread = chunks.length === 1 ? chunk : Buffer.concat(chunks);
    while (unread.length >= HEADER_BYTES) {
      const end = HEADER_BYTES + unread.readUInt32LE(12);
      if (unread.readInt32LE(0) !== ~unread.readInt32LE(20) || end > HEADER_BYTES + MAX_PAYLOAD_BYTES)
        throw new Error("Not adb");
      if (unread.length < end) break;
      const [arg0, arg1] = [unread.readUInt32LE(4), unread.readUInt32LE(8)];
      yield { command: unread.toString("latin1", 0, 4), arg0, arg1, payload: unread.subarray(HEADER_BYTES, end) };
      unread = unread.subarray(end);
    }
    chunks = unread.length > 0 ? [unread] : [];
    missing = HEADER_BYTES + (unread.length < HEADER_BYTES ? 0 : unread.readUInt32LE(12)) - unread.length;
  }
}

/** One connection. Each side sends one packet, and then waits for OKAY. Neither direction ends before the other. */
class Channel extends Duplex {
  readonly #send: Send;
  readonly #maxPayload: number;
  #onOkay: (() => void) | undefined;
  #owedOkays = 0;
  #isClosed = false;

  constructor(send: Send, maxPayload: number) {
    super();
    this.#send = send;
    this.#maxPayload = maxPayload;
    this.on("error", () => undefined);
  }

  hear({ command, payload }: Packet): void {
    if (command === "OKAY") this.#resumeWriting();
    else if (command === "CLSE") this.#close();
    else if (command === "WRTE" && !this.#isClosed) {
      this.#owedOkays++;
      if (this.push(payload)) this._read();
      else if (this.readableLength > MAX_UNREAD_BYTES) this.destroy();
    }
  }

  override _read(): void {
    for (; this.#owedOkays > 0 && !this.#isClosed; this.#owedOkays--) this.#send("OKAY");
  }

  override _write(chunk: Buffer, encoding: BufferEncoding, done: () => void): void {
    if (this.#isClosed || chunk.length === 0) return void done();
    this.#onOkay = (): void => this._write(chunk.subarray(this.#maxPayload), encoding, done);
    this.#send("WRTE", chunk.subarray(0, this.#maxPayload));
  }

  override _writev(chunks: { chunk: Buffer }[], done: () => void): void {
    this._write(Buffer.concat(chunks.map(({ chunk }) => chunk)), "binary", done);
  }

  override _final(done: () => void): void {
    this.#close();
    done();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    this.#close();
    done(error);
  }

  #resumeWriting(): void {
    const next = this.#onOkay;
    this.#onOkay = undefined;
    next?.();
  }

  #close(): void {
    if (this.#isClosed) return;
    this.#isClosed = true;
    this.#send("CLSE");
    // What has come is still delivered, and what is yet to go is dropped.
    if (!this.destroyed) this.push(null);
    this.#resumeWriting();
  }
}

/** Given a service's name, as Latin-1. It calls `accept` for the connection; if it ends without that, it has refused. */
export type Serve = (service: string, accept: () => Duplex) => Promise<void>;

export class AdbTransport {
  readonly #socket: Socket;
  readonly #channels = new Map<number, Channel>();
  readonly #opening = new Map<number, (theirId: number) => void>();
  #peer = { version: 0, maxPayload: 0 };
  #lastId = 0;
  /** The services that were asked for, and are not yet accepted or refused. */
  #undecided = 0;

  constructor(socket: Socket) {
    this.#socket = socket;
  }

  /** Returns when the adb server has gone. */
  async run(banner: string, serve: Serve): Promise<void> {
    try {
      for await (const packet of packetsOf(this.#socket)) {
        const { command, arg0, arg1 } = packet;
        if (command === "CNXN") this.#greet(packet, banner);
        else if (this.#peer.maxPayload === 0) break;
        else if (command === "OPEN") this.#answer(packet, serve);
        else if (this.#opening.has(arg1)) this.#opening.get(arg1)?.(command === "OKAY" ? arg0 : 0);
        else this.#channels.get(arg1)?.hear(packet);
        while (this.#socket.writableLength > MAX_UNSENT_BYTES && !this.#socket.destroyed) await sleep(CATCH_UP_MS);
      }
    } finally {
      this.#socket.destroy();
      for (const settle of this.#opening.values()) settle(0);
      for (const channel of this.#channels.values()) channel.destroy();
    }
  }

  /** Has the adb server connect to `target` on its own machine. Undefined if it cannot. */
  open(target: string): Promise<Duplex | undefined> {
    if (this.#socket.destroyed) return Promise.resolve(undefined);
    const id = ++this.#lastId;
    return new Promise((resolve) => {
      this.#opening.set(id, (theirId) => {
        this.#opening.delete(id);
        resolve(theirId === 0 ? undefined : this.#channel(id, theirId));
      });
      this.#send("OPEN", id, 0, Buffer.from(`${target}\0`, "latin1"));
    });
  }

  #greet({ arg0: version, arg1: theirMax }: Packet, banner: string): void {
    const maxPayload = Math.min(theirMax, MAX_PAYLOAD_BYTES);
    this.#send("CNXN", Math.min(version, VERSION), maxPayload, Buffer.from(banner));
    this.#peer = { version, maxPayload };
  }

  #answer({ arg0: theirId, payload }: Packet, serve: Serve): void {
    if (this.#undecided + this.#channels.size >= MAX_CONNECTIONS) return void this.#send("CLSE", 0, theirId);
    this.#undecided++;
    let channel: Channel | undefined;
    const accept = (): Duplex => {
      const id = ++this.#lastId;
      this.#send("OKAY", id, theirId);
      channel = this.#channel(id, theirId);
      if (this.#socket.destroyed) channel.destroy();
      return channel;
    };
    serve(payload.toString("latin1").replace(/\0$/, ""), accept)
      .catch(() => channel?.destroy())
      .finally(() => {
        this.#undecided--;
        if (!channel) this.#send("CLSE", 0, theirId);
      });
  }

  #channel(id: number, theirId: number): Channel {
    const channel = new Channel((command, payload) => this.#send(command, id, theirId, payload), this.#peer.maxPayload);
    this.#channels.set(id, channel);
    return channel.once("close", () => this.#channels.delete(id));
  }

  #send(command: string, arg0: number, arg1: number, payload: Buffer = NOTHING): void {
    const header = Buffer.alloc(HEADER_BYTES);
    const sum = this.#peer.version < VERSION ? payload.reduce((total, byte) => total + byte, 0) : 0;
    header.write(command, "latin1");
    for (const [index, word] of [arg0, arg1, payload.length, sum].entries()) header.writeUInt32LE(word, 4 + 4 * index);
    header.writeInt32LE(~header.readInt32LE(0), 20);
    if (this.#socket.writable) this.#socket.write(Buffer.concat([header, payload]));
  }
}
