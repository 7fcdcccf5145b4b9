/** The certificate that each host last showed to this process, which spares a handshake that would only ask again. */

import type { Socket } from "node:net";
import { TLSSocket } from "node:tls";

const fingerprints = new Map<string, string>();
const noted = new WeakSet<Socket>();

export function noteCertificate(url: string, socket: Socket): void {
  if (noted.has(socket) || !(socket instanceof TLSSocket)) return;
  noted.add(socket);
  // A connection that resumes an earlier one's session is shown none.
  const fingerprint = socket.getPeerCertificate()?.fingerprint256;
  if (fingerprint) fingerprints.set(url, fingerprint);
}

export function shownFingerprint(url: string): string | undefined {
  return fingerprints.get(url);
}
