/** The release that a run's hosts start from, and the tarball that they update to. */
import { execFileSync } from "node:child_process";
import { cpSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { ENGINE_PACKAGES, packageDir } from "../../src/agent-device/packages.ts";
import { ROOT } from "../support/commands.ts";
import { buildInstantRelease } from "../support/instant/release.ts";

export const NEXT_VERSION = "99.0.0";

const INSTANT_PARTS = {
  "src/drivers/web/web-driver.ts": "web-driver.ts",
  "src/daemon/engine/stock-engines.ts": "engines.ts",
  "src/device/web/chromium.ts": "no-browser.ts",
  "src/device/web/web-device.ts": "no-browser.ts",
  "src/supervisor/updates/trial.ts": "no-browser.ts",
};

/** A copy of a source file with a bug, which imports what the original does. */
function plant({ file, change }, dir) {
  const [source, copy] = [join(ROOT, file), join(dir, basename(file))];
  writeFileSync(copy, change(readFileSync(source, "utf8")).replaceAll('from ".', `from "${dirname(source)}/.`));
  return [file, copy];
}

/** Its engine is a link to the checkout's, so that installing it needs no registry. */
function pack(root, dir) {
  const [folder, tarball] = [join(dir, "package"), join(dir, "next.tgz")];
  for (const name of ["bin", "dist/programs"]) cpSync(join(root, name), join(folder, name), { recursive: true });
  const { name, type, bin } = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
  const dependencies = Object.fromEntries(Object.keys(ENGINE_PACKAGES).map((one) => [one, `file:${packageDir(one)}`]));
  writeFileSync(join(folder, "package.json"), JSON.stringify({ name, type, bin, version: NEXT_VERSION, dependencies }));
  execFileSync("tar", ["-czf", tarball, "-C", dir, "package"]);
  return tarball;
}

/** `bugs` are edits of the source, as `replacing` makes them. Only an instant release takes them. */
export async function prepareRelease(dir, { isInstant }, bugs = []) {
  rmSync(dir, { recursive: true, force: true });
  mkdirSync(dir, { recursive: true });
  const root = isInstant ? join(dir, "release") : ROOT;
  const parts = Object.entries(INSTANT_PARTS).map(([file, own]) => [file, join(import.meta.dirname, "instant", own)]);
  if (isInstant) await buildInstantRelease(root, Object.fromEntries([...parts, ...bugs.map((bug) => plant(bug, dir))]));
  return { root, tarball: pack(root, dir) };
}
