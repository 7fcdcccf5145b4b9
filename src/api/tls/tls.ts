import { createPrivateKey, X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { isIP } from "node:net";
import { join } from "node:path";
import type { ServerConfig } from "../../contract/config.ts";
import { messageOf, SimhostError } from "../../contract/errors.ts";
import type { Invitation } from "../../contract/tokens.ts";
import { readInstallId } from "../../home/config-file.ts";
import type { Home } from "../../home/paths.ts";
import { readIfPresent, writePrivateFile } from "../../system/fs/files.ts";
import { certificatesIn, namesIn } from "../../system/net/certificates.ts";
import { namesToCover } from "./addresses.ts";
import type { KeyedCertificate } from "./certificates.ts";

export const CHECK_CERTIFICATE_EVERY_MS = 12 * 3_600_000;
const RENEW_BEFORE_MS = 30 * 24 * 3_600_000;

/** Its libraries are large, and a start seldom has anything to issue. */
const loadIssuer = (): Promise<typeof import("./certificates.ts")> => import("./certificates.ts");

export type ServerTls = KeyedCertificate & {
  caFile: string;
  /** Of the root, which `cert` ends with so that `login` can take it from the handshake. */
  caFingerprint?: string;
  covers: (name: string) => boolean;
};

function assemble(chainPem: string, key: string, caFile: string): ServerTls {
  const chain = [...new Map(certificatesIn(chainPem).map((one) => [one.fingerprint256, one])).values()];
  const [leaf, top] = [chain[0], chain.at(-1)];
  if (!leaf || !top) throw new Error("it holds no PEM certificate");
  if (!leaf.checkPrivateKey(createPrivateKey(key))) throw new Error("the key is not the certificate's");
  return {
    cert: chain.join(""),
    key,
    caFile,
    caFingerprint: top.verify(top.publicKey) ? top.fingerprint256 : undefined,
    covers: (name) => (isIP(name) ? leaf.checkIP(name) : leaf.checkHost(name)) !== undefined,
  };
}

function operatorTls({ tls: { certFile, keyFile, caFile } }: ServerConfig): ServerTls {
  try {
    if (!certFile || !keyFile) throw new Error("tls.certFile and tls.keyFile must be set together");
    const chain = [certFile, caFile].map((file) => (file ? readFileSync(file, "utf8") : "")).join("\n");
    return assemble(chain, readFileSync(keyFile, "utf8"), caFile ?? certFile);
  } catch (error) {
    const hint = "Correct the tls.* settings, or unset them to use the host's private CA.";
    throw new SimhostError("invalid_config", `The configured certificate cannot be used: ${messageOf(error)}.`, hint);
  }
}

/** The key is written first, so a certificate on disk always has one. */
async function keptOrIssued(
  path: string,
  isUsable: (kept: KeyedCertificate) => boolean,
  issue: () => Promise<KeyedCertificate>,
): Promise<KeyedCertificate> {
  const [cert, key] = [readIfPresent(`${path}.pem`), readIfPresent(`${path}.key`)];
  if (cert && key && isUsable({ cert, key })) return { cert, key };
  const issued = await issue();
  writePrivateFile(`${path}.key`, issued.key);
  writePrivateFile(`${path}.pem`, issued.cert);
  return issued;
}

/** A certificate for exactly these names. It is issued anew when they change, or before it runs out. */
async function issuedBy(
  home: Home,
  authority: KeyedCertificate,
  names: string[],
  caFile: string,
  file = "server",
): Promise<ServerTls> {
  const isCurrent = ({ cert, key }: KeyedCertificate): boolean => {
    const leaf = new X509Certificate(cert);
    return (
      !leaf.subject &&
      Object.values(namesIn(leaf)).flat().length === names.length &&
      leaf.validToDate.getTime() - Date.now() > RENEW_BEFORE_MS &&
      leaf.verify(new X509Certificate(authority.cert).publicKey) &&
      leaf.checkPrivateKey(createPrivateKey(key)) &&
      names.every(assemble(cert, key, caFile).covers)
    );
  };
  const server = await keptOrIssued(join(home.tls, file), isCurrent, async () =>
    (await loadIssuer()).issueServerCertificate(authority, names),
  );
  return assemble(server.cert + authority.cert, server.key, caFile);
}

function proxyAuthority(file: string): string {
  try {
    // Only certificates are taken, in case the file also holds a key.
    const pem = certificatesIn(readFileSync(file, "utf8")).join("");
    if (!pem) throw new Error("it holds no PEM certificate");
    return pem;
  } catch (error) {
    const hint = "Correct the setting, or unset it if the reverse proxy's certificate is from a public CA.";
    throw new SimhostError("invalid_config", `tls.proxyCaFile cannot be used: ${messageOf(error)}.`, hint);
  }
}

/** How an invited user recognises `publicUrl`. Behind a reverse proxy, users see its certificate and never ours. */
export function trustForInvitations(
  { publicUrl, trustedProxies, tls: { proxyCaFile } }: ServerConfig,
  { caFingerprint }: ServerTls,
): Pick<Invitation, "caFingerprint" | "proxyCa"> {
  if (!publicUrl || trustedProxies.length === 0) return { caFingerprint };
  return proxyCaFile ? { proxyCa: proxyAuthority(proxyCaFile) } : {};
}

/** The operator's certificate, or one from the private CA: the home's own, unless replicas share one. */
export async function ensureTls(home: Home, config: ServerConfig, shared?: KeyedCertificate): Promise<ServerTls> {
  if (config.tls.certFile || config.tls.keyFile) {
    const operators = operatorTls(config);
    const own = new X509Certificate(operators.cert);
    const names = Object.values(namesIn(own)).flat();
    if (own.fingerprint256 !== operators.caFingerprint || names.length === 0) return operators;
    if (!(await loadIssuer()).canIssue(operators.cert)) return operators;
    // A self-signed certificate that is also a CA, as `openssl req -x509` makes it, could vouch for any site. A client
    // can narrow it only in the role of a CA, so the host uses it in that role.
    return issuedBy(home, operators, names, operators.caFile);
  }
  const caFile = join(home.tls, "ca.pem");
  if (shared && readIfPresent(caFile) !== shared.cert) writePrivateFile(caFile, shared.cert);
  const issue = async (): Promise<KeyedCertificate> =>
    (await loadIssuer()).issueAuthority(readInstallId(home.hostConfig));
  const authority = shared ?? (await keptOrIssued(join(home.tls, "ca"), () => true, issue));
  return issuedBy(home, authority, namesToCover(config), caFile);
}

/**
 * A certificate for the name in `publicUrl` alone, from the CA that replicas share. A client narrows that CA to the names
 * of the first certificate that it sees, so behind one address every replica must show the same names.
 */
export async function sharedNameTls(
  home: Home,
  { publicUrl, tls }: ServerConfig,
  shared: KeyedCertificate,
): Promise<(KeyedCertificate & { name: string }) | undefined> {
  const name = publicUrl && new URL(publicUrl).hostname;
  // A client names no server when it dials an address.
  if (!name || isIP(name) || name.startsWith("[") || tls.certFile) return undefined;
  const { cert, key } = await issuedBy(home, shared, [name], join(home.tls, "ca.pem"), "shared");
  return { name, cert, key };
}
