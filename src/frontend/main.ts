import { readFileSync } from "node:fs";
import type { AddressInfo } from "node:net";
import { OWNER_USER_ID } from "../contract/api.ts";
import { formatAddress } from "../contract/config.ts";
import { messageOf, SimhostError } from "../contract/errors.ts";
import { type Endpoint, frontendProtocol } from "../contract/frontend-protocol.ts";
import { encodeInvitation } from "../contract/tokens.ts";
import { connectDaemon, relayTo } from "../daemon/client.ts";
import { readHostConfig, readInstallId } from "../system/config-files.ts";
import { SqliteDatabase } from "../system/database.ts";
import { runService } from "../system/service.ts";
import { listenAddressOf, urlsOf } from "./addresses.ts";
import { createServer } from "./server.ts";
import { DAEMON_RESTART_MS } from "./stock-routes.ts";
import { ensureTls } from "./tls.ts";
import { FRONTEND_MIGRATIONS, TokenRegistry } from "./tokens.ts";

const CHECK_CERTIFICATE_EVERY_MS = 12 * 3_600_000;

await runService("frontend", async ({ home, log, serve }) => {
  const config = readHostConfig(home);
  const database = new SqliteDatabase(home.database("frontend"), FRONTEND_MIGRATIONS);
  const tokens = new TokenRegistry(database, readInstallId(home.hostConfig));
  tokens.register(OWNER_USER_ID, readFileSync(home.ownerToken, "utf8").trim());

  const tls = await ensureTls(home, config);
  const daemon = connectDaemon(home, "client", DAEMON_RESTART_MS);
  const app = await createServer(tls, { tokens, daemon, openRelay: relayTo(home), log });
  const address = listenAddressOf(config);
  await app.listen(address).catch((error: unknown) => {
    const hint = "Pick another address with `simhost start --listen HOST:PORT`; port 0 takes any free one.";
    throw new SimhostError("listen_failed", `The host cannot listen on ${config.listen}: ${messageOf(error)}.`, hint);
  });
  setInterval(() => {
    ensureTls(home, config)
      .then(({ cert, key }) => app.server.setSecureContext({ cert, key }))
      .catch((err: unknown) => log.error({ err }, "the certificate was not refreshed"));
  }, CHECK_CERTIFICATE_EVERY_MS);

  const { port } = app.server.address() as AddressInfo;
  const { caFile, caFingerprint, covers } = tls;
  const endpoint: Endpoint = {
    listen: formatAddress({ ...address, port }),
    ...urlsOf(config, port, covers),
    caFile,
    caFingerprint,
  };
  await serve(frontendProtocol, {
    endpoint: () => endpoint,
    listTokens: () => tokens.list(),
    createToken: ({ userId }) => {
      const { credentialId, token } = tokens.create(userId);
      return {
        userId,
        credentialId,
        token,
        invitation: encodeInvitation({ url: endpoint.publicUrl, token, caFingerprint }),
      };
    },
  });
});
