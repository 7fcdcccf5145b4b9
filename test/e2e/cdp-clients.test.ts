import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { get } from "node:http";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { chromium } from "playwright-core";
import puppeteer from "puppeteer-core";
import { describe, expect, onTestFinished, test } from "vitest";
import { Simhost } from "../../src/client/index.ts";
import { offerBrowser } from "../../src/client/relay/cdp.ts";
import { splice } from "../../src/system/net/splice.ts";
import { findOnPath } from "../../src/system/process/exec.ts";
import { filesApp, REPORT, rawCdp } from "../support/cdp.ts";
import { ROOT } from "../support/commands.ts";
import { TestHost } from "../support/host.ts";
import { ownPort } from "../support/ports.ts";
import { sdkOf, serveLocally } from "../support/streams.ts";
import { PIXEL, PIXEL_SHAPE } from "../support/user.ts";

const host = await TestHost.shared();
const APP = "http://localhost:3000/";

/** A remote user's lease, their app on its port 3000, and a folder with a file to upload. */
async function leased({ through, ...options } = {}) {
  const alice = await host.user("alice");
  const sdk = sdkOf({ ...alice, host: { url: through ?? host.url, caFile: host.caFile } });
  const device = await sdk.acquire(PIXEL_SHAPE, { reverse: [`3000:${await serveLocally(filesApp)}`], ...options });
  onTestFinished(() => device[Symbol.asyncDispose]());
  const folder = mkdtempSync(join(host.scratch, "mine-"));
  const note = join(folder, "my nöte.txt");
  writeFileSync(note, "from my machine");
  return { alice, device, url: device.env.SIMHOST_CDP_URL, folder, note };
}

const isReport = (path) => existsSync(path) && readFileSync(path, "utf8") === REPORT;

test("Playwright opens the user's app, uploads, downloads and records a trace", async () => {
  const { url, folder, note } = await leased();
  const browser = await chromium.connectOverCDP(url, { timeout: 0 });
  for (const [index, context] of [browser.contexts()[0], await browser.newContext()].entries()) {
    context.setDefaultTimeout(0);
    await context.tracing.start({ screenshots: true, snapshots: true });
    const page = await context.newPage();
    await page.goto(APP);
    const [chooser] = await Promise.all([page.waitForEvent("filechooser"), page.click("input")]);
    await chooser.setFiles(note);
    await expect.poll(() => page.textContent("#got")).toBe("my nöte.txt: from my machine");
    const [download] = await Promise.all([page.waitForEvent("download"), page.click("a")]);
    const [saved, trace] = [join(folder, `saved-${index}`), join(folder, `trace-${index}.zip`)];
    await download.saveAs(saved);
    await context.tracing.stop({ path: trace });
    expect([download.suggestedFilename(), isReport(saved)]).toEqual(["report.txt", true]);
    expect(readFileSync(trace, "latin1")).toContain("trace.network");
  }
  await browser.close();
});

