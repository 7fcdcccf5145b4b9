import { randomBytes, X509Certificate } from "node:crypto";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { chromium } from "playwright-core";
import { describe, expect, onTestFinished, test } from "vitest";
import { findBrowser } from "../../src/drivers/web/browser.ts";
import { sha256 } from "../../src/system/ids.ts";
import { succeeded } from "../support/commands.ts";
import { expectWholeJobToWork, machineOf, officeCertificate } from "../support/far-user.ts";
import { InstantHost, TestHost } from "../support/host.ts";
import { NGINX, startNginx } from "../support/nginx.ts";
import { ownPort } from "../support/ports.ts";
import { TestUser } from "../support/user.ts";

if (!NGINX) console.warn("nginx is not installed, so the tests of a reverse proxy are skipped.");

/** `alice` knows only the proxy's address and the proxy's CA. */
async function behindNginx(host, { namesCa = true } = {}) {
  const [port, certificate] = [await ownPort(), officeCertificate(host.scratch)];
  const { caFile } = certificate;
  const url = `https://localhost:${port}`;
  const settings = { publicUrl: url, trustedProxies: ["127.0.0.1"], "tls.proxyCaFile": namesCa ? caFile : null };
  await host.configure({ ...host.settings, ...settings }).start();
  await startNginx(host, port, certificate);
  const alice = new TestUser(
    { url, caFile, scratch: host.scratch },
    { ...(await host.user("alice")), userId: "alice" },
  );
  return { host, url, caFile, certificate, alice, machine: machineOf(alice) };
}

describe.skipIf(!NGINX)("behind nginx", () => {
  test("an invitation logs in, events come as they happen, a large upload follows its ticket, and a stopped host is named", async () => {
    const { host, url, alice, machine } = await behindNginx(InstantHost.forTest());
    expect((await machine.login()).json).toMatchObject({ url, userId: "alice" });

    const events = await alice.open("GET", "/v1/events");
    let heard = "";
    events.on("data", (data) => (heard += data));
    const { lease } = await alice.acquire();
    await expect.poll(() => heard).toContain(lease.id);
    await once(events.destroy(), "close").catch(() => {});

    const bytes = randomBytes(3 * 2 ** 20);
    const announced = { sha256: sha256(bytes), sizeBytes: bytes.length, fileName: "app.apk", artifactType: "file" };
    const { uploadId, upload } = (await alice.http("POST", "/upload/preflight", announced)).body;
    expect(upload.url).toBe(`${url}/upload/direct/${uploadId}`);
    (await alice.open("PUT", new URL(upload.url).pathname, { body: bytes, headers: upload.headers })).resume();
    expect((await alice.http("POST", "/upload/finalize", { uploadId })).body).toMatchObject({ ok: true });

    await succeeded(host.cli("stop", "--release"));
    expect((await machine.cli(["status", "--json"])).json.message).toMatch(/reverse proxy .* no answer .*502/);
  });

  test("without tls.proxyCaFile, login needs a certificate that the machine already trusts @slow", async () => {
    const { machine, caFile } = await behindNginx(InstantHost.forTest(), { namesCa: false });
    expect((await machine.login()).json).toMatchObject({ reason: "untrusted_host" });
    expect((await machine.login({ NODE_EXTRA_CA_CERTS: caFile })).json).toMatchObject({ userId: "alice" });
  });

  test("the owner is told the proxy's address, and the fingerprint that a browser sees there @slow", async () => {
    const { host, url, certificate } = await behindNginx(InstantHost.forTest());
    const { fingerprint256 } = new X509Certificate(certificate.cert);
    expect(await host.json("console")).toMatchObject({ url: `${url}/`, fingerprint: fingerprint256 });

    const elsewhere = `https://localhost:${await ownPort()}`;
    await succeeded(host.cli("config", "set", "publicUrl", elsewhere));
    await succeeded(host.cli("stop"));
    expect((await succeeded(host.cli("start", "--detach"))).stdout).toContain(`users connect to ${elsewhere}`);
    const { stdout, stderr } = await succeeded(host.cli("console"));
    expect([stdout.includes(elsewhere), stdout.includes("fingerprint")]).toEqual([true, false]);
    expect(stderr).toContain("ECONNREFUSED");
  });

  test("a job that trusts the host's own CA is pointed to the proxy's @slow", async () => {
    const { host, url, alice, machine } = await behindNginx(InstantHost.forTest());
    const env = { SIMHOST_URL: url, SIMHOST_TOKEN: alice.token, SIMHOST_CA: host.caFile };
    const { json, text } = await machine.cli(["status", "--json"], { env });
    expect(json).toMatchObject({ reason: "untrusted_host", hint: expect.stringContaining("reverse proxy") });
    expect(text).not.toContain("--use-system-ca");
  });

  test("a job drives, streams and installs, and the console follows it live @slow", async () => {
    const { host, alice, machine } = await behindNginx(TestHost.withStandIns());
    await succeeded(machine.login());
    await expectWholeJobToWork(machine);

    const browser = await chromium.launch({
      executablePath: findBrowser(null),
      args: ["--disable-background-networking"],
    });
    onTestFinished(() => browser.close());
    const page = await browser.newPage({ ignoreHTTPSErrors: true });
    page.setDefaultTimeout(60_000);
    await page.goto((await machine.cli(["console", "--json"])).json.url);
    await page.getByLabel("Token or invitation").fill(alice.invitation);
    await page.keyboard.press("Enter");
    const shot = page.getByAltText("The screenshot shot.png");
    await expect.poll(() => shot.evaluate((image) => image.naturalWidth)).toBeGreaterThan(400);
    await alice.acquire({ label: "seen at once" });
    await page.getByText("seen at once").first().waitFor();

    const bytes = randomBytes(3 * 2 ** 20);
    writeFileSync(join(machine.dir, "app.apk"), bytes);
    const android = ["--platform", "android", "--device", "Pixel 8"];
    await succeeded(machine.cli(["run", ...android, "--", "agent-device", "install", "com.example", "app.apk"]));
    expect(host.tools.calls(new RegExp(`^guest .*install.* -S ${bytes.length}`))).toHaveLength(1);
  });
});
