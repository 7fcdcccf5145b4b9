import type { Backend } from "../../api/http/backend.ts";
import type { Lease, Principal } from "../../contract/api.ts";
import type { Status } from "../../contract/status.ts";
import type { Expiries } from "../access/expiries.ts";

/** Hosts know nothing of when a fleet's token expires, so its warnings are added to their answers here. */
export function withTokenWarnings(backend: Backend, expiries: Expiries): Backend {
  const inLeases = <T extends object>(answer: T, caller: Principal): T => {
    const { lease, leases } = answer as { lease?: Lease; leases?: Lease[] };
    const warned = (one: Lease): Lease => expiries.addToLease(one, caller);
    return { ...answer, ...(lease && { lease: warned(lease) }), ...(leases && { leases: leases.map(warned) }) };
  };
  const warnings: Record<string, ((answer: never, caller: Principal) => unknown) | undefined> = {
    status: (status: Status, caller) => expiries.addToStatus(inLeases(status, caller), caller),
    lease: (lease: Lease, caller) => expiries.addToLease(lease, caller),
    renew: (lease: Lease, caller) => expiries.addToLease(lease, caller),
    leases: inLeases,
    acquireGroup: inLeases,
  };
  const warning: Backend = {
    call: async (method, input, options) => {
      const answer = await backend.call(method, input, options);
      const warned = warnings[method]?.(answer as never, (input as { principal: Principal }).principal);
      return (warned as typeof answer | undefined) ?? answer;
    },
    acquire: async (input, options) => inLeases(await backend.acquire(input, options), input.principal),
    relay: (request, signal) => backend.relay(request, signal),
    openStream: (input, key) => backend.openStream(input, key),
  };
  return warning;
}
