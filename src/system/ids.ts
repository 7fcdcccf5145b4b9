import { createHash, randomBytes, timingSafeEqual } from "node:crypto";

export type NewId = (prefix: string) => string;

export const randomId: NewId = (prefix) => `${prefix}-${randomBytes(8).toString("hex")}`;

export function sha256(data: string | Uint8Array): string {
  return createHash("sha256").update(data).digest("hex");
}

export function sameSecret(a: string, b: string): boolean {
  return timingSafeEqual(Buffer.from(sha256(a)), Buffer.from(sha256(b)));
}
