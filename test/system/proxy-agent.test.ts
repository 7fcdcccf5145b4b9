import { once } from "node:events";
import { readFileSync, rmSync } from "node:fs";
import { createServer, get } from "node:https";
import { expect, onTestFinished, test } from "vitest";
import { HttpProxy } from "../../src/system/net/proxy.ts";
import { scratchDir } from "../support/commands.ts";
import { officeCertificate } from "../support/far-user.ts";
import { startProxy } from "../support/proxy.ts";

// Recent Node hangs up on a socket with unread bytes, and a handshake under way has some now and then.
test("a request through a proxy gets its socket only once the handshake is over", async () => {
  const dir = scratchDir();
  const { caFile, ...tls } = officeCertificate(dir);
  const server = createServer(tls, (_request, response) => response.end());
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { agent } = new HttpProxy({ name: "HTTPS_PROXY", value: (await startProxy()).url });
  onTestFinished(() => {
    agent.destroy();
    server.close();
    rmSync(dir, { recursive: true });
  });

  const [port, ca] = [server.address().port, readFileSync(caFile)];
  const request = get({ host: "devices.invalid", servername: "localhost", port, ca, agent });
  const wasSecured = once(request, "socket").then(([socket]) => socket.authorized);
  const [response] = await once(request, "response");
  expect([response.resume().statusCode, await wasSecured]).toEqual([200, true]);
});
