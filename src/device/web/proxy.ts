/**
 * A SOCKS5 proxy that carries all of one browser's traffic. It sends reversed ports to the user's machine, and refuses
 * the host's own. It judges the address that it connects to, so no DNS name or redirect gets around it.
 */
import { once } from "node:events";
import { connect, createServer, type Server, type Socket } from "node:net";
import type { Duplex } from "node:stream";
import { type IsDenied, routeTo } from "../../system/net/address-rule.ts";
import { splice } from "../../system/net/splice.ts";
import type { Peers } from "../streams/peers.ts";
import type { ReversedPorts } from "../streams/reversed-ports.ts";

const LOCALHOST = /^((.+\.)?localhost\.?|127\.0\.0\.1|::1)$/i;
/** Longer than a reversed connection may wait for a broken stream to resume. */
const HANDSHAKE_TIMEOUT_MS = 60_000;
/** Chromium allows a profile 255 WebSockets, and fewer connections of other kinds. */
const MAX_CONNECTIONS = 512;
const [VERSION, CONNECT, IPV4, HOST_NAME] = [5, 1, 1, 3];
const REPLY = { connected: 0, notAllowed: 2, unreachable: 4 } as const;

/** One byte at a time: while any byte is left unread `readable` fires at once, and a wait for more would never yield. */
async function take(socket: Socket, count: number): Promise<Buffer> {
  const bytes: Buffer[] = [];
  while (bytes.length < count) {
    const byte: Buffer | null = socket.read(1);
    if (byte) bytes.push(byte);
    else await once(socket, "readable");
  }
  return Buffer.concat(bytes);
}

async function takeCounted(socket: Socket): Promise<Buffer> {
  return take(socket, (await take(socket, 1)).readUInt8());
}

/** Chromium sends every target as a name, IP literals included. */
async function readTarget(browser: Socket): Promise<{ host: string; port: number }> {
  if ((await take(browser, 1))[0] !== VERSION) throw new Error("Not SOCKS5");
  await takeCounted(browser);
  browser.write(Buffer.from([VERSION, 0]));
  const [, command, , addressType] = await take(browser, 4);
  if (command !== CONNECT || addressType !== HOST_NAME) throw new Error("Not a connection to a name");
  const host = (await takeCounted(browser)).toString();
  return { host, port: (await take(browser, 2)).readUInt16BE() };
}

function reply(code: number): Buffer {
  return Buffer.from([VERSION, code, 0, IPV4, 0, 0, 0, 0, 0, 0]);
}

type Uses = { peers: Pick<Peers, "isOurs">; reversed: Pick<ReversedPorts, "has" | "dial">; isDenied: IsDenied };

export function createProxy({ peers, reversed, isDenied }: Uses): Server {
  let lookups = 0;

  /** The connection, or the code with which to refuse it. */
  async function dial(host: string, port: number, browser: Socket): Promise<Duplex | number> {
    if (LOCALHOST.test(host) && reversed.has(port)) return (await reversed.dial(port)) ?? REPLY.unreachable;
    // A lookup cannot be cancelled, so a page that hangs up at once could otherwise queue any number of them.
    if (lookups >= MAX_CONNECTIONS) return REPLY.unreachable;
    lookups++;
    // Chromium itself resolves the names under `.localhost`, and not every system does.
    const route = await routeTo(host.replace(/^.+\.(localhost)\.?$/i, "$1"), isDenied).finally(() => lookups--);
    if (typeof route === "string" || browser.destroyed)
      return route === "denied" ? REPLY.notAllowed : REPLY.unreachable;
    const site = connect({ host, port, noDelay: true, ...route });
    browser.once("close", () => site.destroy());
    return once(site, "connect").then(
      () => site,
      () => REPLY.unreachable,
    );
  }

  async function relay(browser: Socket): Promise<void> {
    const requireOurs = async (): Promise<void> => {
      if (!(await peers.isOurs(browser))) throw new Error("Not the device's browser");
    };
    const [{ host, port }] = await Promise.all([readTarget(browser), requireOurs()]);
    const site = await dial(host, port, browser);
    if (typeof site === "number") return void browser.end(reply(site));
    browser.setTimeout(0).write(reply(REPLY.connected));
    splice(browser, site);
  }

  const server = createServer({ noDelay: true }, (browser) => {
    browser.on("error", () => browser.destroy()).setTimeout(HANDSHAKE_TIMEOUT_MS, () => browser.destroy());
    relay(browser).catch(() => browser.destroy());
  });
  server.maxConnections = MAX_CONNECTIONS;
  return server;
}
