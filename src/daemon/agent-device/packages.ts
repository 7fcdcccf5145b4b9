/** Where the pinned packages keep what we run. None of this layout is public, which is why they are pinned. */

import { findPackageJSON } from "node:module";
import { homedir } from "node:os";
import { dirname, join } from "node:path";

export const AGENT_BROWSER_VERSION = "0.39.0";

export function packageDir(name: "agent-device" | "agent-browser"): string {
  const manifest = findPackageJSON(name, import.meta.url);
  if (!manifest) throw new Error(`The package ${name} is not installed`);
  return dirname(manifest);
}

export function runnerCacheDir(): string {
  return join(homedir(), ".agent-device", "apple-runner");
}

export function engineModule(): string {
  return join(packageDir("agent-device"), "dist", "src", "internal", "daemon.js");
}

export function stockCliModule(): string {
  return join(packageDir("agent-device"), "bin", "agent-device.mjs");
}
