import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { makeApk } from "../support/apk.ts";
import { droppableNetwork, flawsOf, focusOf, PHONE, sharedConsole, tabTo } from "../support/console.ts";
import { TestHost } from "../support/host.ts";
import { watch } from "../support/live.ts";
import { browserOf, startPages } from "../support/pages.ts";
import { leasePhone } from "../support/phones.ts";
import { ownPort } from "../support/ports.ts";
import { LOCAL_PAGES } from "../support/site.ts";
import { writeApp } from "../support/xcode-files.ts";

const host = await TestHost.shared(LOCAL_PAGES);
const [alice, bob] = [await host.user("alice"), await host.user("bob")];
const openConsole = sharedConsole();
const site = await startPages();

const band = (top, height) => `position:fixed;left:0;top:${top}vh;width:100vw;height:${height}vh`;
/** A field across the middle of the screen, and a button above it. The title tells what has happened. */
const FORM = site.page(`<body style="height:900vh;background:#00f" onscroll="document.title = 'scrolled'">
  <button style="${band(10, 20)}" onclick="document.title = 'answer: ' + prompt('<b>Who?</b>', 'Ada')">Ask</button>
  <textarea style="${band(45, 10)}" onfocus="document.title = 'focused'" oninput="document.title = JSON.stringify(value)"></textarea>`);

const button = (page, name) => page.getByRole("button", { name, exact: true });
const screenOf = (page) => page.getByRole("application");
const watchersOn = (page) => () => page.getByRole("list", { name: "Watching" }).getByRole("listitem").allInnerTexts();
const isBlue = (page) => () =>
  page.locator("canvas").evaluate((canvas) => {
    const [red, , blue] = canvas.getContext("2d").getImageData(canvas.width / 2, canvas.height * 0.8, 1, 1).data;
    return red < 50 && blue > 200;
  });

async function spot(page, x, y) {
  const box = await screenOf(page).boundingBox();
  return [box.x + x * box.width, box.y + y * box.height];
}

async function openDevice(user, lease, { url = user.host.url, ...options } = {}) {
  const page = await openConsole(user, { url: `${url}/leases/${lease.id}`, ...options });
  await page.getByRole("list", { name: "Watching" }).waitFor();
  await page.getByText("Connecting…").waitFor({ state: "detached" });
  return page;
}

/** Alice's page of a new web lease that shows the form. Bob's own socket reads the form's title. */
async function openForm(options) {
  const device = await browserOf(alice);
  const [page, view] = await Promise.all([openDevice(alice, device.lease, options), watch(bob, device.lease)]);
  await page.getByLabel("Address").fill(FORM.replace("http://", ""));
  await page.keyboard.press("Enter");
  await expect.poll(isBlue(page)).toBe(true);
  return { ...device, page, view, titleIs: (title) => expect.poll(() => view.latest("page")?.title).toBe(title) };
}

async function savedBy(page, name) {
  const downloading = page.waitForEvent("download");
  await button(page, name).click();
  return readFileSync(await (await downloading).path());
}

test("the holder opens a page, clicks, types, sees who watches, and is told why the lease ended", async () => {
  const { page, lease, titleIs } = await openForm();
  await expect.poll(watchersOn(page)).toEqual(expect.arrayContaining(["you", "bob"]));
  await page.mouse.click(...(await spot(page, 0.5, 0.5)));
  await page.keyboard.type("Hi żó!");
  await page.keyboard.press("Backspace");
  await titleIs('"Hi żó"');
  await host.cli("release", lease.id, "--force", "--reason", "Xcode 27");
  await page
    .getByRole("status")
    .filter({ hasText: /has ended.*Xcode 27/ })
    .waitFor();
  expect(await button(page, "Home").count()).toBe(0);
});

