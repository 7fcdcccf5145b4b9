/** Carries one tool's debugging connection between its WebSocket on this machine and the device. */

import { once } from "node:events";
import type { Duplex, Writable } from "node:stream";
import { createWebSocketStream, type WebSocket } from "ws";
import { cdpCommandSchema, cdpRefusal, downloadEventSchema } from "../../contract/cdp.ts";
import { clip, messageOf } from "../../contract/errors.ts";
import { tryParseJson } from "../../contract/parse.ts";
import { forEachChunk } from "../../system/net/each.ts";
import { gatherWrites } from "../../system/net/gather.ts";
import { forEachLine } from "../../system/net/lines.ts";
import type { ToolFiles } from "./cdp-files.ts";

/** Playwright and Puppeteer take no larger message themselves. */
export const MAX_ANSWER_BYTES = 2 ** 28;
/** Most messages are passed on without being parsed. */
const MAY_NAME_A_PATH = /setFileInputFiles|dispatchDragEvent|setDownloadBehavior/;
const MAY_BE_A_DOWNLOAD = /\.download(WillBegin|Progress)"/;

/** `wire` is the connection under the socket. */
export function bridge(socket: WebSocket, wire: Writable, device: Duplex, files: ToolFiles): void {
  const tool = createWebSocketStream(socket, { readableObjectMode: true, readableHighWaterMark: 1 });
  const over = new AbortController();
  tool.on("error", () => undefined);
  socket.once("close", () => over.abort());

  async function tellDevice(text: string): Promise<void> {
    gatherWrites(device);
    if (device.writable && !device.write(`${text}\n`)) await once(device, "drain", { signal: over.signal });
  }

  async function tellTool(text: string): Promise<void> {
    gatherWrites(wire);
    socket.send(text);
    if (wire.writableNeedDrain) await once(wire, "drain", { signal: over.signal });
  }

  async function pass(text: string): Promise<void> {
    const command = MAY_NAME_A_PATH.test(text) ? cdpCommandSchema.safeParse(tryParseJson(text)).data : undefined;
    // In JSON a line break is only white space.
    if (!command) return tellDevice(text.replaceAll("\n", " "));
    return files.outgoing(command).then(
      (rewritten) => tellDevice(JSON.stringify(rewritten)),
      (error: unknown) => tellTool(JSON.stringify(cdpRefusal(command, clip(messageOf(error))))),
    );
  }

  async function passBack(line: string): Promise<void> {
    const event = MAY_BE_A_DOWNLOAD.test(line) ? downloadEventSchema.safeParse(tryParseJson(line)).data : undefined;
    const told = event && files.incoming(event).then((local) => tellTool(JSON.stringify(local)));
    // Other messages do not wait while a file is fetched.
    if (event?.params.filePath) told?.catch(() => undefined);
    else await (told ?? tellTool(line));
  }

  forEachChunk(tool, (message) => pass(String(message)))
    .catch(() => undefined)
    .finally(() => device.destroy());
  forEachLine(device, MAX_ANSWER_BYTES, passBack).then(
    () => tool.end(),
    () => tool.destroy(),
  );
}
