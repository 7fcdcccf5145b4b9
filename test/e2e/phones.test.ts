import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { afterAll, afterEach, expect, onTestFinished, test } from "vitest";
import { Link } from "../../src/client/relay/link.ts";
import { Emulator } from "../../src/device/phone/emulator.ts";
import { succeeded } from "../support/commands.ts";
import { TestHost } from "../support/host.ts";
import { adbOn, fetchInEmulator, hostsAdbServer, leasePhone, phoneFolders, phoneProcess } from "../support/phones.ts";
import { ownPort } from "../support/ports.ts";
import { connected, pageSaying, serveLocally } from "../support/streams.ts";

const host = new TestHost().useStandIns({ "android.adbPort": await ownPort() });
afterAll(() => host.dispose());
await host.start();
const [alice, bob] = [await host.user("alice"), await host.user("bob")];
const release = (user, { id }) => user.http("DELETE", `/v1/leases/${id}`);
afterEach(async () => {
  for (const user of [alice, bob]) await Promise.all((await user.leases()).map((lease) => release(user, lease)));
});

const linkOf = ({ token }, { id }) => Link.open({ url: host.url, token, ca: readFileSync(host.caFile, "utf8") }, id);
const inEmulator = ({ device }, port) => fetchInEmulator(adbOn(hostsAdbServer(host).port), device.id, port);

async function inSimulator({ device }, ...urls) {
  const script = `Promise.all(${JSON.stringify(urls)}.map((url) => fetch(url).then((reply) => reply.text(), () => "refused"))).then((all) => console.log(JSON.stringify(all)))`;
  const { deviceSet } = host.records("daemon", "leases").find(({ access }) => access?.id === device.id).access;
  const args = ["simctl", "--set", deviceSet, "spawn", device.id, process.execPath, "-e", script];
  return JSON.parse((await promisify(execFile)(host.tools.path("xcrun"), args, { env: host.tools.env })).stdout);
}

test("two emulators' port 8081 each reach their own user, through the engine's `open` and through restarts @slow", async () => {
  const [hers, his] = await Promise.all([leasePhone(alice, "android"), leasePhone(bob, "android")]);
  expect(phoneFolders(host)).toEqual([]);
  await connected(alice, hers.id, "--reverse", `8081:${await serveLocally(pageSaying("Alice"))}`);
  const running = await connected(bob, his.id, "--reverse", `8081:${await serveLocally(pageSaying("Bob"))}`);
  const both = () => Promise.all([inEmulator(hers, 8081), inEmulator(his, 8081)]);
  const pages = ["<h1>Alice</h1>", "<h1>Bob</h1>"];
  expect([await both(), await inEmulator(hers, 8082)]).toEqual([pages, "refused"]);

  for (const port of [8081, 8082])
    expect(await alice.command("phone", "open", [`http://localhost:${port}`])).toHaveProperty("result");
  expect(host.tools.calls(/reverse:forward:.*;tcp:/)).toEqual([expect.stringContaining("tcp:8082;tcp:8082")]);

  const pid = phoneProcess(hers.id);
  await host.kill("daemon");
  process.kill(hostsAdbServer(host).process.pid, "SIGKILL");
  await expect.poll(both).toEqual(pages);
  expect(phoneProcess(hers.id)).toBe(pid);

  process.kill(phoneProcess(his.id), "SIGKILL");
  await expect.poll(() => running.stderr).toContain("The reversed port 8081 works again");
  expect(await both()).toEqual(pages);

  running.child.kill();
  await expect.poll(() => host.tools.calls(/killforward:tcp:8081/)).toHaveLength(1);
  const refused = await bob.json("connect", his.id, "--reverse", "7007");
  expect(JSON.stringify(refused)).toContain("The emulator cannot listen on port 7007");
});

test("a phone's process is gone before its device is given back, even if it hangs and the daemon has crashed @slow", async () => {
  const lease = await leasePhone(alice, "android");
  const running = await connected(alice, lease.id, "--reverse", "8081");
  process.kill(phoneProcess(lease.id), "SIGSTOP");
  await host.kill("daemon");
  await release(alice, lease);
  const stateOf = () => host.records("daemon", "leases").find(({ id }) => id === lease.id)?.state;
  await expect.poll(stateOf, { interval: 5 }).not.toBe("ending");
  expect([phoneProcess(lease.id), phoneFolders(host).includes(lease.id)]).toEqual([undefined, false]);
  expect((await running.finished).code).toBe(75);
});

