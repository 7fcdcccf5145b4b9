import { execFile } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, onTestFinished, test, vi } from "vitest";
import { Connection } from "../../src/client/connection.ts";
import { connectionOf } from "../../src/client/logins.ts";
import { ROOT, succeeded } from "../support/commands.ts";
import { expectWholeJobToWork, machineOf, officeCertificate } from "../support/far-user.ts";
import { InstantHost, TestHost } from "../support/host.ts";
import { ownPort } from "../support/ports.ts";
import { PASSWORD, startProxy } from "../support/proxy.ts";
import { startReceiver } from "../support/receiver.ts";
import { PIXEL } from "../support/user.ts";

/** Users know this host by a name that only the proxy can resolve, so whatever works has gone through the proxy. */
async function hostBeyondProxy(Host, settings = {}, env = {}) {
  const port = await ownPort();
  const named = { listen: `127.0.0.1:${port}`, publicUrl: `https://devices.invalid:${port}`, ...settings };
  const host = await Host.start(named, { env, hasOwnAuthority: true });
  return { host, alice: await host.user("alice"), target: `devices.invalid:${port}` };
}

test("login, calls and the stock client go through the proxy, and a proxy that fails is named without its password", async () => {
  const proxy = await startProxy();
  const { alice, target } = await hostBeyondProxy(InstantHost);
  const { cli, login } = machineOf(alice, { HTTPS_PROXY: proxy.url });
  expect((await login()).json).toMatchObject({ userId: "alice" });
  // The stock client gives its first request 3 s, which the other tests' load can use up.
  const job = 'for try in 1 2 3; do agent-device wait 1 && echo "direct: $NO_PROXY" && exit; done; exit 1';
  expect((await succeeded(cli(["run", ...PIXEL, "--", "sh", "-c", job]))).stdout).toContain(
    "direct: localhost,127.0.0.1",
  );
  expect(new Set(proxy.asked)).toEqual(new Set([target]));

  const expectFailure = async (pending, reason, cause) => {
    const { json, text } = await pending;
    expect(json).toMatchObject({
      reason,
      message: expect.stringContaining(`http://${proxy.address} (from HTTPS_PROXY)`),
    });
    expect([text.includes(cause), text.includes("hush")]).toEqual([true, false]);
  };
  proxy.asked.length = 0;
  const wrong = { HTTPS_PROXY: proxy.url.replace(PASSWORD, "hush") };
  await expectFailure(cli(["acquire", ...PIXEL, "--wait", "60", "--json"], { env: wrong }), "proxy_refused", "407");
  expect(proxy.asked).toHaveLength(1);
  proxy.refuseWith = 401;
  expect((await cli(["status", "--json"])).json.hint).toContain("password");
  proxy.refuseWith = 503;
  await expectFailure(cli(["status", "--json"]), "host_unreachable", "503");
  proxy.stop();
  await expectFailure(login(), "host_unreachable", "ECONNREFUSED");
});

test("the host's webhooks go through the proxy, and its password reaches no log @slow", async () => {
  const [proxy, receiver] = [await startProxy(), await startReceiver()];
  const settings = { "webhooks.urls": [receiver.url.replace("127.0.0.1", "alerts.invalid")] };
  const host = await InstantHost.start(settings, { env: { http_proxy: proxy.url } });
  await succeeded(host.cli("webhooks", "test"));
  expect(receiver.received).toMatchObject([{ headers: { host: expect.stringContaining("alerts.invalid") } }]);

  proxy.stop();
  const { text } = await host.cli("webhooks", "test");
  const logs = readdirSync(join(host.home, "logs")).map((name) => readFileSync(join(host.home, "logs", name), "utf8"));
  expect(text).toContain(`proxy http://${proxy.address} (from http_proxy) failed`);
  expect(text + logs.join("")).not.toContain("hush");
});

test("streams, downloads and events go through a proxy that itself speaks TLS @slow", async () => {
  const { host, alice, target } = await hostBeyondProxy(TestHost);
  const { caFile: NODE_EXTRA_CA_CERTS, ...tls } = officeCertificate(host.scratch);
  const proxy = await startProxy(tls);
  const variables = { HTTPS_PROXY: proxy.url, HTTP_PROXY: proxy.url, NODE_EXTRA_CA_CERTS };
  const machine = machineOf(alice, variables);
  await succeeded(machine.login());
  await expectWholeJobToWork(machine);

  const sdk = JSON.stringify(join(ROOT, "dist/client/index.js"));
  const script = `for await (const { type } of new (await import(${sdk})).Simhost().events({ after: 0 }))
    if (type === "lease.ended") { console.log(type); break; }`;
  // The Node that runs npm may be as old as the SDK allows.
  const node = process.env.npm_node_execpath ?? process.execPath;
  const env = { SIMHOST_HOME: machine.dir, ...variables };
  const { stdout } = await promisify(execFile)(node, ["--input-type=module", "-e", script], { env, timeout: 60_000 });
  expect(stdout).toBe("lease.ended\n");
  expect(new Set(proxy.asked)).toEqual(new Set([target]));
});

test("the owner's own host is never asked of the proxy @slow", async () => {
  const proxy = await startProxy();
  const host = await InstantHost.start({}, { env: { HTTPS_PROXY: proxy.url } });
  await succeeded(host.cli("run", ...PIXEL, "--", "agent-device", "wait", "1"));
  expect([proxy.asked, await host.json("env")]).toEqual([
    [],
    expect.not.objectContaining({ NODE_OPTIONS: expect.anything() }),
  ]);

  // With the owner's own certificate, the host's address can be any name.
  vi.stubEnv("HTTPS_PROXY", proxy.url);
  onTestFinished(() => void vi.unstubAllEnvs());
  const own = { ...(await new Connection({ home: host.home }).httpsLogin()), url: "https://devices.invalid" };
  expect([connectionOf(own).proxy, connectionOf({ ...own, isOwnHost: false }).proxy]).toEqual([
    undefined,
    expect.anything(),
  ]);
});
