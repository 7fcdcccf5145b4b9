import { lookup } from "node:dns/promises";
import { closeSync } from "node:fs";
import net from "node:net";
import { formatAddress, parseListenAddress } from "../../contract/config.ts";
import { type Port, takeHandedPort } from "../../home/handed-port.ts";

type Bound = Port & { close: () => void };
type Handle = { fd: number; getsockname(into: { port?: number }): number; close(): void };
/** Binds without accepting, which a `net.Server` cannot. The public `net.BoundSocket` needs Node 24.19. */
type Binder = { _createServerHandle(address: string, port: number, family: number): Handle | number };

async function bind(listen: string): Promise<Bound | undefined> {
  const { host = "", port = 0 } = parseListenAddress(listen) ?? {};
  const { address, family } = await lookup(host, { order: "ipv4first" });
  const handle = (net as unknown as Binder)._createServerHandle(address, port, family);
  if (typeof handle === "number") return undefined;
  // An address that is in use shows only here.
  const bound = { port };
  if (handle.getsockname(bound) !== 0) return void handle.close();
  return { fd: handle.fd, listen: formatAddress({ host, port: bound.port }), close: (): void => handle.close() };
}

/**
 * The host's listening socket. The supervisor hands it to each front end, and accepts nothing itself. While there is
 * no front end, new connections wait in the kernel and are not refused.
 */
export class ListeningPort {
  #bound: Bound | undefined;

  constructor() {
    const handed = takeHandedPort();
    this.#bound = handed && { ...handed, close: (): void => closeSync(handed.fd) };
  }

  get current(): Port | undefined {
    return this.#bound;
  }

  /** Undefined if the address cannot be bound. The front end then tries for itself, and reports the cause. */
  async hold(listen: string): Promise<Port | undefined> {
    if (this.#bound?.listen === listen) return this.#bound;
    this.letGo();
    this.#bound = await bind(listen).catch(() => undefined);
    return this.#bound;
  }

  letGo(): void {
    this.#bound?.close();
    this.#bound = undefined;
  }
}
