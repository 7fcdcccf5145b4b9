/** A host's requests to its gateway. They honour `HTTPS_PROXY`. */

import type { IncomingMessage } from "node:http";
import { WebSocket } from "ws";
import { messageOf, SimhostError } from "../contract/errors.ts";
import { FLEET_ROUTES, fromHeader, type Hello, LINK_HEADERS, toHeader, welcomeSchema } from "../contract/link-wire.ts";
import { tryParseJson } from "../contract/parse.ts";
import { problemSchema } from "../contract/shape.ts";
import { errorCode } from "../system/fs/files.ts";
import { isTlsFailure } from "../system/net/certificates.ts";
import { readBody } from "../system/net/http.ts";
import { LINK_SOCKET_OPTIONS } from "../system/net/link-socket.ts";
import { proxyFor, sendThrough } from "../system/net/proxy.ts";

const ANSWER_MS = 10_000;
const MAX_ANSWER_BYTES = 2 ** 16;

/** Without `ca`, the system's certificate authorities are trusted. */
export type GatewayAddress = { url: string; ca?: string | string[] };

function connectionProblem(url: string, error: unknown): SimhostError {
  if (error instanceof SimhostError) return error;
  const cause = messageOf(error) || errorCode(error);
  if (isTlsFailure(error)) {
    const hint = "If the gateway has a new CA, run `simhost leave` and join with a new invitation.";
    return new SimhostError("untrusted_host", `The certificate of ${url} cannot be trusted: ${cause}.`, hint);
  }
  const hint = "Check that the gateway is running, and that this machine can reach that address.";
  return new SimhostError("gateway_unreachable", `No simhost gateway answers at ${url}: ${cause}.`, hint);
}

async function refusalIn(url: string, response: IncomingMessage): Promise<SimhostError> {
  const { data: problem } = problemSchema.safeParse(tryParseJson(await readBody(response, MAX_ANSWER_BYTES)));
  if (problem) return SimhostError.from(problem);
  const message = `${url} answered HTTP ${response.statusCode}, and the answer is not from a simhost gateway.`;
  return new SimhostError("gateway_unreachable", message, "Check the gateway, and any proxy in front of it.");
}

export async function post({ url, ca }: GatewayAddress, path: string, token: string, body: object): Promise<unknown> {
  try {
    const response = await sendThrough(proxyFor(url), new URL(url + path), {
      method: "POST",
      headers: { authorization: `Bearer ${token}`, "content-type": "application/json", connection: "close" },
      ca,
      signal: AbortSignal.timeout(ANSWER_MS),
      body: JSON.stringify(body),
    });
    if (response.statusCode !== 200) throw await refusalIn(url, response);
    return tryParseJson(await readBody(response, MAX_ANSWER_BYTES));
  } catch (error) {
    throw connectionProblem(url, error);
  }
}

export type Dialled = { socket: WebSocket; replicaId: string };

/** Resolves with the socket paused, since its first message may have come along with the handshake. */
export function dial({ url, ca }: GatewayAddress, credential: string, hello: Hello): Promise<Dialled> {
  return new Promise<Dialled>((resolve, reject) => {
    const socket = new WebSocket(url + FLEET_ROUTES.link, {
      ...LINK_SOCKET_OPTIONS,
      ca,
      agent: proxyFor(url)?.agent,
      handshakeTimeout: ANSWER_MS,
      headers: { authorization: `Bearer ${credential}`, [LINK_HEADERS.greeting]: toHeader(hello) },
      // Masks protect proxies from web pages, and cost a pass over every byte. This is no page, and is inside TLS.
      generateMask: (mask): void => void mask.fill(0),
    });
    socket.on("error", reject);
    socket.once("unexpected-response", (_request, response) => {
      refusalIn(url, response)
        .then(reject, reject)
        .finally(() => socket.terminate());
    });
    socket.once("upgrade", ({ headers }) =>
      socket.once("open", () => {
        const { data: welcome } = welcomeSchema.safeParse(fromHeader(headers[LINK_HEADERS.greeting]));
        socket.pause();
        if (welcome) return resolve({ socket, replicaId: welcome.replicaId });
        reject(new Error("its handshake is not a gateway's"));
        socket.terminate();
      }),
    );
  }).catch((error: unknown) => Promise.reject(connectionProblem(url, error)));
}
