import type { Backend } from "../../api/http/backend.ts";
import type { LinkProtocol } from "../../contract/link-protocol.ts";
import type { Caller } from "../../contract/protocol.ts";

/**
 * One connection to one host. A call that the host refuses rejects with the host's own reason. One that never left
 * rejects with an `UnreachableError`, and one whose answer was lost with a `NoAnswerError`.
 */
export interface HostLink
  extends Caller<LinkProtocol>,
    Required<Pick<Backend, "relay" | "relayCommand" | "openStream">> {
  /** Aborts once the link takes no new call. Calls that it has already may still be answered. */
  readonly closed: AbortSignal;
}
