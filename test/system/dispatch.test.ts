import { once } from "node:events";
import { createServer, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { Pool } from "undici";
import { expect, onTestFinished, test } from "vitest";
import { discard, dispatch, type Reply } from "../../src/system/net/dispatch.ts";
import { readBody } from "../../src/system/net/http.ts";

/** Sends one request to a server whose reply the test writes. */
async function ask(): Promise<{ out: ServerResponse; reply: Promise<Reply>; caller: AbortController }> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const pool = new Pool(`http://127.0.0.1:${(server.address() as AddressInfo).port}`);
  onTestFinished(async () => {
    await pool.destroy();
    server.close();
  });
  const caller = new AbortController();
  const reply = dispatch(pool, { method: "GET", path: "/" }, caller.signal);
  return { out: (await once(server, "request"))[1], reply, caller };
}

test("a short reply needs no stream", async () => {
  const { out, reply } = await ask();
  out.writeHead(404).end("whole");
  expect(await reply).toMatchObject({ statusCode: 404, body: [Buffer.from("whole")] });
});

test("a long reply arrives whole, with what came with its head", async () => {
  const { out, reply } = await ask();
  out.write("first");
  const { body } = await reply;
  const rest = "x".repeat(2 ** 22);
  out.end(rest);
  expect((await readBody(body, 2 ** 23)) === `first${rest}`).toBe(true);
});

test("a reply that is cut off fails its reader", async () => {
  const { out, reply } = await ask();
  out.write("first");
  const { body } = await reply;
  out.destroy();
  await expect(readBody(body, 100)).rejects.toMatchObject({ code: "UND_ERR_SOCKET" });
});

test.each(["before", "after"])("an abort %s the head hangs up, and gives its reason", async (when) => {
  const { out, reply, caller } = await ask();
  if (when === "after") {
    out.write("first");
    await reply;
  }
  const [closed, reason] = [once(out, "close"), new Error("gone")];
  caller.abort(reason);
  await expect(reply.then(({ body }) => readBody(body, 100))).rejects.toBe(reason);
  await closed;
});

test("a body that is discarded hangs up", async () => {
  const { out, reply } = await ask();
  out.write("first");
  discard((await reply).body);
  await once(out, "close");
  expect(out.writableFinished).toBe(false);
});
