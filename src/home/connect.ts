import type { Protocol } from "../contract/protocol.ts";
import { RpcClient } from "../system/rpc/client.ts";
import type { Capability, Home, Resident } from "./paths.ts";

/** A client of one of the home's services, with the credential that the home keeps for that capability. */
export function connectTo<P extends Protocol>(
  home: Home,
  service: Resident,
  protocol: P,
  capability: Capability,
  connectWaitMs: number,
): RpcClient<P> {
  const [socketFile, credential] = [home.runFile(service, "sock"), home.credential(service, capability)];
  return new RpcClient(protocol, { socketFile, credential, connectWaitMs });
}
