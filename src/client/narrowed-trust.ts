/** The file of extra CAs that other Node programs get. In it, the host's CA vouches only for the host's own names. */

import { X509Certificate } from "node:crypto";
import { existsSync, mkdtempSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve, sep } from "node:path";
import { rootCertificates } from "node:tls";
import { hasReason } from "../contract/errors.ts";
import type { Home } from "../home/paths.ts";
import { errorCode, makePrivateDir, readIfPresent, writePrivateFile } from "../system/fs/files.ts";
import { sha256 } from "../system/ids.ts";
import { PEM_CERTIFICATE } from "../system/net/certificates.ts";
import { type Chain, fetchVerifiedChain } from "./handshake.ts";
import { patiently, TRANSIENT } from "./host-api.ts";
import { RESTART_WAIT_MS } from "./local-host.ts";
import { connectionOf, type Login } from "./logins.ts";
import { shownFingerprint } from "./shown-certificates.ts";

/** In our file, the user's own authorities come after this line. Node skips any text between certificates. */
const USERS_OWN = "# Your own authorities\n";
const OUR_NAME = "simhost CA ";

let temporaryFolder: string | undefined;

/** A CI container may have no home that it can write to. */
function folderIn(home: Home): string {
  const folder = join(home.logins, "trust");
  try {
    makePrivateDir(folder);
    return folder;
  } catch (error) {
    if (!errorCode(error)) throw error;
    temporaryFolder ??= mkdtempSync(join(tmpdir(), "simhost-trust-"));
    return temporaryFolder;
  }
}

function isSimhostAuthority(pem: string): boolean {
  // The file may hold all of a system's authorities, and parsing those takes longer than an acquire.
  if (!Buffer.from(pem.replace(/-----.*?-----/g, ""), "base64").includes(OUR_NAME)) return false;
  try {
    return new X509Certificate(pem).subject.startsWith(`CN=${OUR_NAME}`);
  } catch {
    return false;
  }
}

/** Node reads only one file of extra CAs, so ours must hold the user's too, but not what an earlier `env` put there. */
function usersOwnAuthorities(home: Home, file: string | undefined): string[] {
  if (!file) return [];
  const text = readIfPresent(file) ?? "";
  const [, afterOurs] = text.split(USERS_OWN);
  const all = (afterOurs ?? text).match(PEM_CERTIFICATE) ?? [];
  // Release 0.4.0 named a login's CA file, or a bundle beside it that begins with that CA.
  const isFromOlderEnv = afterOurs === undefined && file.startsWith(home.logins + sep);
  return all.slice(isFromOlderEnv ? 1 : 0).filter((pem) => !isSimhostAuthority(pem));
}

function isAmong(authorities: readonly string[], { raw }: X509Certificate): boolean {
  const encoded = raw.toString("base64");
  return authorities.some((pem) => pem.replace(/\s/g, "").includes(encoded));
}

function headingOf(url: string, fingerprint: string): string {
  return `# Made by simhost for ${url}, whose certificate is ${fingerprint}\n`;
}

async function authorityFor([leaf, ...issuers]: Chain, theirs: string[]): Promise<string> {
  const root = issuers.at(-1);
  // A self-signed certificate is accepted only if the trust store holds that very certificate.
  if (!root) return leaf.toString();
  // A copy would take the place of a root that is trusted anyway, and cut the program off from that root's other sites.
  if (isAmong([...theirs, ...rootCertificates], root)) return "";
  const { narrowedCopy } = await import("./name-constraints.ts");
  return narrowedCopy(root, leaf, issuers.slice(0, -1));
}

/**
 * Returns the file's path, after bringing the file up to date with the host's certificate. The path stays the same when
 * the host's names change, so a shell or a job that already has it gets the new names too. With `asksAnew`, a
 * certificate that this process has seen already does not count, since a connection outlasts a change of certificate.
 */
export async function narrowedTrustFile(
  home: Home,
  login: Login,
  { asksAnew = false } = {},
): Promise<string | undefined> {
  const { url, caFile } = login;
  if (caFile === undefined) return undefined;
  const theirFile = process.env.NODE_EXTRA_CA_CERTS && resolve(process.env.NODE_EXTRA_CA_CERTS);
  const [host, theirs] = [connectionOf(login), usersOwnAuthorities(home, theirFile)];
  const file = join(
    folderIn(home),
    `${sha256([url, host.ca, theirFile === caFile, ...theirs].join("\n")).slice(0, 16)}.pem`,
  );
  const shown = shownFingerprint(url);
  if (shown && !asksAnew && readIfPresent(file)?.startsWith(headingOf(url, shown))) return file;
  try {
    const patience = { forMs: existsSync(file) ? 0 : RESTART_WAIT_MS, hostWasUp: true };
    const { chain, isByCa } = await patiently(() => fetchVerifiedChain(host), patience);
    const heading = headingOf(url, chain[0].fingerprint256);
    if (readIfPresent(file)?.startsWith(heading)) return file;
    // Release 0.4.0 also named the CA file itself, which may hold authorities that have nothing to do with the host.
    const kept = theirs.filter((pem) => theirFile !== caFile || !chain.some((link) => isAmong([pem], link)));
    const ours = isByCa ? await authorityFor(chain, kept) : "";
    writePrivateFile(file, `${heading}${ours}${USERS_OWN}${kept.map((pem) => `${pem}\n`).join("")}`);
  } catch (error) {
    // While the host is away, the last copy is still the best that there is.
    if (!hasReason(error, ...TRANSIENT) || !existsSync(file)) throw error;
  }
  return file;
}
