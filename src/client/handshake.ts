/** Reads a host's certificates from a TLS handshake. Nothing is ever sent on these connections. */

import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { isIP } from "node:net";
import { connect, type DetailedPeerCertificate } from "node:tls";
import { hasReason, SimhostError } from "../contract/errors.ts";
import { hostOf, portOf } from "../system/net/proxy-variables.ts";
import { connectionProblem, type HostAddress, inspectionHint } from "./host-address.ts";

const HANDSHAKE_MS = 10_000;
const MAX_CHAIN_LENGTH = 10;

/** From the host's own certificate up to its root. */
export type Chain = [leaf: X509Certificate, ...issuers: X509Certificate[]];

async function fetchChain(
  address: HostAddress,
  { rejectUnauthorized }: { rejectUnauthorized: boolean },
): Promise<Chain> {
  const { url, ca, proxy } = address;
  const [host, port] = [hostOf(new URL(url)), portOf(new URL(url))];
  const options = { host, port, servername: isIP(host) ? undefined : host, ca, rejectUnauthorized };
  const socket = proxy ? await proxy.connectTls(options) : connect(options);
  try {
    await once(socket, "secureConnect", { signal: AbortSignal.timeout(HANDSHAKE_MS) });
    let link: DetailedPeerCertificate = socket.getPeerCertificate(true);
    const chain: Chain = [new X509Certificate(link.raw)];
    while (link.issuerCertificate && link.issuerCertificate !== link && chain.length < MAX_CHAIN_LENGTH) {
      link = link.issuerCertificate;
      chain.push(new X509Certificate(link.raw));
    }
    return chain;
  } catch (error) {
    throw connectionProblem(address, error);
  } finally {
    socket.destroy();
  }
}

/** The host's chain, verified by `ca`. `isByCa` is false if it is Node's own authorities that vouch for the host. */
export async function fetchVerifiedChain(address: HostAddress): Promise<{ chain: Chain; isByCa: boolean }> {
  const { ca } = address;
  try {
    return { chain: await fetchChain(address, { rejectUnauthorized: true }), isByCa: ca !== undefined };
  } catch (error) {
    // A host with a certificate from a public CA names that certificate as its CA file, and the file holds no root.
    if (ca === undefined || !hasReason(error, "untrusted_host")) throw error;
    return fetchVerifiedChain({ ...address, ca: undefined });
  }
}

/** The host's CA, as PEM, if it has the invitation's fingerprint. The token travels only on a later, verified connection. */
export async function fetchPinnedAuthority(address: HostAddress, fingerprint: string): Promise<string> {
  const chain = await fetchChain(address, { rejectUnauthorized: false });
  const pinned = chain.find(({ fingerprint256 }) => fingerprint256 === fingerprint);
  if (pinned) return pinned.toString();
  throw new SimhostError(
    "untrusted_host",
    `The certificate of ${address.url} is not the one that the invitation names, so your token was not sent.`,
    `Ask the host's owner for a new invitation.${inspectionHint(address)}`,
  );
}
