/** A host's requests to its gateway. They honour `HTTPS_PROXY`. */

import type { IncomingMessage } from "node:http";
import type { WebSocket } from "ws";
import { messageOf, SimhostError } from "../contract/errors.ts";
import { FLEET_ROUTES, fromHeader, type Hello, LINK_HEADERS, toHeader, welcomeSchema } from "../contract/link-wire.ts";
import { problemSchema, tryParseJson } from "../contract/parse.ts";
import { errorCode } from "../system/fs/files.ts";
import { isTlsFailure, withoutNodeAdvice } from "../system/net/certificates.ts";
import { readBody } from "../system/net/http.ts";
import { LINK_SOCKET_OPTIONS } from "../system/net/link-socket.ts";
import { openSocket } from "../system/net/open-socket.ts";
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
    const message = `The certificate of ${url} cannot be trusted: ${withoutNodeAdvice(messageOf(error))}.`;
    return new SimhostError("untrusted_host", message, hint);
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

/** Resolves with the socket paused. */
export async function dial({ url, ca }: GatewayAddress, credential: string, hello: Hello): Promise<Dialled> {
  try {
    const options = {
      ...LINK_SOCKET_OPTIONS,
      ca,
      agent: proxyFor(url)?.agent,
      handshakeTimeout: ANSWER_MS,
      headers: { authorization: `Bearer ${credential}`, [LINK_HEADERS.greeting]: toHeader(hello) },
    };
    const { socket, headers } = await openSocket(url + FLEET_ROUTES.link, options, (answer) => refusalIn(url, answer));
    const { data: welcome } = welcomeSchema.safeParse(fromHeader(headers[LINK_HEADERS.greeting]));
    if (welcome) return { socket, replicaId: welcome.replicaId };
    socket.terminate();
    throw new Error("its handshake is not a gateway's");
  } catch (error) {
    throw connectionProblem(url, error);
  }
}
