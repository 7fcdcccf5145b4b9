/** macOS lets a terminal read some of its user's folders, and denies them to a service of the same user. */

import { existsSync, realpathSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import type { Home } from "../../home/paths.ts";
import { INSTALLED_ROOT } from "../../home/pin.ts";
import { RELEASE_ROOT } from "../../home/release.ts";
import { readAllocatorConfig } from "../../home/settings.ts";

const GUARDED = ["Documents", "Desktop", "Downloads", "Library/Mobile Documents", "Library/CloudStorage"];

export type Guarded = { problem: string; fix: string };

/** The native call also finds how a name is really spelled, on a disk that ignores letter case. */
function resolved(path: string): string {
  return existsSync(path) ? realpathSync.native(path) : path;
}

function inGuardedFolder(what: string, path: string | null | undefined, fix: string): Guarded[] {
  const folder = path && GUARDED.find((name) => `${resolved(path)}/`.startsWith(`${resolved(join(homedir(), name))}/`));
  return folder
    ? [{ problem: `${what} (${path}) is in ~/${folder}, which macOS does not let a service read.`, fix }]
    : [];
}

/** The things without which a service cannot start, and that lie in such a folder. */
export function guardedFromStart(home: Home): Guarded[] {
  return [
    ...inGuardedFolder(
      "The host's home",
      home.root,
      "Stop the host, move its home to ~/.simhost, and unset SIMHOST_HOME.",
    ),
    ...inGuardedFolder(
      "simhost",
      process.env[INSTALLED_ROOT] ?? RELEASE_ROOT,
      "Install a copy elsewhere: in that folder, run `npm pack` and `npm install --global ./simhost-*.tgz`.",
    ),
    ...inGuardedFolder("Node", process.execPath, "Install Node elsewhere, such as with `brew install node`."),
  ];
}

/** All things that the host needs and that lie in such a folder. */
export function guardedFromService(home: Home): Guarded[] {
  return [
    ...guardedFromStart(home),
    ...inGuardedFolder(
      "The browser",
      readAllocatorConfig(home).web.browser,
      "Move it to /Applications, and run `simhost config set web.browser PATH`.",
    ),
    ...inGuardedFolder(
      "The Android SDK",
      process.env.ANDROID_HOME || process.env.ANDROID_SDK_ROOT,
      "Move it to ~/Library/Android/sdk, and set ANDROID_HOME to that.",
    ),
    ...inGuardedFolder("Xcode", process.env.DEVELOPER_DIR, "Move it to /Applications, and unset DEVELOPER_DIR."),
  ];
}
