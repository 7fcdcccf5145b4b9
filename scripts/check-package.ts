/**
 * Installs the package outside the checkout, from its tarball and from the last commit's git URL, under Node 20 and 24.
 * Each install must start a host and drive a browser, also with `simhost/playwright`.
 * With --quick: the tarball alone, under the Node that runs npm.
 */
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { promisify } from "node:util";
import manifest from "../package.json" with { type: "json" };

const STEP_TIMEOUT_MS = 10 * 60_000;
const GREETING = "Hello from outside the checkout";
const SHIPPED = /^(bin|dist|docs|skills|node_modules)(\/|$)|^(package\.json|README\.md|CHANGELOG\.md|LICENSE)$/;
const SDK_PROGRAM = `import { Simhost } from "simhost";
const host = new Simhost();
await (await host.acquire({ platform: "web", deviceType: "Pixel 8" }, { waitMs: 60000 })).release();`;
const PLAYWRIGHT_SPEC = `import { expect, test } from "simhost/playwright";
test.use({ simhost: { deviceType: "Pixel 8" } });
test("greets", async ({ page }) => {
  await page.goto(process.env.PAGE_URL);
  expect([await page.textContent("h1"), page.viewportSize().width]).toEqual(["${GREETING}", 412]);
});`;

const root = fileURLToPath(new URL("..", import.meta.url));
const scratch = mkdtempSync(join(tmpdir(), "simhost-package-"));
const isQuick = process.argv.includes("--quick");

async function run(cwd: string, env: NodeJS.ProcessEnv, file: string, ...args: string[]): Promise<string> {
  const { stdout } = await promisify(execFile)(file, args, { cwd, env, timeout: STEP_TIMEOUT_MS });
  return stdout.trim();
}

async function findNode20(npmNode: string): Promise<string> {
  if ((await run(root, process.env, npmNode, "--version")).startsWith("v20.")) return npmNode;
  const prefix = join(scratch, "node20");
  const channel = ["--override-channels", "-c", "conda-forge"];
  await run(root, process.env, "micromamba", "create", "-y", "-q", "-p", prefix, ...channel, "nodejs=20").catch(() =>
    assert.fail("Node 20 is needed. Run this under it, or install micromamba."),
  );
  return join(prefix, "bin", "node");
}

async function tryInstall(source: string, node: string, pageUrl: string): Promise<void> {
  const project = mkdtempSync(join(scratch, "project-"));
  const installed = join(project, "node_modules", "simhost");
  const outside = (process.env.PATH ?? "").split(delimiter).filter((dir) => !dir.startsWith(root));
  const env = {
    ...process.env,
    PATH: [dirname(node), ...outside].join(delimiter),
    SIMHOST_HOME: join(project, "home"),
    AGENT_DEVICE_HOME: join(project, "agent-device"),
    npm_config_local_prefix: undefined,
  };
  const simhost = (...args: string[]): Promise<string> =>
    run(project, env, join(project, "node_modules", ".bin", "simhost"), ...args);
  const install = (name: string): Promise<string> =>
    run(project, env, "npm", "install", "--prefer-offline", "--no-audit", "--no-fund", name);

  writeFileSync(join(project, "package.json"), "{}");
  await install(source);
  const strays = readdirSync(installed, { recursive: true, encoding: "utf8" }).filter(
    (path) => !SHIPPED.test(path) || /^dist\/.*(\.test\.|stand-ins)/.test(path),
  );
  assert.deepEqual(strays, [], "The package holds files that it should not.");
  assert(!existsSync(join(project, "node_modules", "@playwright")), "An optional peer dependency was installed.");

  await simhost("config", "set", "web.allowLoopback", "true");
  await simhost("config", "set", "disk.floorBytes", "0");
  await simhost("config", "set", "pressure.maxLoadRatio", "1000");
  try {
    await simhost("start", "--detach", "--listen", "127.0.0.1:0");
    const job = ["sh", "-c", 'agent-device open "$0" && agent-device snapshot', pageUrl];
    assert.match(await simhost("run", "--platform", "web", "--device", "Pixel 8", "--", ...job), new RegExp(GREETING));
    await run(project, env, node, "--input-type=module", "-e", SDK_PROGRAM);

    await install(`@playwright/test@${manifest.devDependencies["@playwright/test"]}`);
    writeFileSync(join(project, "greeting.spec.ts"), PLAYWRIGHT_SPEC);
    await run(project, { ...env, PAGE_URL: pageUrl }, "npx", "playwright", "test", "--timeout=120000");
  } finally {
    await simhost("stop", "--release");
  }
  console.log(
    `ok  ${source.startsWith("git+") ? "git URL" : "tarball"}, Node ${await run(project, env, node, "--version")}`,
  );
}

const site = createServer((_request, response) =>
  response.setHeader("content-type", "text/html").end(`<h1>${GREETING}`),
);
await once(site.listen(0, "127.0.0.1"), "listening");
try {
  const packed = join(scratch, "packed");
  mkdirSync(packed);
  await run(root, process.env, "npm", "pack", "--ignore-scripts", "--pack-destination", packed);
  const tarballs = readdirSync(packed).map((name) => join(packed, name));
  const npmNode = process.env.npm_node_execpath ?? process.execPath;
  const sources = isQuick ? tarballs : [...tarballs, `git+${pathToFileURL(root).href.replace(/\/$/, "")}`];
  const nodes = isQuick ? [npmNode] : [await findNode20(npmNode), process.execPath];
  for (const source of sources) {
    for (const node of nodes)
      await tryInstall(source, node, `http://127.0.0.1:${(site.address() as AddressInfo).port}/`);
  }
} finally {
  site.close();
  rmSync(scratch, { recursive: true, force: true });
}
