import { type ClientRequest, request } from "node:http";
import type { Principal } from "../contract/api.ts";
import { type DaemonProtocol, daemonProtocol, RELAY_HEADERS } from "../contract/daemon-protocol.ts";
import type { Capability, Home } from "../system/home.ts";
import { abortable, keepAliveAgent } from "../system/http.ts";
import { connectTo, type RpcClient } from "../system/rpc-client.ts";
import { socketAddress } from "../system/short-path.ts";

export {
  checkEnginePackages,
  ENGINE_PACKAGES,
  packageDir,
  runnerCacheDir,
  stockCliModule,
} from "./agent-device/packages.ts";
export {
  completeTicket,
  isPublicRpc,
  STOCK_HEALTH,
  STOCK_ROUTES,
  stockErrorReply,
} from "./agent-device/public-wire.ts";
export { stockClientEnvironment, stockClientPath } from "./agent-device/stock-client.ts";

export function connectDaemon(home: Home, capability: Capability, connectWaitMs = 0): RpcClient<DaemonProtocol> {
  return connectTo(home, "daemon", daemonProtocol, capability, connectWaitMs);
}

export type OpenRelay = (principal: Principal, method: string, path: string, signal: AbortSignal) => ClientRequest;

/** Opens requests for the stock client's routes. They carry the principal, and none of the client's own headers. */
export function relayTo(home: Home): OpenRelay {
  const [agent, socketFile] = [keepAliveAgent(), home.relaySocket];
  const credential = home.credential("daemon", "client");
  return (principal, method, path, signal) => {
    const headers = {
      [RELAY_HEADERS.credential]: credential,
      [RELAY_HEADERS.version]: String(daemonProtocol.versions.max),
      [RELAY_HEADERS.principal]: Buffer.from(JSON.stringify(principal)).toString("base64url"),
    };
    return abortable(request({ agent, socketPath: socketAddress(socketFile), method, path, headers }), signal);
  };
}
