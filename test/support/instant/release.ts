import { cpSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { bundlePrograms } from "../../../scripts/programs.js";
import { RELEASE_ROOT } from "../../../src/home/release.ts";

/**
 * Builds a release that differs from this checkout's only in its web driver and its engines, which take no time.
 * `replacements` swaps more source files, or these two for others. Returns its launcher.
 */
export async function buildInstantRelease(root: string, replacements: Record<string, string> = {}): Promise<string> {
  rmSync(root, { recursive: true, force: true });
  for (const name of ["bin", "package.json"]) cpSync(join(RELEASE_ROOT, name), join(root, name), { recursive: true });
  symlinkSync(join(RELEASE_ROOT, "node_modules"), join(root, "node_modules"));
  await bundlePrograms(join(root, "dist", "programs"), {
    "src/drivers/web/web-driver.ts": join(import.meta.dirname, "web-driver.ts"),
    "src/daemon/engine/stock-engines.ts": join(import.meta.dirname, "engines.ts"),
    ...replacements,
  });
  return join(root, "bin", "simhost.js");
}
