import { execFileSync } from "node:child_process";
import { expect, test } from "vitest";
import { droppableNetwork, flawsOf, focusOf, PHONE, sharedConsole, tabTo } from "../support/console.ts";
import { InstantHost, TestHost } from "../support/host.ts";
import { PIXEL_SHAPE } from "../support/user.ts";

const host = await InstantHost.shared();
const openAs = sharedConsole();

const button = (within, name) => within.getByRole("button", { name, exact: true });
const card = (page, hasText) => page.getByRole("region", { name: "Devices" }).locator(".card", { hasText });
const rows = (page, name) => page.getByRole("region", { name }).getByRole("listitem").allInnerTexts();
const labelsOf = async (user) => (await user.leases()).map(({ label }) => label);

async function centreOf(locator) {
  await locator.scrollIntoViewIfNeeded();
  const { x, y, width, height } = await locator.boundingBox();
  return [x + width / 2, y + height / 2];
}

async function fillHost(user) {
  const leases = [];
  for (const label of ["one", "two", "three"]) leases.push((await user.acquire({ label })).lease);
  return leases;
}

test("two taps on Release end one lease, and a lease that a job is using asks first", async () => {
  const alice = await host.user("tapper");
  const { lease: job } = await alice.acquire({ lane: "job", label: "nightly" });
  await alice.acquire({ label: "kept" });
  await alice.acquire({ label: "extra" });
  const page = await openAs(alice, PHONE);

  const spot = await centreOf(button(card(page, "extra"), "Release"));
  await page.touchscreen.tap(...spot);
  await page.getByText("tapper released").waitFor();
  await page.touchscreen.tap(...spot);
  await card(page, "extra").waitFor({ state: "detached" });
  expect(await labelsOf(alice)).toEqual(["nightly", "kept"]);

  // The command begins after the page last read the status.
  const command = alice.command("job", "wait", ["120000"]);
  await expect.poll(async () => (await alice.lease(job.id)).lastCommand?.isRunning).toBe(true);
  await button(card(page, "nightly"), "Release").tap();
  await page.getByRole("dialog", { name: "nightly" }).getByText("running wait").waitFor();
  await button(page, "Cancel").tap();
  expect(await labelsOf(alice)).toEqual(["nightly", "kept"]);
  await button(card(page, "nightly"), "Release").tap();
  await button(page, "Release anyway").tap();
  await command;
  expect(await labelsOf(alice)).toEqual(["kept"]);
});

test("Release asks first if its card has just moved, or if `simhost run` holds the lease @slow", async () => {
  const alice = await host.user("mover");
  await alice.acquire({ label: "held", tethered: true });
  await alice.acquire({ label: "idle" });
  const page = await openAs(alice, PHONE);
  await button(card(page, "held"), "Release").tap();
  await page.getByRole("dialog").getByText("The job will be stopped").waitFor();
  await button(page, "Cancel").tap();

  // The page itself clicks as the new card arrives, so that a slow machine cannot make the click late.
  await button(card(page, "idle"), "Release").evaluate((release) => {
    const observer = new MutationObserver(() => {
      observer.disconnect();
      release.dispatchEvent(new MouseEvent("click", { detail: 1 }));
    });
    observer.observe(release.closest("ul"), { childList: true });
  });
  await alice.acquire({ label: "new" });
  await page.getByRole("dialog").getByText("The page moved").waitFor();
  expect(await labelsOf(alice)).toEqual(["held", "idle", "new"]);
});

test("a double click on Acquire takes one device, and its card comes into view", async () => {
  const [alice, bob] = [await host.user("clicker"), await host.user("bob")];
  await bob.acquire({ label: "bob's" });
  const page = await openAs(alice, { ...PHONE, viewport: { width: 360, height: 500 } });
  await page.getByRole("option", { name: "Pixel 8" }).first().waitFor({ state: "attached" });
  await page.getByLabel("Label").fill("mine");
  // The page itself clicks, and has its answer at once, as with a warm device. So no machine is too slow for this.
  const answers = await button(page, "Acquire").evaluate(async (acquire) => {
    const [send, sent] = [fetch, []];
    window.fetch = async (path, init) => {
      if (path !== "/v1/leases") return send(path, init);
      sent.push(send(path, init));
      return Response.json({ outcome: "acquired" });
    };
    acquire.click();
    await new Promise((resolve) => setTimeout(resolve, 200));
    acquire.click();
    return (await Promise.all(sent)).length;
  });
  expect(answers).toBe(1);
  await expect.poll(() => card(page, "mine").evaluate((own) => own === document.activeElement)).toBe(true);
  await card(page, "mine").getByText("Ends in").waitFor();
  const isInView = ({ y, height }) => y >= 0 && y + height <= 500;
  await expect.poll(async () => isInView(await card(page, "mine").boundingBox())).toBe(true);
  expect(await labelsOf(alice)).toEqual(["bob's", "mine"]);
});

