/** Wires a web device's process: the browser, its debugging pipe and its proxy. */

import { once } from "node:events";
import type { AddressInfo } from "node:net";
import { resolve } from "node:path";
import type { WebLaunch } from "../../contract/device-launch.ts";
import { SimhostError } from "../../contract/errors.ts";
import { done } from "../../contract/protocol.ts";
import { poll } from "../../system/async/clock.ts";
import { reachesHost } from "../../system/net/address-rule.ts";
import { processTree } from "../../system/process/processes.ts";
import type { DeviceKind } from "../kind.ts";
import { Peers } from "../streams/peers.ts";
import { ReversedPorts } from "../streams/reversed-ports.ts";
import { Browser } from "./cdp/browser.ts";
import { offerCdp } from "./cdp/offer.ts";
import { openTrustedPort } from "./cdp/trusted-port.ts";
import type { Chromium } from "./chromium.ts";
import { Emulation } from "./emulation.ts";
import { offerPages } from "./pages/offer.ts";
import { createProxy } from "./proxy.ts";
import { rehearse } from "./rehearsal.ts";
import { Tabs } from "./tabs.ts";

const FIRST_PAGE_MS = 60_000;

function onlyOnPhones(): never {
  throw new SimhostError("unsupported", "A web device carries out its own gestures.");
}

export async function startWebDevice(
  { allowLoopback, persona }: WebLaunch,
  chromium: Chromium,
  noNewsFile: string,
): Promise<DeviceKind> {
  const reversed = new ReversedPorts();
  const peers = new Peers(async () => (await processTree(chromium.pid ?? 0)).map(({ pid }) => pid));
  const proxy = createProxy({ peers, reversed, isDenied: (address) => !allowLoopback && reachesHost(address) });
  await once(proxy.listen(chromium.proxyPort), "listening");
  const { port } = proxy.address() as AddressInfo;

  // A browser that is starting is slow to answer, so no question waits for another that it does not need.
  const browser = new Browser(chromium.toBrowser, chromium.fromBrowser);
  const [emulation, cdp] = await Promise.all([Emulation.start(browser, persona), browser.connect()]);
  const tabs = new Tabs({ cdp });
  const hasPage = async (): Promise<boolean> => (await tabs.ids()).length > 0;

  // The process runs in the device's own folder.
  const { services, serveCdp } = offerCdp({ browser, dir: resolve("cdp") });
  const [pages] = await Promise.all([
    offerPages({ browser, emulation, dir: resolve("pages"), noNewsFile }),
    poll(AbortSignal.timeout(FIRST_PAGE_MS), 5, async () => (await hasPage()) || undefined),
  ]);

  return {
    services: { ...reversed.services, ...pages.services, ...services },
    serveCdp,
    live: pages.live,
    rehearse: (onOwnStream) =>
      onOwnStream(async (request, signal) =>
        rehearse(request, { pageId: (await tabs.ids())[0], port, signal }),
      ).finally(pages.forgetRehearsal),
    handlers: {
      prefer: (preferences) => done(emulation.prefer(preferences)),
      nextGesture: onlyOnPhones,
      gestureDone: onlyOnPhones,
      ...pages.handlers,
    },
    facts: { ...(await openTrustedPort(browser, hasPage)), browserPid: chromium.pid },
  };
}
