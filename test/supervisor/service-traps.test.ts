import { createSocket } from "node:dgram";
import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { parse } from "plist";
import { expect, onTestFinished, test, vi } from "vitest";
import { install } from "../../src/home/install.ts";
import { Home } from "../../src/home/paths.ts";
import { INSTALLED_ROOT } from "../../src/home/pin.ts";
import { setSetting } from "../../src/home/settings.ts";
import { checkService } from "../../src/supervisor/service/checks.ts";
import { launchAgent, nodeIn, systemdUnit } from "../../src/supervisor/service/files.ts";
import { checkLocalNetwork, guardsLocalNetwork, sendDatagram } from "../../src/supervisor/service/local-network.ts";
import { installService, wakeService } from "../../src/supervisor/service/manager.ts";
import { clearScratch, scratchDir } from "../support/commands.ts";

/** A user on a machine that has only these tools, each of which runs a line of shell. */
function machineWith(tools, homePath = ".simhost") {
  const user = scratchDir();
  const program = (path, line = "") => {
    mkdirSync(dirname(join(user, path)), { recursive: true });
    writeFileSync(join(user, path), `#!/bin/sh\n${line}\n`, { mode: 0o755 });
    return join(user, path);
  };
  for (const [name, line] of Object.entries(tools)) program(`bin/${name}`, line);
  for (const [name, value] of Object.entries({ HOME: user, PATH: join(user, "bin"), XDG_CONFIG_HOME: "" }))
    vi.stubEnv(name, value);
  onTestFinished(() => {
    vi.unstubAllEnvs();
    clearScratch(user);
  });
  const home = new Home(join(user, homePath));
  install(home);
  return { user, home, program };
}

const warningsOf = async (home) => (await checkService(home)).filter(({ fix }) => fix);

test("the service starts Homebrew's Node by a path that `brew upgrade` keeps, and doctor finds one that does not", async () => {
  const { user, home, program } = machineWith({ launchctl: "" });
  const [versioned, link] = [program("brew/Cellar/node@24/24.1.0/bin/node"), join(user, "brew/opt/node@24")];
  mkdirSync(dirname(link));
  symlinkSync("../Cellar/node@24/24.1.0", link);
  const { execPath } = process;
  vi.resetModules();
  process.execPath = versioned;
  const underHomebrew = await import("../../src/supervisor/service/manager.ts").finally(() => {
    process.execPath = execPath;
  });

  const { file } = await underHomebrew.installService(home);
  const plist = readFileSync(file, "utf8");
  expect([parse(plist).ProgramArguments[0], await warningsOf(home)]).toEqual([join(link, "bin/node"), []]);

  writeFileSync(file, plist.replace(join(link, "bin/node"), versioned));
  expect(await warningsOf(home)).toMatchObject([{ ok: true, detail: expect.stringContaining("upgrade") }]);
  rmSync(versioned);
  expect(await warningsOf(home)).toMatchObject([{ ok: false, fix: expect.stringContaining("install --service") }]);
});

test("doctor reads an awkward path to Node back from both kinds of file", () => {
  const node = '/a "b" & <c> 100% $HOME \\ é/node';
  const definition = { description: "simhost", label: "x", command: [node, "launcher.mjs"], env: {}, logFile: "log" };
  expect([launchAgent(definition), systemdUnit(definition)].map(nodeIn)).toEqual([node, node]);
});

test.each(["Documents", "Desktop", "Downloads"])(
  "a LaunchAgent is refused a home or a package in ~/%s",
  async (folder) => {
    const { user, home, program } = machineWith({ launchctl: "" }, `${folder}/host`);
    const refusal = { message: expect.stringContaining(`is in ~/${folder}`), hint: expect.any(String) };
    await expect(installService(home)).rejects.toMatchObject(refusal);
    expect([existsSync(home.launcher), await warningsOf(home)]).toMatchObject([false, [{ detail: refusal.message }]]);

    // `npm install --global FOLDER` only makes a link.
    const elsewhere = new Home(join(user, `${folder}-not`));
    install(elsewhere);
    symlinkSync(dirname(program(`${folder}/simhost/package.json`)), join(user, "linked"));
    vi.stubEnv(INSTALLED_ROOT, join(user, "linked"));
    await expect(installService(elsewhere)).rejects.toMatchObject(refusal);

    // A browser there costs only one platform.
    vi.stubEnv(INSTALLED_ROOT, undefined);
    setSetting(elsewhere, "web.browser", program(`${folder}/chrome`));
    await installService(elsewhere);
    expect(await warningsOf(elsewhere)).toMatchObject([{ detail: expect.stringMatching(/^The browser/) }]);
  },
);

test("the start of the service outlasts the 10 seconds for which launchd holds a restart back @slow", async () => {
  const { home } = machineWith({ launchctl: "/bin/sleep 10.5" });
  await expect(wakeService(home)).resolves.toBeUndefined();
});

test("the systemd unit outlives a browser that runs out of memory, and doctor finds an older unit", async () => {
  const { home } = machineWith({ systemctl: "", loginctl: "echo Linger=no" }, "Documents/host");
  const { file } = await installService(home);
  const unit = readFileSync(file, "utf8");
  expect(unit).toMatch(/^OOMPolicy=continue$/m);

  writeFileSync(file, unit.replace("OOMPolicy=continue\n", ""));
  expect((await warningsOf(home)).map(({ fix }) => fix)).toEqual([
    expect.stringContaining("simhost install --service"),
    expect.stringContaining("loginctl enable-linger"),
  ]);
});

test("only macOS 15 and newer guard the local network", () => {
  const systems = ["Darwin 23.6.0", "Darwin 24.0.0", "Darwin 25.1.0", "Linux 24.0.0"];
  expect(systems.map((system) => guardsLocalNetwork(...system.split(" ")))).toEqual([false, true, true, false]);
});

test("a denied local network is a warning that says where to allow it", async () => {
  const check = (code, network = {}) => {
    const send = () => (code ? Promise.reject(Object.assign(new Error(`send ${code}`), { code })) : Promise.resolve());
    return checkLocalNetwork({ isGuarded: true, ownAddress: "192.0.2.7", send, ...network });
  };
  expect(await check("EHOSTUNREACH")).toMatchObject([{ fix: expect.stringContaining("Security > Local Network") }]);
  expect(await check(undefined)).toEqual([{ name: "Local network", ok: true, detail: "allowed" }]);
  expect(await check("ENETDOWN")).toMatchObject([{ detail: "not checked: send ENETDOWN" }]);
  expect(await check("EHOSTUNREACH", { ownAddress: undefined })).toMatchObject([{ fix: undefined }]);
  expect(await check("EHOSTUNREACH", { isGuarded: false })).toEqual([]);
});

test("the check of the local network really sends", async () => {
  const receiver = createSocket("udp4").bind(0, "127.0.0.1");
  onTestFinished(() => void receiver.close());
  await once(receiver, "listening");
  const [[message]] = await Promise.all([once(receiver, "message"), sendDatagram("127.0.0.1", receiver.address())]);
  expect(String(message)).toBe("simhost");
});