test("a process that outlived its lease, as after a rollback, does not reach the next emulator on its serial @slow", async () => {
  const lease = await leasePhone(alice, "android");
  const emulator = await Emulator.find(lease.device.id, hostsAdbServer(host).port);
  (await emulator.open("shell:true")).destroy();
  await release(alice, lease);
  const taken = [];
  while (taken.length < 3 && !taken.includes(lease.device.id))
    taken.push((await leasePhone(bob, "android", `lane-${taken.length}`)).device.id);
  expect(taken).toContain(lease.device.id);
  await expect(emulator.open("shell:true")).rejects.toMatchObject({ reason: "device_died" });
});

test("a phone's process ends by itself without a daemon, and a daemon clears away what a crash left @slow", async () => {
  const lease = await leasePhone(alice, "ios");
  const link = await linkOf(alice, lease);
  expect([phoneProcess(lease.id), phoneFolders(host)]).toEqual([expect.any(Number), [lease.id]]);
  onTestFinished(() => link.close());
  await succeeded(host.cli("stop"));
  await expect.poll(() => [phoneProcess(lease.id), phoneFolders(host)], { timeout: 120_000 }).toEqual([undefined, []]);

  // A process that had not yet recorded itself, of a lease that has since ended.
  mkdirSync(join(host.home, "phones/lease-gone"));
  const stray = spawn("/bin/sleep", ["200"], { env: { SIMHOST_FAMILY: "lease-gone-phone" } });
  const exited = once(stray, "exit");
  await host.start();
  expect(await exited).toEqual([null, "SIGKILL"]);
  await expect.poll(() => phoneFolders(host)).toEqual([]);
  (await linkOf(alice, lease)).close();
});

test("on iOS a port goes to the first lease, serves only its simulator, and is never one of the host's @slow", async () => {
  const [hers, his] = await Promise.all([leasePhone(alice, "ios"), leasePhone(bob, "ios")]);
  const [port, served] = [await ownPort(), await serveLocally(pageSaying("Alice"))];
  await connected(alice, hers.id, "--reverse", `${port}:${served}`);
  const urls = [`http://127.0.0.1:${port}`, `http://[::1]:${port}`];
  expect(await inSimulator(hers, ...urls)).toEqual(["<h1>Alice</h1>", "<h1>Alice</h1>"]);
  expect(await inSimulator(his, ...urls)).toEqual(["refused", "refused"]);
  await expect(fetch(urls[0])).rejects.toThrow();

  const link = await linkOf(bob, his);
  onTestFinished(() => link.close());
  const refusalOf = (one) => link.request(`/reverse/${one}`).catch(({ message }) => message);
  expect(await refusalOf(port)).toContain(`alice's lease ${hers.id} has port ${port}`);
  expect(await refusalOf(await serveLocally(pageSaying("Nobody"), "::1"))).toContain("another program has port");
  for (const own of [host.settings["android.adbPort"], 5586, 5683])
    expect(await refusalOf(own)).toContain("keeps port");

  await release(alice, hers);
  await expect.poll(() => refusalOf(port)).not.toBeTypeOf("string");
});

test("the owner's simulator needs no help to reach the same port of the owner's machine @slow", async () => {
  const port = String(await serveLocally(pageSaying("Owner")));
  await succeeded(host.cli("run", "--platform", "ios", "--device", "iPhone 16", "--reverse", port, "--", "true"));
});

test("the stock client's Metro bridge is refused for good, with the name of what to use", async () => {
  for (const path of ["/api/metro/bridge", "/agent-device/api/metro/companion/register"]) {
    const { status, body } = await alice.http("POST", path, { tenantId: "a", runId: "b", leaseId: "c" });
    expect([status, JSON.stringify(body)]).toEqual([409, expect.stringContaining("--reverse")]);
  }
});
