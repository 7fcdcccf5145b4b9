import { once } from "node:events";
import { connect, createServer } from "node:net";

/** Passes TCP through to the front end. It cannot read TLS, so a client says which connection is to lose its reply. */
export class LossyProxy {
  #server = createServer((client) => this.#relay(client));
  #connections = new Map();
  #targetPort;

  async listen(targetPort) {
    this.#targetPort = targetPort;
    await once(this.#server.listen(0, "127.0.0.1"), "listening");
    this.port = this.#server.address().port;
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

  close() {
    this.#server.close();
    for (const { client } of this.#connections.values()) client.destroy();
  }

  #relay(client) {
    const [port, server] = [client.remotePort, connect({ port: this.#targetPort, host: "127.0.0.1", noDelay: true })];
    this.#connections.set(port, { client, server });
    client.setNoDelay().pipe(server).pipe(client);
    client.on("error", () => {}).on("close", () => this.#connections.delete(port) && server.destroy());
    server.on("error", () => {}).on("close", () => client.end());
  }
}
