import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { flawsOf, focusOf, PHONE, sharedConsole, tabTo } from "../support/console.ts";
import { TestHost } from "../support/host.ts";
import { LOCAL_PAGES, startSite } from "../support/site.ts";

const site = await startSite();
const openAs = sharedConsole();
const LONG_NAME = "checkout-with-a-saved-card-and-a-voucher-after-the-second-attempt.png";

async function shoot(user, name) {
  const meta = { clientArtifactPaths: { path: `/mine/${name}` } };
  await user.rpc("command", { session: "work", command: "screenshot", meta });
}

/** Alice makes 12 screenshots. Then Bob makes one, and a command of his fails. */
async function hostWithArtifacts() {
  const host = await TestHost.start(LOCAL_PAGES);
  const [alice, bob] = [await host.user("alice"), await host.user("bob")];
  await alice.acquire({ lane: "work", label: "basket" });
  const { lease } = await bob.acquire({
    lane: "work",
    label: "smoke",
    shape: { platform: "web", deviceType: "Desktop" },
  });
  for (const user of [alice, bob]) await user.command("work", "open", [site.url]);
  for (let count = 1; count <= 12; count++) await shoot(alice, `step-${count}.png`);
  const between = new Date().toISOString();
  await shoot(bob, LONG_NAME);
  await bob.rpc("command", {
    session: "work",
    command: "press",
    positionals: ['label="Missing"'],
    meta: { requestId: "r1" },
  });
  return { alice, bob, lease, between };
}

test("artifacts are told apart, filtered, paged and opened large, in the API, the CLI and the console @slow", async () => {
  const { alice, bob, lease, between } = await hostWithArtifacts();

  const count = async (query) => (await alice.http("GET", `/v1/artifacts?${query}`)).body.artifacts.length;
  const queries = ["userId=bob", `leaseId=${lease.id}`, "type=screenshot", `since=${between}`, `until=${between}`];
  expect(await Promise.all([...queries, "userId=bob&type=screenshot"].map(count))).toEqual([2, 2, 13, 2, 12, 1]);
  expect((await alice.http("GET", "/v1/artifacts?since=yesterday")).status).toBe(400);
  const { leaseToken } = (await bob.http("POST", `/v1/leases/${lease.id}/renew?leaseToken=true`, {})).body;
  const asJob = { headers: { authorization: `Bearer ${leaseToken}` } };
  const { choices } = (await bob.http("GET", "/v1/artifacts?choices=true", undefined, asJob)).body;
  expect(choices).toMatchObject({ users: ["bob"], leases: [{ id: lease.id, label: "smoke" }] });

  const names = ({ artifacts }) => artifacts.map(({ fileName }) => fileName);
  const filters = ["--user", " Alice", "--kind", "Screenshots", "--since", "1h", "--until", between, "--limit", "2"];
  const newest = await alice.json("artifacts", ...filters);
  const older = await alice.json("artifacts", ...filters, "--before", newest.next);
  expect([...names(older), ...names(newest)]).toEqual([9, 10, 11, 12].map((step) => `step-${step}.png`));
  expect(names(await alice.json("artifacts", ...filters, "--before", newest.artifacts[0].id))).toEqual(names(older));
  const { stdout, stderr } = await alice.cli("artifacts", "--lease", lease.id, "--limit", "1");
  expect(stdout).toMatch(new RegExp(`ago +bob +${lease.id} +Desktop +diagnostics`));
  expect(stderr).toContain("--before artifact-");
  expect((await alice.cli("artifacts", "--kind", "photo")).stdout).toContain("diagnostics, screenshot");

  // Each picture fails the first time that it is asked for.
  const tried = new Set();
  const prepare = (page) =>
    page.route(/\?preview$|\/screen$/, (route) => {
      const url = route.request().url();
      return tried.has(url) ? route.continue() : tried.add(url) && route.abort();
    });
  const page = await openAs(alice, { ...PHONE, colorScheme: "dark", prepare });
  const tiles = page.getByRole("region", { name: "Artifacts" }).locator(".artifact");
  const button = (name) => page.getByRole("button", { name });
  await page.getByAltText(`The screenshot ${LONG_NAME}`).waitFor();
  await page.getByAltText("The screen of this Desktop").waitFor();
  expect(await tiles.nth(1).innerText()).toMatch(new RegExp(`Screenshot[^]*bob · Desktop · smoke\\s+${lease.id}`));
  expect(await button(LONG_NAME).evaluate((name) => name.scrollWidth <= name.clientWidth)).toBe(true);
  expect(await flawsOf(page, 44)).toEqual([]);

  await button("Show older ones").press("Enter");
  await expect.poll(() => focusOf(page)).toBe("step-2.png");
  expect(await tiles.count()).toBe(2);

  const shows = (expected) => expect.poll(() => tiles.count()).toBe(expected);
  for (const [name, value, expected] of [
    ["Kind", "diagnostics", 1],
    ["User", "bob", 2],
    ["Lease", lease.id, 2],
  ]) {
    await page.getByLabel(name, { exact: true }).selectOption(value);
    await page.locator(".artifacts:not([aria-busy=true])").waitFor();
    await shows(expected);
    await button("Clear filters").press("Enter");
    await shows(12);
    expect(await focusOf(page)).toBe("Filter the artifacts");
  }
  await page.getByLabel("Time", { exact: true }).selectOption("Between…");
  await page.getByLabel("Until").fill("2020-01-01T00:00");
  await page.getByText("No artifact matches").waitFor();
  await page.getByLabel("Time", { exact: true }).selectOption("Last hour");
  await shows(12);

  await tabTo(page, button(".ndjson"));
  await page.keyboard.press("Enter");
  const contents = page.getByRole("region", { name: "Contents" });
  await contents.getByRole("heading", { name: "request failed" }).first().waitFor();
  expect(await contents.innerText()).not.toContain('":');
  expect(await flawsOf(page, 44)).toEqual([]);

  await page.keyboard.press("ArrowRight");
  const large = page.getByRole("dialog", { name: LONG_NAME }).getByRole("img");
  await expect.poll(async () => (await large.boundingBox()).width).toBeGreaterThan(300);
  const [download] = await Promise.all([page.waitForEvent("download"), button("Download").press("Enter")]);
  expect([download.suggestedFilename(), readFileSync(await download.path()).toString("latin1", 1, 4)]).toEqual([
    LONG_NAME,
    "PNG",
  ]);
  await page.keyboard.press("Escape");
  await expect.poll(() => focusOf(page)).toMatch(/\.ndjson$/);
});
