import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { chromium } from "@playwright/test";
import { describe, expect, onTestFinished, test } from "vitest";
import { LIVE_LIMITS } from "../../src/contract/live.ts";
import { ROOT } from "../support/commands.ts";
import { TestHost } from "../support/host.ts";
import { askToWatch, sizeOfJpeg, statusOfSocket, watch } from "../support/live.ts";
import { browserOf, startPages } from "../support/pages.ts";
import { LOCAL_PAGES } from "../support/site.ts";

const host = await TestHost.shared(LOCAL_PAGES);
const [alice, bob] = [await host.user("alice"), await host.user("bob")];
const { page } = await startPages({ "/never": () => undefined });

/** An element that fills this share of the screen's width and height, from that corner. */
const placed = (x, y, share = 10) => `style="position:fixed;left:${x}vw;top:${y}vh;width:${share}vw;height:${share}vh"`;
const MOVING = `<p id="n"></p><script>(function draw(at) { n.textContent = at; setTimeout(draw, 20, at + 1); })(0)</script>`;
const titleIn = (view) => () => view.latest("page")?.title;

async function viewOf(url, deviceType) {
  const browser = await browserOf(alice, deviceType);
  const view = await watch(alice, browser.lease);
  expect(await view.send({ type: "open", url })).toBe("done");
  return { ...browser, view };
}

test("the holder taps and types, a teammate only watches, and a release tells both why", async () => {
  const form = page(`<title>Form</title><input ${placed(50, 50)} oninput="document.title = value">`);
  const { lease, view } = await viewOf(`${form.replace("http://", "")}?code=secret`);
  const watcher = await watch(bob, lease);
  expect([view.news[0], watcher.news[0]]).toEqual(
    [true, false].map((mayControl) => ({ type: "hello", platform: "web", mayControl, mediaType: "image/jpeg" })),
  );
  await expect.poll(() => view.latest("page")).toMatchObject({ url: `${form}?code=secret`, isLoading: false });
  await expect.poll(() => watcher.latest("page")?.url).toBe(form);
  await expect
    .poll(() => view.latest("viewers").viewers)
    .toEqual([
      { userId: "alice", views: 1, isHolder: true },
      { userId: "bob", views: 1, isHolder: false },
    ]);

  const before = watcher.frames.at(-1);
  expect(await view.send({ type: "tap", x: 0.55, y: 0.55 })).toBe("done");
  expect(await watcher.send({ type: "text", text: "Bob" })).toBe("forbidden");
  expect(await view.send({ type: "tap", x: 55, y: 55 })).toBe("invalid_request");
  for (const input of [{ text: "żółć 日本語 😀!" }, { key: "Backspace" }, { key: "é" }])
    await view.send({ type: input.key ? "key" : "text", ...input });
  await expect.poll(titleIn(view)).toBe("żółć 日本語 😀é");
  await expect.poll(() => watcher.frames.at(-1).equals(before)).toBe(false);

  await alice.http("DELETE", `/v1/leases/${lease.id}`);
  for (const one of [view, watcher]) {
    expect(await one.closed).toEqual({ code: 1008, reason: "released" });
    expect(one.news.at(-1)).toMatchObject({ type: "closed", reason: "released" });
  }
  expect((await askToWatch(bob, lease)).body.reason).toBe("released");
  const { entries } = await host.json("audit", "--user", host.nameOf("bob"));
  expect(entries.map(({ action }) => action)).toEqual(["stream open live", "stream close live"]);
});

