import { Duplex, PassThrough } from "node:stream";
import { setImmediate as nextTurn } from "node:timers/promises";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { AdbReverses } from "../../src/client/relay/adb-reverse.ts";
import { AdbTransport } from "../../src/client/relay/adb-transport.ts";
import { RemoteAdb } from "../../src/device/phone/remote-adb.ts";
import { anyText, bytes, cuts, damage, piecesOf, seeded } from "./inputs.ts";

function packet(command, arg0, arg1, payload = Buffer.alloc(0), length = payload.length) {
  const header = Buffer.alloc(24);
  header.write(command, "latin1");
  for (const [index, word] of [arg0, arg1, length].entries()) header.writeUInt32LE(word, 4 + 4 * index);
  header.writeInt32LE(~header.readInt32LE(0), 20);
  return Buffer.concat([header, payload]);
}
const GREETING = packet("CNXN", 0x0100_0001, 4096);
const open = (id, service = "shell:") => packet("OPEN", id, 0, Buffer.from(`${service}\0`));

/** A transport, on a socket that delivers these pieces one at a time and only as they are asked for. */
function transportOn(pieces, serve, { reads = true, banner = "device::" } = {}) {
  const seen = { taken: 0, written: [] };
  const socket = new Duplex({
    readableObjectMode: true,
    readableHighWaterMark: 1,
    read() {
      const { value = null } = pieces.next();
      seen.taken += value?.length ?? 0;
      this.push(value);
    },
    write: (chunk, _encoding, done) => reads && done(void seen.written.push(chunk)),
  });
  const ended = new AdbTransport(socket).run(banner, serve).catch((error) => error);
  return { socket, seen, ended };
}

test("each adb connection gets its own bytes in order, however the packets are cut", async () => {
  const holds = async (writes, sizes) => {
    const got = {};
    const serve = async (service, accept) => {
      got[service] = [];
      accept().on("data", (chunk) => got[service].push(chunk));
    };
    const packets = [
      GREETING,
      open(11, "1"),
      open(12, "2"),
      ...writes.map(([id, data]) => packet("WRTE", 10 + id, id, data)),
    ];
    const pieces = piecesOf(Buffer.concat(packets), sizes);
    const socket = new Duplex({ read() {}, write: (_chunk, _encoding, done) => done() });
    const ended = new AdbTransport(socket).run("device::", serve);
    for (const piece of pieces) await nextTurn(socket.push(piece));
    await nextTurn();
    for (const id of [1, 2])
      expect(Buffer.concat(got[id])).toEqual(Buffer.concat(writes.filter(([to]) => to === id).map(([, data]) => data)));
    socket.push(null);
    await ended;
  };
  await fc.assert(fc.asyncProperty(fc.array(fc.tuple(fc.constantFrom(1, 2), bytes())), cuts, holds), seeded(40));
});

test("any adb packets, in any order or damaged, end with every connection closed", async () => {
  const word = fc.oneof(fc.nat(3), fc.constant(2 ** 32 - 1));
  const command = fc.constantFrom("CNXN", "OPEN", "OPEN", "OKAY", "WRTE", "CLSE", "AUTH", "STLS");
  const any = fc.tuple(command, word, word, bytes(8)).map((parts) => packet(...parts));
  const holds = async (packets, harm, sizes) => {
    const channels = [];
    const serve = async (service, accept) => {
      if (service.length % 3 === 0) throw new Error("Refused");
      channels.push(accept());
      channels.at(-1).pipe(channels.at(-1));
    };
    const sent = Buffer.concat([GREETING, ...packets]);
    const { socket, ended } = transportOn(piecesOf(harm?.(sent) ?? sent, sizes), serve);
    await ended;
    expect([socket, ...channels].filter(({ destroyed }) => !destroyed)).toEqual([]);
  };
  await fc.assert(fc.asyncProperty(fc.array(any), fc.option(damage, { freq: 2 }), cuts, holds), seeded(150));
});

