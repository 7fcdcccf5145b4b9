import { once } from "node:events";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";
import { createServer as createVite } from "vite";
import { expect, onTestFinished, test } from "vitest";
import { WebSocket } from "ws";
import { Link } from "../../src/client/relay/link.ts";
import { findDeviceProcess } from "../../src/home/device-process.ts";
import { Home } from "../../src/home/paths.ts";
import { processesNaming, succeeded } from "../support/commands.ts";
import { TestHost } from "../support/host.ts";
import { connected, pageSaying, sdkOf, serveLocally } from "../support/streams.ts";
import { PIXEL, PIXEL_SHAPE } from "../support/user.ts";

const host = await TestHost.shared();

const linkOf = ({ token }, leaseId) =>
  Link.open({ url: host.url, token, ca: readFileSync(host.caFile, "utf8") }, leaseId);
const streamEntries = async (leaseId) =>
  (await host.json("audit")).entries.flatMap(({ action, subject }) =>
    subject === leaseId && action.startsWith("stream") ? action : [],
  );

function processDirOf({ lease }) {
  const { command } = processesNaming(lease.device.id).find((row) => row.command.includes("--user-data-dir"));
  return join(/--user-data-dir=(\S+)/.exec(command)[1], "../run");
}

test("two users both reverse port 3000, each page reaches its own user's server, and no other port does", async () => {
  const [alice, bob] = [await host.user("alice"), await host.user("bob")];
  const [hers, his] = [await serveLocally(pageSaying("Alice's app")), await serveLocally(pageSaying("Bob's app"))];
  await using one = await sdkOf(alice).acquire(PIXEL_SHAPE, { lane: "work", reverse: [`3000:${hers}`] });
  await using _other = await sdkOf(bob).acquire(PIXEL_SHAPE, { lane: "work", reverse: [`3000:${his}`] });
  await Promise.all([
    alice.command("work", "open", ["http://localhost:3000"]),
    bob.command("work", "open", ["http://127.0.0.1:3000"]),
  ]);
  expect([await alice.pageText("work"), await bob.pageText("work")]).toEqual([
    expect.stringContaining("Alice's app"),
    expect.stringContaining("Bob's app"),
  ]);
  expect((await alice.command("work", "open", [`http://localhost:${hers}`])).error.data.hint).toContain("--reverse");

  // The browser's proxy, through which port 3000 is reached, hangs up on any other process.
  const { command } = processesNaming(`--simhost-family=${one.lease.device.id}`).find((row) =>
    row.command.includes("--proxy-server"),
  );
  const stranger = connect(Number(/socks5:\/\/127\.0\.0\.1:(\d+)/.exec(command)[1]), "127.0.0.1");
  const greetAndConnect = [5, 1, 0, 5, 1, 0, 3, 9, ...Buffer.from("localhost"), 3000 >> 8, 3000 & 255];
  stranger.write(Buffer.from([...greetAndConnect, ...Buffer.from("GET / HTTP/1.0\r\n\r\n")]));
  expect(["", "\x05\x00"]).toContain(await text(stranger).catch(() => ""));

  await expect(linkOf(bob, one.lease.id)).rejects.toMatchObject({ reason: "forbidden" });
  await one.release();
  expect(await streamEntries(one.lease.id)).toEqual(["stream open relay", "stream close relay"]);
});

test("a connection that is opened ahead serves the next load, and is refused once its port is not reversed", async () => {
  const alice = await host.user("alice");
  await using device = await sdkOf(alice).acquire(PIXEL_SHAPE);
  await using browser = await chromium.connectOverCDP(device.env.SIMHOST_CDP_URL);
  const link = await linkOf(alice, device.lease.id);
  onTestFinished(() => link.close());
  const openAhead = () => link.request("/reversed-ahead/3000");
  await expect(openAhead()).rejects.toMatchObject({ reason: "not_found" });

  // Nobody reads this port's requests, so only the connection opened ahead can bring the page.
  const requests = await link.request("/reverse/3000");
  const ahead = openAhead();
  await expect(openAhead()).rejects.toMatchObject({ reason: "not_found" });
  const [page] = browser.contexts()[0].pages();
  const loaded = page.goto("http://localhost:3000/");
  const connection = await ahead;
  await once(connection, "data");
  connection.end(
    "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: text/html\r\n\r\n<link rel=icon href=data:,>Ahead",
  );
  await loaded;
  expect(await page.textContent("body")).toBe("Ahead");

  const unused = openAhead();
  requests.destroy();
  await expect(unused).rejects.toMatchObject({ reason: "not_found" });
});

