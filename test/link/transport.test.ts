import { once } from "node:events";
import type { AddressInfo } from "node:net";
import { PassThrough, Readable } from "node:stream";
import { buffer, text } from "node:stream/consumers";
import { expect, onTestFinished, test } from "vitest";
import { WebSocket, WebSocketServer } from "ws";
import type { StockRequest } from "../../src/api/http/backend.ts";
import { SimhostError } from "../../src/contract/errors.ts";
import type { StockReply } from "../../src/gateway/hosts/host-link.ts";
import { SocketLink } from "../../src/gateway/hosts/socket-link.ts";
import { type LinkedHost, ServedLink } from "../../src/link/served-link.ts";
import { deferred } from "../../src/system/async/deferred.ts";
import { LINK_SOCKET_OPTIONS } from "../../src/system/net/link-socket.ts";
import { NoAnswerError, UnreachableError } from "../../src/system/rpc/client.ts";

const principal = { tenantId: "fleet", userId: "zoë", credentialId: "cred_1" };
const NOTHING_MISSED = { revoked: [], rotations: [], givenUp: [] };
const never = new AbortController().signal;
const MIB = 2 ** 20;

type Offered = Partial<Omit<LinkedHost, "handlers">> & { handlers?: Record<string, (...args: never[]) => unknown> };

/** Both ends of a link on loopback, with a host that offers only what the test gives it. */
async function linked(offered: Offered, { isResumed = true } = {}): Promise<{ link: SocketLink; served: ServedLink }> {
  const server = new WebSocketServer({ ...LINK_SOCKET_OPTIONS, host: "127.0.0.1", port: 0 });
  await once(server, "listening");
  const socket = new WebSocket(`ws://127.0.0.1:${(server.address() as AddressInfo).port}`, LINK_SOCKET_OPTIONS);
  const [[accepted]] = await Promise.all([once(server, "connection"), once(socket, "open")]);
  const handlers = { resume: () => ({ highestClosedPlacement: 0 }), ...offered.handlers };
  const ignore = (): void => undefined;
  const host = { ...offered, handlers } as unknown as LinkedHost;
  const served = new ServedLink(socket, { host, onMet: ignore, onHeard: ignore, onError: ignore });
  const link = new SocketLink(accepted, "mini");
  onTestFinished(() => {
    served.drop();
    server.close();
  });
  if (isResumed) await link.call("resume", NOTHING_MISSED);
  return { link, served };
}

function replyOf(body: Iterable<Buffer | string> | Readable): StockReply {
  return { statusCode: 200, headers: {}, body: Readable.from(body, { objectMode: false }) };
}

function get(link: SocketLink, path: string, signal = never): Promise<StockReply> {
  return link.relay({ principal, method: "GET", path }, signal);
}

const revoke = (link: SocketLink, options = {}): Promise<unknown> =>
  link.call("revokeCredential", { credentialId: "cred_1" }, options);

test("a host takes no call before it has heard what it missed", async () => {
  const { link } = await linked({ handlers: { revokeCredential: () => ({}) } }, { isResumed: false });
  await expect(revoke(link)).rejects.toMatchObject({ reason: "service_restarting" });
  await link.call("resume", NOTHING_MISSED);
  expect(await revoke(link)).toEqual({});
});

test("a method or a field that the other release lacks leaves the link working", async () => {
  const { link } = await linked({ handlers: { revokeCredential: (input: object) => ({ ...input, newer: true }) } });
  await expect(link.call("forceRelease" as "resume", NOTHING_MISSED)).rejects.toMatchObject({ reason: "unsupported" });
  const newer = { credentialId: "cred_1", newer: true };
  expect(await link.call("revokeCredential", newer)).toEqual({});
});

test("a failure says whether the host refused, never got the call, or may have carried it out", async () => {
  const arrived = deferred<void>();
  const { link, served } = await linked({
    handlers: {
      cancel: () => Promise.reject(new SimhostError("lease_not_found", "No lease.")),
      revokeCredential: () => new Promise(() => arrived.resolve()),
    },
    relay: () => Promise.reject(new NoAnswerError("daemon")),
  });
  const refusal = await link.call("cancel", { principal, lane: "a" }).catch((error: unknown) => error);
  expect(refusal).toMatchObject({ reason: "lease_not_found" });
  expect(refusal).not.toBeInstanceOf(NoAnswerError);
  await expect(get(link, "/artifacts/a")).rejects.toBeInstanceOf(NoAnswerError);

  const inFlight = revoke(link).catch((error: unknown) => error);
  await arrived.promise;
  await expect(revoke(link, { timeoutMs: 20 })).rejects.toBeInstanceOf(NoAnswerError);
  served.drop();
  expect(await inFlight).toBeInstanceOf(NoAnswerError);
  expect(await inFlight).toMatchObject({ reason: "host_unreachable" });
  await expect.poll(() => link.closed.aborted).toBe(true);
  await expect(revoke(link)).rejects.toBeInstanceOf(UnreachableError);
});

