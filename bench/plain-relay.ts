/** One half of a plain TLS relay, which only pipes bytes: `near` takes TCP and sends TLS, and `far` does the reverse. */
import { readFileSync } from "node:fs";
import * as net from "node:net";
import { pipeline } from "node:stream";
import * as tls from "node:tls";

function splice(one: net.Socket, other: net.Socket): void {
  const onEnd = (error: Error | null): void => {
    if (error) for (const end of [one, other]) end.destroy();
  };
  for (const end of [one, other]) end.on("error", () => undefined);
  pipeline(one, other, onEnd);
  pipeline(other, one, onEnd);
}

const [half, port, certificate, caFile = ""] = process.argv.slice(2);
const next = { host: "127.0.0.1", port: Number(port) };
const server =
  half === "near"
    ? net.createServer({ noDelay: true }, (socket) =>
        splice(socket, tls.connect({ ...next, ca: readFileSync(caFile) }).setNoDelay()),
      )
    : tls.createServer(
        { cert: readFileSync(`${certificate}.pem`), key: readFileSync(`${certificate}.key`), noDelay: true },
        (socket) => splice(socket, net.connect(next).setNoDelay()),
      );
server.listen(0, "127.0.0.1", () => console.log(Object(server.address()).port));
