import { once } from "node:events";
import type { FastifyReply } from "fastify";
import type { Principal } from "../../contract/api.ts";
import type { EventPage } from "../../contract/protocol.ts";
import { eventsOf, type HostEvent } from "../../contract/status.ts";
import { abortOnAbandon, UNBUFFERED } from "../../system/net/http.ts";
import type { Backend } from "./backend.ts";
import { LIMITS } from "./limits.ts";

export const KEEP_ALIVE_MS = 15_000;

function framesOf(page: EventPage<HostEvent>): string {
  const frames = eventsOf(page).map((event) => `id: ${event.seq}\ndata: ${JSON.stringify(event)}\n\n`);
  return frames.join("") || `: at ${page.cursor}\n\n`;
}

/** Pulls a page at a time, so a slow reader costs one page of memory. Any failure ends the stream, to be resumed. */
export async function streamEvents(
  backend: Backend,
  principal: Principal,
  { after, heartbeatMs = KEEP_ALIVE_MS }: { after?: number; heartbeatMs?: number },
  reply: Pick<FastifyReply, "raw" | "hijack"> & { server: { server: { listening: boolean } } },
): Promise<void> {
  const out = reply.raw;
  const signal = abortOnAbandon(out).signal;
  let page = await backend.call("events", { principal, after, waitMs: 0 }, { signal });
  reply.hijack();
  out.writeHead(200, { "content-type": "text/event-stream", "cache-control": "no-store", ...UNBUFFERED });
  try {
    // A front end that has retired sends its readers on to the next.
    while (reply.server.server.listening) {
      if (!out.write(framesOf(page))) await once(out, "drain", { signal: AbortSignal.timeout(LIMITS.slowReaderMs) });
      page = await backend.call("events", { principal, after: page.cursor, waitMs: heartbeatMs }, { signal });
    }
    out.end(framesOf(page));
  } catch {
    out.destroy();
  }
}
