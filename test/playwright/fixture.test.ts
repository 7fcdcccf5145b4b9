import { globSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { filesApp, REPORT } from "../support/cdp.ts";
import { SIMHOST, succeeded } from "../support/commands.ts";
import { TestHost } from "../support/host.ts";
import { PLAYWRIGHT, playwrightProjects } from "../support/playwright.ts";
import { serveLocally } from "../support/streams.ts";
import { PIXEL } from "../support/user.ts";

const host = await TestHost.shared({ "capacity.running": 1 });
const project = playwrightProjects(host);

const cookie = { name: "who", value: "alice", domain: "localhost", path: "/", expires: -1, sameSite: "Lax" };

const ON_A_PIXEL = `for (const turn of [1, 2]) test("a clean Pixel " + turn, async ({ page }) => {
  await page.goto("/");
  expect(await page.evaluate(() => [localStorage.length, innerWidth, devicePixelRatio, navigator.maxTouchPoints > 0]))
    .toEqual([0, 412, 2.625, true]);
  expect(await page.evaluate(() => navigator.userAgent)).toContain("Pixel 8");
  expect(page.viewportSize()).toEqual({ width: 412, height: 915 });
  await page.evaluate(() => localStorage.setItem("seen", "yes"));
  await page.tap("h1");
});`;

describe("simhost/playwright @slow", () => {
  test("under `simhost run`, two workers share the run's device, and the usual options work", async () => {
    const arrived = [];
    const port = await serveLocally((request, response) => {
      if (request.url !== "/meet") return filesApp(request, response);
      arrived.push(response);
      if (arrived.length === 2) for (const waiting of arrived.splice(0)) waiting.end();
    });
    // Each worker answers its dialog late, while the other is certainly connected.
    const beside = `test("beside the other worker", async ({ page, context, browser }) => {
      await page.goto("/");
      await page.evaluate(() => fetch("/meet").then(() => {}));
      page.on("dialog", (dialog) => setTimeout(() => dialog.accept("mine"), 1000));
      expect(await page.evaluate(() => prompt() + " " + document.cookie)).toBe("mine who=alice");
      expect(browser.contexts().flatMap((one) => one.pages()).length).toBe(1);
      const [download] = await Promise.all([page.waitForEvent("download"), page.click("a")]);
      await download.saveAs(test.info().outputPath("report.txt"));
      await (await context.newCDPSession(page)).send("Performance.enable");
      await page.evaluate(() => fetch("/meet").then(() => {}));
    });`;
    const { dir, alice, start } = await project({
      use: {
        baseURL: "http://localhost:3000",
        storageState: { cookies: [cookie], origins: [] },
        trace: "on",
        simhost: { reverse: [`3000:${port}`] },
      },
      specs: [beside + ON_A_PIXEL, beside],
    });
    const run = start(SIMHOST, ["run", ...PIXEL, "--reverse", `3000:${port}`, "--", "npx", "playwright", "test"]);
    expect((await succeeded(run.finished)).stdout).toContain("4 passed");
    const results = (name) => globSync(join(dir, "test-results/*", name));
    expect(results("report.txt").map((path) => readFileSync(path, "utf8") === REPORT)).toEqual([true, true]);
    expect(results("trace.zip").filter((path) => readFileSync(path, "latin1").includes(".network"))).toHaveLength(4);
    expect((await alice.status()).leases).toEqual([]);
  });

  test("under the owner's run, one worker reverses the option's port itself, and the lease's locale applies", async () => {
    const { start } = await project({
      use: { simhost: { reverse: [`3000:${await serveLocally(filesApp)}`] } },
      specs: [
        `test("in German", async ({ page, browser }) => {
          await page.goto("http://localhost:3000");
          expect([await page.evaluate(() => navigator.language), browser.contexts()[0].pages()]).toEqual(["de-DE", []]);
        });`,
      ],
    });
    const asOwner = { SIMHOST_HOME: host.home };
    const job = [...PIXEL, "--locale", "de-DE", "--", "npx", "playwright", "test"];
    const run = (workers) => start(SIMHOST, ["run", ...job, `--workers=${workers}`], { env: asOwner }).finished;
    expect((await succeeded(run(1))).stdout).toContain("1 passed");
    expect((await run(2)).stdout).toMatch(/Add `--reverse 3000:\d+` to `simhost run`/);
  });

  test("each worker leases a device of its own, and waits while the host is full", async () => {
    const wide = `test.describe(() => {
      test.use({ viewport: { width: 600, height: 400 }, locale: "fr-FR" });
      test("its own options", async ({ page }) => {
        await page.goto("/");
        expect(await page.evaluate(() => [innerWidth, navigator.language])).toEqual([600, "fr-FR"]);
      });
    });`;
    const { alice, start } = await project({
      type: "module",
      use: {
        baseURL: "http://localhost:3000",
        simhost: { deviceType: "Pixel 8", reverse: [`3000:${await serveLocally(filesApp)}`] },
      },
      specs: [ON_A_PIXEL, wide],
    });
    const { lease } = await alice.acquire();
    const run = start(PLAYWRIGHT, ["test"]);
    await expect.poll(() => run.text.match(/waits for a device/g), { timeout: 150_000 }).toHaveLength(2);
    await alice.cli("release", lease.id);
    expect((await succeeded(run.finished)).stdout).toContain("3 passed");
    expect((await alice.status()).leases).toEqual([]);
  });

  test("a lost lease fails the test with the reason, and the next test gets a new device", async () => {
    const { alice, start } = await project({
      use: {},
      specs: [
        `test("is cut short", async ({ page }) => { console.log("under way"); await page.click("#never"); });
         test("goes on, at the configured size", async ({ page }) => expect(await page.evaluate(() => innerWidth)).toBe(1280));`,
      ],
    });
    const run = start(PLAYWRIGHT, ["test"]);
    await expect.poll(() => run.text, { timeout: 150_000 }).toContain("under way");
    await host.cli("release", (await alice.status()).leases[0].id, "--force");
    const { code, stdout } = await run.finished;
    expect([code, stdout]).toEqual([1, expect.stringMatching(/force_released.*1 failed.*1 passed/s)]);
  });

  test("a mistyped option, an unknown model and another browser each fail with the cause", async () => {
    const using = (options) => `test.use(${JSON.stringify(options)}); test("fails", async ({ page }) => {});`;
    const mistakes = [
      { simhost: { device: "Pixel 8" } },
      { simhost: { deviceType: "Pixle 8" } },
      { browserName: "firefox" },
    ];
    const { stdout } = await (await project({ use: {}, specs: mistakes.map(using) })).start(PLAYWRIGHT, ["test"])
      .finished;
    for (const cause of ['key: "device"', "Pixle 8", "asks for firefox", "3 failed"]) expect(stdout).toContain(cause);
  });
});
