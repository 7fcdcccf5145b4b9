/** Connects a lease to the tools and servers on the user's machine. It is loaded only when a lease is taken. */

import type { Lease } from "../../contract/api.ts";
import type { RemoteConnection } from "../host-address.ts";
import type { ToolRequest } from "../tool-options.ts";
import { offerAdb } from "./adb.ts";
import { offerBrowser } from "./cdp.ts";
import { Relay } from "./relay.ts";
import { reversePort } from "./reverse.ts";

export type Tools = { relay: Relay; env: Record<string, string> };

export type Connecting = ToolRequest & {
  /** With the lease's own token, which a rotation does not end. */
  host: RemoteConnection;
  lease: Lease;
  /** The owner's tools reach the device directly. */
  isOnHost: boolean;
  onNotice: (notice: string) => void;
};

/** Returns once everything that was asked for works. */
export async function connectTools({
  host,
  lease,
  reverse,
  cdpPort,
  adb,
  isOnHost,
  onNotice,
}: Connecting): Promise<Tools> {
  const relay = new Relay(host, lease.id, onNotice);
  try {
    // A simulator on this machine has this machine's ports already.
    const sharesPorts = isOnHost && lease.shape.platform === "ios";
    const needed = reverse.filter(({ port, localPort }) => !sharesPorts || port !== localPort);
    const reversing = needed.map((ports) => reversePort(relay, ports));
    const [browser] = await Promise.all([offerBrowser(relay, { lease, cdpPort, isOnHost }), ...reversing]);
    return { relay, env: { ...browser, ...(adb && (await offerAdb(relay, { lease, isOnHost, reverse }))) } };
  } catch (error) {
    relay.close();
    throw error;
  }
}
