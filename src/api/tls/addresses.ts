/** The names by which the host is reached. */

import { isIP } from "node:net";
import { hostname, networkInterfaces } from "node:os";
import { formatAddress, type ListenAddress, parseListenAddress, type ServerConfig } from "../../contract/config.ts";
import { hostOf } from "../../system/net/proxy-variables.ts";

const LOOPBACK_NAMES = ["localhost", "127.0.0.1", "::1"];
const WILDCARDS = ["0.0.0.0", "::"];

export function listenAddressOf({ listen }: ServerConfig): ListenAddress {
  const address = parseListenAddress(listen);
  if (!address) throw new Error(`Not an address: ${listen}`);
  return address;
}

/** IPv6 addresses come and go by the day, and each new name outdates clients' narrowed CAs, so they count only if served. */
function machineNames(wildcard: string): string[] {
  const addresses = Object.values(networkInterfaces()).flatMap((entries) => entries ?? []);
  const routable = addresses
    .filter(({ internal, scopeid, family }) => !internal && !scopeid && (family === "IPv4" || wildcard === "::"))
    .map(({ address }) => address);
  return [hostname().toLowerCase(), ...routable].filter((name) => isIP(name) || /^[a-z\d][a-z\d.-]*$/.test(name));
}

export function namesToCover(config: ServerConfig): string[] {
  const { host } = listenAddressOf(config);
  const published = config.publicUrl ? [hostOf(new URL(config.publicUrl))] : [];
  const chosen = [...config.tls.names, ...published];
  // Beside `mac.example.dev`, a machine's name `dev` could not be narrowed, and would vouch for all of `*.dev`.
  const isParentOfChosen = (name: string): boolean => chosen.some((other) => other.toLowerCase().endsWith(`.${name}`));
  const listened = WILDCARDS.includes(host) ? machineNames(host).filter((name) => !isParentOfChosen(name)) : [host];
  return [...new Set([...chosen, ...listened, ...LOOPBACK_NAMES])];
}

/** `covers` says whether the certificate is valid for a name. An operator's own may not cover loopback. */
export function urlsOf(
  config: ServerConfig,
  port: number,
  covers: (name: string) => boolean,
): { url: string; publicUrl: string } {
  const { host } = listenAddressOf(config);
  const urlFor = (name: string | undefined): string | undefined =>
    name && `https://${formatAddress({ host: name, port })}`;
  const onLoopback = LOOPBACK_NAMES.includes(host);
  const direct = WILDCARDS.includes(host) ? ["127.0.0.1", "localhost"] : [host, ...(onLoopback ? ["localhost"] : [])];
  const fromElsewhere = onLoopback ? direct : namesToCover(config);
  const named = config.publicUrl?.replace(/\/+$/, "") ?? urlFor([...fromElsewhere, ...config.tls.names].find(covers));
  const publicUrl = named ?? `https://${formatAddress({ host, port })}`;
  return { url: urlFor(direct.find(covers)) ?? publicUrl, publicUrl };
}
