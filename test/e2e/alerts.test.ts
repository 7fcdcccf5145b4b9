import { appendFileSync, existsSync, readFileSync, renameSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Webhook } from "standardwebhooks";
import { expect, test } from "vitest";
import { Home } from "../../src/home/paths.ts";
import { InstantHost } from "../support/host.ts";
import { startReceiver } from "../support/receiver.ts";

test("webhooks are signed, retried across a restart, and delayed by no dead receiver", async () => {
  let isUp = false;
  const [flaky, hanging] = [await startReceiver(() => (isUp ? 204 : 500)), await startReceiver(() => undefined)];
  const host = await InstantHost.start({ "webhooks.urls": [hanging.url, flaky.url] });
  const alice = await host.user("alice");
  const { lease } = await alice.acquire();
  const marker = join(host.home, "allocator/devices/web/.simhost-root");
  renameSync(marker, `${marker}-away`);

  await alice.http("DELETE", `/v1/leases/${lease.id}`);
  await expect.poll(() => flaky.ofType("device.quarantined").length).toBeGreaterThan(0);
  await host.kill("supervisor");
  isUp = true;
  renameSync(`${marker}-away`, marker);
  await host.set({ "disk.floorBytes": 1e15 });

  const delivered = async () =>
    (await host.json("webhooks")).deliveries.filter(({ state }) => state === "delivered").map(({ type }) => type);
  await expect.poll(delivered, { interval: 500 }).toEqual(["device.quarantined", "disk.low"]);
  const tries = flaky.ofType("device.quarantined");
  expect([tries.length > 1, new Set(tries.map(({ headers }) => headers["webhook-id"])).size]).toEqual([true, 1]);

  const { secret } = await host.json("webhooks", "secret");
  const { body, headers } = tries.at(-1);
  expect(new Webhook(secret).verify(body, headers).data.device.name).toBe(lease.device.id);
  expect(() => new Webhook(secret).verify(body.replace("quarantine", "forged"), headers)).toThrow();
  const shown = (await host.cli("logs")).text + (await host.cli("webhooks")).text;
  expect([shown.includes("secret-path"), shown.includes(secret), shown.includes("is in quarantine")]).toEqual([
    false,
    false,
    true,
  ]);
});

test("a process that hangs is restarted, and one that keeps dying shows as a crash loop @slow", async () => {
  const receiver = await startReceiver();
  const host = await InstantHost.start({ "webhooks.urls": [receiver.url] });
  const alice = await host.user("alice");
  const { lease } = await alice.acquire();
  const { daemon, allocator } = (await host.json("status")).processes;
  expect((await host.cli("webhooks", "test")).code).toBe(0);

  await host.set({ "supervisor.hangSeconds": 3 });
  await host.kill("supervisor");
  process.kill(daemon.pid, "SIGSTOP");
  await expect.poll(() => receiver.ofType("service.hung")).toMatchObject([{ data: { service: "daemon" } }]);
  expect((await alice.lease(lease.id)).state).toBe("active");

  const configFile = join(host.home, "allocator/config.json");
  const config = readFileSync(configFile);
  writeFileSync(configFile, "{");
  process.kill(allocator.pid, "SIGKILL");
  await expect.poll(() => receiver.ofType("service.crash_loop")).toMatchObject([{ data: { service: "allocator" } }]);
  const restarts = (await host.json("logs", "supervisor")).entries.filter(
    ({ fields }) => fields.service === "allocator" && "pauseMs" in fields,
  );
  expect(restarts.slice(0, 4).map(({ fields }) => fields.pauseMs)).toEqual([0, 100, 200, 400]);
  expect((await host.cli("status")).stderr).toMatch(
    /allocator: .*is not valid JSON[\s\S]*allocator is in a crash loop/,
  );

  writeFileSync(configFile, config);
  await expect.poll(async () => (await host.json("status")).warnings).toEqual([expect.stringContaining("crash loop")]);

  await host.cli("stop", "--release");
  writeFileSync(new Home(host.home).database("frontend"), "");
  for (let tries = 0; tries < 2; tries++) await host.cli("start", "--detach");
  expect(receiver.ofType("host.start_failed")).toMatchObject([
    { data: { message: expect.stringContaining("frontend.db is damaged") } },
  ]);
});

test("logs rotate, and are followed across that", async () => {
  const host = await InstantHost.start();
  const log = join(host.home, "logs/daemon.log");
  const following = host.launch("logs", "daemon", "--follow");
  await expect.poll(() => following.stdout).toContain("the daemon is serving");

  for (const age of [1, 2, 3, 4]) writeFileSync(`${log}.${age}`, `age ${age}\n`);
  appendFileSync(log, `${"x".repeat(10 * 2 ** 20)}\nlast words\u001b[2J\n`);
  await host.kill("daemon");

  await expect.poll(() => following.stdout.slice(-200)).toMatch(/last words \[2J\n.*the daemon is serving\n$/);
  following.child.kill();
  expect([statSync(log).size < 1000, readFileSync(`${log}.4`, "utf8"), existsSync(`${log}.5`)]).toEqual([
    true,
    "age 3\n",
    false,
  ]);
});

test("following a log ends when its reader has had enough", async () => {
  const host = await InstantHost.start();
  const following = host.launch("logs", "daemon", "--follow");
  await expect.poll(() => following.stdout).toContain("the daemon is serving");

  following.child.stdout.destroy();
  appendFileSync(join(host.home, "logs/daemon.log"), "one more line\n");
  await following.finished;
  expect(following.child.exitCode).toBe(0);
});
