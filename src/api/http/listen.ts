/** Opens the API's port, for a host's front end or for a gateway. */

import { once } from "node:events";
import type { AddressInfo } from "node:net";
import { formatAddress, type ServerConfig } from "../../contract/config.ts";
import { messageOf, SimhostError } from "../../contract/errors.ts";
import type { Endpoint } from "../../contract/frontend-protocol.ts";
import type { Issuer } from "../../contract/token-terms.ts";
import { listenAddressOf, urlsOf } from "../tls/addresses.ts";
import type { ServerTls } from "../tls/tls.ts";
import type { App } from "./app.ts";

/** Room for all of one user's connections, or all of a fleet's hosts, to arrive at once. */
const BACKLOG = 4096;
const START_COMMAND: Record<Issuer, string> = { host: "simhost start", gateway: "simhost gateway start" };

/** `fd` is a socket that is bound already. */
type Listening = { issuer: Issuer; config: ServerConfig; tls: ServerTls; fd?: number };

export async function listen(app: App, { issuer, config, tls, fd }: Listening): Promise<Endpoint> {
  const address = listenAddressOf(config);
  await app.ready();
  await once(app.server.listen(fd === undefined ? address : { fd }, BACKLOG), "listening").catch((error: unknown) => {
    const message = `The ${issuer} cannot listen on ${config.listen}: ${messageOf(error)}.`;
    const hint = `Pick another address with \`${START_COMMAND[issuer]} --listen HOST:PORT\`; port 0 takes any free one.`;
    throw new SimhostError("listen_failed", message, hint);
  });
  const [{ port }, { caFile, caFingerprint, covers }] = [app.server.address() as AddressInfo, tls];
  return { listen: formatAddress({ ...address, port }), ...urlsOf(config, port, covers), caFile, caFingerprint };
}