test("a warm browser's rehearsal works, and leaves its user nothing to see @slow", async () => {
  const warmHost = await TestHost.start({ warm: [{ ...PIXEL_SHAPE, count: 1 }] });
  const alice = await warmHost.user("alice");
  await expect.poll(async () => (await alice.status()).devices).toMatchObject([{ state: "warm" }]);
  const port = await serveLocally(pageSaying("Alice's app"));
  await using device = await sdkOf(alice).acquire(PIXEL_SHAPE, { reverse: [port] });
  await using browser = await chromium.connectOverCDP(device.env.SIMHOST_CDP_URL);
  const [page, ...others] = browser.contexts().flatMap((context) => context.pages());
  expect([page.url(), await page.evaluate("history.length"), others]).toEqual(["about:blank", 1, []]);
  expect(await page.evaluate('performance.getEntriesByType("resource")')).toEqual([]);
  expect(await page.content()).toBe("<html><head></head><body></body></html>");
  const session = await browser.newBrowserCDPSession();
  expect((await session.send("Target.getBrowserContexts")).browserContextIds).toEqual([]);
  await page.goto(`http://localhost:${port}/`);
  expect(await page.textContent("h1")).toBe("Alice's app");
  const { lane, id } = device.lease;
  const network = JSON.stringify(
    await alice.command(lane, "open").then(() => alice.command(lane, "network", ["dump"])),
  );
  expect(new Set(network.match(/localhost:\d+/g))).toEqual(new Set([`localhost:${port}`]));
  await page.context().newPage();
  const { tabs } = (await succeeded(alice.cli("web", "tabs", "--lease", id, "--json"))).json;
  expect(tabs.map((tab) => tab.id)).toEqual([1, 2]);
  expect(readFileSync(new Home(warmHost.home).log("daemon"), "utf8")).not.toContain("rehearsal failed");
});

test("a rehearsal ends when its daemon goes, and leaves no tab, tab id or request for the evidence @slow", async () => {
  const alice = await host.user("alice");
  await using device = await sdkOf(alice).acquire(PIXEL_SHAPE);
  await using browser = await chromium.connectOverCDP(device.env.SIMHOST_CDP_URL);
  const processDir = processDirOf(device);
  const [first, next] = [findDeviceProcess(processDir).client, findDeviceProcess(processDir).client];
  onTestFinished(() => next.close());

  // While this client holds new pages before their start, the rehearsal cannot go on.
  const holder = new WebSocket(device.env.SIMHOST_CDP_URL);
  const heard = [];
  await once(
    holder.on("message", (message) => heard.push(JSON.parse(message))),
    "open",
  );
  const params = { autoAttach: true, flatten: true, waitForDebuggerOnStart: true };
  holder.send(JSON.stringify({ id: 1, method: "Target.setAutoAttach", params }));
  await expect.poll(() => heard.some(({ id }) => id === 1)).toBe(true);
  first.call("rehearse", {}).catch(() => undefined);
  await expect.poll(() => heard.some((event) => event.params?.waitingForDebugger)).toBe(true);
  first.close();
  holder.close();

  // The next daemon asks for a rehearsal of its own.
  await once(holder, "close");
  await next.call("rehearse", {});
  expect((await next.call("findings", { since: 0 })).requests).toEqual([]);
  await browser.contexts()[0].newPage();
  const { tabs } = (await succeeded(alice.cli("web", "tabs", "--lease", device.lease.id, "--json"))).json;
  expect(tabs.map((tab) => tab.id)).toEqual([1, 2]);
});

