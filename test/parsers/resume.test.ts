import { EventEmitter } from "node:events";
import { setImmediate as nextTurn } from "node:timers/promises";
import * as fc from "fast-check";
import { expect, test, vi } from "vitest";
import { RelaySession } from "../../src/device/streams/relay-session.ts";
import { MAX_PIECE_BYTES, ResumableStream } from "../../src/system/net/resumable.ts";
import { anyText, bytes, cuts, damage, junk, piecesOf, seeded } from "./inputs.ts";

const MiB = 2 ** 20;

/** A WebSocket whose messages stay in `sent` until the test takes them. */
class Socket extends EventEmitter {
  sent = [];
  isPaused = false;
  isOpen = true;
  get bufferedAmount() {
    return this.sent.reduce((sum, message) => sum + message.length, 0);
  }
  send(message, ...rest) {
    if (this.isOpen) this.sent.push(message);
    rest.find((one) => typeof one === "function")?.();
  }
  hear(message) {
    if (this.isOpen) this.emit("message", Buffer.from(message), typeof message !== "string");
  }
  pause() {
    this.isPaused = true;
  }
  resume() {
    this.isPaused = false;
  }
  close() {
    this.terminate();
  }
  terminate() {
    if (!this.isOpen) return;
    this.isOpen = false;
    this.emit("close");
  }
}

function attached(stream = new ResumableStream()) {
  const socket = new Socket();
  stream.attach(socket);
  return { stream, socket };
}

test("each byte of a stream arrives once and in order, wherever the breaks fall among the messages", async () => {
  const side = fc.nat(1);
  const step = fc.oneof(
    { weight: 3, arbitrary: fc.record({ side, write: bytes(20, 1) }) },
    { weight: 4, arbitrary: fc.record({ side, deliver: fc.integer({ min: 1, max: 3 }) }) },
    fc.constant({ isBreak: true }),
  );
  const holds = async (steps) => {
    const ends = [0, 1].map(() => ({ ...attached(), wrote: [], got: [] }));
    for (const { stream, got } of ends) stream.on("data", (chunk) => got.push(chunk)).on("error", () => {});
    const pass = (from, count) => {
      for (const message of ends[from].socket.sent.splice(0, count)) ends[1 - from].socket.hear(message);
    };
    for (const { side, write, deliver, isBreak } of steps) {
      if (isBreak) for (const end of ends) Object.assign(end, attached(end.stream));
      if (deliver) pass(side, deliver);
      if (write) await nextTurn([ends[side].wrote.push(write), ends[side].stream.write(write)]);
    }
    for (const from of [0, 1, 0, 1]) await nextTurn(pass(from, Number.POSITIVE_INFINITY));
    for (const { stream } of ends) stream.destroy();
    for (const from of [0, 1]) expect(Buffer.concat(ends[1 - from].got)).toEqual(Buffer.concat(ends[from].wrote));
  };
  await fc.assert(fc.asyncProperty(fc.array(step, { maxLength: 30, size: "max" }), holds), seeded(100));
});

test("a count that cannot be true ends the stream with a reason, and other text changes nothing", async () => {
  const text = fc.oneof(
    anyText,
    fc.oneof(junk, fc.integer({ min: -2, max: 12 })).map((received) => JSON.stringify({ received })),
    junk.map((ended) => JSON.stringify({ ended })),
  );
  const holds = async (message) => {
    const { stream, socket } = attached();
    stream.on("error", () => {});
    await nextTurn(stream.write("0123456789"));
    socket.hear(message);
    const count = Number(/^\{"received":(-?\d+)\}$/.exec(message)?.[1]);
    const isFalse = Number.isSafeInteger(count) && count !== 0 && count !== 10;
    expect(stream.errored?.reason).toBe(isFalse ? "stream_broken" : undefined);
    stream.destroy();
  };
  await fc.assert(fc.asyncProperty(text, holds), seeded(150));
});

test("a peer that sends more than is read has to wait", async () => {
  const holds = (size) => {
    const { stream, socket } = attached();
    const piece = Buffer.alloc(size);
    for (let sent = 0; sent < 16 * MiB && !socket.isPaused; sent += size) socket.emit("message", piece, true);
    expect(stream.readableLength).toBeLessThanOrEqual(4 * MiB + size);
    stream.destroy();
  };
  await fc.assert(fc.property(fc.integer({ min: 2000, max: MAX_PIECE_BYTES }), holds), seeded(10));
});

test("a peer that acknowledges what it has not read is cut off before much is queued for it", async () => {
  const { stream, socket } = attached();
  const piece = Buffer.alloc(MiB);
  for (let received = 0; received < 32 * MiB && socket.isOpen; received += MiB) {
    socket.hear(JSON.stringify({ received }));
    await nextTurn(stream.write(piece));
  }
  expect(socket.bufferedAmount).toBeLessThan(10 * MiB);
  stream.destroy();
});

function frame(type, flags, streamId, payload) {
  const header = Buffer.from([0, 0, payload.length, type, flags, 0, 0, 0, streamId]);
  return Buffer.concat([header, payload]);
}
const PREFACE = Buffer.concat([Buffer.from("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"), frame(4, 0, 0, Buffer.alloc(0))]);
/** A POST, in HPACK. */
const request = (streamId, path) =>
  frame(1, 4, streamId, Buffer.from([0x83, 0x86, 1, 1, 0x61, 4, path.length, ...Buffer.from(path)]));

test("whatever a stream carries, the device's process lives, and no connection outlasts the stream", async () => {
  // A connection that is reset before its service answers is logged.
  using _log = vi.spyOn(console, "error").mockReturnValue();
  let served = 0;
  const path = fc.constantFrom("/echo", "/echo/a", "/constructor", "/__proto__", "/", "/../echo");
  const frames = fc.array(
    fc.oneof(
      fc.tuple(fc.constantFrom(1, 3, 5), path).map((parts) => request(...parts)),
      fc
        .tuple(fc.nat(9), fc.constantFrom(0, 1, 4, 5), fc.nat(3), fc.oneof(bytes(4, 4), bytes(8)))
        .map((parts) => frame(...parts)),
    ),
    { maxLength: 5 },
  );
  const holds = async (sent, harm, sizes) => {
    const connections = new Set();
    const echo = ({ accept }) => {
      served++;
      const stream = accept();
      stream.pipe(stream);
    };
    const session = new RelaySession({ services: { echo }, connections, noteUse() {} });
    const { socket } = attached(session.bytes);
    socket.hear('{"received":0}');
    const whole = Buffer.concat([PREFACE, request(1, "/echo"), ...sent]);
    for (const piece of piecesOf(harm?.(whole) ?? whole, sizes)) await nextTurn(socket.hear(piece));
    session.end({ reason: "released", message: "It is over." });
    expect([connections.size, socket.isOpen]).toEqual([0, false]);
  };
  await fc.assert(fc.asyncProperty(frames, fc.option(damage, { freq: 2 }), cuts, holds), seeded(80));
  expect(served).toBeGreaterThan(10);
});