test("what is not adb, or announces too much, is refused at its header", async () => {
  const tooLong = fc
    .integer({ min: 2 ** 18 + 1, max: 2 ** 32 - 1 })
    .map((length) => packet("WRTE", 1, 1, undefined, length));
  const holds = async (header) => {
    const { seen, ended } = transportOn([GREETING, header, ...Array(50).fill(Buffer.alloc(100))].values(), () => {});
    expect(await ended).toMatchObject({ message: "Not adb" });
    expect(seen.taken).toBeLessThan(500);
  };
  await fc.assert(
    fc.asyncProperty(fc.oneof(tooLong, fc.string({ minLength: 24 }).map(Buffer.from)), holds),
    seeded(40),
  );
});

test("an adb server that never reads makes the relay keep only so much for it", async () => {
  const banner = "x".repeat(2 ** 16);
  const { socket, ended } = transportOn(Array(1000).fill(GREETING).values(), () => {}, { reads: false, banner });
  for (let turn = 0; turn < 5; turn++) await nextTurn();
  expect(socket.writableLength).toBeLessThan(2 ** 24);
  socket.destroy();
  await ended;
});

test("an adb server can have only so many connections at once", async () => {
  let asked = 0;
  const opens = Array.from({ length: 3000 }, (_none, id) => open(id + 1));
  await transportOn([GREETING, ...opens].values(), () => new Promise(() => asked++)).ended;
  expect(asked).toBe(1024);
});

test("only services that act inside the device are passed to the host's adb server", async () => {
  const INSIDE = "shell exec abb abb_exec localabstract sync tcp jdwp track-jdwp track-app".split(" ");
  const OUTSIDE = "host host-serial reverse root unroot reboot remount tcpip usb localfilesystem".split(" ");
  const word = fc.oneof(fc.constantFrom(...INSIDE, ...OUTSIDE, "80", ""), fc.string({ maxLength: 2 }));
  const service = fc
    .array(fc.tuple(word, fc.constantFrom(":", ":", ":", ",", "\n", "\0", "")), { minLength: 1, maxLength: 3 })
    .map((parts) => parts.flat().join(""));
  const passed = [];
  const adb = new RemoteAdb({ emulator: { open: async (name) => passed.push(name) && new PassThrough() } });
  adb.allow(true);
  const holds = async (name) => {
    const argument = Buffer.from(name).toString("base64url");
    const connection = {
      argument,
      closed: new AbortController().signal,
      accept: () => new PassThrough(),
      noteUse() {},
    };
    const refusal = await adb.services.adb(connection).catch((error) => error);
    if (refusal) return void expect(refusal.reason).toBe("forbidden");
    expect(INSIDE).toContain(passed.at(-1).split(/[:,]/)[0]);
    if (name.startsWith("tcp")) expect(name).toMatch(/^tcp:\d+$/);
  };
  await fc.assert(fc.asyncProperty(service, holds), { ...seeded(300), examples: [["tcp:80:shop.test"], ["tcp:80"]] });
  expect(passed.length).toBeGreaterThan(10);
});

test("every `adb reverse` gets an answer that adb can read", async () => {
  const port = fc.constantFrom("tcp:0", "tcp:80", "tcp:8081", "tcp:", "tcp:-1", "localabstract:a");
  const target = fc.oneof(port, anyText, fc.constant("x".repeat(40_000)));
  const command = fc.oneof(
    fc
      .tuple(fc.constantFrom("forward:", "forward:norebind:"), port, fc.constant(";"), target)
      .map((all) => all.join("")),
    port.map((one) => `killforward:${one}`),
    fc.constantFrom("list-forward", "killforward-all"),
    anyText,
  );
  const relay = { link: async () => ({ request: async () => new PassThrough() }) };
  const holds = async (commands) => {
    const reverses = new AdbReverses({ relay, fixed: [{ port: 8081, localPort: 8081 }] });
    for (const one of [...commands, "list-forward"]) {
      const text = (await reverses.answer(one)).toString("latin1").replace(/^(OKAY|FAIL)/, "");
      if (text) expect(Number.parseInt(text.slice(0, 4), 16)).toBe(text.length - 4);
    }
    reverses.removeAll();
  };
  const long = ["tcp:80", "tcp:81"].map((one) => `forward:${one};${"x".repeat(40_000)}`);
  await fc.assert(fc.asyncProperty(fc.array(command), holds), {
    ...seeded(40),
    examples: [[long]],
    endOnFailure: true,
  });
});
