import { once } from "node:events";
import { join } from "node:path";
import { type Browser, chromium, devices, type Page } from "playwright-core";
import { Simhost } from "../../src/client/index.ts";
import { OWN_CONTEXTS_HEADER } from "../../src/contract/cdp.ts";
import { findBrowser } from "../../src/drivers/web/browser.ts";
import { RELEASE_ROOT } from "../../src/home/release.ts";
import { ByHand } from "../by-hand.ts";
import { type Figure, interleave, rounds, timed } from "../figures.ts";
import { BenchHost, PIXEL, until } from "../host.ts";
import { untilQuiet } from "../machine.ts";
import { startSite } from "../site.ts";

/** It has the screen of a Pixel 8. */
const PHONE = devices["Pixel 7"];

async function startRunServer(hand: ByHand): Promise<string> {
  const cli = join(RELEASE_ROOT, "node_modules", "playwright-core", "cli.js");
  // Without --unsafe a client cannot name the browser, and both sides must run the same one.
  const { stdout } = hand.spawn(process.execPath, [cli, "run-server", "--host", "127.0.0.1", "--unsafe"]);
  const [printed] = stdout ? await once(stdout, "data", { signal: AbortSignal.timeout(60_000) }) : [];
  return /ws:\S+/.exec(String(printed))?.[0] ?? "";
}

export async function playwright(scale: number): Promise<Figure[]> {
  await using host = await BenchHost.start("real", { warm: [{ ...PIXEL, count: 1 }] });
  await using hand = new ByHand(host.scratch);
  using site = await startSite();
  const [url, runServer] = [`http://localhost:${site.port}/`, await startRunServer(hand)];
  const simhost = new Simhost({ ...host.endpoint, home: join(host.scratch, "user") });
  const tests = rounds(50, Math.min(1, scale));

  const untilReady = async (): Promise<void> => {
    await until(async () => (await host.status()).devices.some(({ state }) => state === "warm"));
    await untilQuiet();
  };
  type Work = (browser: Browser) => Promise<unknown>;
  const onSimhost = async (work: Work, headers = {}): Promise<number> => {
    await untilReady();
    const began = performance.now();
    await using device = await simhost.acquire(PIXEL, { reverse: [site.port] });
    await using browser = await chromium.connectOverCDP(device.env.SIMHOST_CDP_URL ?? "", { headers });
    await work(browser);
    return performance.now() - began;
  };
  const onRunServer = async (work: Work): Promise<number> => {
    await untilReady();
    const began = performance.now();
    const headers = { "x-playwright-launch-options": JSON.stringify({ executablePath: findBrowser(null) }) };
    await using browser = await chromium.connect(runServer, { headers });
    return performance.now() - began + (await timed(() => work(browser)));
  };

  // A device comes with a page, and a browser of the server's has none.
  const firstPage: Work = async (browser) => {
    const page: Page = browser.contexts()[0]?.pages()[0] ?? (await browser.newPage(PHONE));
    await page.goto(url);
  };
  const suite: Work = async (browser) => {
    for (let test = 0; test < tests; test++) {
      await using context = await browser.newContext(PHONE);
      const page = await context.newPage();
      await page.goto(url);
      await page.fill("input", String(test));
      await page.click("button");
      if ((await page.textContent("p")) !== `Hello ${test}`) throw new Error("A test of the suite failed");
    }
  };
  const first = await interleave(rounds(20, scale), rounds(2, scale), {
    ours: () => onSimhost(firstPage),
    baseline: () => onRunServer(firstPage),
  });
  const whole = await interleave(rounds(1, scale), 0, {
    ours: () => onSimhost(suite, { [OWN_CONTEXTS_HEADER]: "true" }),
    baseline: () => onRunServer(suite),
  });
  return [
    { name: "Warm acquire to a loaded page, beside `playwright run-server`", unit: "ms", ...first, target: 0.25 },
    { name: `A suite of ${tests} short tests, beside \`playwright run-server\``, unit: "ms", ...whole, target: 1 },
  ];
}
