import type { Readable } from "node:stream";
import type { Backend, StockRequest } from "../../api/http/backend.ts";
import type { LinkProtocol } from "../../contract/link-protocol.ts";
import type { Caller } from "../../contract/protocol.ts";
import type { Reply } from "../../system/net/dispatch.ts";

export type StockReply = Omit<Reply, "body"> & { body: Readable };

/**
 * One connection to one host. A call that the host refuses rejects with the host's own reason. One that never left
 * rejects with an `UnreachableError`, and one whose answer was lost with a `NoAnswerError`.
 */
export interface HostLink extends Caller<LinkProtocol>, Pick<Backend, "openStream"> {
  /** For a file, whose reply is a stream. */
  relay(request: StockRequest, signal: AbortSignal): Promise<StockReply>;
  /** For a command, whose reply is read whole unless it has progress. */
  relayCommand(request: StockRequest, signal: AbortSignal): Promise<Reply>;
  /** Aborts once the link takes no new call. Calls that it has already may still be answered. */
  readonly closed: AbortSignal;
}
