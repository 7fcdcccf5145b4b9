/** How a remote host is reached, and what to tell the user when it is not. */

import { hasReason, messageOf, SimhostError } from "../contract/errors.ts";
import { errorCode } from "../system/fs/files.ts";
import { isTlsFailure, withoutNodeAdvice } from "../system/net/certificates.ts";
import type { HttpProxy } from "../system/net/proxy.ts";

/** Without `ca`, the system's certificate authorities are trusted. */
export type HostAddress = { url: string; ca?: string; proxy?: HttpProxy };
export type RemoteConnection = HostAddress & { token: string };

export function isBrokenConnection(error: unknown): boolean {
  return ["ECONNRESET", "EPIPE"].includes(errorCode(error) ?? "") || hasReason(error, "connection_lost");
}

/** These statuses are how a reverse proxy says that its own connection to the host failed, perhaps in mid-request. */
export function reverseProxyProblem(url: string, status: unknown): SimhostError | undefined {
  if (status !== 502 && status !== 504) return undefined;
  const message = `The reverse proxy at ${url} got no answer from the simhost host (HTTP ${status}).`;
  return new SimhostError("connection_lost", message, "Ask the host's owner to check that the host is running.");
}

/** A proxy that inspects TLS shows a certificate of its own in place of the host's. */
export function inspectionHint({ url, proxy }: HostAddress): string {
  if (!proxy) return "";
  return ` If the ${proxy.name} inspects TLS, have it exempt ${new URL(url).hostname}, or add that name to NO_PROXY.`;
}

export function connectionProblem(address: HostAddress, error: unknown): SimhostError {
  const { url } = address;
  if (error instanceof SimhostError) return error;
  const cause = messageOf(error) || errorCode(error);
  if (isTlsFailure(error)) {
    const hint = `Run \`simhost login\` with a new invitation, or set SIMHOST_CA to the CA file of the host, or of its reverse proxy.${inspectionHint(address)}`;
    const message = `The certificate of ${url} cannot be trusted: ${withoutNodeAdvice(messageOf(error))}.`;
    return new SimhostError("untrusted_host", message, hint);
  }
  if (isBrokenConnection(error)) {
    return new SimhostError("connection_lost", `The connection to ${url} broke.`, "Try again.");
  }
  const hint = "Check the address, and that the host is running: its owner starts it with `simhost start`.";
  return new SimhostError("host_unreachable", `No simhost host answers at ${url}: ${cause}.`, hint);
}
