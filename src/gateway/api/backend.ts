import type { Duplex } from "node:stream";
import type { Backend, StockRequest } from "../../api/http/backend.ts";
import type { Outcome } from "../../contract/api.ts";
import type { DaemonProtocol } from "../../contract/daemon-protocol.ts";
import { SimhostError } from "../../contract/errors.ts";
import type { CallOptions, Handlers, Input, MethodName, Output } from "../../contract/protocol.ts";
import { type Clock, withDeadline } from "../../system/async/clock.ts";
import type { Reply } from "../../system/net/dispatch.ts";
import { Part } from "../../system/part.ts";
import type { Files } from "../files/files.ts";
import type { Holdings } from "../placement/holdings.ts";
import type { StockCalls } from "./stock-calls.ts";

const NEVER = new AbortController().signal;

type Uses = {
  handlers: Partial<Handlers<DaemonProtocol>>;
  stockCalls: Pick<StockCalls, "relay">;
  files: Pick<Files, "relay">;
  holdings: Holdings;
  clock: Clock;
};

/** The API's backend on a gateway: the whole fleet, as if it were one host. */
export class FleetBackend extends Part<Uses> implements Backend {
  async call<M extends MethodName<DaemonProtocol>>(
    method: M,
    input: Input<DaemonProtocol, M>,
    { timeoutMs, signal = NEVER }: CallOptions = {},
  ): Promise<Output<DaemonProtocol, M>> {
    const handler: Handlers<DaemonProtocol>[M] | undefined = this.uses.handlers[method];
    if (!handler) throw new SimhostError("forbidden", `A gateway does not offer ${method}.`);
    if (timeoutMs === undefined) return handler(input, signal);
    return withDeadline(this.uses.clock, { ms: timeoutMs, what: "The fleet's answer", signal }, async (bounded) =>
      handler(input, bounded),
    );
  }

  acquire(input: Input<DaemonProtocol, "acquire">, options?: CallOptions): Promise<Outcome> {
    return this.call("acquire", input, options);
  }

  async openStream(input: Input<DaemonProtocol, "openStream">, webSocketKey: string): Promise<Duplex> {
    const { holdings } = this.uses;
    const host = await holdings.hostOf(input.principal, input.leaseId, input.kind === "live" ? "read" : "own");
    return holdings.onHost(host, (link) => link.openStream(input, webSocketKey));
  }

  relay(request: StockRequest, signal: AbortSignal): Promise<Reply> {
    return (request.path === "/rpc" ? this.uses.stockCalls : this.uses.files).relay(request, signal);
  }
}