test("a request with no answer is repeated under its key, until the page has shown what became of it @slow", async () => {
  const alice = await host.user("repeater");
  const page = await openAs(alice);
  const keys = [];
  // The first request never arrives, and the second loses its answer.
  await page.route("**/v1/leases", async (route) => {
    const count = keys.push(route.request().postDataJSON().attemptKey);
    if (count === 2) await route.fetch();
    await (count > 2 ? route.continue() : route.abort());
  });
  for (let presses = 1; presses <= 2; presses++) {
    await button(page, "Acquire").click();
    await expect.poll(() => keys.length).toBe(presses);
  }
  await page.getByText("repeater acquired").waitFor();
  await button(page, "Acquire").waitFor();
  await page.getByRole("alert").waitFor({ state: "detached" });
  await button(page, "Acquire").click();
  await expect.poll(async () => (await alice.leases()).length).toBe(2);
  expect(keys[1]).toBe(keys[0]);
});

test("times follow the host's clock, Renew says that it worked, and the copied command survives a shell @slow", async () => {
  const alice = await host.user("copier");
  const lane = `it's "my" $(lane); *`;
  const { lease } = await alice.acquire({ lane, ttlMs: 600_000 });
  const prepare = (page) =>
    page.addInitScript(() => {
      const now = Date.now;
      Date.now = () => now() + 3 * 3_600_000;
    });
  const page = await openAs(alice, { prepare, permissions: ["clipboard-read", "clipboard-write"] });
  expect(await card(page, "copier").innerText()).toMatch(/copier for \d+ s[\s\S]*Ends in (9|10) min/);

  await button(page, "Renew").click();
  await button(page, "Renewed").waitFor();
  expect((await alice.lease(lease.id)).expiresAt > lease.expiresAt).toBe(true);

  await page.getByText("Use it from a terminal").click();
  await page.getByText("simhost login").waitFor();
  await button(page, "Copy").last().click();
  await button(page, "Copied").waitFor();
  const copied = await page.evaluate(() => navigator.clipboard.readText());
  const script = `simhost() { printf '%s\\n' "$@" >&3; }; exec 3>&1; ${copied}`;
  expect(execFileSync("sh", ["-c", script], { encoding: "utf8" })).toBe(`env\n--session\n${lane}\n`);
});

test("the line is numbered, and a client that leaves it is gone at once", async () => {
  const [holder, ci] = [await host.user("holder"), await host.user("ci")];
  await fillHost(holder);
  const page = await openAs(holder);
  const waits = [await ci.acquire({ label: "early", turn: true }), await holder.acquire({ label: "late", turn: true })];
  const inLine = async () => (await rows(page, "Waiting")).filter((row) => /early|late/.test(row));
  await expect.poll(inLine).toEqual([expect.stringMatching(/^1\. ci.*early/), expect.stringMatching(/^2\. holder/)]);
  await ci.http("DELETE", `/v1/turns/${waits[0].turn.ticket}`);
  await holder.http("DELETE", `/v1/turns/${waits[1].turn.ticket}`);
  await expect.poll(inLine).toEqual([]);
});

test("a waiting client shows once until it has a device, and each acquire has its own line of activity", async () => {
  const [holder, ci] = [await host.user("holder"), await host.user("ci")];
  const [first, second] = await fillHost(holder);
  const page = await openAs(holder);
  // One client keeps its lane, as `--wait` does. The other is a loop around `acquire`.
  for (let round = 0; round < 3; round++) {
    await ci.acquire({ lane: "patient", label: "build" });
    await ci.acquire({ label: "loop", shape: { ...PIXEL_SHAPE, deviceType: "pixel 8" } });
  }
  await expect
    .poll(async () => (await rows(page, "Recent activity")).slice(0, 5).map((row) => row.split("\n").at(-1)))
    .toEqual([
      expect.stringMatching(/ci was refused.*3 times.*loop/),
      expect.stringMatching(/ci was refused.*3 times.*build/),
      ...["three", "two", "one"].map((label) => `holder acquired Pixel 8 · ${label}`),
    ]);
  expect(await rows(page, "Waiting")).toEqual([expect.stringContaining("build"), expect.stringContaining("loop")]);

  await holder.http("DELETE", `/v1/leases/${first.id}`);
  await ci.acquire({ label: "loop" });
  await expect.poll(() => rows(page, "Waiting")).toEqual([expect.stringContaining("build")]);
  await holder.http("DELETE", `/v1/leases/${second.id}`);
  await ci.acquire({ lane: "patient", label: "build" });
  await page.getByText("ci acquired Pixel 8 · build").waitFor();
  expect(await rows(page, "Waiting")).toEqual([]);
});

