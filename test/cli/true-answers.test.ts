import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { describe, expect, onTestFinished, test } from "vitest";
import { Simhost } from "../../src/client/index.ts";
import { Home } from "../../src/home/paths.ts";
import { setSetting } from "../../src/home/settings.ts";
import { BASE_ENV, launch, SIMHOST, succeeded } from "../support/commands.ts";
import { InstantHost } from "../support/host.ts";
import { PIXEL, PIXEL_SHAPE } from "../support/user.ts";

const host = await InstantHost.shared({ "leases.maxPerUser": 1, "capacity.running": 2 });
const [alice, bob, carol] = await Promise.all(["alice", "bob", "carol"].map((name) => host.user(name)));
const sdk = new Simhost({ url: host.url, token: alice.token, caFile: host.caFile, home: alice.dir });

async function agentOf(env, ...flags) {
  const agent = new Client({ name: "agent", version: "1" });
  const server = { command: process.execPath, args: [SIMHOST, ...flags, "mcp"], env: { ...BASE_ENV, ...env } };
  await agent.connect(new StdioClientTransport(server));
  onTestFinished(() => agent.close());
  return async (name, input = {}) => (await agent.callTool({ name, arguments: input })).structuredContent;
}

describe("exit codes", () => {
  test("a key whose lease has ended gets a failure that says how, while HTTP replays its answer", async () => {
    const { lease } = await alice.json("acquire", ...PIXEL, "--key", "once");
    await host.cli("release", lease.id, "--force");
    expect(await alice.cli("acquire", ...PIXEL, "--key", "once", "--json")).toMatchObject({
      code: 1,
      json: { outcome: "rejected", reason: "force_released", message: expect.stringContaining(lease.id) },
    });
    expect(await alice.acquire({ attemptKey: "once", lane: "once" })).toMatchObject({ outcome: "acquired" });
  });

  test("--wait at the user's limit waits, and exits 75 when the time is up", async () => {
    const { lease } = await alice.acquire();
    const ask = (...flags) => alice.launch("acquire", ...PIXEL, "--json", ...flags);
    const reason = "too_many_leases";
    expect(await ask().finished).toMatchObject({ code: 1, json: { outcome: "rejected", reason } });
    expect(await ask("--wait", "0.2").finished).toMatchObject({ code: 75, json: { outcome: "waiting", reason } });
    const waiter = ask("--wait", "60");
    await expect.poll(() => waiter.stderr).not.toBe("");
    await sdk.release(lease.id);
    expect((await waiter.finished).code).toBe(0);
  });

  test("--wait exits 75 on a paused host, and 1 on a request that no wait can cure", async () => {
    const paused = await InstantHost.start();
    expect((await paused.cli("acquire", "--platform", "web", "--device", "Nothing", "--wait", "1")).code).toBe(1);
    await paused.cli("maintenance", "pause", "--reason", "lunch");
    expect((await paused.cli("run", ...PIXEL, "--wait", "0.2", "--", "true")).code).toBe(75);
  });

  test("run fails if its lease was lost just as the command ended", async () => {
    // `run` is frozen until both have happened, so only the answer to its release can tell it of the loss.
    const loseLease = `kill -STOP $PPID; "$SIMHOST_NODE" ${SIMHOST} release --force $SIMHOST_LEASE_ID >/dev/null`;
    const run = await host.cli("run", ...PIXEL, "--", "sh", "-c", `${loseLease}; (sleep 0.2; kill -CONT $PPID) &`);
    expect(run).toMatchObject({ code: 75, stderr: expect.stringContaining("force_released") });
  });

  test("webhooks test fails if it sent nothing", async () => {
    setSetting(new Home(host.home), "webhooks.urls", [host.url]);
    onTestFinished(() => setSetting(new Home(host.home), "webhooks.urls", []));
    expect((await host.cli("webhooks", "test")).code).toBe(1);
  });
});

