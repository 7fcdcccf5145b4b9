import { chromium } from "playwright-core";
import { expect, onTestFinished, test } from "vitest";
import { findBrowser } from "../../src/drivers/web/browser.ts";
import { TestHost } from "../support/host.ts";
import { LOCAL_PAGES, saveName, startSite } from "../support/site.ts";
import { PIXEL_SHAPE } from "../support/user.ts";

const site = await startSite();
const MARKUP = '<img src=x onerror="document.title=1">';

async function openPage(viewport) {
  const browser = await chromium.launch({
    executablePath: findBrowser(null),
    args: ["--disable-background-networking"],
  });
  onTestFinished(() => browser.close());
  const page = await browser.newPage({ ignoreHTTPSErrors: true, viewport, reducedMotion: "reduce" });
  page.setDefaultTimeout(60_000);
  return page;
}

test("a user signs in, watches the host live, and holds a lease from the keyboard @slow", async () => {
  const host = await TestHost.start({ ...LOCAL_PAGES, "capacity.running": 2 });
  const [alice, bob] = [await host.user("alice"), await host.user("bob")];
  const page = await openPage({ width: 390, height: 800 });
  const [requested, faults] = [new Set(), []];
  page.on("request", (request) => requested.add(new URL(request.url()).origin));
  page.on("pageerror", (error) => faults.push(error.message));
  page.on(
    "console",
    (message) => /Content Security Policy|Trusted/.test(message.text()) && faults.push(message.text()),
  );
  const sees = (text) => page.getByText(text).first().waitFor();

  const response = await page.goto((await alice.json("console")).url);
  expect(response.headers()["content-security-policy"]).toMatch(/default-src 'none'; script-src 'self';/);
  for (const [pasted, answer] of [
    ["wrong", "does not accept this token"],
    [alice.invitation, "No device is running"],
  ]) {
    await page.getByLabel("Token or invitation").fill(pasted);
    await page.keyboard.press("Enter");
    await sees(answer);
  }

  // Somebody else's lease: seen, with its screen, and neither touched nor renewed.
  const { lease } = await bob.acquire({ lane: "work", label: MARKUP });
  await saveName(bob, "work", site.url, "kept");
  await bob.screenshot("work");
  const { lastActiveAt } = await bob.lease(lease.id);
  await sees(MARKUP);
  for (const name of ["The screen of this Pixel 8", "The screenshot shot.png"]) {
    await expect.poll(() => page.getByAltText(name).evaluate((image) => image.naturalWidth)).toBeGreaterThan(400);
  }
  expect([
    (await bob.lease(lease.id)).lastActiveAt,
    await page.getByRole("button", { name: "Release" }).count(),
  ]).toEqual([lastActiveAt, 0]);

  const { entries } = await host.json("audit", "--user", host.nameOf("alice"));
  expect(new Set(entries.map(({ action }) => action))).toEqual(new Set(["artifact preview"]));

  await page.getByLabel("Label").fill("from the console");
  await page.keyboard.press("Enter");
  await sees("alice acquired");
  await bob.acquire({ lane: "more" });
  await page.getByRole("region", { name: "Waiting" }).getByText("All 2 slots are taken").waitFor();
  await sees("Refusals: 1");
  await sees("up to 2 of 2");
  expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBeLessThanOrEqual(390);

  await host.kill("frontend");
  const [, own] = await alice.leases();
  await page.getByRole("button", { name: "Renew" }).press("Enter");
  await expect.poll(async () => (await alice.lease(own.id)).expiresAt).not.toBe(own.expiresAt);
  await page.getByRole("button", { name: "Release" }).press("Enter");
  await sees("alice released");
  await page.getByRole("alert").waitFor({ state: "detached" });
  await host.cli("maintenance", "pause", "--reason", MARKUP);
  await sees(`The host is paused: ${MARKUP}`);
  expect(await page.getByRole("list", { name: "Capacity" }).innerText()).not.toContain("free");
  await host.cli("maintenance", "resume");
  await sees("The host resumed");
  await sees("1 free");
  expect(await page.getByText("Maintenance began").count()).toBe(0);

  await host.cli("tokens", "revoke", alice.credentialId);
  await sees("no longer accepts your token");
  expect([await page.title(), faults, [...requested]]).toEqual(["simhost", [], [host.url]]);
  expect(await bob.pageText("work")).toContain("memory: kept");
});

test("warm, quarantined and hand-booted devices each have a card that says what they are @slow", async () => {
  const host = TestHost.withStandIns({ warm: [{ ...PIXEL_SHAPE, count: 1 }] });
  const udid = await host.tools.bootByHand(MARKUP);
  host.beforeDispose = () => host.tools.simctl("shutdown", udid);
  const alice = await (await host.start()).user("alice");
  const { lease } = await alice.acquire({ shape: { platform: "ios", deviceType: "iPhone 16" } });
  host.tools.fail("delete", "fail", { always: true });
  await alice.http("DELETE", `/v1/leases/${lease.id}`);

  const page = await openPage({ width: 1280, height: 900 });
  await page.goto((await alice.json("console")).url);
  await page.getByLabel("Token or invitation").fill(alice.token);
  await page.keyboard.press("Enter");
  const card = (name) => page.getByRole("listitem", { name }).innerText();
  await expect.poll(() => card("Pixel 8")).toMatch(/warm[\s\S]*Ready for the next request/i);
  await expect.poll(() => card("iPhone 16")).toMatch(/quarantined[\s\S]*could not be removed/i);
  expect(await card(MARKUP)).toMatch(new RegExp(`by hand[\\s\\S]*takes a slot[\\s\\S]*${udid}`, "i"));
  host.tools.mend();
  // A stop would leave it in quarantine, with the process that holds its claim.
  await expect.poll(async () => (await alice.status()).devices.map(({ state }) => state)).toEqual(["warm"]);
});

test("a seat's simulator has a placeholder for a screen, which a user's console never asks for @slow", async () => {
  const host = TestHost.withStandIns();
  const alice = await (await host.start()).user("alice");
  await host.cli("seat", "add", "app", "--pid", String(process.pid));
  await host.cli("simulator", "acquire", "--seat", "app", "--wait", "60");
  const [{ name }] = (await alice.status()).devices;
  expect((await alice.http("GET", `/v1/devices/${name}/screen`)).status).toBe(403);

  const page = await openPage({ width: 1280, height: 900 });
  const asked = [];
  page.on("request", (request) => asked.push(request.url()));
  await page.goto((await alice.json("console")).url);
  await page.getByLabel("Token or invitation").fill(alice.token);
  await page.keyboard.press("Enter");
  await page.getByText("Private screen").waitFor();
  await host.cli("maintenance", "pause", "--reason", "Xcode 27");
  await page.getByText("The host is paused").waitFor();
  expect(asked.filter((url) => url.endsWith("/screen"))).toEqual([]);
  await host.cli("simulator", "release", "--seat", "app");
});
