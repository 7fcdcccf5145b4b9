// Stands in for `xcrun simctl`. Devices are folders, and pass through the real transitional states as time goes by.

import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import {
  cpSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { png } from "./android-guest.js";
import { takeAsLongAs } from "./durations.js";
import { GUEST_VERBS, IosGuest } from "./ios-guest.js";
import { showLog } from "./simctl-log.js";
import { printListing, runningRuntime } from "./simctl-reports.js";
import { DIR, exit, logCall, pause, readJson, takeFault, whileStalled, writeJson } from "./tool.js";
import { compileVideoTool, recordVideo } from "./video-tools.js";
import { DEVICE_TYPES, RUNTIMES } from "./xcode-state.js";

const TRANSITION_MS = 60;
/** The installer answers only this long after `bootstatus` says that the boot has finished. */
const INSTALLER_LAG_MS = 250;

// Its caller may be killed while it waits.
process.stdout.on("error", () => {});
const args = process.argv.slice(2);
logCall("xcrun", args);
if (args[0] === "swiftc") await compileVideoTool(args);
if (args.shift() !== "simctl" || takeFault("xcrun") === "no-xcode") {
  exit(72, 'xcrun: error: unable to find utility "simctl", not a developer tool or in PATH');
}
const set = args[0] === "--set" ? args.splice(0, 2)[1] : join(homedir(), "Library/Developer/CoreSimulator/Devices");
if (process.argv.includes("--set") && !existsSync(set)) exit(1, `Provided set path does not exist: ${set}`);
const [verb, ...rest] = args;
const fault = takeFault(verb);

const plistOf = (udid, inSet = set) => join(inSet, udid, "device.plist");
const logsOf = (udid) => join(homedir(), "Library/Logs/CoreSimulator", udid);
const bootstrapOf = (udid) => join(set, udid, "data/var/run/launchd_bootstrap.plist");
const stateOf = (device) => (Date.now() < device.until ? device.passing : device.state);
const save = (device, inSet) => writeJson(plistOf(device.udid, inSet), device);
const move = (device, passing, state) =>
  save(Object.assign(device, { passing, state, until: Date.now() + TRANSITION_MS }));

function serviceError(code, reason, domain = "com.apple.CoreSimulator.SimError") {
  exit(code % 256, `An error was encountered processing the command (domain=${domain}, code=${code}):\n${reason}`);
}

function find(udid) {
  return (
    readJson(plistOf(udid ?? "")) ?? exit(148, `Invalid device${verb === "boot" ? " or device pair" : ""}: ${udid}`)
  );
}

function requireState(device, wanted, action) {
  if (stateOf(device) !== wanted) serviceError(405, `Unable to ${action} in current state: ${stateOf(device)}`);
}

function list() {
  const devices = {};
  for (const udid of existsSync(set) ? readdirSync(set) : []) {
    const device = readJson(plistOf(udid));
    if (!device) continue;
    const { name, deviceTypeIdentifier, runtime, lastUsedAt } = device;
    devices[runtime] ??= [];
    devices[runtime].push({
      udid,
      name,
      deviceTypeIdentifier,
      state: stateOf(device),
      lastUsedAt,
      isAvailable: true,
      dataPath: join(set, udid, "data"),
    });
  }
  const all = { devicetypes: DEVICE_TYPES, runtimes: RUNTIMES, devices };
  if (fault === "garbled") return console.log('{"devices": {');
  printListing(all, rest, fault);
}

/** A device that cannot be written, as on a full disk, leaves no folder. */
function born(device, inSet, makeData) {
  try {
    makeData(join(inSet, device.udid, "data"));
    save({ ...device, passing: "Creating", state: "Shutdown", until: Date.now() + TRANSITION_MS }, inSet);
  } catch (error) {
    rmSync(join(inSet, device.udid), { recursive: true, force: true });
    serviceError(28, error.message, "NSPOSIXErrorDomain");
  }
  console.log(device.udid);
}

function create([name, deviceTypeIdentifier, runtime]) {
  const known = RUNTIMES.find(({ identifier }) => identifier === runtime) ?? exit(145, `Invalid runtime: ${runtime}`);
  if (!known.supportedDeviceTypes.some(({ identifier }) => identifier === deviceTypeIdentifier))
    serviceError(403, "Incompatible device");
  const udid = randomUUID().toUpperCase();
  born({ udid, name, deviceTypeIdentifier, runtime }, set, (data) => mkdirSync(data, { recursive: true }));
}

function clone([sourceUdid, name, destination = set]) {
  const source = find(sourceUdid);
  requireState(source, "Shutdown", "clone device");
  const udid = randomUUID().toUpperCase();
  born({ ...source, udid, name }, destination, (data) =>
    cpSync(join(set, sourceUdid, "data"), data, { recursive: true, verbatimSymlinks: true }),
  );
}

/** A first boot fills the data folder with things that name this device. */
function migrate({ udid }) {
  const data = join(set, udid, "data");
  for (const folder of ["var/db/lsd", "Library"]) mkdirSync(join(data, folder), { recursive: true });
  writeFileSync(join(data, "var/db/lsd/com.apple.LaunchServices-20971544-v2.csstore"), data);
  writeFileSync(
    join(data, "Library/identity.plist"),
    Buffer.concat([Buffer.from(`${udid.toLowerCase()} `), Buffer.from(data, "utf16le")]),
  );
  symlinkSync(logsOf(udid), join(data, "Library/Logs"));
  writeFileSync(join(data, "migrating"), "");
  logCall("first boot", [udid]);
}

function boot(device) {
  const { udid } = device;
  requireState(device, "Shutdown", "boot device");
  const data = join(set, udid, "data");
  if (!existsSync(data)) {
    const reason = `Unable to boot device because it cannot be located on disk.\nThe device's data is no longer present at ${data}.`;
    serviceError(2, reason, "NSPOSIXErrorDomain");
  }
  if (!existsSync(join(set, udid, "data/Library/identity.plist"))) migrate(device);
  for (const folder of [logsOf(udid), join(bootstrapOf(udid), "..")]) mkdirSync(folder, { recursive: true });
  writeFileSync(bootstrapOf(udid), "");
  const runJob = '[ -e "$0.job" ] && { sh "$0.job" > "$0.out"; rm "$0.job"; }';
  const untilShutDown = `n=0; while [ -e "$0" ] && [ $((n += 1)) -lt 900 ]; do ${runJob}; sleep 0.2; done`;
  spawn(join(DIR, "launchd_sim"), ["-c", untilShutDown, bootstrapOf(udid)], {
    detached: true,
    stdio: "ignore",
    env: { PATH: "/usr/bin:/bin" },
  }).unref();
  move(
    Object.assign(device, { installerAt: Number.MAX_SAFE_INTEGER, lastUsedAt: new Date().toISOString() }),
    "Booting",
    "Booted",
  );
}

async function bootstatus(device) {
  console.log(`Monitoring boot status for ${device.name} (${device.udid}).`);
  if (device.state === "Shutdown" && rest.includes("-b")) boot(device);
  const record = (status, terminal, phase) =>
    console.log(`[2026-01-01 00:00:00 +0000] Status=${status}, isTerminal=${terminal}, Elapsed=00:01.\n\t${phase}\n`);
  record(2, "NO", "Waiting on Data Migration");
  await whileStalled("bootstatus");
  const migrating = join(set, device.udid, "data/migrating");
  if (existsSync(migrating))
    await takeAsLongAs("first boot", (seconds) =>
      record(2, "NO", `Waiting on Data Migration\n\t\tReason:Running plugin com.apple.p${seconds}.migrator`),
    );
  rmSync(migrating, { force: true });
  // A boot that is stuck goes on reporting the same phase.
  for (let beat = 0; fault === "stuck" && beat < 600; beat++)
    await pause(200).then(() => record(4, "NO", "Waiting on System App"));
  for (let plugin = 0; fault === "slow" && plugin < 50; plugin++)
    await pause(200).then(() =>
      record(2, "NO", `Waiting on Data Migration\n\t\tReason:Running plugin com.apple.p${plugin}.migrator`),
    );
  await pause(TRANSITION_MS);
  if (fault === "migration-failed") return record(3, "YES", "Data Migration Failed");
  save({ ...find(device.udid), installerAt: Date.now() + INSTALLER_LAG_MS });
  if (fault === "already-booted")
    serviceError(405, "Device boot failed\nUnable to boot device in current state: Booted");
  if (fault === "shuts-down") shutdown(find(device.udid));
  record(4294967295, "YES", "Finished");
}

function shutdown(device) {
  if (device.state === "Shutdown") requireState(device, "Booted", "shutdown device");
  rmSync(bootstrapOf(device.udid), { force: true });
  move(device, "Shutting Down", "Shutdown");
}

/** Runs a program as a child of the simulator's launchd_sim, as its apps are. */
async function spawnInside([udid, ...command]) {
  requireState(find(udid), "Booted", "spawn");
  if (command[0] === "log" && command[1] === "show") return whileStalled("log").then(() => showLog([udid, ...command]));
  const file = (extension) => `${bootstrapOf(udid)}.${extension}`;
  writeFileSync(file("draft"), command.map((word) => `'${word.replaceAll("'", "'\\''")}'`).join(" "));
  renameSync(file("draft"), file("job"));
  while (existsSync(file("job"))) await pause(50);
  process.stdout.write(readFileSync(file("out")));
}

function inGuest(act) {
  const [udid, ...words] = rest.filter((word) => !word.startsWith("-"));
  requireState(find(udid), "Booted", "lookup");
  act(new IosGuest(set, udid), words);
}

const VERBS = {
  spawn: () => spawnInside(rest),
  list,
  create: () => create(rest),
  clone: () => clone(rest),
  boot: () => boot(find(rest[0])),
  bootstatus: () => bootstatus(find(rest[0])),
  shutdown: () => shutdown(find(rest[0])),
  getenv() {
    requireState(find(rest[0]), "Booted", "getenv");
    const { version, buildversion } = runningRuntime(find(rest[0]));
    const runtime = { SIMULATOR_RUNTIME_VERSION: version, SIMULATOR_RUNTIME_BUILD_VERSION: buildversion };
    console.log({ ...runtime, SIMULATOR_MAINSCREEN_SCALE: "3.000000" }[rest[1]] ?? "");
  },
  rename: () => save({ ...find(rest[0]), name: rest[1] }),
  ...Object.fromEntries(Object.entries(GUEST_VERBS).map(([name, act]) => [name, () => inGuest(act)])),
  io() {
    requireState(find(rest[0]), "Booted", "take a screenshot");
    if (fault === "no-display") exit(60, "Timeout waiting for screen surfaces");
    if (rest.includes("recordVideo")) return recordVideo(rest.at(-1));
    writeFileSync(rest.at(-1), png());
  },
  listapps() {
    const device = find(rest[0]);
    requireState(device, "Booted", "lookup");
    if (Date.now() < device.installerAt) serviceError(405, "Unable to lookup in current state: Booting");
    console.log("{\n}");
  },
  erase() {
    requireState(find(rest[0]), "Shutdown", "erase contents and settings");
    rmSync(join(set, rest[0], "data"), { recursive: true, force: true });
    mkdirSync(join(set, rest[0], "data"));
  },
  delete() {
    requireState(find(rest[0]), "Shutdown", "delete a device");
    rmSync(join(set, rest[0]), { recursive: true });
  },
};

if (fault === "fail") serviceError(2, `Failed to ${verb}`, "NSPOSIXErrorDomain");
if (fault === "wedged") serviceError(60, "launchd failed to respond.", "NSPOSIXErrorDomain");
if (fault === "no-resources")
  serviceError(
    67,
    "Unable to boot device due to insufficient system resources.\nmaxUserProcs: 1333",
    "NSPOSIXErrorDomain",
  );
if (fault === "ignored") process.exit(0);
if (fault === "raced") {
  VERBS.boot();
  exit(
    164,
    "An error was encountered processing the command (domain=com.apple.CoreSimulator.SimError, code=164):\nUnable to boot device in current state: Booted",
  );
}
if (fault === "late") {
  // The service carries on after simctl is killed.
  spawn(process.execPath, process.argv.slice(1), {
    detached: true,
    stdio: "ignore",
    env: { ...process.env, STAND_IN_LATE: "1" },
  }).unref();
  await pause(120_000);
}
if (verb === "list" || verb === "create") await whileStalled(verb);
if (process.env.STAND_IN_LATE) await whileStalled("late");
await (VERBS[verb] ?? (() => exit(1, `Unrecognized subcommand: ${verb}`)))();
