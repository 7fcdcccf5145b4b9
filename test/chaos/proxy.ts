import { once } from "node:events";
import { connect, createServer } from "node:net";

/** Passes each TCP connection through to the next of its ports that takes it, as a load balancer does. It cannot read TLS. */
export class LossyProxy {
  #server = createServer((client) => this.#accept(client));
  /** By the client's port. */
  #connections = new Map();
  #targets;
  #turn = 0;
  #barred = [];
  #isStalled = false;

  async listen(targetPorts) {
    this.#targets = targetPorts;
    await once(this.#server.listen(0, "127.0.0.1"), "listening");
    this.port = this.#server.address().port;
    this.url = `https://127.0.0.1:${this.port}`;
    return this;
  }

  /** The index of the port that a client's connection leads to. */
  targetOf(clientPort) {
    return this.#targets.indexOf(this.#connections.get(clientPort)?.target);
  }

  /**
   * Lets the next request of an idle connection through, and cuts the connection at the reply's first byte, or
   * `afterMs` from the request if that is sooner.
   */
  loseReply(clientPort, { afterMs, onCut }) {
    const connection = this.#connections.get(clientPort);
    if (!connection) return false;
    const { client, server } = connection;
    const cut = () => {
      if (client.destroyed) return;
      client.destroy();
      onCut();
    };
    server.unpipe(client).once("data", cut).resume();
    if (afterMs !== undefined) client.once("data", () => setTimeout(cut, afterMs));
    return true;
  }

  /** Ends the connections to these ports, and lets no new one through to them until `mend`. Returns how many there were. */
  cut(targets = this.#targets) {
    this.#barred = targets;
    const victims = [...this.#connections.values()].filter(({ target }) => targets.includes(target));
    for (const { client } of victims) client.destroy();
    return victims.length;
  }

  /** Holds back every byte until `mend`, so what was sent arrives late. Returns how many connections there are. */
  stall() {
    this.#isStalled = true;
    for (const connection of this.#connections.values()) hold(connection, "cork");
    return this.#connections.size;
  }

  mend() {
    if (this.#isStalled) for (const connection of this.#connections.values()) hold(connection, "uncork");
    [this.#barred, this.#isStalled] = [[], false];
  }

  close() {
    this.#server.close();
    this.cut();
  }

  async #accept(client) {
    const port = client.remotePort;
    client.on("error", () => {});
    const first = this.#turn++;
    for (const index of this.#targets.keys()) {
      const target = this.#targets[(first + index) % this.#targets.length];
      if (this.#barred.includes(target)) continue;
      const server = connect({ port: target, host: "127.0.0.1", noDelay: true }).on("error", () => {});
      const isOpen = await once(server, "connect").catch(() => false);
      if (isOpen && !client.destroyed) return this.#relay(port, { client, server, target });
      server.destroy();
    }
    client.destroy();
  }

  #relay(port, connection) {
    const { client, server } = connection;
    this.#connections.set(port, connection);
    if (this.#isStalled) hold(connection, "cork");
    client.setNoDelay().pipe(server).pipe(client);
    client.on("close", () => this.#connections.delete(port) && server.destroy());
    server.on("close", () => client.end());
  }
}

function hold({ client, server }, verb) {
  for (const socket of [client, server]) socket[verb]();
}
