import { setImmediate } from "node:timers/promises";
import { stockClientPath } from "../agent-device/stock-client.ts";
import type { Lease } from "../contract/api.ts";
import { SimhostError } from "../contract/errors.ts";
import type { Connection } from "./connection.ts";
import { jobEnvironment, loginEnvironment, nativeEnvironment } from "./device-environment.ts";
import type { HostApi } from "./host-api.ts";
import { LocalHost } from "./local-host.ts";
import { connectionOf, pageUrlOf } from "./logins.ts";
import type { Relay } from "./relay/relay.ts";
import type { ToolRequest } from "./tool-options.ts";

export type Attaching = ToolRequest & { host: HostApi; token: string | undefined; onNotice?: (notice: string) => void };

let relayCode: Promise<typeof import("./relay/own-tools.ts")> | undefined;

/** Most commands need no relay. One that asks for a device calls this first, so the code loads while the host works. */
export function loadRelay(): NonNullable<typeof relayCode> {
  relayCode ??= import("./relay/own-tools.ts");
  return relayCode;
}

/** Gives this machine all that it needs to use a lease: the variables for a job, and the relay that some of them name. */
export async function attachLease(
  connection: Connection,
  lease: Lease,
  { host, token, onNotice = (): void => undefined, ...asked }: Attaching,
): Promise<{ env: Record<string, string>; pageUrl: string; relay: Relay; close: () => void }> {
  const login = await connection.httpsLogin();
  if (!token) {
    const message = `The host at ${login.url} is too old to give a job a token for its lease alone.`;
    throw new SimhostError("version_skew", message, "Ask the host's owner to update it to simhost 0.5 or later.");
  }
  const isOnHost = host instanceof LocalHost;
  const variables = async (): Promise<Record<string, string>> => {
    const stockPath = stockClientPath(process.env.PATH);
    return {
      ...(await jobEnvironment(connection.home, login, token, lease.lane)),
      ...stockPath,
      ...(isOnHost ? await nativeEnvironment(host, lease.id, stockPath.PATH) : loginEnvironment(login, token)),
      SIMHOST_LEASE_ID: lease.id,
    };
  };
  const { connectTools } = await loadRelay();
  const connecting = connectTools({ ...asked, host: connectionOf({ ...login, token }), lease, isOnHost, onNotice });
  // The variables are worked out while the host opens the stream. That checks the host by itself, with no trust file.
  const [env, tools] = await Promise.all([setImmediate().then(variables), connecting]).catch(async (error: unknown) => {
    (await connecting.catch(() => undefined))?.relay.close();
    throw error;
  });
  const pageUrl = pageUrlOf(login, lease.id);
  return { env: { ...env, ...tools.env }, pageUrl, relay: tools.relay, close: (): void => tools.relay.close() };
}
