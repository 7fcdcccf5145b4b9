import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { type Browser, chromium, devices } from "playwright-core";
import { RELEASE_ROOT } from "../../src/home/release.ts";
import { ByHand } from "../by-hand.ts";
import { type Contender, type Session, type Setting, sameBrowser, siteUrl } from "./contender.ts";
import { freePort, startServer } from "./server-process.ts";

const CLI = join(RELEASE_ROOT, "node_modules", "playwright-core", "cli.js");
/** It has the screen of a Pixel 8. */
const PHONE = devices["Pixel 7"];

function launchOptions(): { executablePath: string; args: string[] } {
  const { path, flags } = sameBrowser();
  return { executablePath: path, args: flags };
}

/** A device comes with a page, and any other browser has none. */
export async function loadIn(browser: Browser, setting: Setting): Promise<Session> {
  const page = browser.contexts()[0]?.pages()[0] ?? (await browser.newPage(PHONE));
  if (!(await page.goto(siteUrl(setting)))?.ok()) throw new Error("The page did not load");
  return { evaluate: (expression) => page.evaluate(expression), [Symbol.asyncDispose]: () => browser.close() };
}

export async function openInOwnBrowser(setting: Setting): Promise<Session> {
  return loadIn(await chromium.launch(launchOptions()), setting);
}

async function start(setting: Setting, argsFor: (port: number, dir: string) => string[]): Promise<Contender> {
  await using starting = new AsyncDisposableStack();
  const [hand, port] = [starting.use(new ByHand(setting.scratch)), await freePort()];
  const args = [CLI, ...argsFor(port, hand.dir)];
  const url = `http://127.0.0.1:${port}/`;
  const { crash } = await startServer(hand, { file: process.execPath, args, url, whenReady: /Running/ });
  const headers = { "x-playwright-launch-options": JSON.stringify(launchOptions()) };
  const started = starting.move();
  return {
    dir: hand.dir,
    open: async () => loadIn(await chromium.connect(url.replace("http", "ws"), { headers, timeout: 120_000 }), setting),
    openDirectly: () => openInOwnBrowser(setting),
    crashes: { server: crash },
    [Symbol.asyncDispose]: () => started.disposeAsync(),
  };
}

/** It starts a browser for each client. Without `--unsafe` a client cannot name that browser. */
export function startRunServer(setting: Setting): Promise<Contender> {
  const options = ["--host", "127.0.0.1", "--max-clients", String(setting.slots), "--unsafe"];
  return start(setting, (port) => ["run-server", "--port", String(port), ...options]);
}

/** All clients share one browser that is already running, and each gets a context of it. */
export function startSharedBrowser(setting: Setting): Promise<Contender> {
  return start(setting, (port, dir) => {
    const config = join(dir, "launch.json");
    writeFileSync(config, JSON.stringify({ ...launchOptions(), host: "127.0.0.1", port, wsPath: "/" }));
    return ["launch-server", "--browser", "chromium", "--config", config];
  });
}