test("an answer that is too large fails alone", async () => {
  const { link } = await linked({ handlers: { revokeCredential: () => ({ padding: "x".repeat(5 * MIB) }) } });
  await expect(revoke(link)).rejects.toThrow(/too large/);
  expect(await link.call("resume", NOTHING_MISSED)).toEqual({ highestClosedPlacement: 0 });
});

test("downloads that nobody reads wait at the host, and other requests pass them", async () => {
  let producedBytes = 0;
  function* endless(): Generator<Buffer> {
    for (; ; producedBytes += 2 ** 16) yield Buffer.alloc(2 ** 16);
  }
  const upload = async ({ body }: StockRequest): Promise<StockReply> =>
    replyOf([String((await buffer(body as AsyncIterable<Buffer>)).length)]);
  const { link } = await linked({
    relay: async (request) => (request.method === "GET" ? replyOf(endless()) : upload(request)),
  });
  // Together they have more under way than the whole link's window, or than Node's default for a session's memory.
  const stalled = await Promise.all(Array.from({ length: 20 }, () => get(link, "/artifacts/large")));
  await expect.poll(() => producedBytes).toBeGreaterThan(19 * MIB);

  const body = Readable.from([Buffer.alloc(3 * MIB)]);
  const sent = await link.relay({ principal, method: "PUT", path: "/upload/direct/a", body }, never);
  expect(await text(sent.body)).toBe(String(3 * MIB));
  expect(producedBytes).toBeLessThan(stalled.length * 1.5 * MIB);
});

test.each(["its source fails", "the link dies", "the gateway drops the link"])(
  "a body that is cut short because %s never looks whole",
  async (cause) => {
    const source = new PassThrough();
    source.write("half");
    const { link, served } = await linked({ relay: async () => ({ statusCode: 200, headers: {}, body: source }) });
    const reading = text((await get(link, "/artifacts/a")).body);
    if (cause === "its source fails") source.destroy(new Error("The disk failed."));
    else (cause === "the link dies" ? served : link).drop();
    await expect(reading).rejects.toThrow();
  },
);

test("an upload that is refused before it is read gets its answer", async () => {
  const { link } = await linked({ relay: async () => ({ ...replyOf(["too large"]), statusCode: 413 }) });
  const body = Readable.from([Buffer.alloc(4 * MIB)]);
  const reply = await link.relay({ principal, method: "PUT", path: "/upload/direct/a", body }, never);
  expect([reply.statusCode, await text(reply.body)]).toEqual([413, "too large"]);
  await expect.poll(() => reply.body.destroyed).toBe(true);
});

test("a reply keeps its status, even one that means something to HTTP/2, and may be empty", async () => {
  const { link } = await linked({ relay: async () => ({ ...replyOf([]), statusCode: 421 }) });
  const reply = await get(link, "/artifacts/a");
  expect([reply.statusCode, await text(reply.body)]).toEqual([421, ""]);
});

test("the host hears of each caller who gives up, and many of those do not end the link", async () => {
  let [arrived, abandoned] = [0, 0];
  const { link } = await linked({
    relay: (_request, signal) =>
      new Promise(() => {
        arrived++;
        signal.addEventListener("abort", () => abandoned++);
      }),
  });
  const callers = Array.from({ length: 1100 }, () => new AbortController());
  const requests = Promise.allSettled(callers.map(({ signal }) => get(link, "/artifacts/a", signal)));
  await expect.poll(() => arrived).toBe(callers.length);
  for (const caller of callers) caller.abort();
  await requests;
  await expect.poll(() => abandoned).toBe(callers.length);
  expect(await link.call("resume", NOTHING_MISSED)).toEqual({ highestClosedPlacement: 0 });
});

test("a stream carries bytes both ways", async () => {
  const { link } = await linked({ openStream: async () => new PassThrough() });
  const request = { principal, leaseId: "lease-1", streamId: "stream-1", kind: "relay", isResume: false } as const;
  const stream = await link.openStream(request, "key");
  expect(await text(stream.end("echo"))).toBe("echo");
});

test.each(["the host says goodbye", "the gateway retires it"])(
  "a link finishes its calls and then closes, when %s",
  async (cause) => {
    const source = new PassThrough();
    const { link, served } = await linked({ relay: async () => ({ statusCode: 200, headers: {}, body: source }) });
    const { body } = await get(link, "/artifacts/a");
    if (cause === "the host says goodbye") served.sayGoodbye();
    else link.retire();
    await served.spent;
    await expect(revoke(link)).rejects.toBeInstanceOf(UnreachableError);
    source.end("whole");
    expect(await text(body)).toBe("whole");
    await served.closed;
  },
);
