import { once } from "node:events";
import { connect, createServer } from "node:net";
import { PassThrough } from "node:stream";
import { expect, onTestFinished, test } from "vitest";
import { reversePort } from "../../src/client/relay/reverse.ts";
import { splice } from "../../src/system/net/splice.ts";
import { ownPort } from "../support/ports.ts";

async function listening(options, onConnection) {
  const server = createServer(options, onConnection);
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  return server.address().port;
}

/** The device takes the first connection that the relay offers ahead, as `taken`, and no later one. */
async function relayTo(localPort, taken) {
  const seen = { offers: 0, notices: [] };
  const request = async (path) => {
    if (path.startsWith("/reverse/")) return new PassThrough();
    return ++seen.offers === 1 ? taken : new Promise(() => undefined);
  };
  const relay = { keep: (_what, setUp) => setUp({ request }), notify: (notice) => seen.notices.push(notice) };
  await reversePort(relay, { port: 3000, localPort });
  return seen;
}

test("a connection that the device drops while the relay dials is closed on the user's side, and the relay goes on", async () => {
  let closed = 0;
  const port = await listening({}, (socket) => socket.resume().on("close", () => closed++));
  const seen = await relayTo(port, new PassThrough().destroy());
  await expect.poll(() => [closed, seen.offers]).toEqual([1, 2]);
});

test("a connection that is joined to one that has closed is closed too, whichever comes first", () => {
  const [first, second] = [new PassThrough(), new PassThrough()];
  splice(first, new PassThrough().destroy());
  splice(new PassThrough().destroy(), second);
  expect([first.destroyed, second.destroyed]).toEqual([true, true]);
});

test("an app that only writes loses its connection if nothing listens on the user's side", async () => {
  const app = await listening({ allowHalfOpen: true }, (socket) => socket.on("error", () => undefined).write("log"));
  const taken = connect({ host: "127.0.0.1", port: app });
  onTestFinished(() => void taken.destroy());
  const seen = await relayTo(await ownPort(), taken);
  await expect.poll(() => taken.destroyed).toBe(true);
  expect(seen).toEqual({ offers: 2, notices: [expect.stringContaining("nothing listens")] });
});
