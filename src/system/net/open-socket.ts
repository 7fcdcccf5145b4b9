import type { IncomingHttpHeaders, IncomingMessage } from "node:http";
import { type ClientOptions, WebSocket } from "ws";

/**
 * Resolves with the socket paused, since its first message may have come along with the handshake. `refusalIn` makes
 * the error for any other answer than an upgrade.
 */
export function openSocket(
  url: string,
  options: ClientOptions,
  refusalIn: (response: IncomingMessage) => Promise<Error>,
): Promise<{ socket: WebSocket; headers: IncomingHttpHeaders }> {
  return new Promise((resolve, reject) => {
    // Masks protect proxies from web pages, and cost a pass over every byte. This is no page, and is inside TLS.
    const socket = new WebSocket(url, { ...options, generateMask: (mask): void => void mask.fill(0) });
    socket.on("error", reject);
    socket.once("unexpected-response", (_request, response) => {
      refusalIn(response)
        .then(reject, reject)
        .finally(() => socket.terminate());
    });
    socket.once("upgrade", ({ headers }) =>
      socket.once("open", () => {
        socket.pause();
        resolve({ socket, headers });
      }),
    );
  });
}
