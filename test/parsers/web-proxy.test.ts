import { once } from "node:events";
import { connect } from "node:net";
import { PassThrough } from "node:stream";
import * as fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { createProxy } from "../../src/device/web/proxy.ts";
import { bytes, cuts, heardFrom, seeded, trickle } from "./inputs.ts";

const REVERSED = 3000;
const answer = (code) => [5, 0, 5, code, 0, 1, 0, 0, 0, 0, 0, 0];

/** Its one reversed port echoes, and it denies every address. So nothing that a test sends leads to a connection. */
async function proxy() {
  const dialed = [];
  const server = createProxy({
    peers: { isOurs: async () => true },
    reversed: { has: (port) => port === REVERSED, dial: async (port) => dialed.push(port) && new PassThrough() },
    isDenied: () => true,
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  async function say(sent, sizes, awaitedBytes = 0) {
    const socket = connect({ host: "127.0.0.1", port: server.address().port, noDelay: true });
    const heard = heardFrom(socket);
    await once(socket, "connect");
    await trickle(socket, sent, sizes);
    while (socket.bytesRead < awaitedBytes) await once(socket, "data");
    socket.end();
    return [...(await heard)];
  }
  return { say, dialed };
}

function handshake({ version = 5, methods, command = 1, addressType = 3, name, port }) {
  const target = [name.length, ...Buffer.from(name), port >> 8, port & 255];
  return Buffer.from([version, methods.length, ...methods, 5, command, 0, addressType, ...target]);
}

/** Only names that need no name server. */
const asked = fc.record({
  methods: bytes(3),
  name: fc.constantFrom("localhost", "app.localhost", "127.0.0.1", "::1"),
  port: fc.constant(REVERSED),
});

test("the web proxy reads a handshake however it is cut, and loses none of the bytes after it", async () => {
  const { say } = await proxy();
  const holds = async (target, isReversed, data, sizes) => {
    const sent = isReversed ? [handshake(target), data] : [handshake({ ...target, port: REVERSED + 1 })];
    const expected = isReversed ? [...answer(0), ...data] : answer(2);
    expect(await say(Buffer.concat(sent), sizes, expected.length)).toEqual(expected);
  };
  await fc.assert(fc.asyncProperty(asked, fc.boolean(), bytes(), cuts, holds), seeded(50));
});

test("the web proxy hangs up on a handshake that is wrong or cut short, and connects nowhere", async () => {
  const { say, dialed } = await proxy();
  const but = (right) => fc.nat(255).filter((byte) => byte !== right);
  const wrong = fc.oneof(
    fc.record({ version: but(5) }),
    fc.record({ command: but(1) }),
    fc.record({ addressType: but(3) }),
    fc.record({ missing: fc.integer({ min: 1, max: 12 }) }),
  );
  const holds = async (target, { missing, ...fields }, sizes) => {
    const heard = await say(handshake({ ...target, ...fields }).subarray(0, missing && -missing), sizes);
    expect([heard.slice(2), dialed]).toEqual([[], []]);
  };
  await fc.assert(fc.asyncProperty(asked, wrong, cuts, holds), seeded(50));
});
