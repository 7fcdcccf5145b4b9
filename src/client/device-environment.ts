/** The environment variables that `simhost env` prints and `simhost run` sets. */

import { delimiter, join } from "node:path";
import { stockClientEnvironment, stockClientProxying } from "../agent-device/stock-client.ts";
import { invitationIn } from "../contract/tokens.ts";
import type { Home } from "../home/paths.ts";
import { RELEASE_ROOT } from "../home/release.ts";
import { exceptingFromProxy, hostOf } from "../system/net/proxy-variables.ts";
import type { LocalHost } from "./local-host.ts";
import { connectionOf, type Login } from "./logins.ts";
import { narrowedTrustFile } from "./narrowed-trust.ts";

const USUAL_ADB_PORT = 5037;
/** Refuses the tools that would look for the emulator on the usual adb server. */
const PRIVATE_ADB_GUARDS = join(RELEASE_ROOT, "bin", "private-adb");

export async function stockEnvironment(home: Home, login: Login, session?: string): Promise<Record<string, string>> {
  return {
    ...stockClientEnvironment({ ...login, session, caFile: await narrowedTrustFile(home, login) }),
    ...(connectionOf(login).proxy && stockClientProxying(process.env.NODE_OPTIONS)),
  };
}

/** A job gets its lease's token. That also takes the place of the user's token in each variable that the job would inherit. */
export async function jobEnvironment(
  home: Home,
  login: Login,
  token: string,
  lane: string,
): Promise<Record<string, string>> {
  const inherited = Object.entries(process.env).flatMap(([name, value = ""]) => {
    if (value.includes(login.token)) return [[name, value.replaceAll(login.token, token)]];
    return invitationIn(value)?.token === login.token ? [[name, ""]] : [];
  });
  // The job's tools reach the device at addresses on loopback.
  const direct = exceptingFromProxy(login.isOwnHost ? [hostOf(new URL(login.url))] : [], process.env);
  return { ...Object.fromEntries(inherited), ...direct, ...(await stockEnvironment(home, { ...login, token }, lane)) };
}

/** Makes the job's own `simhost` commands use the lease's token too, and not a login that is saved on the machine. */
export function loginEnvironment({ url, caFile = "" }: Login, token: string): Record<string, string> {
  return { SIMHOST_URL: url, SIMHOST_TOKEN: token, SIMHOST_CA: caFile };
}

/** For tools on the host's machine that talk to the device themselves. */
export async function nativeEnvironment(
  { daemon, as }: LocalHost,
  leaseId: string,
  path: string,
): Promise<Record<string, string>> {
  const access = await daemon.call("deviceAccess", { ...as, leaseId });
  switch (access.platform) {
    case "web":
      return { SIMHOST_CDP_URL: access.cdpUrl };
    case "ios":
      return { SIMHOST_UDID: access.id, SIMHOST_DEVICE_SET: access.deviceSet };
    case "android":
      return {
        ANDROID_SERIAL: access.id,
        ANDROID_ADB_SERVER_PORT: String(access.adbServerPort),
        // With an address, adb does not start a server of its own on our port while ours is restarting.
        ADB_SERVER_SOCKET: `tcp:127.0.0.1:${access.adbServerPort}`,
        PATH: access.adbServerPort === USUAL_ADB_PORT ? path : [PRIVATE_ADB_GUARDS, path].join(delimiter),
      };
  }
}