test("the keyboard alone acquires and releases, and never loses its place @slow", async () => {
  const alice = await host.user("typist");
  const page = await openAs(alice);
  await page.getByRole("option", { name: "Pixel 8" }).first().waitFor({ state: "attached" });
  const resume = host.stallBoots();
  await tabTo(page, page.getByLabel("Label"));
  await page.keyboard.type("by keys");
  await page.keyboard.press("Enter");
  await expect.poll(() => focusOf(page)).toBe("Desktop");
  await tabTo(page, button(page, "Renew"));
  resume();
  await card(page, "leased").waitFor();
  const { lease: other } = await alice.acquire({ lane: "used", label: "other" });
  await card(page, "other").waitFor();
  expect(await focusOf(page)).toBe("Renew");

  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await card(page, "by keys").waitFor({ state: "detached" });
  expect(await focusOf(page)).toBe("Devices");

  await alice.command("used", "snapshot");
  await tabTo(page, button(page, "Release"));
  await page.keyboard.press("Enter");
  await expect.poll(() => focusOf(page)).toBe("Cancel");
  await page.keyboard.press("Escape");
  await expect.poll(() => focusOf(page)).toBe("Release");
  await alice.http("DELETE", `/v1/leases/${other.id}`);
  await expect.poll(() => focusOf(page)).toBe("Devices");
});

test.each(["light", "dark"])(
  "on a phone in %s mode, all is legible, fits, and can be hit @slow",
  async (colorScheme) => {
    const alice = await host.user(`${colorScheme}.firstname.middlename.lastname@a-long-company.example`);
    const [lease] = await fillHost(alice);
    const page = await openAs(alice, { ...PHONE, colorScheme });
    await button(page, "Acquire").tap();
    const refusal = page.getByRole("alert");
    await refusal.getByText("All 3 slots are taken").waitFor();
    expect(await refusal.getByRole("listitem").count()).toBe(3);
    expect(await refusal.innerText()).not.toMatch(/lane|[\da-f]{8}/);
    await page.getByText("Use it from a terminal").first().tap();
    await page.getByText("Why is there no").tap();
    await button(page, "Acquire").waitFor();
    expect(await flawsOf(page, 44)).toEqual([]);
    expect((await page.getByRole("banner").boundingBox()).height).toBeLessThan(70);
    await alice.http("DELETE", `/v1/leases/${lease.id}`);
    await refusal.waitFor({ state: "detached" });
  },
);

test("a boot that fails after the request was answered says why by the form, even after a reload @slow", async () => {
  const page = await openAs(await host.user("unlucky"));
  const resume = host.stallBoots();
  const answer = page.waitForResponse("**/v1/leases");
  await button(page, "Acquire").click();
  expect((await (await answer).json()).outcome).toBe("booting");
  host.failBoots("the GPU fell off");
  resume();
  const reason = page.getByRole("region", { name: "Devices" }).getByRole("alert").getByText("the GPU fell off");
  await reason.waitFor();
  await page.reload();
  await reason.waitFor();
  await button(page, "Dismiss").click();
  await reason.waitFor({ state: "detached" });
});

test("a host without a browser says so by the form, and offers its models once that is mended @slow", async () => {
  const bare = await TestHost.start({ "web.browser": "/nowhere/chrome" });
  const page = await openAs(await bare.user("alice"));
  await page.getByRole("region", { name: "Devices" }).getByText("/nowhere/chrome").waitFor();
  expect(await button(page, "Acquire").isDisabled()).toBe(true);
  await bare.set({ "web.browser": null });
  await page.getByRole("option", { name: "Pixel 8" }).first().waitFor({ state: "attached" });
  await page.getByText("/nowhere/chrome").waitFor({ state: "detached" });
  expect(await button(page, "Acquire").isDisabled()).toBe(false);
});

test("a network that drops silently is noticed, and the page catches up when it is back @slow", async () => {
  const alice = await host.user("roamer");
  const network = await droppableNetwork(host);
  const page = await openAs(alice, { url: network.url });
  network.drop();
  await page.getByText("Reconnecting").waitFor({ timeout: 20_000 });
  await page.getByText("The host is not answering").waitFor();
  await alice.acquire({ label: "meanwhile" });
  network.mend();
  await card(page, "meanwhile").waitFor();
  await page.getByText("roamer acquired").waitFor();
  await page.getByText("Live", { exact: true }).waitFor();
});

test("after the host's restart, no part of the page still says that it is not answering @slow", async () => {
  const alice = await host.user("stayer");
  await alice.acquire();
  await host.set({ listen: new URL(host.url).host });
  const page = await openAs(alice);
  await page.getByRole("option", { name: "Pixel 8" }).first().waitFor({ state: "attached" });
  await host.cli("stop");
  try {
    await button(page, "Renew").click();
    await button(page, "Acquire").click();
    await expect.poll(() => page.getByText("The host is not answering").count()).toBe(3);
  } finally {
    await host.start();
  }
  await page.getByText("Live", { exact: true }).waitFor();
  await expect.poll(() => page.getByRole("alert").count()).toBe(0);
});
