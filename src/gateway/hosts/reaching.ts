import { hostUnreachable } from "../../contract/fleet.ts";
import { NoAnswerError, UnreachableError } from "../../system/rpc/client.ts";
import type { HostView } from "./fleet.ts";
import type { HostLink } from "./host-link.ts";

export function linkTo(host: HostView | undefined): HostLink {
  if (!host?.link || host.link.closed.aborted) throw hostUnreachable(host);
  return host.link;
}

/** The call failed on the way there or back, and not at the host. */
export function isLinkFailure(error: unknown): boolean {
  return error instanceof UnreachableError || error instanceof NoAnswerError;
}