describe("@slow", () => {
  test("a ticket works once, for its lease, from the page that asked for it", async () => {
    const { lease } = await alice.acquire();
    const { leaseToken } = (await alice.http("POST", `/v1/leases/${lease.id}/renew?leaseToken=true`)).body;
    const fresh = async (headers) => (await askToWatch(alice, lease, headers)).body.url;
    const status = (url, origin) => statusOfSocket(host, url, { origin });
    const url = await fresh();
    expect(url).toMatch(`${host.url.replace("https:", "wss:")}/v1/leases/${lease.id}/live?ticket=`);
    expect([await status(url, host.url), await status(url), await status(url.split("?")[0])]).toEqual([101, 401, 401]);
    expect(await status((await fresh()).replace(lease.id, "lease-other"))).toBe(401);
    expect(await status(await fresh(), "https://elsewhere.example")).toBe(403);
    expect(await status(await fresh({ authorization: `Bearer ${leaseToken}` }))).toBe(101);

    // A reverse proxy passes the page's Origin on, and may put the host's own address in Host.
    const origin = "https://devices.example";
    const proxied = await fresh({ origin });
    expect(proxied).toMatch(/^wss:\/\/devices\.example\/v1\//);
    expect(await status(proxied.replace("devices.example", new URL(host.url).host), origin)).toBe(101);

    const { lease: his } = await bob.acquire();
    expect((await askToWatch(alice, his, { authorization: `Bearer ${leaseToken}` })).status).toBe(403);
  });

  test("revoking or rotating a watcher's token ends only that view, and watchers never crowd the holder out", async () => {
    const { lease } = await alice.acquire();
    const [carol, dave, erin] = [await host.user("carol"), await host.user("dave"), await host.user("erin")];
    const unused = (await askToWatch(carol, lease)).body.url;
    const fill = (user) => Promise.all(Array.from({ length: LIVE_LIMITS.viewsPerUser }, () => watch(user, lease)));
    const carols = await fill(carol);
    expect((await askToWatch(carol, lease)).status).toBe(429);
    const daves = await fill(dave);
    expect((await askToWatch(erin, lease)).status).toBe(429);
    const view = await watch(alice, lease);

    await host.cli("tokens", "revoke", carol.credentialId);
    for (const { closed } of carols) expect((await closed).reason).toBe("authorization_revoked");
    expect(await statusOfSocket(host, unused)).toBe(401);
    await host.cli("tokens", "rotate", dave.credentialId);
    for (const { closed } of daves) expect((await closed).reason).toBe("credential_inactive");
    await expect.poll(() => view.latest("viewers").viewers).toMatchObject([{ userId: "alice" }]);
    expect(await view.send({ type: "tap", x: 0, y: 0 })).toBe("done");
  });

  test("only the holder's input counts as use, so a watched lease still expires", async () => {
    const { lease } = await alice.acquire({ ttlMs: 5000 });
    const renewing = setInterval(() => alice.http("POST", `/v1/leases/${lease.id}/renew`), 500);
    onTestFinished(() => clearInterval(renewing));
    const [view, watcher] = [await watch(alice, lease), await watch(bob, lease)];
    await view.send({ type: "open", url: page(MOVING) });
    await expect.poll(async () => (await alice.lease(lease.id)).lastCommand?.name).toBe("live view");
    clearInterval(renewing);
    const tapping = setInterval(() => watcher.socket.send('{"type":"tap","x":0,"y":0}'), 100);
    const { reason } = await view.closed.finally(() => clearInterval(tapping));
    expect(reason).toBe((await alice.lease(lease.id)).ended.reason);
    expect(reason).toMatch(/expired|idle/);
  });

  test("a viewer that stops reading holds nobody up, and then skips to the newest picture", async () => {
    const { lease, view } = await viewOf(page(MOVING));
    const slow = await watch(bob, lease);
    slow.socket.pause();
    const [had, seen] = [slow.frames.length, view.frames.length];
    await expect.poll(() => view.frames.length).toBeGreaterThan(seen + 30);
    await view.send({ type: "open", url: page("Still") });
    slow.socket.resume();
    await expect.poll(() => slow.frames.at(-1).equals(view.frames.at(-1))).toBe(true);
    expect(slow.frames.length - had).toBeLessThan(20);
  });

  test("a still page has a picture for each new viewer, also after the last has left and the daemon has crashed", async () => {
    const { lease, view } = await viewOf(page("Still"));
    view.socket.close();
    await view.closed;
    const again = await watch(alice, lease);
    await host.kill("daemon");
    expect(await again.send({ type: "rotate" })).toBe("done");
    const isWide = ({ width, height }) => width > height;
    await expect.poll(() => isWide(sizeOfJpeg(again.frames.at(-1)))).toBe(true);
    expect(isWide(sizeOfJpeg((await watch(bob, lease)).frames[0]))).toBe(true);
    await expect.poll(() => again.latest("beat")).toBeDefined();
  });

  test.each(["Pixel 8", "Desktop"])(
    "on %s, taps land on a zoomed-out page, and drags and wheels work",
    async (model) => {
      const button = `<button ${placed(80, 80, 5)} onclick="document.title = 'tapped ' + event.pointerType">`;
      const { view } = await viewOf(page(button, ""), model);
      const pointerType = model === "Desktop" ? "mouse" : "touch";
      for (const phase of ["down", "up"])
        view.socket.send(JSON.stringify({ type: "pointer", phase, x: 0.82, y: 0.82 }));
      await expect.poll(titleIn(view)).toBe(`tapped ${pointerType}`);

      const slider = `<input type="range" value="0" ${placed(0, 0, 50)} onchange="document.title = value">`;
      const tall = `<body style="height:900vh" onscroll="document.title = Math.round(scrollY / innerHeight)">`;
      await view.send({ type: "open", url: page(tall + slider) });
      await view.send({ type: "drag", x: 0.02, y: 0.25, toX: 0.6, toY: 0.25 });
      await expect.poll(titleIn(view)).toBe("100");
      await view.send({ type: "scroll", x: 0.8, y: 0.8, dy: 2 });
      await expect.poll(titleIn(view)).toBe("2");

      await view.send({
        type: "open",
        url: page(`<input ${placed(0, 0)} value="old" oninput="document.title = value">`),
      });
      await view.send({ type: "tap", x: 0.05, y: 0.05 });
      await view.send({ type: "key", key: "a", modifiers: ["Meta"] });
      await view.send({ type: "text", text: "new" });
      await expect.poll(titleIn(view)).toBe("new");
    },
  );

  test.each(["Pixel 8", "Desktop"])("on %s, the holder chooses in lists and calendars, in any frame", async (model) => {
    const list = (at) => `<select ${at} onchange="top.postMessage(value, '*')"><option>Tea<option hidden>Milk
      <optgroup label="Cold"><option disabled>Cola<option value="juice">Juice</select>`;
    const inner = page(list(placed(0, 0, 100)));
    const { lease, view } = await viewOf(
      page(`<body onmessage="document.title += ' ' + event.data" onkeydown="document.title += ' ' + event.key">
        <title>Got</title>${list(placed(0, 0, 20))}
        <iframe ${placed(0, 25, 20)} src="${inner}"></iframe>
        <iframe ${placed(0, 50, 20)} src="${inner.replace("127.0.0.1", "localhost")}"></iframe>
        <input id="day" type="date" min="2030-01-01" ${placed(40, 0, 50)} onchange="postMessage(value)">
        <button ${placed(40, 60, 20)} onclick="day.showPicker()"></button>`),
      model,
    );
    await expect.poll(() => view.latest("page")).toMatchObject({ title: "Got", isLoading: false });
    const watcher = await watch(bob, lease);
    const pickers = () => view.news.filter(({ type }) => type === "picker");
    const pickerAt = async (x, y) => {
      const had = pickers().length;
      await view.send({ type: "tap", x, y });
      await expect.poll(pickers).toHaveLength(had + 1);
      return view.latest("picker");
    };
    const choose = (value) => view.send({ type: "choose", value });

    expect(await choose("0")).toBe("element_gone");
    for (const y of [0.1, 0.35, 0.6]) {
      expect((await pickerAt(0.1, y)).options).toEqual([
        { value: "0", label: "Tea", isDisabled: false },
        { value: "2", label: "Cola", group: "Cold", isDisabled: true },
        { value: "3", label: "Juice", group: "Cold", isDisabled: false },
      ]);
      expect([await choose("2"), await choose("0"), await choose("3")]).toEqual(["invalid_request", "done", "done"]);
    }
    expect(await pickerAt(0.5, 0.7)).toEqual({ type: "picker", kind: "date", value: "", min: "2030-01-01" });
    expect([await choose("soon"), await choose("2030-12-31")]).toEqual(["invalid_request", "done"]);
    await expect.poll(titleIn(view)).toBe("Got juice juice juice 2030-12-31");
    if (model !== "Desktop") expect((await pickerAt(0.45, 0.25)).value).toBe("2030-12-31");
    expect(await pickerAt(0.1, 0.1)).toMatchObject({ kind: "select", value: "3" });

    expect([await watcher.send({ type: "choose", value: "" }), watcher.latest("picker")]).toEqual([
      "forbidden",
      undefined,
    ]);
    await view.send({ type: "reload" });
    expect(await choose("2031-01-01")).toBe("element_gone");
  });

  test("each tap on a file input tells the holder how to give the page a file", async () => {
    const { view, web } = await viewOf(
      page(`<input type="file" ${placed(0, 0, 50)} onchange="document.title = files[0].name">`),
    );
    const told = () => view.news.filter(({ reason }) => reason === "file_wanted");
    for (const times of [1, 2]) {
      expect(await view.send({ type: "tap", x: 0.05, y: 0.02 })).toBe("done");
      await expect.poll(told).toHaveLength(times);
    }
    expect(told()[0]).toMatchObject({ type: "refused", hint: expect.stringContaining("simhost web upload") });
    await web("upload", import.meta.filename);
    await expect.poll(titleIn(view)).toBe("live-view.test.ts");
  });

  test("dialogs, popups, history and a page that hangs", async () => {
    const popup = page("<title>Popup</title><body bgcolor=red>");
    const first = page(`<title>First</title>
      <button ${placed(0, 0)} onclick="document.title = prompt('Name?', 'Ann')"></button>
      <button ${placed(20, 0)} onclick="window.open('${popup}')"></button>
      <button ${placed(40, 0)} onclick="for (;;);"></button>`);
    const { lease, view, web } = await viewOf(first);
    expect(await view.send({ type: "tap", x: 0.05, y: 0.05 })).toBe("done");
    await expect
      .poll(() => view.latest("page").dialog)
      .toEqual({ type: "prompt", message: "Name?", defaultPrompt: "Ann" });
    expect((await watch(bob, lease)).frames).not.toEqual([]);
    expect(await view.send({ type: "tap", x: 0.25, y: 0.05 })).toBe("dialog_open");
    expect(await view.send({ type: "answer", accept: true, text: "Zoë" })).toBe("done");
    await expect.poll(() => view.latest("page")).toEqual({ type: "page", url: first, title: "Zoë", isLoading: false });

    const before = view.frames.at(-1);
    await view.send({ type: "tap", x: 0.25, y: 0.05 });
    await expect.poll(titleIn(view)).toBe("Popup");
    await expect.poll(() => view.frames.at(-1).equals(before)).toBe(false);
    const red = view.frames.at(-1);
    await web("tab", "1");
    await expect.poll(titleIn(view)).toBe("Zoë");
    await expect.poll(() => view.frames.at(-1).equals(red)).toBe(false);

    view.socket.send(JSON.stringify({ type: "tap", x: 0.45, y: 0.05 }));
    expect(await view.send({ type: "open", url: first })).toBe("done");
    for (const url of ["file:///notes.txt", "chrome://version", "javascript:void(0)"])
      expect(await view.send({ type: "open", url })).toBe("invalid_request");
    const stuck = view.send({ type: "open", url: new URL("/never", first).href });
    expect([await view.send({ type: "home" }), await stuck]).toEqual(["done", "superseded"]);
    for (const [type, url] of [
      ["back", first],
      ["forward", "about:blank"],
    ]) {
      expect(await view.send({ type })).toBe("done");
      await expect.poll(() => view.latest("page").url).toBe(url);
    }
  });

  test("a view that closes in the middle of a gesture leaves no finger down", async () => {
    const { lease, view } = await viewOf(page(`<p ${placed(0, 0, 50)} ontouchcancel="document.title = 'let go'">`));
    const watcher = await watch(bob, lease);
    await view.send({ type: "pointer", phase: "down", x: 0.2, y: 0.2 });
    view.socket.terminate();
    await expect.poll(titleIn(watcher)).toBe("let go");
  });

  test("the view follows a page of the user's own Playwright", async () => {
    const { lease } = await alice.acquire();
    const view = await watch(bob, lease);
    const { access } = host.records("allocator", "devices").find(({ id }) => id === lease.device.id);
    await using browser = await chromium.connectOverCDP(access.cdpUrl);
    const url = page(MOVING);
    await (await browser.newPage()).goto(url);
    await expect.poll(() => view.latest("page")?.url).toBe(url);
    const seen = view.frames.length;
    await expect.poll(() => view.frames.length).toBeGreaterThan(seen + 5);
  });

  test("viewers see commands' names and outcomes, and a browser can save a screenshot", async () => {
    const url = page("<input>");
    const { lease, view, web } = await viewOf(url);
    const run = (command, ...positionals) =>
      alice.rpc("command", { command, positionals, meta: { leaseId: lease.id } });
    expect((await run("screenshot")).error.data.code).toBe("SESSION_NOT_FOUND");
    expect(await run("open")).toHaveProperty("result");
    const { artifactId } = (await run("screenshot")).result.data.artifacts[0];
    expect((await alice.open("GET", `/artifacts/${artifactId}`)).resume().statusCode).toBe(200);
    await run("fill", "@e999", "hunter2");
    await web("tabs");
    const watcher = await watch(bob, lease);
    await expect.poll(() => watcher.latest("page")?.url).toBe(url);
    for (const one of [view, watcher]) {
      await expect
        .poll(() => one.latest("commands").commands.map(({ name, outcome }) => `${name} ${outcome}`))
        .toEqual(["screenshot failed", "open succeeded", "screenshot succeeded", "fill failed", "web tabs succeeded"]);
      expect(JSON.stringify(one.news)).not.toContain("hunter2");
    }
  });

  test("a browser can record a page that it has opened in the live view", async () => {
    const own = TestHost.forTest().configure(LOCAL_PAGES);
    symlinkSync(join(ROOT, "test/stand-ins/ffmpeg.sh"), join(own.scratch, "ffmpeg"));
    own.env.PATH = `${own.scratch}:${process.env.PATH}`;
    const user = await (await own.start()).user("alice");
    const { lease } = await user.acquire();
    const [view, url] = [await watch(user, lease), page(MOVING)];
    await view.send({ type: "open", url });
    const run = (command, ...positionals) => user.rpc("command", { command, positionals, meta: { leaseId: lease.id } });
    for (const words of [["open"], ["record", "start"], ["wait", "1000"], ["record", "stop"]])
      expect(await run(...words)).toMatchObject({ result: {} });
    expect((await user.json("artifacts")).artifacts.map(({ type }) => type)).toContain("screen-recording");
    const seen = view.frames.length;
    await expect.poll(() => view.frames.length).toBeGreaterThan(seen + 5);
    expect(view.latest("page").url).toBe(url);
  });
});
