/** Starts the browser. This runs before the rest of the device's process has loaded, so it imports only from Node. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { type AddressInfo, createServer, type Server } from "node:net";
import type { Readable, Writable } from "node:stream";
import type { WebLaunch } from "../../contract/device-launch.ts";

/** `proxyPort` hangs up on every connection, until the proxy takes it over. */
export type Chromium = { pid: number | undefined; toBrowser: Writable; fromBrowser: Readable; proxyPort: Server };

export function proxyArguments(port: number): string[] {
  return [
    `--proxy-server=socks5://127.0.0.1:${port}`,
    // By default loopback skips any proxy, and WebRTC sends UDP around it.
    "--proxy-bypass-list=<-loopback>",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
  ];
}

export async function startChromium({ executable, args }: WebLaunch): Promise<Chromium> {
  const proxyPort = createServer((early) => early.destroy());
  await once(proxyPort.listen(0, "127.0.0.1"), "listening");

  const own = ["--remote-debugging-pipe", ...proxyArguments((proxyPort.address() as AddressInfo).port)];
  const child = spawn(executable, [...own, ...args], { stdio: ["ignore", "inherit", "inherit", "pipe", "pipe"] });
  // Neither outlives the other: Chromium exits when its pipe closes.
  child.once("exit", () => process.exit(1));
  const [toBrowser, fromBrowser] = [child.stdio[3] as Writable, child.stdio[4] as Readable];
  for (const pipe of [toBrowser, fromBrowser]) pipe.on("error", () => undefined);
  return { pid: child.pid, toBrowser, fromBrowser, proxyPort };
}
