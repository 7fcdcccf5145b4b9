// Stands in for `emulator`. The real adb talks to it, over the transport and console protocols on loopback.
import { spawn } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { homedir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { createTransport } from "./adb-transport.js";
import { factoryDisk, HUNG_SYSTEM_UI, runInGuest } from "./android-guest.js";
import { keepsRealTime, takeAsLongAs } from "./durations.js";
import { DIR, exit, logCall, readJson, takeFault, writeJson } from "./tool.js";

/** adbd, then `sys.boot_completed`, the package service and the input service each come this much later. */
const STAGE_MS = 60;
/** In real time, a cold boot has this many steps between adbd and `sys.boot_completed`. */
const BOOT_STEPS = 4;
const LIFETIME_MS = 180_000;

const args = process.argv.slice(2);
const option = (name) => (args.includes(name) ? args[args.indexOf(name) + 1] : undefined);
const { version, knowsCrashFlag } = readJson(join(DIR, "emulator.json"), {
  version: "37.2.12.0",
  knowsCrashFlag: true,
});
const fatal = (text) => exit(1, text.replace(/^/gm, "ERROR   | "));
logCall("emulator", args);

console.log(`INFO    | Android emulator version ${version} (build_id 16428233)`);
if (args[0] === "-help")
  console.log(`    -port <port>\n    -snapshot <name>\n${knowsCrashFlag ? "    -crash-report-mode <mode>" : ""}`);
if (args[0] === "-accel-check") {
  console.log(
    `accel:\n${takeFault("accel") ? "8\n/dev/kvm is not found" : "0\nHypervisor.Framework OS X Version 15.7"}\naccel`,
  );
}
if (!option("-avd")) process.exit(0);
if (args.includes("-crash-report-mode") && !knowsCrashFlag) exit(1, "unknown option: -crash-report-mode");

// The real one would take the first free port from 5554, which a default adb server scans.
const [name, port] = [option("-avd"), Number(option("-port") ?? process.env.STAND_IN_FREE_PORT)];
const ini = join(process.env.ANDROID_AVD_HOME, `${name}.ini`);
if (!existsSync(ini)) fatal(`Unknown AVD name [${name}], use -list-avds to see valid list.`);
const dir = /^path=(.*)$/m.exec(readFileSync(ini, "utf8"))[1];
const config = readFileSync(join(dir, "config.ini"), "utf8").replace(/ *= */g, " = ");
const [lock, diskFile] = [join(dir, "multiinstance.lock"), join(dir, "userdata.json")];

const fault = takeFault(option("-snapshot") ? "restore" : "cold-boot");
if (fault === "stale-lock") writeFileSync(lock, "");
if (existsSync(lock))
  fatal(
    "Running multiple emulators with the same AVD \nis an experimental feature.\nPlease use -read-only flag to enable this feature.",
  );
if (fault === "no-space")
  fatal(`Not enough space to create userdata partition. Available: 5303.36 MB at ${dir}, need 7372.80 MB.`);
if (fault === "no-kernel") {
  console.log(
    `FATAL        | Cannot open ${join(DIR, "sdk/kernel-ranchu")}\n${"INFO         | Cleaning up\n".repeat(9)}`,
  );
  exit(1);
}
if (fault === "stuck")
  console.log("ERROR        | Failed to create Vulkan instance.\nINFO         | Waiting for the GPU");
if (fault === "crash") exit(1, "qemu-system: error while loading state for instance 0x0 of device 'ram'");
writeFileSync(lock, "");
writeFileSync(join(dir, "config.ini"), config);
logCall("booting", [
  /^target=.*/m.exec(readFileSync(ini, "utf8"))?.[0],
  config.replaceAll(" ", "").replaceAll("\n", " "),
]);

/** A snapshot loads only in an AVD of the same name, settings, GPU mode and emulator version. */
const snapshotStamp = JSON.stringify([name, config.replace(/hw\.device\.hash2.*/, ""), option("-gpu"), version]);
const snapshotFile = (snapshot) => join(dir, "snapshots", snapshot, "snapshot.pb");
const snapshot = option("-snapshot") && readJson(snapshotFile(option("-snapshot")));
const restored = snapshot?.stamp === snapshotStamp && fault !== "refused";
const disk = restored ? snapshot.disk : readJson(diskFile, factoryDisk());
if (restored) console.log(`INFO    | Successfully loaded snapshot '${option("-snapshot")}' using 1186 ms`);
else if (option("-snapshot")) console.log("WARNING | Failed to load snapshot, because 'different AVD configuration'");
if (fault === "dialog" || fault === "lasting-dialog") disk.dialog = HUNG_SYSTEM_UI;
if (fault === "used-disk") disk.files["/data/local/tmp/simhost-lease"] = "an-earlier-lease";
if (fault === "wiped-disk") disk.files = {};

// Like the real crash handler, this outlives the emulator and holds its output open.
spawn("/bin/sleep", [String(LIFETIME_MS / 1000)], {
  argv0: "crashpad_handler",
  detached: true,
  stdio: "inherit",
}).unref();
if (fault === "first-emulator")
  spawn("/bin/sleep", ["30"], { argv0: "/sdk/emulator/netsimd", stdio: "ignore" }).unref();
setTimeout(() => process.exit(1), LIFETIME_MS);

function quit() {
  rmSync(lock, { force: true });
  setTimeout(() => process.exit(0), STAGE_MS);
}
process.on("SIGTERM", quit);

const startedAt = performance.now();
const isStalled = (what) => existsSync(join(DIR, `hold-${what}`));
const time = { isAdbdUp: false, stepsLeft: keepsRealTime && !restored ? BOOT_STEPS : 0, looks: 0 };
takeAsLongAs(restored ? "restore" : "adbd").then(() => (time.isAdbdUp = fault !== "hang"));

const system = {
  name,
  apiLevel: /sysdir.*android-([\d.]+)/.exec(config)[1],
  stage: () =>
    Math.min(
      time.isAdbdUp ? (performance.now() - startedAt) / STAGE_MS - 1 : -1,
      fault === "stuck" || time.stepsLeft > 0 ? 0 : 3,
      isStalled("package-service") ? 1 : 3,
      isStalled("input-service") ? 2 : 3,
    ),
  /** A step passes at every second look, by when the answer to the first has surely been read. */
  servicesStarted() {
    if (time.stepsLeft > 0 && ++time.looks === 2)
      takeAsLongAs("boot step").then(() => Object.assign(time, { stepsLeft: time.stepsLeft - 1, looks: 0 }));
    return BOOT_STEPS - time.stepsLeft;
  },
  crashLog: fault === "stuck" ? "F DEBUG   : Cmdline: /system/bin/surfaceflinger" : "",
  dialogsReturn: fault === "lasting-dialog",
  uptimeSeconds: () => (performance.now() - startedAt) / 1000,
  sync: () => writeJson(diskFile, { ...disk, dialog: undefined }),
  powerOff: () => void takeAsLongAs("power off").then(quit),
};

async function runOnConsole(line) {
  const [verb, snapshotName] = line.replace("avd snapshot ", "").split(" ");
  if (line === "avd name") return `${name}\r\nOK`;
  if (line === "avd path") return `${isStalled("identity") ? DIR : dir}\r\nOK`;
  if (line === "kill") return void quit() ?? "OK: killing emulator, bye bye\r\nOK";
  if (verb === "list")
    return `ID TAG SIZE DATE TIME CLOCK\r\n${readdirSync(join(dir, "snapshots"))
      .map((tag) => `-- ${tag} 70M 2026-01-01 00:00:00 00:01\r\n`)
      .join("")}OK`;
  if (verb !== "save") return "KO: unknown command, try 'help'";
  const saveFault = takeFault("save");
  if (saveFault === "refused") return "KO: Snapshot save failure\r\nOK";
  if (saveFault === "hang") return new Promise(() => {});
  if (saveFault === "dialog") disk.dialog = HUNG_SYSTEM_UI;
  await takeAsLongAs("save");
  mkdirSync(join(snapshotFile(snapshotName), ".."), { recursive: true });
  writeJson(snapshotFile(snapshotName), { stamp: snapshotStamp, disk });
  logCall("saved", [disk.dialog ?? "a clear screen"]);
  return "OK";
}

const tokenFile = join(homedir(), ".emulator_console_auth_token");
if (!existsSync(tokenFile)) writeFileSync(tokenFile, "console-token");
const token = readFileSync(tokenFile, "utf8").trim();
const consoleServer = createServer(async (socket) => {
  // An empty token file turns the check off, and with it the first of the two OKs that `adb emu` expects.
  let authenticated = token === "";
  const welcome = "Android Console: type 'help' for a list of commands\r\nOK";
  socket.on("error", () => {});
  socket.write(`${authenticated ? welcome : "Android Console: Authentication required\r\nOK"}\r\n`);
  try {
    for await (const line of createInterface({ input: socket })) {
      if (line === "quit") return socket.end();
      if (authenticated) logCall("console", [port, line]);
      const isToken = line === `auth ${token}`;
      socket.write(
        `${authenticated ? await runOnConsole(line) : isToken ? welcome : "KO: authentication required"}\r\n`,
      );
      authenticated ||= isToken;
    }
  } catch (error) {
    if (!socket.destroyed) throw error;
  }
});
const transport = createTransport({
  isUp: () => system.stage() >= 0,
  isWedged: () => isStalled("adbd"),
  files: () => disk.files,
  note: (event) => logCall("adbd", [port, event]),
  run(commandLine) {
    logCall("guest", [port, commandLine]);
    return runInGuest(commandLine, disk, system);
  },
});

for (const server of [consoleServer, transport])
  server.on("error", () => fatal(`socketTcpLoopbackServerFor: bind failed on port ${port}`));
consoleServer.listen(port, "127.0.0.1");
// An emulator announces itself once, at its start, and only to the server that its environment names.
transport.listen(port + 1, "127.0.0.1", () => {
  const request = `host:emulator:${port + 1}`;
  const server = connect(Number(process.env.ANDROID_ADB_SERVER_PORT), "127.0.0.1").on("error", () => {});
  server.resume().write(request.length.toString(16).padStart(4, "0") + request);
});