test("a rehearsal that is cut off while it loads in the user's tab leaves that tab blank @slow", async () => {
  const alice = await host.user("alice");
  await using device = await sdkOf(alice).acquire(PIXEL_SHAPE);
  await using browser = await chromium.connectOverCDP(device.env.SIMHOST_CDP_URL);
  const [page] = browser.contexts()[0].pages();
  const { client } = findDeviceProcess(processDirOf(device));

  // The load is held until its daemon has gone, and then fails.
  const held = Promise.withResolvers();
  await page.route("**/nothing", held.resolve);
  client.call("rehearse", {}).catch(() => undefined);
  const [route, navigated] = [await held.promise, page.waitForEvent("framenavigated")];
  client.close();
  await route.abort().catch(() => undefined);
  await navigated;
  await expect
    .poll(() => page.evaluate("[location.href, history.length]").catch(() => undefined))
    .toEqual(["about:blank", 1]);
});

test("the browser has no debugging port that works without its secret", async () => {
  const { stdout } = await succeeded(
    host.cli(
      "run",
      ...PIXEL,
      "--",
      process.execPath,
      "-e",
      `
    const { host, pathname } = new URL(process.env.SIMHOST_CDP_URL);
    const opens = (path) => new Promise((done) => Object.assign(new WebSocket("ws://" + host + path), { onopen: () => done(true), onerror: () => done(false) }));
    const read = (path) => fetch("http://" + host + path).then((reply) => reply.text());
    Promise.all([opens(pathname), opens("/devtools/browser"), read("/json/version"), read("/json/list")]).then((all) => process.stdout.write(JSON.stringify(all), () => process.exit()));`,
    ),
  );
  expect(JSON.parse(stdout)).toEqual([true, false, "", '[{"type":"page"}]']);
});

test("`run` says so when nothing listens on the user's side, and refuses a port that is none @slow", async () => {
  const alice = await host.user("alice");
  const result = await alice.cli(
    "run",
    ...PIXEL,
    "--reverse",
    "3000:9",
    "--",
    "agent-device",
    "open",
    "http://localhost:3000",
  );
  expect([result.code, result.stderr]).toEqual([
    1,
    expect.stringContaining("nothing listens on port 9 of this machine"),
  ]);
  expect(result.stderr).toContain("`--reverse");
  for (const ports of [["localhost:3000"], ["70000"], ["3000:1", "3000:2"]])
    expect((await alice.cli("run", ...PIXEL, ...ports.flatMap((port) => ["--reverse", port]), "--", "true")).code).toBe(
      2,
    );
});

test("a Vite dev server's hot reload reaches the page, also after the front end and the daemon have crashed @slow", async () => {
  const root = join(host.scratch, "vite-app");
  const write = (word) =>
    writeFileSync(
      join(root, "word.js"),
      `document.querySelector("h1").textContent = "${word}"; import.meta.hot.accept();`,
    );
  mkdirSync(root);
  writeFileSync(join(root, "index.html"), '<h1></h1><script type="module" src="/word.js"></script>');
  write("first");
  let loads = 0;
  const counting = { name: "count", transformIndexHtml: () => void loads++ };
  const vite = await createVite({
    root,
    configFile: false,
    logLevel: "silent",
    plugins: [counting],
    server: { port: 0 },
  });
  onTestFinished(() => vite.close());
  const { port } = (await vite.listen()).httpServer.address();

  const alice = await host.user("alice");
  const { lease } = await alice.acquire({ lane: "vite" });
  await connected(alice, lease.id, "--reverse", String(port));
  await alice.command("vite", "open", [`http://localhost:${port}`]);
  await expect.poll(() => alice.pageText("vite")).toContain("first");
  for (const service of ["frontend", "daemon"]) {
    await host.kill(service);
    write(`after the ${service}`);
    await expect.poll(() => alice.pageText("vite")).toContain(`after the ${service}`);
  }
  // Vite loads the page again if its WebSocket ever closes.
  expect([loads, await streamEntries(lease.id)]).toEqual([1, ["stream open relay"]]);
});

