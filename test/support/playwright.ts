import { cpSync, mkdirSync, mkdtempSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { launch, ROOT, SIMHOST, succeeded } from "./commands.ts";

export const PLAYWRIGHT = join(ROOT, "node_modules/@playwright/test/cli.js");
const IMPORT = 'import { expect, test } from "simhost/playwright";';

/** Returns a function that makes a project, on the machine of a user who has logged in and has nothing else. */
export function playwrightProjects(host) {
  // A project finds the built package here, and the package's own dependencies one folder up.
  const projects = join(host.scratch, "projects");
  for (const part of ["package.json", "bin", "dist"])
    cpSync(join(ROOT, part), join(projects, "node_modules/simhost", part), { recursive: true });
  symlinkSync(join(ROOT, "node_modules"), join(host.scratch, "node_modules"));

  return async ({ use, specs, type = "commonjs" }) => {
    const [dir, alice] = [mkdtempSync(join(projects, "app-")), await host.user("alice")];
    const settings = { timeout: 200_000, expect: { timeout: 60_000 }, workers: 2, reporter: "list" };
    const files = {
      "package.json": JSON.stringify({ type }),
      "playwright.config.ts": `import { defineConfig, devices } from "@playwright/test";
      export default defineConfig({ ...${JSON.stringify(settings)}, use: { ...devices["Desktop Chrome"], ...${JSON.stringify(use)} } });`,
      ...Object.fromEntries(specs.map((spec, index) => [`${index}.spec.ts`, `${IMPORT}\n${spec}`])),
    };
    for (const [name, text] of Object.entries(files)) writeFileSync(join(dir, name), text);
    mkdirSync(join(dir, "node_modules/.bin"), { recursive: true });
    symlinkSync(PLAYWRIGHT, join(dir, "node_modules/.bin/playwright"));
    const env = { HOME: dir, SIMHOST_HOME: join(dir, "home"), PWTEST_CACHE_DIR: join(dir, "cache") };
    const start = (script, args, { env: more, stdin } = {}) => {
      const running = launch(script, args, { cwd: dir, env: { ...env, npm_config_offline: "true", ...more }, stdin });
      onTestFinished(() => void running.child.kill());
      return running;
    };
    await succeeded(start(SIMHOST, ["login"], { stdin: alice.invitation }).finished);
    return { dir, alice, start };
  };
}
