import type { Server } from "node:http";
import { Changes } from "../../system/async/changes.ts";
import { sleep, systemClock } from "../../system/async/clock.ts";
import { drain } from "../../system/net/drain.ts";

/** For a request that was already on its way over an open connection. */
const QUIET_MS = 200;

/** The requests that a stop waits for. Event streams and WebSockets never finish, and resume on another replica. */
export class RequestsInFlight {
  readonly #server: Server;
  readonly #changes = new Changes(systemClock);
  #count = 0;

  constructor(server: Server) {
    this.#server = server;
    const finished = (): void => {
      if (--this.#count === 0) this.#changes.notify();
    };
    server.prependListener("request", ({ url }, response) => {
      if (url?.startsWith("/v1/events")) return;
      this.#count++;
      response.on("close", finished);
    });
  }

  /** Takes no new connection, and returns once all requests are answered, or after `limitMs`. */
  async finish(limitMs: number): Promise<void> {
    void drain(this.#server);
    await sleep(systemClock, QUIET_MS);
    await this.#changes.until(() => this.#count === 0, limitMs);
  }
}
