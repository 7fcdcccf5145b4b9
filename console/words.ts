import type { Lease } from "../src/contract/api.ts";
import type { Platform } from "../src/contract/shape.ts";

import { formatDuration } from "../src/contract/text.ts";

export const PLATFORM_NAMES: Record<Platform, string> = { ios: "iOS", android: "Android", web: "Web" };

export function since(time: string): string {
  return formatDuration(Date.now() - Date.parse(time));
}

export function clock(time: string | number): string {
  return new Date(time).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit" });
}

/** A browser's full version is more than a card has room for. */
export function systemOf({ platform, osVersion = "" }: Lease["shape"]): string {
  return platform === "web" ? `Chromium ${osVersion.split(".")[0]}` : `${PLATFORM_NAMES[platform]} ${osVersion}`;
}

export function holderOf({ seat, ownerUserId }: Lease): string {
  return seat ? `seat ${seat.name}` : ownerUserId;
}
