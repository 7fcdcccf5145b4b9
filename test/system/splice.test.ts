import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { Duplex, PassThrough } from "node:stream";
import { buffer } from "node:stream/consumers";
import { expect, onTestFinished, test, vi } from "vitest";
import { collectSpentBuffers } from "../../src/system/net/spent-buffers.ts";
import { splice } from "../../src/system/net/splice.ts";

async function listening(serve) {
  const server = createServer({ allowHalfOpen: true }, serve).listen(0, "127.0.0.1");
  onTestFinished(() => void server.close());
  await once(server, "listening");
  return () => connect({ port: server.address().port, host: "127.0.0.1", allowHalfOpen: true });
}

test("bulk arrives whole and in order, and so does an answer that comes after its end", async () => {
  collectSpentBuffers();
  const toEcho = await listening(async (socket) =>
    socket.end(await buffer(socket.iterator({ destroyOnReturn: false }))),
  );
  const toRelay = await listening((socket) => splice(socket, toEcho()));
  const sent = randomBytes(9 * 2 ** 20 + 1);
  expect((await buffer(toRelay().end(sent))).equals(sent)).toBe(true);
});

test("a reader that has stopped holds the writer back", async () => {
  const chunk = Buffer.alloc(2 ** 16);
  let given = 0;
  const writer = new Duplex({ read: () => writer.push(++given < 1000 ? chunk : null), write: () => {} });
  const reader = new Duplex({ read: () => {}, write: () => {} });
  splice(writer, reader);
  await expect.poll(() => writer.isPaused()).toBe(true);
  expect(given * chunk.length).toBeLessThan(2 ** 20);
});

test("splicing a socket that a server already listens to puts no warning of a leak in the log", () => {
  const warn = vi.spyOn(process, "emitWarning");
  onTestFinished(() => warn.mockRestore());
  const [one, other] = [new PassThrough(), new PassThrough()];
  for (let count = 0; count < 9; count++) one.on("close", () => {});
  splice(one, other);
  expect(warn).not.toHaveBeenCalled();
  one.destroy();
});