describe("@slow", () => {
  test("input methods, paste, dialogs, the wheel, rotation and a screenshot work with a mouse", async () => {
    const { page, does, titleIs } = await openForm({ permissions: ["clipboard-read", "clipboard-write"] });
    const cdp = await page.context().newCDPSession(page);
    await page.mouse.click(...(await spot(page, 0.5, 0.5)));
    await cdp.send("Input.imeSetComposition", { text: "にほん", selectionStart: 3, selectionEnd: 3 });
    await page.getByText("にほん").first().waitFor();
    await cdp.send("Input.insertText", { text: "日本" });
    await page.evaluate(() => navigator.clipboard.writeText("😀\nשלום"));
    await page.keyboard.press("ControlOrMeta+v");
    await titleIs(JSON.stringify("日本😀\nשלום"));
    await page.keyboard.press("ControlOrMeta+a");
    await page.keyboard.type("x");
    await titleIs('"x"');

    await page.mouse.click(...(await spot(page, 0.5, 0.2)));
    await page.getByRole("alertdialog").getByText("<b>Who?</b>").waitFor();
    expect([await page.getByLabel("Your answer").inputValue(), await flawsOf(page)]).toEqual(["Ada", []]);
    await page.getByLabel("Your answer").fill("Grace");
    await button(page, "OK").click();
    await titleIs("answer: Grace");
    await page.getByRole("alertdialog").waitFor({ state: "detached" });
    await page.mouse.move(...(await spot(page, 0.5, 0.8)));
    await page.mouse.wheel(0, 200);
    await titleIs("scrolled");

    expect((await savedBy(page, "Save a screenshot")).toString("latin1", 1, 4)).toBe("PNG");
    await page.getByRole("region", { name: "Artifacts" }).getByRole("img").waitFor();
    await does("snapshot");
    const commands = page.getByRole("list", { name: "Commands" });
    await expect.poll(() => commands.innerText()).toMatch(/snapshot[\s\S]*done[\s\S]*screenshot/);

    await button(page, "Rotate").click();
    await expect.poll(() => screenOf(page).evaluate((one) => one.clientWidth / one.clientHeight)).toBeGreaterThan(1.5);
    await button(page, "Home").click();
    await expect.poll(isBlue(page)).toBe(false);
    await button(page, "Back").click();
    await expect.poll(() => page.getByLabel("Address").inputValue()).toBe(FORM);
    await page.getByLabel("Address").fill("file:///page.html");
    await page.keyboard.press("Enter");
    await page.locator(".toast").getByText(/http/).waitFor();
  });

  test("a page's list and calendar are answered over the picture, with a mouse or a keyboard", async () => {
    const { page, does, titleIs } = await openForm();
    const told = 'onchange="document.title = value"';
    await does(
      "open",
      site.page(`<select style="${band(45, 10)}" ${told}><option>Tea<option>&lt;b>Milk<option>Juice</select>
        <input type="date" min="2030-01-01" style="${band(10, 20)}" ${told}>`),
    );
    const picker = page.getByRole("alertdialog");
    await page.mouse.click(...(await spot(page, 0.5, 0.5)));
    await picker.waitFor();
    expect(await flawsOf(page)).toEqual([]);
    await picker.getByRole("option", { name: "<b>Milk" }).click();
    await titleIs("<b>Milk");

    // The list on the device has closed, or it would swallow this key.
    await page.keyboard.press("Space");
    await expect.poll(() => focusOf(page)).toBe("Choose an option");
    for (const key of ["ArrowDown", "Enter"]) await page.keyboard.press(key);
    await titleIs("Juice");

    await page.mouse.click(...(await spot(page, 0.3, 0.2)));
    await picker.getByLabel("Choose a date").fill("2029-12-31");
    await button(page, "OK").click();
    await picker.getByLabel("Choose a date").fill("2030-12-31");
    await button(page, "OK").click();
    await titleIs("2030-12-31");
    expect([await picker.count(), await focusOf(page)]).toEqual([0, "Type on the device"]);
  });

  test("a finger taps and drags on a phone in dark mode, and the phone's keyboard comes only when asked", async () => {
    const { page, titleIs } = await openForm({ ...PHONE, colorScheme: "dark" });
    const cdp = await page.context().newCDPSession(page);
    await screenOf(page).scrollIntoViewIfNeeded();
    await page.touchscreen.tap(...(await spot(page, 0.5, 0.5)));
    await titleIs("focused");
    expect(await focusOf(page)).not.toBe("Type on the device");
    await button(page, "Type").tap();
    // Such a keyboard names no keys. It composes each word, and erases by editing.
    await cdp.send("Input.imeSetComposition", { text: "helo", selectionStart: 4, selectionEnd: 4 });
    await cdp.send("Input.insertText", { text: "hello 👍🏽" });
    await page.evaluate(() => document.execCommand("delete"));
    await page.keyboard.insertText("ü");
    await titleIs('"hello ü"');

    const scrolledTo = await page.evaluate(() => scrollY);
    for (const [type, at] of [["touchStart", 0.75], ["touchMove", 0.68], ["touchMove", 0.6], ["touchEnd"]]) {
      const [x, y] = await spot(page, 0.5, at);
      await cdp.send("Input.dispatchTouchEvent", { type, touchPoints: at ? [{ x, y }] : [] });
    }
    await titleIs("scrolled");
    expect([await page.evaluate(() => scrollY), await flawsOf(page, 44)]).toEqual([scrolledTo, []]);
  });

  test("a keyboard alone taps, types, answers and drags, and gets out again", async () => {
    const { page, titleIs } = await openForm();
    const press = async (key, times = 1) => {
      for (let done = 0; done < times; done++) await page.keyboard.press(key);
    };
    await tabTo(page, screenOf(page));
    await press("Enter");
    await page.keyboard.type("a b");
    await titleIs('"a b"');
    await press("Escape");
    await press("ArrowUp", 8);
    await press("Enter");
    await expect.poll(() => focusOf(page)).toBe("Your answer");
    await press("Escape");
    await titleIs("answer: null");
    await expect.poll(() => focusOf(page)).toBe("The screen of this Pixel 8");
    for (const step of [["ArrowDown", 18], [" "], ["ArrowUp", 6], ["Enter"]]) await press(...step);
    await titleIs("scrolled");
    await press("Tab");
    expect(await focusOf(page)).toBe("Home");
  });

  test("a teammate only watches, across a reload and a dead network, and not while the tab is hidden", async () => {
    const { lease, does } = await browserOf(alice);
    await does("open", FORM);
    const [network, view] = [await droppableNetwork(host), await watch(alice, lease)];
    const page = await openDevice(bob, lease, { url: network.url });
    await page.reload();
    await expect.poll(isBlue(page)).toBe(true);
    await page.getByText("Only alice can touch it").waitFor();
    expect(await page.getByRole("main").getByRole("button").allInnerTexts()).toEqual(["Copy link"]);

    // Headless Chromium hides no tab.
    for (const [value, viewers] of [
      [true, 1],
      [false, 2],
    ]) {
      await page.evaluate((value) => {
        Object.defineProperty(document, "hidden", { value, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
      }, value);
      await expect.poll(() => view.latest("viewers").viewers).toHaveLength(viewers);
    }
    await page.getByText("Reconnecting…").waitFor({ state: "detached" });

    network.drop();
    await page.getByText("Reconnecting…").waitFor();
    await does("open", site.page("white"));
    network.mend();
    await expect.poll(isBlue(page), { timeout: 60_000 }).toBe(false);

    await alice.http("DELETE", `/v1/leases/${lease.id}`);
    await page.reload();
    await page.getByText("This lease has ended").waitFor();
    await page.goto(`${network.url}/leases/lease-none`);
    await page.getByText("There is no lease lease-none").waitFor();
  });

  test("phones take a dropped app, and a recording outlives a reload", async () => {
    const phones = await TestHost.withStandIns({ "android.adbPort": await ownPort() }).start();
    const carol = await phones.user("carol");
    const drop = async (page, path) => {
      const [cdp, [x, y]] = [await page.context().newCDPSession(page), await spot(page, 0.5, 0.5)];
      const data = { items: [], files: [path], dragOperationsMask: 1 };
      for (const type of ["dragEnter", "dragOver", "drop"])
        await cdp.send("Input.dispatchDragEvent", { type, x, y, data });
    };
    const outcomeOn = (page) => expect.poll(() => page.locator(".toast").innerText(), { timeout: 60_000 });
    const apk = makeApk(phones).path;

    const android = await openDevice(carol, await leasePhone(carol, "android"));
    await drop(android, apk);
    await outcomeOn(android).toBe("Installed shop.apk");
    await android.mouse.click(...(await spot(android, 0.3, 0.25)));
    await expect.poll(() => phones.tools.calls(/input'? '?tap/)).toHaveLength(1);
    await button(android, "Record").click();
    await outcomeOn(android).toBe("Recording");
    await android.reload();
    expect((await savedBy(android, "Stop recording")).toString("latin1", 4, 8)).toBe("ftyp");

    const ios = await openDevice(carol, await leasePhone(carol, "ios", "other"));
    await drop(ios, apk);
    await outcomeOn(ios).toContain("shop.apk is not an app for this device");
    await expect.poll(() => button(ios, "Install an app").isEnabled()).toBe(true);
    await drop(ios, writeApp(phones.scratch, "Café"));
    await outcomeOn(ios).toBe("Installed Café.app");
    expect(phones.tools.calls(/simctl.* install .*Caf_\.app/)).toHaveLength(1);
  });
});
