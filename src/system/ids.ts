import { hash, randomBytes, timingSafeEqual } from "node:crypto";

export type NewId = (prefix: string) => string;

export const randomId: NewId = (prefix) => `${prefix}-${randomBytes(8).toString("hex")}`;

export function sha256(data: string | Uint8Array): string {
  return hash("sha256", data);
}

export function sameSecret(a: string, b: string): boolean {
  // Only the length can be learned from the time that this takes, and our secrets of one kind are of one length.
  const [ours, theirs] = [Buffer.from(a), Buffer.from(b)];
  return ours.length === theirs.length && timingSafeEqual(ours, theirs);
}

/** In the form of the Standard Webhooks specification. */
export function newWebhookSecret(): string {
  return `whsec_${randomBytes(32).toString("base64")}`;
}
