import { X509Certificate } from "node:crypto";
import { errorCode } from "../fs/files.ts";

export const PEM_CERTIFICATE = /-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g;

export function certificatesIn(pem: string): X509Certificate[] {
  return (pem.match(PEM_CERTIFICATE) ?? []).map((one) => new X509Certificate(one));
}

/** The names for which Node accepts a certificate. The common name counts only if there is no other host name. */
export function namesIn({ subjectAltName = "", subject = "" }: X509Certificate): {
  hostNames: string[];
  addresses: string[];
} {
  const valuesOf = (entries: string[], prefix: string): string[] =>
    entries.filter((entry) => entry.startsWith(prefix)).map((entry) => entry.slice(prefix.length).toLowerCase());
  const alternatives = subjectAltName.split(", ");
  const listed = valuesOf(alternatives, "DNS:");
  const common = valuesOf(subject.split("\n"), "CN=").filter((name) => /^[\w*.-]+$/.test(name));
  return { hostNames: listed.length > 0 ? listed : common, addresses: valuesOf(alternatives, "IP Address:") };
}

/** Node advises a flag of its own, which does nothing for a connection that names its CA. */
export function withoutNodeAdvice(tlsFailure: string): string {
  return tlsFailure.replace(/; if the root CA .*/s, "");
}

export function isTlsFailure(error: unknown): boolean {
  return /CERT|SIGNATURE|SSL|TLS|EPROTO/.test(errorCode(error) ?? "");
}
