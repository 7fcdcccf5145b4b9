import { existsSync } from "node:fs";
import { join } from "node:path";
import { runnerCacheDir } from "../../agent-device/packages.ts";
import { formatBytes } from "../../contract/text.ts";
import type { Home } from "../../home/paths.ts";
import { readAllocatorConfig } from "../../home/settings.ts";
import { freeBytesAt } from "../../system/fs/files.ts";
import { diskUse } from "../../system/process/disk-use.ts";
import { table } from "../output/output.ts";

export type DiskReport = {
  freeBytes: number;
  floorBytes: number;
  uses: { what: string; path: string; bytes: number }[];
};

export async function diskReport(home: Home): Promise<DiskReport> {
  const places = {
    "iOS simulators": join(home.devices, "ios-instances"),
    "iOS templates": join(home.devices, "ios-templates"),
    "iOS runner builds": runnerCacheDir(),
    "Android emulators": join(home.devices, "android"),
    "Android baselines": join(home.devices, "android-templates"),
    "Browser profiles": join(home.devices, "web"),
    Uploads: home.uploads,
    Artifacts: home.artifacts,
    Engines: home.engines,
    Releases: home.releases,
    Logs: home.path("logs"),
  };
  const uses: DiskReport["uses"] = [];
  for (const [what, path] of Object.entries(places)) {
    if (!existsSync(path)) continue;
    uses.push({ what, path, bytes: await diskUse(path) });
  }
  return { freeBytes: freeBytesAt(home.root), floorBytes: readAllocatorConfig(home).disk.floorBytes, uses };
}

export function describeDisk({ freeBytes, floorBytes, uses }: DiskReport): string {
  const head = `Disk: ${formatBytes(freeBytes)} free. No device starts below ${formatBytes(floorBytes)} (disk.floorBytes).`;
  if (uses.length === 0) return head;
  const rows = uses.map(({ what, bytes, path }) => [what, formatBytes(bytes), path]);
  return `${head} Cloned devices share space, but each is counted in full.\n${table(["USED BY", "SIZE", "PATH"], rows).replace(/^/gm, "  ")}`;
}
