import { once } from "node:events";
import { connect } from "node:net";
import { join } from "node:path";
import * as fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import * as z from "zod";
import { method } from "../../src/contract/protocol.ts";
import { socketAddress } from "../../src/system/fs/short-path.ts";
import { readBody } from "../../src/system/net/http.ts";
import { readLines } from "../../src/system/net/lines.ts";
import { serveRpc } from "../../src/system/rpc/server.ts";
import { clearScratch, scratchDir } from "../support/commands.ts";
import { anyText, bytes, cuts, damage, heardFrom, junk, piecesOf, seeded, trickle } from "./inputs.ts";

test("however they are cut, lines arrive whole up to the first that is too long", async () => {
  const line = anyText.map((text) => text.replaceAll("\n", " "));
  const holds = async (lines, limit, sizes) => {
    const read = [];
    try {
      const text = lines.map((one) => `${one}\n`).join("");
      for await (const one of readLines(piecesOf(Buffer.from(text), sizes), limit)) read.push(one);
    } catch ({ reason }) {
      read.push({ reason });
    }
    const tooLong = lines.findIndex((one) => one.length > limit);
    expect(read).toEqual(tooLong < 0 ? lines : [...lines.slice(0, tooLong), { reason: "request_too_large" }]);
  };
  await fc.assert(fc.asyncProperty(fc.array(line), fc.nat(30), cuts, holds), seeded(200));
});

test.each([
  ["line", (source, limit) => readLines(source, limit).next()],
  ["body", readBody],
])("a %s that never ends is refused within a piece of its limit", async (_what, read) => {
  const holds = async (limit, size) => {
    let taken = 0;
    function* source() {
      while (taken < 100_000) {
        taken += size;
        yield Buffer.alloc(size, "x");
      }
    }
    await expect(read(source(), limit)).rejects.toMatchObject({ reason: "request_too_large" });
    expect(taken).toBeLessThanOrEqual(limit + size);
  };
  await fc.assert(fc.asyncProperty(fc.nat(2000), fc.integer({ min: 1, max: 500 }), holds), seeded(30));
});

const HELLO = { protocol: "test", versions: { min: 1, max: 1 }, credential: "the secret" };
const linesOf = (messages) => Buffer.from(messages.map((message) => `${JSON.stringify(message)}\n`).join(""));

/** `say` sends bytes on a new connection, and returns the replies. */
async function service() {
  const [dir, called, logged] = [scratchDir(), [], []];
  const methods = { echo: method("client", z.string(), z.string()), stop: method("admin", z.unknown(), z.unknown()) };
  const handlers = { echo: (text) => called.push(text) && text, stop: () => called.push("admin") };
  const socketFile = join(dir, "test.sock");
  const server = await serveRpc(socketFile, {
    protocol: { name: "test", versions: HELLO.versions, methods },
    handlers,
    credentials: { client: HELLO.credential, admin: "another secret" },
    log: { error: (entry) => logged.push(entry) },
  });
  onTestFinished(() => void [server.close(), clearScratch(dir)]);
  async function say(sent, sizes, awaited = 0) {
    called.length = 0;
    const socket = connect(socketAddress(socketFile));
    const heard = heardFrom(socket);
    let replies = 0;
    socket.on("data", (chunk) => (replies += String(chunk).split("\n").length - 1));
    await trickle(socket, sent, sizes);
    while (replies < awaited) await once(socket, "data");
    socket.end();
    const lines = String(await heard).split("\n");
    return lines.slice(0, -1).map((line) => JSON.parse(line));
  }
  return { say, called, logged };
}

test("local RPC answers each call once, however the lines are cut, and obeys only those that are allowed", async () => {
  const { say, called, logged } = await service();
  const call = fc.record({
    method: fc.constantFrom("echo", "echo", "stop", "constructor", "__proto__", ""),
    input: fc.oneof(anyText, junk),
  });
  const holds = async (calls, sizes) => {
    const sent = linesOf([HELLO, ...calls.map((one, index) => ({ id: index + 1, ...one }))]);
    const [, ...replies] = (await say(sent, sizes, calls.length + 1)).toSorted((a, b) => a.id - b.id);
    const outputs = calls.map((one) => (one.method === "echo" && typeof one.input === "string" ? one.input : false));
    expect(replies.map(({ output, error }) => !error && output)).toEqual(outputs);
    expect([called, logged]).toEqual([outputs.filter((output) => output !== false), []]);
  };
  await fc.assert(fc.asyncProperty(fc.array(call, { maxLength: 5 }), cuts, holds), seeded(40));
});

test("local RPC obeys nobody without the credential, and outlives whatever it is sent", async () => {
  const { say, called, logged } = await service();
  const echo = { id: 1, method: "echo", input: "hello" };
  const start = fc.oneof(
    bytes(),
    junk.map((value) => linesOf([value])),
    junk.map((credential) => linesOf([{ ...HELLO, credential }])),
    damage.map((harm) => harm(linesOf([HELLO, echo]))),
  );
  const holds = async (first) => {
    await say(Buffer.concat([first, linesOf([echo])]), [1000]);
    if (!first.includes(HELLO.credential)) expect(called).toEqual([]);
  };
  await fc.assert(fc.asyncProperty(start, holds), seeded(100));
  expect([(await say(linesOf([HELLO, echo]), [1000], 2))[1].output, logged]).toEqual(["hello", []]);
});
