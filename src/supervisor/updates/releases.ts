/** The releases that the host keeps beside the one that was installed, each in a folder of its own. */

import { existsSync, lstatSync, realpathSync, statfsSync } from "node:fs";
import { cp, link } from "node:fs/promises";
import { delimiter, dirname, isAbsolute, join } from "node:path";
import { SimhostError } from "../../contract/errors.ts";
import type { Deploy, Pin, Release } from "../../contract/operations.ts";
import { formatBytes } from "../../contract/text.ts";
import { ENGINE_PACKAGES, packageDir } from "../../daemon/client.ts";
import { readInstallId } from "../../system/config-files.ts";
import { findOnPath, runTool, saidBy } from "../../system/exec.ts";
import { makePrivateDir } from "../../system/files.ts";
import type { Home } from "../../system/home.ts";
import { randomId } from "../../system/ids.ts";
import { OwnedRoot } from "../../system/owned-root.ts";
import { readPin } from "../../system/pin.ts";
import { listProcesses } from "../../system/process-table.ts";
import { ProcessFamily } from "../../system/processes.ts";
import { RELEASE_ROOT, readManifest } from "../../system/release.ts";
import { ownRelease, writeOwnFiles } from "./own-release.ts";

const PACKAGE_NAME = "simhost";
const INSTALL_MS = 15 * 60_000;
const NEEDED_BYTES = 2 ** 30;

export function requirePrevious(home: Home): Pin {
  const pin = readPin(home);
  if (pin) return pin;
  throw new SimhostError(
    "no_previous_release",
    "The host has never been updated, so there is no release to go back to.",
  );
}

/** npm replaces a package's files and never writes into them, so a hard link is as safe as a copy, and takes no space. */
async function linkOrCopy(from: string, to: string): Promise<void> {
  const linkFile = async (source: string, target: string): Promise<boolean> =>
    !lstatSync(source).isFile() ||
    link(source, target).then(
      () => false,
      () => true,
    );
  makePrivateDir(to);
  await cp(from, to, { recursive: true, filter: linkFile });
}

export class Releases {
  readonly #home: Home;
  readonly #root: OwnedRoot;

  constructor(home: Home) {
    this.#home = home;
    this.#root = new OwnedRoot(home.releases, readInstallId(home.hostConfig));
  }

  /** An empty folder, which goes at the next `prune` unless a release in it is then pinned. */
  newFolder(): string {
    this.#root.ensure();
    return makePrivateDir(this.#root.pathOf(randomId("release")));
  }

  /** Installs a version from the registry that npm is set to use, or a tarball. No script of the package is run. */
  async stage({ id, source }: Deploy, signal: AbortSignal): Promise<Release> {
    const { bavail, bsize } = statfsSync(this.#home.root);
    if (bavail * bsize < NEEDED_BYTES) {
      throw new SimhostError(
        "disk_low",
        `A release needs ${formatBytes(NEEDED_BYTES)} of free disk.`,
        "Free some space.",
      );
    }
    const [dir, name] = [this.newFolder(), PACKAGE_NAME];
    const npm = findOnPath("npm") ?? findOnPath("npm", dirname(process.execPath));
    if (!npm) throw new SimhostError("update_failed", "An update needs npm, which is not on the host's PATH.");
    // npm would read marks such as # in the tarball's own path.
    if (isAbsolute(source)) await cp(source, join(dir, "release.tgz"), { dereference: true });

    const wanted = isAbsolute(source) ? "./release.tgz" : `${name}@${source}`;
    const flags = [
      "--prefix",
      dir,
      "--ignore-scripts",
      "--omit=dev",
      "--no-audit",
      "--no-fund",
      "--no-global",
      "--loglevel=error",
    ];
    const env = {
      ...process.env,
      ...new ProcessFamily(id).env,
      PATH: [dirname(process.execPath), process.env.PATH].join(delimiter),
    };
    const result = await runTool(npm, ["install", ...flags, wanted], { timeoutMs: INSTALL_MS, signal, env, cwd: dir });
    if (result.exitCode !== 0) {
      const said = result.stderr
        .split("\n")
        .filter((line) => /^npm error +\S/.test(line))
        .slice(0, 4)
        .join(" ")
        .replaceAll("npm error ", "");
      throw new SimhostError(
        "update_failed",
        `npm could not install ${source}: ${said || saidBy(result)}`,
        "Check the version or the file.",
      );
    }

    const root = join(dir, "node_modules", name);
    if (!existsSync(root))
      throw new SimhostError(
        "incompatible_release",
        `${source} is not a package of ${name}.`,
        "Make one with `npm pack`.",
      );
    return { version: readManifest(root).version, root: realpathSync(root) };
  }

  /** The running release, in a place where an `npm install` or a `git pull` will not change it. */
  async keepOwn(): Promise<Release> {
    const own = ownRelease();
    if (this.#root.entries().some((entry) => own.root.includes(entry))) return own;
    const packages = join(this.newFolder(), "node_modules");
    const root = join(packages, PACKAGE_NAME);
    writeOwnFiles(root);
    // The programs are bundled, so they need no other package.
    for (const name of Object.keys(ENGINE_PACKAGES))
      await linkOrCopy(realpathSync(packageDir(name)), join(packages, name));
    return { ...own, root: realpathSync(root) };
  }

  /** An engine may outlive two updates, and still needs the files of the release that started it. */
  async prune(): Promise<void> {
    const { current, previous } = readPin(this.#home) ?? {};
    const inUse = [
      RELEASE_ROOT,
      current?.root,
      previous?.root,
      ...(await listProcesses()).flatMap((row) => row.args()),
    ].join(" ");
    for (const entry of this.#root.entries()) if (!inUse.includes(entry)) await this.#root.remove(entry);
  }
}
