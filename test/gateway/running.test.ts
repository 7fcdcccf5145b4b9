import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync, statSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { PassThrough } from "node:stream";
import { parse } from "plist";
import { expect, onTestFinished, test } from "vitest";
import { CODES_ROUTE } from "../../src/contract/console.ts";
import { decodeInvitation } from "../../src/contract/tokens.ts";
import { GATEWAY_FLAGS } from "../../src/home/service.ts";
import { processesNaming } from "../support/commands.ts";
import { TestGateway } from "../support/gateway.ts";
import { InstantHost } from "../support/host.ts";
import { PASSWORD, query, TestPostgres } from "../support/postgres.ts";
import { TestReplica } from "../support/replica.ts";
import { StandIns } from "../support/stand-ins.ts";
import { TestUser } from "../support/user.ts";

test("a gateway starts, serves a token that it made, and serves it again on the same port after a stop", async () => {
  const gateway = TestGateway.forTest();
  const started = await gateway.json("gateway", "start", "--detach", "--listen", "127.0.0.1:0");
  expect(started).toEqual({ url: expect.stringMatching(/^https:/), caFile: expect.any(String) });
  const created = await gateway.json("gateway", "tokens", "create", "alice");
  const alice = new TestUser(Object.assign(gateway, started), created);
  expect((await alice.http("GET", "/v1/me")).body.userId).toBe("alice");

  expect(await gateway.json("gateway", "stop")).toEqual({ stopped: true });
  await gateway.start();
  expect(gateway.url).toBe(started.url);
  expect((await alice.http("GET", "/v1/me")).body.userId).toBe("alice");
});

test("in the foreground, a stop answers the request that is under way, takes no other, and exits 0 @slow", async () => {
  const gateway = TestGateway.forTest().configure();
  const running = gateway.launch("gateway", "start", "--json");
  await expect.poll(() => running.stdout).toContain("caFile");
  const [alice, body] = [await Object.assign(gateway, running.json).user("alice"), new PassThrough()];
  const { pid } = await gateway.signal("SIGCONT");
  expect(execFileSync("ps", ["-wwo", "args=", "-p", String(pid)], { encoding: "utf8" })).toContain(
    GATEWAY_FLAGS.join(" "),
  );
  body.write("{");
  const answered = alice.http("POST", CODES_ROUTE, body);
  await expect.poll(async () => (await gateway.ask("listTokens"))[0].lastUsedAt).not.toBeNull();

  running.child.kill("SIGINT");
  await expect.poll(() => alice.http("GET", "/health").catch(({ code }) => code)).toBe("ECONNREFUSED");
  body.end("}");

  expect([(await answered).status, (await running.finished).code]).toEqual([200, 0]);
});

test("a gateway runs beside a host in one home, with settings, tokens, logs and an audit of its own @slow", async () => {
  const host = await InstantHost.start();
  const gateway = new TestReplica(host.scratch, "home");
  onTestFinished(() => gateway.kill());
  const run = (...words) => gateway.json("gateway", ...words);
  expect((await run("tokens", "list")).reason).toBe("gateway_not_running");
  expect((await run("start", "--detach", "--listen", new URL(host.url).host)).reason).toBe("listen_failed");
  expect(await run("config", "get", "listen")).toBe("127.0.0.1:7420");

  Object.assign(
    gateway,
    await run("start", "--detach", "--listen", "127.0.0.1:0", "--advertise", "https://gw.test:1/"),
  );
  await run("config", "set", "leases.maxPerUser", "3");
  const created = await run("tokens", "create", "alice", "--role", "viewer", "--expires", "90d");

  expect(decodeInvitation(created.invitation)).toMatchObject({ url: "https://gw.test:1", token: created.token });
  const statusAt = async (server) => (await new TestUser(server, created).http("GET", "/v1/me")).status;
  expect([await statusAt(gateway), await statusAt(host)]).toEqual([200, 401]);
  expect(await host.json("config", "get", "leases.maxPerUser")).toBe(100);
  expect((await run("config", "set", "lisen", "x")).hint).toContain("listen? `simhost gateway config get`");
  expect((await run("audit")).entries.map(({ subject }) => subject)).toEqual([
    "leases.maxPerUser",
    created.credentialId,
  ]);
  expect((await run("logs")).entries.map(({ message }) => message)).toContain("the gateway is serving");
  expect((await run("start", "--detach")).reason).toBe("already_running");
  await run("stop");
  expect((await host.json("status")).capacity).toBeDefined();
});

