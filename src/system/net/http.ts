import { type ClientRequest, request as httpRequest, type IncomingMessage, type ServerResponse } from "node:http";
import { request as httpsRequest, type RequestOptions } from "node:https";
import type { Readable } from "node:stream";
import { SimhostError } from "../../contract/errors.ts";

/** Asks nginx to pass a reply on as it comes, and not when a buffer is full. */
export const UNBUFFERED = { "x-accel-buffering": "no" };

/** Sends the request and resolves at the head of the reply. */
export function send(request: ClientRequest, body?: string): Promise<IncomingMessage> {
  return new Promise((resolve, reject) => request.on("response", resolve).on("error", reject).end(body));
}

/** After `silenceMs` with no traffic, the request or its reply fails with the reason `timeout`. */
export type Outgoing = RequestOptions & { body?: string; silenceMs?: number };

/** As `send`, to an `http:` or `https:` URL. */
export async function sendTo(url: URL, { body, silenceMs, ...options }: Outgoing): Promise<IncomingMessage> {
  const request = (url.protocol === "https:" ? httpsRequest : httpRequest)(url, { ...options, timeout: silenceMs });
  let response: IncomingMessage | undefined;
  if (silenceMs) {
    const silence = new SimhostError("timeout", `it was silent for ${silenceMs / 1000} s`);
    request.on("timeout", () => (response ?? request).destroy(silence));
  }
  // An upgrade that nobody asked for closes the request with neither a response nor an error.
  request.on("upgrade", (switched) => request.emit("response", switched));
  response = await send(request, body);
  return response;
}

function tooLarge(maxBytes: number): SimhostError {
  return new SimhostError("request_too_large", `A message exceeds ${maxBytes} bytes.`);
}

/** A body that is too large is destroyed. */
export async function readBody(body: AsyncIterable<Buffer> | Buffer[], maxBytes: number): Promise<string> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of body) {
    size += chunk.length;
    if (size > maxBytes) throw tooLarge(maxBytes);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks).toString();
}

/** The rest of a request that is too large is thrown away, so that it can still be answered. */
export function readRequest(request: Readable, maxBytes: number): Promise<string> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let size = 0;
    if (request.destroyed) return reject(abandoned());
    request.on("data", (chunk: Buffer) => {
      size += chunk.length;
      if (size > maxBytes) reject(tooLarge(maxBytes));
      else chunks.push(chunk);
    });
    request.on("end", () => resolve(Buffer.concat(chunks.splice(0)).toString())).on("error", reject);
  });
}

/** An upload may be answered before all of it is read. The rest is then thrown away, so that the client hears the answer. */
export async function* uploadIn(request: Readable): AsyncGenerator<Buffer> {
  try {
    yield* request.iterator({ destroyOnReturn: false });
  } finally {
    request.resume();
  }
}

export function abandoned(): SimhostError {
  return new SimhostError("abandoned", "The caller went away.");
}

/** Aborts if the peer goes away before the reply is complete. */
export function abortOnAbandon(response: ServerResponse): AbortController {
  const controller = new AbortController();
  response.on("close", () => {
    if (!response.writableFinished) controller.abort(abandoned());
  });
  return controller;
}

/** Where a `Range: bytes=N-` begins. HTTP lets a server ignore any other range, and send the whole file. */
export function startOfRange(header: string | undefined): number | undefined {
  const start = header && /^bytes=(\d{1,15})-$/.exec(header)?.[1];
  return start ? Number(start) : undefined;
}
