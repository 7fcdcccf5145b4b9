import type { Duplex } from "node:stream";
import type { Outcome, Principal } from "../../contract/api.ts";
import type { DaemonProtocol } from "../../contract/daemon-protocol.ts";
import type { Caller, CallOptions, Input } from "../../contract/protocol.ts";
import type { Reply } from "../../system/net/dispatch.ts";

/** A request of the stock client, without any of the client's own headers but the range of a transfer. */
export type StockRequest = {
  principal: Principal;
  method: string;
  path: string;
  range?: string;
  /** The byte from which a download is to go on. */
  from?: number;
  /** An iterable is not read until the request is certain to be sent. */
  body?: string | AsyncIterable<Buffer>;
};

/** What stands behind the HTTPS API. The API authenticates each caller, and the backend decides everything else. */
export interface Backend extends Caller<DaemonProtocol> {
  /** Unlike `call`, this takes a request with neither a lane nor an attempt key. */
  acquire(input: Input<DaemonProtocol, "acquire">, options?: CallOptions): Promise<Outcome>;
  /** Has the stream admitted. The connection's first bytes are the answer to the WebSocket handshake with that key. */
  openStream(input: Input<DaemonProtocol, "openStream">, webSocketKey: string): Promise<Duplex>;
  /** Throws a `NoAnswerError` if the request may have been carried out. */
  relay(request: StockRequest, signal: AbortSignal): Promise<Reply>;
}
