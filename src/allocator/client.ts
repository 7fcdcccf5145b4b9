import { type AllocatorProtocol, allocatorProtocol } from "../contract/allocator-protocol.ts";
import type { Capability, Home } from "../system/home.ts";
import { connectTo, type RpcClient } from "../system/rpc-client.ts";

/** The allocator's only door. */
export function connectAllocator(home: Home, capability: Capability, connectWaitMs = 0): RpcClient<AllocatorProtocol> {
  return connectTo(home, "allocator", allocatorProtocol, capability, connectWaitMs);
}
