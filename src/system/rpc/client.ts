import { once } from "node:events";
import { connect, type Socket } from "node:net";
import { hasReason, type Problem, SimhostError } from "../../contract/errors.ts";
import type { Caller, CallOptions, Input, MethodName, Output, Protocol } from "../../contract/protocol.ts";
import { sleep, systemClock, withDeadline } from "../async/clock.ts";
import { deferred } from "../async/deferred.ts";
import { socketAddress } from "../fs/short-path.ts";
import { readLines } from "../net/lines.ts";
import { HELLO_ID, lineOf, MAX_MESSAGE_LENGTH, PING, replySchema } from "./wire.ts";

export const DEFAULT_TIMEOUT_MS = 30_000;
const RECONNECT_EVERY_MS = 25;

export type RpcTarget = {
  socketFile: string;
  credential: string;
  /** How long a call waits for the service to come up, which hides a restart from the caller. */
  connectWaitMs?: number;
};

/** A service could not be reached, so it has not been sent the request. */
export class UnreachableError extends SimhostError {}

export function serviceUnreachable(name: string): SimhostError {
  return new UnreachableError(
    "service_restarting",
    `The host's ${name} is not answering.`,
    "Try again in a few seconds.",
  );
}

/** A service went away after it was sent a request, so it may have carried that request out. */
export class NoAnswerError extends SimhostError {
  constructor(service: string | Problem) {
    const { reason, message, hint } = typeof service === "string" ? serviceUnreachable(service) : service;
    super(reason, message, hint);
  }
}

/** A typed client on one connection, which it opens when needed. It never repeats a call that it has sent. */
export class RpcClient<P extends Protocol> implements Caller<P> {
  readonly #protocol: P;
  readonly #target: RpcTarget;
  readonly #pending = new Map<number, PromiseWithResolvers<unknown>>();
  #connection: Promise<Socket> | undefined;
  #socket: Socket | undefined;
  #closed = new AbortController();
  #lastId = HELLO_ID;

  constructor(protocol: P, target: RpcTarget) {
    this.#protocol = protocol;
    this.#target = target;
  }

  call<M extends MethodName<P>>(method: M, input: Input<P, M>, options: CallOptions = {}): Promise<Output<P, M>> {
    const what = `The ${this.#protocol.name}'s answer`;
    const deadline = { ms: options.timeoutMs ?? DEFAULT_TIMEOUT_MS, what, signal: options.signal };
    return withDeadline(systemClock, deadline, async (signal) => {
      const socket = await this.#connected();
      signal.throwIfAborted();
      const id = ++this.#lastId;
      signal.addEventListener("abort", () => {
        if (this.#pending.delete(id)) socket.write(`${JSON.stringify({ id, abandon: true })}\n`);
      });
      const output = await this.#exchange(socket, id, { id, method, input });
      return this.#protocol.methods[method]?.output.parse(output) as Output<P, M>;
    });
  }

  async connect(): Promise<void> {
    await this.#connected();
  }

  /** Returns a signal for the end of the connection. An error in reply is an answer too. */
  async ping(timeoutMs: number): Promise<AbortSignal> {
    await this.call(PING, {} as never, { timeoutMs }).catch((error: unknown) =>
      hasReason(error, "not_found") ? undefined : Promise.reject(error),
    );
    return this.#closed.signal;
  }

  close(): void {
    this.#socket?.destroy();
  }

  #connected(): Promise<Socket> {
    this.#connection ??= this.#open().catch((error: unknown) => {
      this.#connection = undefined;
      throw error;
    });
    return this.#connection;
  }

  /** A dying service may still accept a connection. No call has been sent by then, so trying again is safe. */
  async #open(): Promise<Socket> {
    const giveUpAt = systemClock.monotonic() + (this.#target.connectWaitMs ?? 0);
    for (;;) {
      try {
        return await this.#greet();
      } catch (error) {
        if (!hasReason(error, "service_restarting") || systemClock.monotonic() >= giveUpAt) throw error;
        await sleep(systemClock, RECONNECT_EVERY_MS);
      }
    }
  }

  async #greet(): Promise<Socket> {
    const { name, versions } = this.#protocol;
    const socket = connect(socketAddress(this.#target.socketFile));
    await once(socket, "connect").catch(() => Promise.reject(serviceUnreachable(name)));
    socket.on("error", () => socket.destroy()).setTimeout(DEFAULT_TIMEOUT_MS, () => socket.destroy());
    const closed = new AbortController();
    socket.once("close", () => closed.abort());
    this.#closed = closed;
    this.#socket = socket;
    void this.#receive(socket);
    await this.#exchange(socket, HELLO_ID, { protocol: name, versions, credential: this.#target.credential });
    // A call has a deadline, which keeps the process alive. An idle connection does not.
    return socket.setTimeout(0).unref();
  }

  #exchange(socket: Socket, id: number, message: object): Promise<unknown> {
    if (socket.destroyed) return Promise.reject(serviceUnreachable(this.#protocol.name));
    const [line, reply] = [lineOf(message, "request"), deferred<unknown>()];
    this.#pending.set(id, reply);
    socket.write(line);
    return reply.promise;
  }

  async #receive(socket: Socket): Promise<void> {
    try {
      for await (const line of readLines(socket, MAX_MESSAGE_LENGTH)) {
        const { id, output, error } = replySchema.parse(JSON.parse(line));
        if (error) this.#pending.get(id)?.reject(SimhostError.from(error));
        else this.#pending.get(id)?.resolve(output);
        this.#pending.delete(id);
      }
    } catch {
      // A broken connection ends as a closed one does.
    }
    socket.destroy();
    if (this.#socket !== socket) return;
    // During the handshake, `#open` is still at work on this connection.
    if (!this.#pending.has(HELLO_ID)) this.#connection = undefined;
    const { name } = this.#protocol;
    for (const [id, reply] of this.#pending)
      reply.reject(id === HELLO_ID ? serviceUnreachable(name) : new NoAnswerError(name));
    this.#pending.clear();
  }
}
