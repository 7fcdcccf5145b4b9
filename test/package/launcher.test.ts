import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { launch, processesNaming, SIMHOST, scratchDir } from "../support/commands.ts";

/** A machine whose Node says that it is version 20, with only the given stand-in tools on its PATH. */
function oldMachine(tools = {}) {
  const dir = scratchDir();
  onTestFinished(() => rmSync(dir, { recursive: true, force: true }));
  mkdirSync(join(dir, "bin"));
  for (const [name, script] of Object.entries(tools)) {
    const head = `#!/bin/sh\nPATH=/usr/bin:/bin\n[ "$1" = --version ] && exit\necho ${name} >> ${dir}/calls\n`;
    writeFileSync(join(dir, "bin", name), head + script, { mode: 0o755 });
  }
  const entry = join(dir, "node20.mjs");
  writeFileSync(
    entry,
    `Object.defineProperty(process.versions, "node", { value: "20.0.0" }); await import(${JSON.stringify(SIMHOST)});`,
  );
  const base = { PATH: join(dir, "bin"), XDG_CACHE_HOME: join(dir, "cache"), SIMHOST_HOME: join(dir, "home") };
  return { dir, start: (args, env) => launch(entry, args, { env: { ...base, ...env } }) };
}

const putsNodeAt = (folder) => `mkdir -p "${folder}" && ln -s "${process.execPath}" "${folder}/node"`;

test("it installs Node 24 once, says so on stderr, and falls back from micromamba to npm", async () => {
  // Like an npm that runs no install scripts, this one gets a binary only from a package that holds it.
  const npm = `for last; do :; done; [ "$last" = node@24 ] && exit; ${putsNodeAt("$3/node_modules/$(echo $last | cut -d@ -f1)/bin")}`;
  const { dir, start } = oldMachine({ micromamba: "exit 1", npm });
  const first = await start(["config", "get", "listen", "--json"]).finished;
  expect(first).toMatchObject({
    code: 0,
    stdout: '"127.0.0.1:7410"\n',
    stderr: expect.stringContaining("installing Node 24 with npm"),
  });
  expect(await start(["status"]).finished).toMatchObject({
    code: 1,
    stderr: expect.not.stringContaining("installing"),
  });
  expect(readFileSync(join(dir, "calls"), "utf8")).toBe("micromamba\nnpm\n");
});

test("with no way to install it, or a wrong SIMHOST_NODE, it says what to do", async () => {
  const { start } = oldMachine();
  expect(await start(["status"]).finished).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("set SIMHOST_NODE"),
  });
  expect((await start(["status"], { SIMHOST_NODE: "/bin/sh" }).finished).stderr).toContain("is not Node 24");
});

test("the real process does not outlive a launcher that is killed", async () => {
  const { dir, start } = oldMachine();
  const launcher = start(["start", "--json", "--listen", "127.0.0.1:0"], { SIMHOST_NODE: process.execPath });
  onTestFinished(async () => void (await start(["stop"], { SIMHOST_NODE: process.execPath }).finished));
  await expect.poll(() => launcher.stdout).toContain("url");
  launcher.child.kill("SIGKILL");
  await expect
    .poll(() => processesNaming(dir).filter(({ command }) => command.includes("simhost.js start")))
    .toEqual([]);
});
