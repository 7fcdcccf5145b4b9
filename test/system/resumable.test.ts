import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { expect, onTestFinished, test } from "vitest";
import { WebSocket, WebSocketServer } from "ws";
import { ResumableStream } from "../../src/system/net/resumable.ts";

/** Two ends, and a function that gives them a new socket and returns it. */
async function pair() {
  const [near, far] = [new ResumableStream(), new ResumableStream()];
  const server = new WebSocketServer({ host: "127.0.0.1", port: 0 }).on("connection", (socket) => far.attach(socket));
  await once(server, "listening");
  onTestFinished(() => {
    for (const end of [near, far]) end.destroy();
    server.close();
  });
  const connect = () =>
    new Promise((resolve) => {
      const socket = new WebSocket(`ws://127.0.0.1:${server.address().port}`);
      socket.once("open", () => resolve(near.attach(socket) ?? socket));
    });
  return { near, far, connect };
}

const digest = (bytes) => createHash("sha256").update(bytes).digest("hex");

test("every byte arrives once and in order, in both directions, however often the socket is cut", async () => {
  const { near, far, connect } = await pair();
  const sent = randomBytes(12 * 2 ** 20);
  far.pipe(far);
  let [socket, cuts, length] = [await connect(), 0, 0];
  near.on("detached", async () => {
    socket = await connect();
  });
  for (let at = 0; at < sent.length; at += 70_001) near.write(sent.subarray(at, at + 70_001));
  const echoed = [];
  for await (const chunk of near.iterator({ destroyOnReturn: false })) {
    echoed.push(chunk);
    length += chunk.length;
    if (length >= sent.length) break;
    if (length > (cuts + 1) * 2 ** 20) cuts += socket.terminate() ?? 1;
  }
  expect([digest(Buffer.concat(echoed)), cuts > 3]).toEqual([digest(sent), true]);
});

test("a writer has to wait while the other end is away", async () => {
  const { near, far, connect } = await pair();
  const piece = Buffer.alloc(2 ** 16);
  let written = 0;
  while (near.write(piece) || !near.writableLength) written++;
  expect(written * piece.length).toBeLessThanOrEqual(4 * 2 ** 20);
  far.resume();
  await Promise.all([connect(), once(near, "drain")]);
});

test("the other end learns why a stream was ended", async () => {
  const { near, far, connect } = await pair();
  await connect();
  near.write("hello");
  await once(far, "data");
  far.on("error", () => {}).endFor({ reason: "released", message: "It is over." });
  expect((await once(near, "error"))[0]).toMatchObject({ reason: "released" });
});
