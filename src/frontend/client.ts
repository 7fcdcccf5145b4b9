import { type FrontendProtocol, frontendProtocol } from "../contract/frontend-protocol.ts";
import type { Caller } from "../contract/protocol.ts";
import { connectTo } from "../home/connect.ts";
import type { Home } from "../home/paths.ts";
import type { RpcClient } from "../system/rpc/client.ts";
import { hidingRestarts } from "../system/rpc/restarts.ts";

export function connectFrontend(home: Home, connectWaitMs = 0): RpcClient<FrontendProtocol> {
  return connectTo(home, "frontend", frontendProtocol, "admin", connectWaitMs);
}

export function connectFrontendPatiently(home: Home): Caller<FrontendProtocol> {
  return hidingRestarts(connectFrontend(home), [
    "endpoint",
    "leaseToken",
    "listTokens",
    "revokeToken",
    "confirmToken",
    "fleet",
    "joinFleet",
  ]);
}
