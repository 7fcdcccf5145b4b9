import { statSync } from "node:fs";
import { join } from "node:path";
import { readIfPresent } from "../system/files.ts";
import { sha256 } from "../system/ids.ts";

/** An erase takes the marker with it, and makes the folder anew. Ordinary use changes neither. */
export function fingerprintOf(dataDir: string, markerName: string): string {
  const inode = statSync(dataDir, { throwIfNoEntry: false, bigint: true })?.ino;
  return sha256(`${inode ?? "gone"}:${readIfPresent(join(dataDir, markerName)) ?? ""}`);
}
