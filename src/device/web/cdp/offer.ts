/** Offers the browser to remote users: inside a relay's stream, and on a stream of its own. */

import type { IncomingHttpHeaders } from "node:http";
import { join } from "node:path";
import type { Duplex } from "node:stream";
import { createWebSocketStream } from "ws";
import { CDP_LIMITS, uploadHeadersSchema } from "../../../contract/cdp.ts";
import { SimhostError } from "../../../contract/errors.ts";
import { parseInput } from "../../../contract/parse.ts";
import { STREAM_LIMITS } from "../../../contract/streams.ts";
import { forEachChunk } from "../../../system/net/each.ts";
import { forEachLine } from "../../../system/net/lines.ts";
import type { DeviceKind } from "../../kind.ts";
import type { Connection } from "../../streams/services.ts";
import { Uploads } from "../uploads.ts";
import type { Browser } from "./browser.ts";
import { Downloads } from "./downloads.ts";
import { viewFor } from "./own-contexts.ts";
import { watchPrivilegedTargets } from "./privileged-targets.ts";
import { RemoteClient } from "./remote-client.ts";

type Caller = { closed: AbortSignal; noteUse: () => void; headers?: IncomingHttpHeaders };
type Take = (message: string) => Promise<void>;
type Wire = { out: Duplex; separator: string; forEachMessage: (take: Take) => Promise<void> };
type Offer = Required<Pick<DeviceKind, "services" | "serveCdp">>;

const TRY_AGAIN_LATER = 1013;

/** `dir` is a private folder inside the device's own, so what is kept there counts against the lease's quota. */
export function offerCdp({ browser, dir }: { browser: Browser; dir: string }): Offer {
  const uploads = new Uploads(join(dir, "uploads"), CDP_LIMITS.uploadBytes);
  const allDownloads = new Downloads(join(dir, "downloads"));
  let watching: Promise<ReadonlySet<unknown>> | undefined;
  let clients = 0;

  async function serve({ closed, noteUse, headers = {} }: Caller, { forEachMessage, ...wire }: Wire): Promise<void> {
    clients++;
    closed.addEventListener("abort", () => clients--);
    wire.out.on("error", () => undefined);
    try {
      watching ??= watchPrivilegedTargets(browser);
      const privileged = await watching;
      const view = viewFor(await browser.connect(), headers);
      if (closed.aborted) return view.close();
      closed.addEventListener("abort", () => view.close());
      const downloads = allDownloads.forClient(closed);
      const uses = { ...wire, browser, view, privileged, uploads, downloads, closed, noteUse };
      const client = new RemoteClient(uses);
      view.onEvent = (event): void => client.hear(event);
      await forEachMessage((message) => client.take(message));
    } finally {
      wire.out.destroy();
    }
  }

  function serveUpload(connection: Connection): Promise<void> {
    const headers = parseInput(uploadHeadersSchema, connection.headers, "upload");
    const name = Buffer.from(connection.argument, "base64url").toString();
    return uploads.receive({ name, size: headers["file-bytes"], modifiedMs: headers["file-modified-ms"] }, connection);
  }

  const full = `This lease has ${CDP_LIMITS.clients} debugging clients, which is its limit.`;
  return {
    services: {
      "cdp-upload": serveUpload,
      "cdp-download": (connection) => allDownloads.send(connection),
      cdp: (connection): void => {
        if (clients >= CDP_LIMITS.clients) throw new SimhostError("too_many_requests", full, "Close some of them.");
        const out = connection.accept();
        const forEachMessage = (take: Take): Promise<void> => forEachLine(out, STREAM_LIMITS.messageBytes, take);
        serve(connection, { out, separator: "\n", forEachMessage }).catch(() => undefined);
      },
    },
    serveCdp: ({ socket, ...caller }): void => {
      if (clients >= CDP_LIMITS.clients) return void socket.close(TRY_AGAIN_LATER, full);
      const out = createWebSocketStream(socket, {
        readableObjectMode: true,
        readableHighWaterMark: 1,
        decodeStrings: false,
      });
      const forEachMessage = (take: Take): Promise<void> => forEachChunk(out, (message) => take(String(message)));
      serve(caller, { out, separator: "", forEachMessage }).catch(() => undefined);
    },
  };
}
