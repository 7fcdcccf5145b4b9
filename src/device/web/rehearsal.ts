/**
 * Much of the way to a first page is code that has never run, here and in the browser. So a warm device goes that way
 * once before it has a user. No page navigates, and nothing is stored.
 */

import { once } from "node:events";
import type { Duplex } from "node:stream";
import { SimhostError } from "../../contract/errors.ts";
import { isRecord } from "../../contract/parse.ts";
import { STREAM_LIMITS } from "../../contract/streams.ts";
import { readLines } from "../../system/net/lines.ts";
import type { Request } from "../streams/own-relay.ts";
import type { Browser } from "./cdp/browser.ts";

const ANSWER = "HTTP/1.1 200 OK\r\nconnection: close\r\ncache-control: no-store\r\ncontent-length: 0\r\n\r\n";

/** `port` is one that this process listens on, so even a fetch that outlasts the stream reaches no other program. */
type Stage = { browser: Browser; pageId: string | undefined; port: number };

async function firstLine(stream: Duplex): Promise<unknown> {
  return (await readLines(stream, STREAM_LIMITS.messageBytes).next()).value;
}

async function answerOnce(request: Request, dials: Duplex): Promise<void> {
  const connection = await request(`/reversed/${await firstLine(dials)}`);
  await once(connection, "data");
  connection.end(ANSWER);
}

async function fetchOnce({ browser, pageId: targetId, port }: Stage): Promise<void> {
  const cdp = await browser.connect();
  try {
    const { sessionId } = await cdp.call("Target.attachToTarget", { targetId, flatten: true });
    const options = { disableCache: true, includeCredentials: false };
    const params = { frameId: targetId, url: `http://localhost:${port}/`, options };
    const { resource } = await cdp.call("Network.loadNetworkResource", params, String(sessionId));
    if (!isRecord(resource) || !resource.success)
      throw new SimhostError("browser_refused", `The browser did not fetch: ${JSON.stringify(resource)}`);
  } finally {
    cdp.close();
  }
}

export async function rehearse(request: Request, stage: Stage): Promise<void> {
  const tool = await request("/cdp");
  tool.write(`${JSON.stringify({ id: 1, method: "Browser.getVersion" })}\n`);
  await firstLine(tool);
  const dials = await request(`/reverse/${stage.port}`);
  await Promise.all([answerOnce(request, dials), fetchOnce(stage)]);
}
