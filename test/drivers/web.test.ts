import { execFile } from "node:child_process";
import { once } from "node:events";
import { rmSync } from "node:fs";
import { createServer } from "node:net";
import { promisify } from "node:util";
import { expect, onTestFinished, test, vi } from "vitest";
import { ReversedPorts } from "../../src/device/streams/reversed-ports.ts";
import { proxyArguments } from "../../src/device/web/chromium.ts";
import { createProxy } from "../../src/device/web/proxy.ts";
import * as browser from "../../src/drivers/web/browser.ts";
import { browserArguments, findBrowser } from "../../src/drivers/web/browser.ts";
import { DESKTOP } from "../../src/drivers/web/models.ts";
import { reachesHost } from "../../src/system/net/address-rule.ts";
import { scratchDir } from "../support/commands.ts";
import { startSite } from "../support/site.ts";
import { DriverUnderTest } from "./driver-under-test.ts";

const site = await startSite();

/** Returns the function that has a browser behind `proxy` load a page, and print it. */
async function browserBehind(proxy) {
  const profileDir = scratchDir();
  onTestFinished(() => {
    proxy.close();
    rmSync(profileDir, { recursive: true, force: true, maxRetries: 5 });
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  const launch = { model: DESKTOP, version: "1", profileDir, asRoot: process.getuid() === 0 };
  const args = [...browserArguments(launch), ...proxyArguments(proxy.address().port)];
  const options = { timeout: 60_000, env: { PATH: process.env.PATH, HOME: profileDir } };
  return async (url) => (await promisify(execFile)(findBrowser(null), [...args, "--dump-dom", url], options)).stdout;
}

test("the proxy carries what it allows, and judges a redirect by its address", async () => {
  const denied = [];
  const isDenied = (address) => address !== "127.0.0.1" && denied.push(address) > 0;
  const peers = { isOurs: async () => true };
  const load = await browserBehind(createProxy({ peers, reversed: new ReversedPorts(), isDenied }));

  expect(await load(site.url)).toContain("storage: none");
  expect(await load(`${site.url}?redirect=http://127.0.0.2:${site.port}/`)).not.toContain("storage: none");
  expect(denied).toContain("127.0.0.2");
});

test("a browser that has been asked for nothing connects to nobody @slow", async () => {
  const asked = [];
  const load = await browserBehind(createServer((socket) => void asked.push(socket.destroy())));
  const page = "data:text/html,<body onload='for (const end = Date.now() + 3000; Date.now() < end; );'>idle";

  expect(await load(page)).toContain("idle");
  expect(asked).toHaveLength(0);
});

test("every spelling of loopback is known as such", () => {
  const local = [
    "127.0.0.1",
    "127.255.0.3",
    "0.0.0.0",
    "::1",
    "::",
    "::ffff:127.0.0.1",
    "::ffff:7f00:1",
    "0:0:0:0:0:0:0:1",
  ];
  expect(local.filter((address) => reachesHost(address, []))).toEqual(local);
  expect(["192.0.2.1", "128.0.0.1", "2001:db8::1"].filter((address) => reachesHost(address, []))).toEqual([]);
});

test("link-local addresses and the machine's own are refused too, however they are spelled", () => {
  const own = ["192.0.2.7", "2001:db8::7"];
  const refused = [
    "192.0.2.7",
    "::ffff:192.0.2.7",
    "2001:db8:0:0:0:0:0:7",
    "169.254.1.1",
    "::ffff:169.254.1.1",
    "fe80::1",
  ];
  expect([...refused, "192.0.2.8", "2001:db8::8"].filter((address) => reachesHost(address, own))).toEqual(refused);
});

test("the sandbox is off only for root", () => {
  const launch = { model: DESKTOP, version: "1", profileDir: "profile" };
  expect(browserArguments({ ...launch, asRoot: true })).toContain("--no-sandbox");
  expect(browserArguments({ ...launch, asRoot: false })).not.toContain("--no-sandbox");
});

test.each([
  [0, [{ name: "Sandbox", ok: true, fix: expect.stringContaining("ordinary user") }]],
  [501, []],
])(
  "doctor's checks warn that Chromium has no sandbox only when the host runs as root (uid %i)",
  async (uid, warnings) => {
    const rig = new DriverUnderTest("web");
    rig.tools.script("browser", "echo 150.0.7000.1");
    rig.config.web.browser = rig.tools.path("browser");
    // Only that question gets this answer, since the driver's folders must still be the real user's.
    vi.spyOn(browser, "runsAsRoot").mockReturnValue(uid === 0);
    onTestFinished(() => void vi.restoreAllMocks());
    const checks = await rig.driver.check(rig.signal);
    expect(checks.filter(({ name }) => name === "Sandbox")).toMatchObject(warnings);
  },
);