test("a stream is gone when `revoke` returns, although the lease goes on under another token", async () => {
  const [kept, leaked] = [await host.user("alice"), await host.user("alice")];
  const { lease } = await kept.acquire();
  const [own, other] = [await linkOf(kept, lease.id), await linkOf(leaked, lease.id)];
  onTestFinished(() => own.close());
  await other.request("/reverse/3000");
  await expect(own.request("/reverse/3000")).rejects.toMatchObject({ reason: "port_taken" });

  await host.cli("tokens", "revoke", leaked.credentialId);
  await own.request("/reverse/3000");
  await expect.poll(() => other.ended.reason?.reason).toBe("authorization_revoked");
});

test("a device's process that does not confirm a revocation is killed @slow", async () => {
  const [kept, leaked] = [await host.user("alice"), await host.user("alice")];
  const { lease } = await kept.acquire();
  const link = await linkOf(leaked, lease.id);
  onTestFinished(() => link.close());
  const deviceProcess = () =>
    processesNaming(`${lease.device.id}/run`).filter(({ command }) => command.includes("device.js"));
  process.kill(deviceProcess()[0].pid, "SIGSTOP");
  await succeeded(host.cli("tokens", "revoke", leaked.credentialId));
  expect(deviceProcess()).toEqual([]);
  await expect.poll(async () => (await kept.lease(lease.id)).ended?.reason).toBe("device_died");
});

test("`connect` never releases, a page that chatters renews nothing, and the end of the lease ends it @slow", async () => {
  const alice = await host.user("alice");
  const { lease } = await alice.acquire({ lane: "chatty" });
  const seen = await succeeded(
    alice.cli("connect", lease.id, "--", "printenv", "SIMHOST_LEASE_ID", "AGENT_DEVICE_SESSION"),
  );
  expect([seen.stdout, (await alice.lease(lease.id)).state]).toEqual([`${lease.id}\nchatty\n`, "active"]);

  let polls = 0;
  const port = await serveLocally((request, response) => {
    polls++;
    pageSaying("<script>setInterval(() => fetch('/'), 50)</script>")(request, response);
  });
  const running = await connected(alice, lease.id, "--reverse", `3000:${port}`);
  await alice.command("chatty", "open", ["http://localhost:3000"]);
  const [{ expiresAt }, pollsThen] = [await alice.lease(lease.id), polls];
  await sleep(2000);
  await expect.poll(() => polls).toBeGreaterThan(pollsThen + 5);
  expect((await alice.lease(lease.id)).expiresAt).toBe(expiresAt);

  await host.cli("release", lease.id, "--force");
  expect(await running.finished).toMatchObject({ code: 75, stdout: expect.stringContaining("force_released") });
});

test("a lease's streams and connections have limits, and the stream route takes only WebSockets with a token", async () => {
  const alice = await host.user("alice");
  const { lease } = await alice.acquire();
  const path = (index) => `/v1/leases/${lease.id}/stream?stream=stream-${index}-of-many`;
  const statusOf = async (index, token = alice.token) => {
    const socket = new WebSocket(host.url + path(index), {
      ca: readFileSync(host.caFile),
      headers: { authorization: `Bearer ${token}` },
    });
    onTestFinished(() => socket.on("error", () => {}).terminate());
    return Promise.race([
      once(socket, "open").then(() => 101),
      once(socket, "unexpected-response").then(([, { statusCode }]) => statusCode),
    ]);
  };
  expect([await statusOf(0, "wrong"), (await alice.http("GET", path(0))).status]).toEqual([401, 400]);

  const link = await linkOf(alice, lease.id);
  onTestFinished(() => link.close());
  for (let index = 1; index < 16; index++) expect(await statusOf(index)).toBe(101);
  expect(await statusOf(16)).toBe(429);
  for (let port = 1; port <= 32; port++) await link.request(`/reverse/${port}`);
  await expect(link.request("/reverse/33")).rejects.toMatchObject({
    message: expect.stringContaining("32 reversed ports"),
  });
  await expect(link.request("/nothing")).rejects.toMatchObject({ reason: "unsupported" });
});