describe("real clients @slow", () => {
  test("Playwright's routes, dialogs, popups, cookies, screenshots, PDF, coverage and Chromium tracing work", async () => {
    const browser = await chromium.connectOverCDP((await leased()).url, { timeout: 0 });
    const context = await browser.newContext({ permissions: ["geolocation", "clipboard-read"], locale: "de-DE" });
    const page = await context.newPage();
    await browser.startTracing(page);
    await page.coverage.startJSCoverage();
    await page.route("**/app.js", (route) => route.fulfill({ body: "document.cookie = 'a=b'" }));
    await page.route("**/", (route) => route.continue());
    await page.goto(APP);
    await page.addScriptTag({ url: "/app.js" });
    page.on("dialog", (dialog) => dialog.accept("yes"));
    expect(await page.evaluate("prompt() + navigator.language")).toBe("yesde-DE");
    const [popup] = await Promise.all([page.waitForEvent("popup"), page.evaluate("void open('/other')")]);
    expect(await popup.textContent("h1")).toBe("Files");
    expect((await context.storageState()).cookies).toMatchObject([{ name: "a", value: "b" }]);
    expect((await page.coverage.stopJSCoverage()).map(({ url }) => url)).toContain(`${APP}app.js`);
    expect([String(await page.screenshot()).slice(1, 4), String(await page.pdf()).slice(1, 4)]).toEqual(["PNG", "PDF"]);
    expect(JSON.parse(await browser.stopTracing()).traceEvents.length).toBeGreaterThan(0);
    await expect(browser.newContext({ proxy: { server: APP } })).rejects.toThrow("simhost refused");
    await browser.close();
  });

  test("Playwright goes back and forward, in the device's own context and in a new one", async () => {
    await using browser = await chromium.connectOverCDP((await leased()).url);
    for (const context of [browser.contexts()[0], await browser.newContext()]) {
      const page = await context.newPage();
      for (const url of [APP, `${APP}other`]) await page.goto(url);
      expect((await page.goBack()).url()).toBe(APP);
      expect((await page.goForward()).url()).toBe(`${APP}other`);
      expect(await page.textContent("h1")).toBe("Files");
    }
  });

  test("Playwright's MCP server navigates, and takes a snapshot and a screenshot", async () => {
    const { url, folder } = await leased();
    const client = new Client({ name: "test", version: "1" });
    const args = [join(ROOT, "node_modules/playwright-core/cli.js"), "mcp"];
    const env = { HOME: folder, PLAYWRIGHT_MCP_CDP_ENDPOINT: url };
    await client.connect(new StdioClientTransport({ command: process.execPath, args, cwd: folder, env }));
    onTestFinished(() => client.close());
    const call = (name, input = {}) => client.callTool({ name, arguments: input }, undefined, { timeout: 200_000 });
    expect(await call("browser_navigate", { url: APP })).not.toHaveProperty("isError", true);
    expect((await call("browser_snapshot")).content[0].text).toContain('heading "Files"');
    // Its own limit for a screenshot is five seconds, which a busy machine can miss.
    await expect.poll(async () => (await call("browser_take_screenshot")).content.at(-1).type).toBe("image");
  });

  test("Puppeteer uploads, drops and downloads with paths on the user's machine, and `close` leaves the device", async () => {
    const { url, folder, note } = await leased();
    const options = { browserWSEndpoint: url, defaultViewport: null };
    const browser = await puppeteer.connect({
      ...options,
      downloadBehavior: { policy: "allow", downloadPath: folder },
    });
    const page = await browser.newPage();
    await page.goto(APP);
    await (await page.$("input")).uploadFile(note);
    await expect.poll(() => page.evaluate("got.textContent")).toBe("my nöte.txt: from my machine");
    const modified = await page.evaluate("document.querySelector('input').files[0].lastModified");
    expect(Math.abs(modified - statSync(note).mtimeMs)).toBeLessThan(2);

    await page.evaluate(`document.ondragover = (event) => event.preventDefault();
      document.ondrop = async (event) => { event.preventDefault(); window.dropped = await event.dataTransfer.files[0].text() }`);
    const session = await page.createCDPSession();
    const data = { items: [], files: [note], dragOperationsMask: 1 };
    for (const type of ["dragEnter", "dragOver", "drop"])
      await session.send("Input.dispatchDragEvent", { type, x: 30, y: 30, data });
    await expect.poll(() => page.evaluate("window.dropped")).toBe("from my machine");

    await page.click("a");
    await expect.poll(() => isReport(join(folder, "report.txt"))).toBe(true);
    expect(JSON.stringify(await page.accessibility.snapshot())).toContain("Report");
    await browser.close();
    const again = await puppeteer.connect(options);
    expect((await again.pages()).map((one) => one.url())).toContain(APP);
    await again.disconnect();
  });

  test("chromedriver attaches to --cdp-port, clicks and uploads", async ({ skip }) => {
    const chromedriver = findOnPath("chromedriver");
    skip(!chromedriver, "chromedriver is not installed");
    const cdpPort = await ownPort();
    const { note, folder } = await leased({ cdpPort });
    const port = await ownPort();
    const driver = spawn(chromedriver, [`--port=${port}`], { env: { HOME: folder, LANG: "C.UTF-8" }, stdio: "ignore" });
    onTestFinished(() => driver.kill() && once(driver, "exit").then(() => undefined));
    const send = async (path, body, method = body ? "POST" : "GET") => {
      const reply = await fetch(`http://127.0.0.1:${port}${path}`, { method, body: JSON.stringify(body) });
      const { value } = await reply.json();
      return reply.ok ? value : Promise.reject(new Error(value.message));
    };
    await expect.poll(() => send("/status")).toMatchObject({ ready: true });
    const alwaysMatch = { "goog:chromeOptions": { debuggerAddress: `127.0.0.1:${cdpPort}` } };
    const session = `/session/${(await send("/session", { capabilities: { alwaysMatch } })).sessionId}`;
    const element = async (value) =>
      `${session}/element/${Object.values(await send(`${session}/element`, { using: "css selector", value }))[0]}`;
    await send(`${session}/url`, { url: APP });
    await send(`${await element("h1")}/click`, {});
    await send(`${await element("input")}/value`, { text: note });
    await expect.poll(async () => send(`${await element("#got")}/text`)).toBe("my nöte.txt: from my machine");
    expect(await send(`${session}/screenshot`)).toMatch(/^iVBOR/);
    expect(await send(`${session}/window/new`, { type: "tab" })).toHaveProperty("handle");
    await expect(send(`${session}/url`, { url: `file://${note}` })).rejects.toThrow("simhost refused");
    await send(session, undefined, "DELETE");
  });

  test("a Playwright session outlives a killed front end and a cut network", async () => {
    const sockets = new Set();
    let isCut = false;
    const network = createServer((near) => {
      if (isCut) return near.destroy();
      sockets.add(near);
      splice(near, connect(Number(new URL(host.url).port), "127.0.0.1"));
    });
    await once(network.listen(0, "127.0.0.1"), "listening");
    const cut = () => {
      isCut = true;
      for (const socket of sockets) socket.destroy();
    };
    onTestFinished(() => void network.close(cut()));
    const { url } = await leased({ through: `https://127.0.0.1:${network.address().port}` });
    const browser = await chromium.connectOverCDP(url, { timeout: 0 });
    const page = await browser.newPage();
    const heard = [];
    page.on("console", (message) => heard.push(Number(message.text())));
    await page.goto(APP);
    await page.evaluate("window.count = 0; window.timer = setInterval(() => console.log(count++), 20)");

    await Promise.all([host.kill("frontend"), page.evaluate("new Promise((done) => setTimeout(done, 500))")]);
    cut();
    const fetched = page.evaluate("fetch('/report').then((reply) => reply.text()).then(({ length }) => length)");
    await sleep(3000);
    isCut = false;
    expect(await fetched).toBe(REPORT.length);
    const count = await page.evaluate("clearInterval(timer), count");
    await expect.poll(() => heard).toEqual([...Array(count).keys()]);
    await browser.close();
  });

  test("the relay wants its secret, and turns away web pages, also on --cdp-port", async () => {
    const cdpPort = await ownPort();
    const { url, device } = await leased({ cdpPort });
    const open = `ws://127.0.0.1:${cdpPort}/devtools/browser`;
    const statusOf = async (address, headers) =>
      (await once(get(new URL("/json/version", address.replace("ws", "http")), { headers }), "response"))[0].resume()
        .statusCode;
    expect([await statusOf(url), await statusOf(open)]).toEqual([404, 200]);
    await expect(rawCdp(url.replace(/\/\w+$/, ""))).rejects.toThrow("404");
    for (const headers of [{ origin: "http://localhost:3000" }, { host: "rebound.example" }]) {
      for (const address of [url, open]) await expect(rawCdp(address, { headers })).rejects.toThrow("403");
      expect(await statusOf(open, headers)).toBe(403);
    }
    const cdp = await rawCdp(url);
    await device.release();
    await cdp.closed;
    await expect(rawCdp(open)).rejects.toThrow("ECONNREFUSED");
  });

  test("--cdp-port serves the owner too, whose own address has no filter, and refuses a taken port or a phone", async () => {
    const cdpPort = await ownPort();
    await using device = await new Simhost({ home: host.home }).acquire(PIXEL_SHAPE, { cdpPort });
    expect(await (await fetch(`http://127.0.0.1:${cdpPort}/json/list`)).json()).toContainEqual(
      expect.objectContaining({ type: "page", url: "about:blank" }),
    );
    expect(await (await rawCdp(device.env.SIMHOST_CDP_URL)).call("SystemInfo.getInfo")).toHaveProperty("commandLine");

    const alice = await host.user("alice");
    const taken = await alice.cli("run", ...PIXEL, "--cdp-port", String(cdpPort), "--", "true");
    expect([taken.code, taken.text]).toEqual([1, expect.stringContaining("Another program listens there")]);
    expect((await alice.status()).leases.map(({ id }) => id)).toEqual([device.lease.id]);
    await expect(offerBrowser({}, { lease: { shape: { platform: "ios" } }, cdpPort })).rejects.toMatchObject({
      reason: "unsupported",
    });
  });
});