describe("notices", () => {
  async function loseLeaseIn(lane) {
    const { lease } = await alice.acquire({ lane });
    await host.cli("release", lease.id, "--force");
    return lease.id;
  }

  test("run is told once that its lane's last lease was taken, even after a refusal", async () => {
    const lost = await loseLeaseIn("told");
    const run = () => alice.cli("run", ...PIXEL, "--lane", "told", "--", "true");
    const { lease: blocker } = await alice.acquire();
    expect((await run()).code).toBe(1);
    await sdk.release(blocker.id);
    expect(await run()).toMatchObject({
      code: 0,
      stderr: expect.stringContaining(`${lost} has ended (force_released)`),
    });
    expect(await run()).toMatchObject({ code: 0, stderr: expect.not.stringContaining(lost) });
  });

  test("the SDK is told too, and its refusals have a name of their own", async () => {
    const [lost, notices] = [await loseLeaseIn("sdk"), []];
    await using device = await sdk.acquire(PIXEL_SHAPE, { lane: "sdk", onNotice: (notice) => notices.push(notice) });
    expect([device.lease.notice, notices]).toEqual([expect.stringContaining(lost), [device.lease.notice]]);
    await expect(sdk.acquire(PIXEL_SHAPE)).rejects.toMatchObject({ name: "RefusedError" });
  });

  test("acquire, renew and MCP show a lease's notice @slow", async () => {
    const closing = await InstantHost.start({ "maintenance.graceSeconds": 600 });
    const call = await agentOf(closing.env);
    await call("acquire", { platform: "web", device: "Pixel 8" });
    const { lease } = await closing.json("acquire", ...PIXEL, "--lane", "mine");
    const maintenance = closing.launch("maintenance", "run");
    onTestFinished(() => void maintenance.child.kill());
    await expect.poll(async () => (await call("status")).yours[0].notice).toContain("maintenance");
    expect((await closing.cli("acquire", ...PIXEL, "--lane", "mine")).stdout).toContain("maintenance");
    expect((await closing.cli("renew", lease.id)).stdout).toContain("maintenance");
  });
});

describe("hints", () => {
  test("every suggested command keeps --host, so that it can be pasted @slow", async () => {
    const env = { SIMHOST_HOME: bob.dir };
    const cli = (...args) => launch(SIMHOST, args, { env }).finished;
    await succeeded(cli("login", bob.invitation, "--name", "office"));
    await succeeded(cli("login", carol.invitation, "--name", "other"));

    const label = "see `simhost status`";
    const { stdout } = await cli("acquire", ...PIXEL, "--host", "office", "--label", label);
    expect(stdout).toContain("$(simhost --host office env --session");
    expect((await cli("status", "--host", "office", "--json")).json.leases).toMatchObject([{ label }]);
    await succeeded(cli(...stdout.match(/Release it: +simhost (.*)/)[1].split(" ")));

    const hostsOwn = "`simhost --host office status`";
    expect((await cli("renew", "nothing", "--host", "office")).stderr).toContain(hostsOwn);
    expect((await cli("renew", "nothing", "--host", "office", "--json")).json.hint).toContain(hostsOwn);
    const call = await agentOf(env, "--host", "office");
    expect((await call("acquire", { platform: "web", device: "Pixel 8" })).howToDrive).toContain(
      "--host office connect",
    );
  });

  test("tokens create says which secret to send, and what the other is for", async () => {
    const { stdout } = await host.cli("tokens", "create", "dan", "--host", "local");
    expect(stdout).toMatch(/Send dan only this invitation.*`simhost login`:\n.*\n.*SIMHOST_TOKEN.*\n +sht_/);
  });
});

test("uninstall names the live leases of a running or a stopped host, and goes on only with --release @slow", async () => {
  const leaving = await InstantHost.start();
  const { lease } = await (await leaving.user("erin")).acquire();
  const refusal = { code: 1, stderr: expect.stringContaining(`${lease.id}: ${leaving.nameOf("erin")}`) };
  expect(await leaving.cli("uninstall")).toMatchObject(refusal);
  await succeeded(leaving.cli("stop", "--json")).then(({ json }) => expect(json.stopped).toBe(true));
  expect(await leaving.cli("uninstall")).toMatchObject(refusal);
  expect(await leaving.cli("uninstall", "--release", "--json")).toMatchObject({ code: 0, json: { keptLeases: 0 } });
  expect((await leaving.cli("uninstall")).code).toBe(0);
});
