import { execFileSync, spawnSync } from "node:child_process";
import { existsSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { parse } from "plist";
import { expect, test } from "vitest";
import { Home } from "../../src/home/paths.ts";
import { runningProcess } from "../../src/home/service-record.ts";
import { readHostConfig } from "../../src/home/settings.ts";
import { connectSupervisor } from "../../src/supervisor/client.ts";
import { findOnPath } from "../../src/system/process/exec.ts";
import { findProcess } from "../../src/system/process/process-table.ts";
import { processesNaming, succeeded } from "../support/commands.ts";
import { TestHost } from "../support/host.ts";
import { startReceiver } from "../support/receiver.ts";
import { Packer } from "../support/releases.ts";
import { StandIns } from "../support/stand-ins.ts";

const packer = new Packer();
const AWKWARD_HOME = `a "b" & <c> 100% $HOME é`;

function hostWithTools() {
  const host = TestHost.forTest({ home: AWKWARD_HOME });
  host.tools = new StandIns(join(host.scratch, "tools"));
  for (const tool of ["xcrun", "xcodebuild"]) rmSync(host.tools.path(tool));
  Object.assign(host.env, { HOME: host.tools.userHome, PATH: host.tools.env.PATH, SECRET_TOKEN: "hunter2" });
  return host.configure();
}

test("install --service starts the host under launchd, and uninstall stops it and keeps its data @slow", async () => {
  const host = hostWithTools();
  host.tools.install("launchctl");
  const proxying = { HTTPS_PROXY: "http://me:a%20b@proxy.invalid:3128", no_proxy: "a.invalid" };
  Object.assign(host.env, proxying);
  const { service } = (await succeeded(host.cli("install", "--service", "--json"))).json;
  const { EnvironmentVariables } = parse(readFileSync(service.file, "utf8"));
  expect(EnvironmentVariables).toMatchObject({ SIMHOST_HOME: host.home, ...proxying });
  expect(await host.json("status")).toMatchObject({
    leases: [],
    processes: { supervisor: { pid: expect.any(Number) } },
  });

  await succeeded(host.cli("uninstall"));
  expect([existsSync(service.file), existsSync(new Home(host.home).hostConfig)]).toEqual([false, true]);
  await expect.poll(() => processesNaming(host.scratch)).toEqual([]);
});

test("the LaunchAgent keeps the host up through a crash, a hang and an update, and uninstall reverses it @slow", async () => {
  const host = hostWithTools();
  const home = new Home(host.home);
  host.tools.install("launchctl");
  host.tools.script(
    "pmset",
    "printf 'Currently in use:\\n displaysleep 0\\n sleep                10 (sleep prevented by powerd)\\n'",
  );
  host.tools.script("defaults", "echo 'does not exist' >&2; exit 1");
  host.tools.script("fdesetup", "echo 'FileVault is On.'");
  // The service gets none of our variables, so npm's settings go in a file.
  writeFileSync(join(host.tools.userHome, ".npmrc"), "offline=true\n");
  const receiver = await startReceiver();
  await host.set({ "updates.probationSeconds": 0, "supervisor.hangSeconds": 3, "webhooks.urls": [receiver.url] });

  host.tools.fail("bootstrap", "no-session");
  expect([(await host.cli("install", "--service")).stderr, existsSync(home.launcher)]).toEqual([
    expect.stringContaining("must be logged in"),
    false,
  ]);
  const { service } = (await succeeded(host.cli("install", "--service", "--json"))).json;
  const plist = readFileSync(service.file, "utf8");
  expect(parse(plist)).toMatchObject({
    Label: service.label,
    ProgramArguments: [process.execPath, home.launcher],
    EnvironmentVariables: { SIMHOST_HOME: host.home },
    KeepAlive: { SuccessfulExit: false },
    AbandonProcessGroup: true,
    ExitTimeOut: 60,
  });
  expect([plist.includes("hunter2"), statSync(home.log("service")).mode & 0o777]).toEqual([false, 0o600]);
  expect((await host.cli("doctor")).stdout).toMatch(
    /warn Sleep: this Mac sleeps after 10 min[\s\S]*warn Login: .*FileVault is on/,
  );

  for (const signal of ["SIGKILL", "SIGSTOP"]) {
    const { pid } = await runningProcess(home, "supervisor");
    process.kill(pid, signal);
    await expect.poll(async () => (await runningProcess(home, "supervisor"))?.pid ?? pid).not.toBe(pid);
    await connectSupervisor(home, 30_000).call("status", {});
  }

  await expect.poll(() => receiver.ofType("service.hung").map(({ data }) => data.service)).toContain("supervisor");
  await host.set({ "supervisor.hangSeconds": 30 });
  const launcher = readFileSync(home.launcher, "utf8");
  const keepers = () => processesNaming(host.scratch).filter(({ command }) => command.includes("launcher.mjs"));
  await succeeded(host.cli("update", "--to", packer.pack("9.0.0")));
  expect([readFileSync(service.file, "utf8"), readFileSync(home.launcher, "utf8"), keepers().length]).toEqual([
    plist,
    launcher,
    1,
  ]);

  // A stop is meant to last, and the next login runs the release that the host was updated to.
  await host.cli("stop");
  await expect.poll(keepers).toEqual([]);
  // The stand-in cannot tell an ended job from a live one until the system has reaped it.
  const { pid: job } = JSON.parse(readFileSync(join(host.tools.dir, "launchd.json")));
  await expect.poll(() => spawnSync("/bin/kill", ["-0", String(job)]).status).not.toBe(0);
  execFileSync(host.tools.path("launchctl"), ["kickstart", `gui/${process.getuid()}/${service.label}`], {
    env: host.env,
  });
  await expect.poll(async () => (await host.json("status")).release?.version, { interval: 500 }).toBe("9.0.0");

  // It lasts after a hang too. A start by hand goes through the service, and so has none of this shell's variables.
  await host.set({ "supervisor.hangSeconds": 300 });
  process.kill((await runningProcess(home, "supervisor")).pid, "SIGSTOP");
  await succeeded(host.cli("stop"));
  await expect.poll(() => processesNaming(host.scratch)).toEqual([]);
  const { listen } = readHostConfig(home);
  const refused = await host.json("start", "--detach", "--listen", new URL(receiver.url).host);
  expect([refused.reason, readHostConfig(home).listen]).toEqual(["listen_failed", listen]);
  expect(readFileSync(home.log("service"), "utf8").match(/the service is stopping/g).length).toBeLessThan(3);
  expect((await succeeded(host.cli("start", "--detach"))).stderr).toBe("");
  const supervisor = await findProcess((await runningProcess(home, "supervisor")).pid);
  expect(keepers().map(({ pid }) => pid)).toEqual([supervisor.parentPid]);

  const { stdout } = await succeeded(host.cli("uninstall"));
  expect([stdout, existsSync(service.file), existsSync(home.hostConfig)]).toEqual([
    expect.stringContaining(`data remains in ${host.home}`),
    false,
    true,
  ]);
  await expect.poll(() => processesNaming(host.scratch)).toEqual([]);
});

test("systemd accepts the user unit", async ({ skip }) => {
  skip(
    !findOnPath("systemd-analyze") || process.platform !== "linux",
    "there is no systemd-analyze to check the unit with",
  );
  const host = hostWithTools();
  host.tools.script("systemctl", "");
  host.tools.script("loginctl", "exit 1");
  await host.start();

  const { service } = await host.json("install", "--service");

  const verdict = spawnSync("systemd-analyze", ["verify", service.file], {
    encoding: "utf8",
    env: { PATH: process.env.PATH, SYSTEMD_LOG_LEVEL: "debug" },
    maxBuffer: 2 ** 26,
  });
  const aboutOurs = verdict.stdout.slice(verdict.stdout.indexOf(`-> Unit ${service.label}`));
  expect([verdict.status, verdict.stderr.includes(`${service.file}:`)]).toEqual([0, false]);
  for (const line of [
    `Environment: SIMHOST_HOME=${host.home}`,
    "KillMode: process",
    "OOMPolicy: continue",
    "Restart: on-failure",
  ])
    expect(aboutOurs).toContain(line);
  expect(service.warnings).toEqual([expect.stringContaining("enable-linger")]);

  await host.cli("uninstall");
  const verbs = ["daemon-reload", `enable --now ${service.label}`, `disable --now ${service.label}`, "daemon-reload"];
  expect([host.tools.calls(/^systemctl/), existsSync(service.file)]).toEqual([
    verbs.map((verb) => `systemctl --user ${verb}`),
    false,
  ]);
});

test("where systemd does not run, no unit is left, and the owner is told what to run instead @slow", async () => {
  const host = hostWithTools();
  host.tools.script("systemctl", "echo 'Failed to connect to bus: No medium found' >&2; exit 1");

  const refusal = await host.json("install", "--service");

  expect(refusal).toMatchObject({ reason: "service_failed", hint: expect.stringContaining("`simhost start`") });
  expect((await host.json("uninstall")).removed).toBeNull();
});