function withServiceTools() {
  const gateway = TestGateway.forTest().configure();
  const tools = new StandIns(join(gateway.scratch, "tools"));
  Object.assign(gateway.env, { HOME: tools.userHome, PATH: tools.env.PATH });
  return { gateway, tools };
}

test("launchd runs the gateway on PostgreSQL, whose password is in no service file and no process @slow", async () => {
  const { gateway, tools } = withServiceTools();
  tools.install("launchctl");
  gateway.env.SIMHOST_DATABASE_URL = await (await TestPostgres.start()).newDatabase();

  const { service } = await gateway.json("gateway", "install", "--service");

  const file = readFileSync(service.file, "utf8");
  expect([parse(file).Label, file.includes(PASSWORD)]).toEqual([expect.stringMatching(/^dev.simhost.gateway/), false]);
  expect(parse(file).ProgramArguments.slice(1, -1)).toEqual(GATEWAY_FLAGS);
  expect(statSync(gateway.ownHome.databaseUrl).mode & 0o777).toBe(0o600);
  expect(processesNaming(gateway.ownHome.launcher).map(({ command }) => command.includes(PASSWORD))).toEqual([false]);
  await gateway.user("alice");
  expect(await query(gateway.env.SIMHOST_DATABASE_URL, "SELECT role FROM credentials")).toHaveLength(1);

  await gateway.cli("gateway", "stop");
  expect((await gateway.json("gateway", "start", "--detach")).url).toBe(service.url);
  expect(processesNaming(gateway.ownHome.launcher)).toHaveLength(1);
  expect((await gateway.json("gateway", "uninstall")).removed).toBe(service.file);
  expect(processesNaming(gateway.ownHome.launcher)).toEqual([]);
});

test("systemd gets a unit of the gateway's own, which takes the place of a gateway started by hand @slow", async () => {
  const { gateway, tools } = withServiceTools();
  const { launcher, root } = gateway.ownHome;
  const start = `SIMHOST_HOME='${root}' '${process.execPath}' '${launcher}' </dev/null >/dev/null 2>&1 &`;
  tools.script("systemctl", `if [ "$2" = enable ]; then ${start} fi`);
  tools.script("loginctl", "");
  await gateway.start();

  const { service } = await gateway.json("gateway", "install", "--service");

  expect(service).toMatchObject({ url: gateway.url, label: expect.stringMatching(/^simhost-gateway-/) });
  expect(readFileSync(service.file, "utf8")).toContain(`"${launcher}"`);
  expect(readFileSync(service.file, "utf8")).toContain(`"SIMHOST_HOME=${root}"`);
  expect(processesNaming(launcher)).toHaveLength(1);
});

test("if the service cannot start the gateway, the install gives the cause from its log @slow", async () => {
  const { gateway, tools } = withServiceTools();
  const { launcher, root } = gateway.ownHome;
  const taken = createServer().listen(0, "127.0.0.1");
  onTestFinished(() => void taken.close());
  await once(taken, "listening");
  const listen = `127.0.0.1:${taken.address().port}`;
  gateway.configure({ listen });
  const start = `SIMHOST_HOME='${root}' '${process.execPath}' '${launcher}' </dev/null >/dev/null 2>&1`;
  tools.script("systemctl", `if [ "$2" = start ]; then ${start}; fi; true`);
  tools.script("loginctl", "");

  expect(await gateway.json("gateway", "install", "--service")).toMatchObject({
    reason: "start_failed",
    message: expect.stringContaining(listen),
  });
});
