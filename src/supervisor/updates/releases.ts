/** The releases that the host keeps beside the one that was installed, each in a folder of its own. */

import { existsSync, lstatSync, realpathSync } from "node:fs";
import { cp, link } from "node:fs/promises";
import { isAbsolute, join } from "node:path";
import { checkEnginePackages, ENGINE_PACKAGES, packageDir } from "../../agent-device/packages.ts";
import { SimhostError } from "../../contract/errors.ts";
import type { Deploy, Pin, Release } from "../../contract/operations.ts";
import { formatBytes } from "../../contract/text.ts";
import { readInstallId } from "../../home/config-file.ts";
import type { Home } from "../../home/paths.ts";
import { readPin } from "../../home/pin.ts";
import { RELEASE_ROOT, readManifest } from "../../home/release.ts";
import { succeeds } from "../../system/async/succeeds.ts";
import { freeBytesAt, makePrivateDir } from "../../system/fs/files.ts";
import { OwnedRoot } from "../../system/fs/owned-root.ts";
import { removeDeadShortDirs } from "../../system/fs/short-path.ts";
import { randomId } from "../../system/ids.ts";
import { listProcesses } from "../../system/process/process-table.ts";
import { ownRelease, writeOwnFiles } from "../processes/own-release.ts";
import { npmInstall } from "./npm.ts";

const PACKAGE_NAME = "simhost";
const NEEDED_BYTES = 2 ** 30;

export function requirePrevious(home: Home): Pin {
  const pin = readPin(home);
  if (pin) return pin;
  throw new SimhostError("no_previous_release", "The host has never been updated, so there is nothing to go back to.");
}

/** npm replaces a package's files and never writes into them, so a hard link is as safe as a copy, and takes no space. */
async function linkOrCopy(from: string, to: string): Promise<void> {
  const copyUnlessLinked = async (source: string, target: string): Promise<boolean> =>
    !lstatSync(source).isFile() || !(await succeeds(link(source, target)));
  makePrivateDir(to);
  await cp(from, to, { recursive: true, filter: copyUnlessLinked });
}

async function keepEngine(dir: string, deployId: string, signal: AbortSignal): Promise<void> {
  if (checkEnginePackages().ok) {
    for (const name of Object.keys(ENGINE_PACKAGES))
      await linkOrCopy(packageDir(name), join(dir, "node_modules", name));
    return;
  }
  // An `npm install` in the installed copy has replaced the engine that this release is pinned to.
  const packages = Object.entries(ENGINE_PACKAGES).map(([name, version]) => `${name}@${version}`);
  const failure = await npmInstall(dir, packages, deployId, signal);
  if (!failure) return;
  const message = `A rollback would need the running release's engine. That is no longer installed, and npm could not fetch it: ${failure}`;
  throw new SimhostError("update_failed", message, "Nothing was changed. Try again when npm can reach its registry.");
}

export class Releases {
  readonly #home: Home;
  readonly #root: OwnedRoot;

  constructor(home: Home) {
    this.#home = home;
    this.#root = new OwnedRoot(home.releases, readInstallId(home.hostConfig));
  }

  /** An empty folder, which the next `prune` deletes unless the pin names a release in it. */
  newFolder(): string {
    this.#root.ensure();
    return makePrivateDir(this.#root.pathOf(randomId("release")));
  }

  /** Installs a version from the registry that npm is set to use, or a tarball. */
  async stage({ id, source }: Deploy, signal: AbortSignal): Promise<Release> {
    if (freeBytesAt(this.#home.root) < NEEDED_BYTES) {
      const message = `Installing a release needs ${formatBytes(NEEDED_BYTES)} of free disk space.`;
      throw new SimhostError("disk_low", message, "Free some space, then try again.");
    }
    const dir = this.newFolder();
    // npm would misread characters such as # in the tarball's own path, so it is given a copy.
    if (isAbsolute(source)) await cp(source, join(dir, "release.tgz"), { dereference: true });
    const wanted = isAbsolute(source) ? "./release.tgz" : `${PACKAGE_NAME}@${source}`;
    const failure = await npmInstall(dir, [wanted], id, signal);
    if (failure)
      throw new SimhostError(
        "update_failed",
        `npm could not install ${source}: ${failure}`,
        "Check the version or file.",
      );

    const root = join(dir, "node_modules", PACKAGE_NAME);
    if (!existsSync(root))
      throw new SimhostError(
        "incompatible_release",
        `${source} is not a simhost package.`,
        "Make one with `npm pack`.",
      );
    return { version: readManifest(root).version, root: realpathSync(root) };
  }

  /** The running release, in a place where an `npm install` or a `git pull` will not change it. */
  async keepOwn(deployId: string, signal: AbortSignal): Promise<Release> {
    const own = ownRelease();
    if (this.#root.entries().some((entry) => own.root.includes(entry))) return own;
    const dir = this.newFolder();
    const root = join(dir, "node_modules", PACKAGE_NAME);
    // The programs are bundled, so they need no package but the engine.
    await keepEngine(dir, deployId, signal);
    writeOwnFiles(root);
    return { ...own, root: realpathSync(root) };
  }

  /** An engine may outlive two updates, and still needs the files of the release that started it. */
  async prune(): Promise<void> {
    const { current, previous } = readPin(this.#home) ?? {};
    const commandLines = (await listProcesses()).flatMap((row) => row.args());
    const inUse = [RELEASE_ROOT, current?.root, previous?.root, ...commandLines].join(" ");
    for (const entry of this.#root.entries()) if (!inUse.includes(entry)) await this.#root.remove(entry);
    // A trial's scratch home is too deep to hold sockets.
    await removeDeadShortDirs(this.#home.releases);
  }
}
