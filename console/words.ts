import type { Lease } from "../src/contract/api.ts";
import type { Platform } from "../src/contract/shape.ts";

export const PLATFORM_NAMES: Record<Platform, string> = { ios: "iOS", android: "Android", web: "Web" };

export function duration(ms: number): string {
  const seconds = Math.max(0, Math.round(ms / 1000));
  if (seconds < 60) return `${seconds} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

export function since(time: string): string {
  return duration(Date.now() - Date.parse(time));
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
