import type { Duplex } from "node:stream";
import type { Backend, StockRequest } from "../../api/http/backend.ts";
import type { Outcome } from "../../contract/api.ts";
import { SIGN_IN_ACTION } from "../../contract/console.ts";
import type { DaemonProtocol } from "../../contract/daemon-protocol.ts";
import { SimhostError } from "../../contract/errors.ts";
import type { CallOptions, Handlers, Input, MethodName, Output } from "../../contract/protocol.ts";
import { done } from "../../contract/protocol.ts";
import { type Clock, withDeadline } from "../../system/async/clock.ts";
import type { Reply } from "../../system/net/dispatch.ts";
import { Part } from "../../system/part.ts";
import type { Audit } from "../access/audit.ts";
import type { Files } from "../files/files.ts";
import type { Fleet } from "../hosts/fleet.ts";
import type { Placement } from "../placement/placement.ts";
import { leaseHandlers } from "./leases.ts";
import { StockCalls } from "./stock-calls.ts";

const NEVER = new AbortController().signal;

type Uses = {
  fleet: Fleet;
  placement: Placement;
  reads: Partial<Handlers<DaemonProtocol>>;
  files: Pick<Files, "relay" | "bringTo" | "requireUpload">;
  audit: Pick<Audit, "record">;
  clock: Clock;
};

/** The API's backend on a gateway: the whole fleet, as if it were one host. */
export class FleetBackend extends Part<Uses> implements Backend {
  readonly #handlers: Partial<Handlers<DaemonProtocol>> = {
    ...this.uses.reads,
    ...leaseHandlers(this.uses.placement),
    noteSignIn: ({ principal }) => done(this.uses.audit.record(principal, SIGN_IN_ACTION, principal.credentialId)),
  };
  readonly #stock: StockCalls;

  constructor(uses: Uses) {
    super(uses);
    const { fleet, files, placement } = uses;
    const { survey, acquisitions, holdings } = placement;
    this.#stock = new StockCalls({ fleet, files, survey, acquisitions, holdings });
  }

  async call<M extends MethodName<DaemonProtocol>>(
    method: M,
    input: Input<DaemonProtocol, M>,
    { timeoutMs, signal = NEVER }: CallOptions = {},
  ): Promise<Output<DaemonProtocol, M>> {
    const handler: Handlers<DaemonProtocol>[M] | undefined = this.#handlers[method];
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
    const { holdings } = this.uses.placement;
    const host = await holdings.hostOf(input.principal, input.leaseId, input.kind === "live" ? "read" : "own");
    return holdings.onHost(host, (link) => link.openStream(input, webSocketKey));
  }

  relay(request: StockRequest, signal: AbortSignal): Promise<Reply> {
    return (request.path === "/rpc" ? this.#stock : this.uses.files).relay(request, signal);
  }
}
