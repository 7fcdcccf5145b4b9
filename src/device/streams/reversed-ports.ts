/**
 * The ports of the device's `localhost` that lead to the user's machine. Only a relay can open a connection, so it
 * keeps `/reverse/PORT` open, and is sent a line with an id for each connection that the device wants. It then opens
 * `/reversed/ID`, or `/not-reversed/ID` if nothing listens on its side. That takes a round trip, so it may also open
 * `/reversed-ahead/PORT`, which is answered only when the device wants a connection.
 */

import type { ServerHttp2Stream } from "node:http2";
import type { Duplex } from "node:stream";
import { SimhostError } from "../../contract/errors.ts";
import { parseInput } from "../../contract/parse.ts";
import { LONGEST_BREAK_MS, reversedPortSchema, STREAM_LIMITS } from "../../contract/streams.ts";
import { deferred } from "../../system/async/deferred.ts";
import { randomId } from "../../system/ids.ts";
import type { Connection, Services } from "./services.ts";

const DIAL_MS = 2 * LONGEST_BREAK_MS;

/** Makes the device's `localhost:port` lead to `dial`, until `closed` aborts. It throws if the port cannot be had. */
export type OpenPort = (port: number, dial: () => Promise<Duplex | undefined>, closed: AbortSignal) => Promise<void>;

export class ReversedPorts {
  readonly #openPort: OpenPort | undefined;
  /** A port has no stream yet while it is being opened. */
  readonly #ports = new Map<number, ServerHttp2Stream | undefined>();
  readonly #dialling = new Map<string, { port: number; answer: (connection: Duplex | undefined) => void }>();
  /** By port, what settles the connection that was opened ahead. */
  readonly #ahead = new Map<number, { take: () => Duplex; refuse: () => void }>();

  readonly services: Services = {
    reverse: (connection) => this.#reverse(connection),
    "reversed-ahead": (connection) => this.#keepAhead(connection),
    reversed: ({ argument, accept }) => this.#answerer(argument)(accept()),
    "not-reversed": ({ argument, accept }) => {
      this.#answerer(argument)(undefined);
      accept().end().resume();
    },
  };

  /** A device that needs no listener, because it asks `dial` itself, gives no `openPort`. */
  constructor(openPort?: OpenPort) {
    this.#openPort = openPort;
  }

  has(port: number): boolean {
    return this.#ports.has(port);
  }

  /** A connection to the user's side of the port, or undefined if there is none to be had. */
  dial(port: number): Promise<Duplex | undefined> {
    const ahead = this.#ahead.get(port);
    if (ahead) return Promise.try(ahead.take).catch(() => undefined);
    const requests = this.#ports.get(port);
    if (!requests?.writable || requests.writableNeedDrain || this.#dialling.size >= STREAM_LIMITS.connectionsPerLease)
      return Promise.resolve(undefined);
    return new Promise((resolve) => {
      const id = randomId("dial");
      const answer = (connection: Duplex | undefined): void => {
        clearTimeout(timer);
        this.#dialling.delete(id);
        resolve(connection);
      };
      const timer = setTimeout(() => answer(undefined), DIAL_MS);
      this.#dialling.set(id, { port, answer });
      requests.write(`${id}\n`);
    });
  }

  async #reverse({ argument, accept, closed }: Connection): Promise<void> {
    const { port } = parseInput(reversedPortSchema, argument, "port");
    if (this.#ports.has(port)) {
      const hint =
        "End the other `simhost run` or `simhost connect`. If it was killed, the port is free within a minute.";
      throw new SimhostError("port_taken", `Port ${port} of this device is already reversed.`, hint);
    }
    if (this.#ports.size >= STREAM_LIMITS.reversedPorts)
      throw new SimhostError("invalid_request", `A lease can have ${STREAM_LIMITS.reversedPorts} reversed ports.`);
    this.#ports.set(port, undefined);
    closed.addEventListener("abort", () => {
      this.#ports.delete(port);
      this.#ahead.get(port)?.refuse();
      for (const dialling of this.#dialling.values()) if (dialling.port === port) dialling.answer(undefined);
    });
    await this.#openPort?.(port, () => this.dial(port), closed);
    const requests = accept().resume();
    this.#ports.set(port, requests);
  }

  #keepAhead({ argument, accept, closed }: Connection): Promise<void> {
    const { port } = parseInput(reversedPortSchema, argument, "port");
    const unwanted = new SimhostError("not_found", `The device wants no connection to port ${port} ahead of time.`);
    if (!this.#ports.get(port) || this.#ahead.has(port)) throw unwanted;
    const settled = deferred<void>();
    const settle = (error?: SimhostError): void => {
      this.#ahead.delete(port);
      closed.removeEventListener("abort", refuse);
      if (error) settled.reject(error);
      else settled.resolve();
    };
    const refuse = (): void => settle(unwanted);
    const take = (): Duplex => {
      settle();
      return accept();
    };
    closed.addEventListener("abort", refuse);
    this.#ahead.set(port, { take, refuse });
    return settled.promise;
  }

  #answerer(id: string): (connection: Duplex | undefined) => void {
    const dialling = this.#dialling.get(id);
    if (!dialling) throw new SimhostError("not_found", "The device no longer waits for that connection.");
    return dialling.answer;
  }
}
