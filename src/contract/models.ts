/** How Apple's device types relate, by their identifiers. */
import { normalizeName } from "./text.ts";

const PREFIX = /^com\.apple\.CoreSimulator\.SimDeviceType\./i;

/** The same for `iPad Air 11-inch (M3)`, `iPad-Air-11-inch-M3` and its full identifier. */
export function modelKey(nameOrId: string): string {
  return normalizeName(nameOrId.trim().replace(PREFIX, ""))
    .replace(/[^\p{L}\p{N}]+/gu, "-")
    .replace(/^-|-$/g, "");
}

/** Models with one screen differ only in their chip and memory. */
export function screenOf(nameOrId: string): string {
  return modelKey(nameOrId).replace(/-[ma]\d+(-pro)?(-\d+gb)?$/, "");
}

export function familyOf(nameOrId: string): string | undefined {
  return /^(iphone|ipad)(?=-|$)/.exec(modelKey(nameOrId))?.[1];
}
