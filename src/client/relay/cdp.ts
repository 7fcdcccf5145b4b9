/** Offers a web device's browser on this machine's loopback, where tools need no token and no CA. */

import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse, STATUS_CODES } from "node:http";
import type { AddressInfo } from "node:net";
import type { Duplex } from "node:stream";
import { WebSocketServer } from "ws";
import * as z from "zod";
import type { Lease } from "../../contract/api.ts";
import { OWN_CONTEXTS_HEADER } from "../../contract/cdp.ts";
import { messageOf, SimhostError } from "../../contract/errors.ts";
import { STREAM_LIMITS } from "../../contract/streams.ts";
import { errorCode } from "../../system/fs/files.ts";
import { sameSecret } from "../../system/ids.ts";
import { readLines } from "../../system/net/lines.ts";
import { bridge, MAX_ANSWER_BYTES } from "./cdp-bridge.ts";
import { ToolFiles } from "./cdp-files.ts";
import type { Relay } from "./relay.ts";

const BROWSER_PATH = "/devtools/browser";

const versionSchema = z.object({
  product: z.string(),
  protocolVersion: z.string(),
  userAgent: z.string(),
  jsVersion: z.string(),
  revision: z.string(),
});
const targetsSchema = z.object({
  targetInfos: z.array(z.object({ targetId: z.string(), type: z.string(), title: z.string(), url: z.string() })),
});

/** A web page always sends an `Origin` with a WebSocket. One that has pointed its own name at loopback sends that name. */
function isFromTool({ headers: { origin, host = "" } }: IncomingMessage): boolean {
  return origin === undefined && /^(127\.0\.0\.1|localhost)(:\d+)?$/i.test(host);
}

async function ask<T>(relay: Relay, method: string, schema: z.ZodType<T>): Promise<T> {
  const device = await (await relay.link()).request("/cdp");
  device.write(`${JSON.stringify({ id: 1, method })}\n`);
  for await (const line of readLines(device, MAX_ANSWER_BYTES))
    return z.object({ result: schema }).parse(JSON.parse(line)).result;
  throw new SimhostError("connection_lost", "The device closed the connection.");
}

/** What Chromium's own debugging port says at these paths. */
async function describe(relay: Relay, { url = "", headers }: IncomingMessage): Promise<object | undefined> {
  if (/^\/json(\/list)?\/?(\?|$)/.test(url)) {
    const { targetInfos } = await ask(relay, "Target.getTargets", targetsSchema);
    return targetInfos.map(({ targetId, ...target }) => ({ id: targetId, ...target }));
  }
  if (!/^\/json\/version\/?(\?|$)/.test(url)) return undefined;
  const version = await ask(relay, "Browser.getVersion", versionSchema);
  return {
    Browser: version.product,
    "Protocol-Version": version.protocolVersion,
    "User-Agent": version.userAgent,
    "V8-Version": version.jsVersion,
    "WebKit-Version": `537.36 (${version.revision})`,
    webSocketDebuggerUrl: `ws://${headers.host}${BROWSER_PATH}`,
  };
}

/** Serves the browser's socket at `path` until the relay closes. Only a port without a secret also serves `/json/*`. */
async function listen(relay: Relay, port: number, path: string): Promise<number> {
  const sockets = new WebSocketServer({ noServer: true, maxPayload: STREAM_LIMITS.messageBytes });
  const report = (error: unknown): string => {
    if (!relay.closed.aborted) relay.notify(`a tool could not reach the browser. ${messageOf(error)}`);
    return messageOf(error);
  };

  function answer(request: IncomingMessage, response: ServerResponse): void {
    if (!isFromTool(request)) return void response.writeHead(403).end();
    if (path !== BROWSER_PATH) return void response.writeHead(404).end();
    describe(relay, request).then(
      (body) => response.writeHead(body ? 200 : 404, { "content-type": "application/json" }).end(JSON.stringify(body)),
      (error: unknown) => response.writeHead(502).end(report(error)),
    );
  }

  async function upgrade(request: IncomingMessage, socket: Duplex, head: Buffer): Promise<void> {
    const refuse = (status: number, why = ""): void =>
      void socket.end(`HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\nconnection: close\r\n\r\n${why}`, () =>
        socket.destroy(),
      );
    socket.on("error", () => socket.destroy());
    if (!isFromTool(request)) return refuse(403);
    if (!sameSecret(request.url ?? "", path)) return refuse(404);
    try {
      const link = await relay.link();
      const device = await link.request("/cdp", { [OWN_CONTEXTS_HEADER]: request.headers[OWN_CONTEXTS_HEADER] });
      if (socket.destroyed) return void device.destroy();
      socket.once("close", () => device.destroy());
      const files = new ToolFiles({ link, notify: relay.notify });
      sockets.handleUpgrade(request, socket, head, (webSocket) => bridge(webSocket, socket, device, files));
    } catch (error) {
      refuse(502, report(error));
    }
  }

  const server = createServer(answer).on("upgrade", upgrade);
  server.maxConnections = STREAM_LIMITS.connectionsPerLease;
  await once(server.listen({ port, host: "127.0.0.1", signal: relay.closed }), "listening", { signal: relay.closed });
  relay.closed.addEventListener("abort", () => {
    server.closeAllConnections();
    for (const socket of sockets.clients) socket.terminate();
  });
  return (server.address() as AddressInfo).port;
}

type Wanted = { lease: Lease; cdpPort?: number; isOnHost: boolean };

/** Returns the variables that lead to the browser. No stream is opened until a tool connects. */
export async function offerBrowser(
  relay: Relay,
  { lease, cdpPort, isOnHost }: Wanted,
): Promise<Record<string, string>> {
  const { platform } = lease.shape;
  if (cdpPort !== undefined) {
    if (platform !== "web") {
      const message = `--cdp-port needs a web device, and this lease's platform is ${platform}.`;
      throw new SimhostError("unsupported", message, "Leave it out, or lease a device with --platform web.");
    }
    await listen(relay, cdpPort, BROWSER_PATH).catch((error: unknown) => {
      const why = errorCode(error) === "EADDRINUSE" ? "Another program listens there." : messageOf(error);
      const message = `Port ${cdpPort} of this machine cannot serve the browser. ${why}`;
      throw new SimhostError("port_taken", message, "Give --cdp-port another port.");
    });
  }
  if (platform !== "web" || isOnHost) return {};
  const path = `${BROWSER_PATH}/${randomBytes(24).toString("hex")}`;
  return { SIMHOST_CDP_URL: `ws://127.0.0.1:${await listen(relay, 0, path)}${path}` };
}
