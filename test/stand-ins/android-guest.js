// The Android system inside the stand-in emulator: a few files, packages and settings, and one screen with a counter.
import { crc32, deflateSync } from "node:zlib";
import { logCommands } from "./android-log.js";
import { runRecorder } from "./android-recorder.js";

const HELPER = "com.callstack.agentdevice.snapshothelper";
export const HUNG_SYSTEM_UI = "Application Not Responding: com.android.systemui";
const KEYBOARD = "com.android.inputmethod.latin/.LatinIME";
const SECOND_DISPLAY = "[Warning] Multiple displays were found, but no display id was specified!\n";
const [WIDTH, HEIGHT] = [1080, 2400];

export function png() {
  const chunk = (type, data) => {
    const body = Buffer.concat([Buffer.from(type), data]);
    const framed = Buffer.concat([Buffer.alloc(4), body, Buffer.alloc(4)]);
    framed.writeUInt32BE(data.length);
    framed.writeUInt32BE(crc32(body), 4 + body.length);
    return framed;
  };
  const header = Buffer.from([0, 0, WIDTH >> 8, WIDTH & 255, 0, 0, HEIGHT >> 8, HEIGHT & 255, 8, 0, 0, 0, 0]);
  const pixels = deflateSync(Buffer.alloc((WIDTH + 1) * HEIGHT));
  return Buffer.concat([
    Buffer.from("\x89PNG\r\n\x1a\n", "latin1"),
    chunk("IHDR", header),
    chunk("IDAT", pixels),
    chunk("IEND", Buffer.alloc(0)),
  ]);
}

function instrumentation({ app, taps }) {
  const node = (text, kind, bounds, inside = "") =>
    `<node text="${text}" class="android.widget.${kind}" package="${app}" enabled="true" visible-to-user="true" clickable="${kind === "Button"}" bounds="${bounds}">${inside}</node>`;
  const content =
    node(`Taps: ${taps}`, "TextView", "[0,200][1080,400]") +
    node("Count", "Button", "[100,500][500,700]") +
    node("Help", "Button", "[600,500][900,700]");
  const xml = `<?xml version='1.0' encoding='UTF-8' standalone='yes' ?><hierarchy rotation="0">${node("", "FrameLayout", `[0,0][${WIDTH},${HEIGHT}]`, content)}</hierarchy>`;
  const protocol = "agentDeviceProtocol=android-snapshot-helper-v1";
  const status = [
    protocol,
    "outputFormat=uiautomator-xml",
    "chunkIndex=0",
    "chunkCount=1",
    `payloadBase64=${btoa(xml)}`,
  ];
  return [
    ...status.map((line) => `INSTRUMENTATION_STATUS: ${line}`),
    "INSTRUMENTATION_STATUS_CODE: 1",
    ...[protocol, "ok=true"].map((line) => `INSTRUMENTATION_RESULT: ${line}`),
    "INSTRUMENTATION_CODE: 0",
  ].join("\n");
}

/** The engine's helper answers with the screen's bounds, and after a gesture with how it went. */
function touchResult() {
  const results = `agentDeviceProtocol=android-snapshot-helper-v1 ok=true x=0 y=0 width=${WIDTH} height=${HEIGHT}`;
  return [...results.split(" ").map((one) => `INSTRUMENTATION_RESULT: ${one}`), "INSTRUMENTATION_CODE: 0"].join("\n");
}

function windows({ app, dialog }) {
  const titles = [dialog ?? [], `${app}/${app}.Main`].flat();
  return [
    "WINDOW MANAGER WINDOWS (dumpsys window windows)",
    ...titles.map((title, at) => `  Window #${at} Window{${at + 1}a2b u0 ${title}}:`),
    `  mCurrentFocus=Window{1a2b u0 ${titles[0]}}`,
  ].join("\n");
}

function allProperties(properties, servicesStarted) {
  const services = Array.from({ length: servicesStarted }, (_, at) => [`init.svc.service${at}`, "running"]);
  const known = [...Object.entries(properties), ...services].filter(([, value]) => value);
  return known.map(([name, value]) => `[${name}]: [${value}]`).join("\n");
}

export function factoryDisk() {
  return { files: {}, settings: {}, helpersInstalled: false, app: "com.android.launcher", taps: 0 };
}

/** `disk` is changed in place. `system` is the emulator around it, as emulator.js describes it. */
export function runInGuest(commandLine, disk, system) {
  const recorded = runRecorder(commandLine, disk.files);
  if (recorded) return recorded;
  const line = commandLine.replaceAll("'", "").trim();
  const words = line.split(/\s+/);
  const properties = {
    "sys.boot_completed": system.stage() >= 1 ? "1" : "",
    "ro.boot.qemu.avd_name": system.name,
    "ro.build.version.sdk": system.apiLevel,
    "ro.build.version.release": String(Number.parseInt(system.apiLevel, 10) - 20),
    "ro.build.characteristics": "emulator",
    "ro.product.model": "sdk_gphone64",
  };
  const failure = (stderr, exitCode = 1) => ({ stderr: `${stderr}\n`, exitCode });
  if (/^(pm|cmd package) /.test(line) && system.stage() < 2) return failure("cmd: Can't find service: package", 20);

  const commands = [
    [/^getprop$/, () => allProperties(properties, system.servicesStarted())],
    [/^logcat -d -b crash/, () => system.crashLog],
    [/^am broadcast .*CLOSE_SYSTEM_DIALOGS/, () => void (system.dialogsReturn || delete disk.dialog)],
    ...logCommands(words, disk),
    [/^getprop /, () => properties[words[1]] ?? ""],
    [/^pm path android/, () => "package:/system/framework/framework-res.apk"],
    [/^service check input/, () => `Service input: ${system.stage() >= 3 ? "found" : "not found"}`],
    [/^cat \/proc\/uptime/, () => `${system.uptimeSeconds().toFixed(2)} 1.00`],
    [/^cat \/proc\/sys\/kernel\/random\/boot_id/, () => `boot-${process.pid}`],
    [/^cat /, () => disk.files[words[1]] ?? failure(`cat: ${words[1]}: No such file or directory`)],
    [/^echo \S+ > /, () => void Object.assign(disk.files, { [words[3]]: words[1] })],
    [/^exit \d+$/, () => ({ exitCode: Number(words[1]) })],
    [/^sync$/, system.sync],
    [/^reboot -p$/, system.powerOff],
    [/^(cmd package|pm) uninstall/, () => Object.assign(disk, { taps: 0 }) && "Success"],
    [/^cmd package install/, () => Object.assign(disk, { helpersInstalled: true }) && "Success"],
    [
      /^cmd package list packages --show-versioncode/,
      () => (disk.helpersInstalled && words.at(-1) === HELPER ? `package:${HELPER} versionCode:21036` : ""),
    ],
    [/^(cmd package|pm) list packages/, () => "package:com.android.settings"],
    [/^cmd package has-feature/, () => ({ stdout: "false\n", exitCode: 1 })],
    [/^cmd package resolve-activity/, () => `${words.at(-1)}/.Main`],
    [
      /^am start/,
      () => Object.assign(disk, { app: /-[pn] ([\w.]+)/.exec(line)?.[1] ?? disk.app }) && "Status: ok\nComplete",
    ],
    [/^am force-stop/, () => void (words[2] === disk.app && Object.assign(disk, { app: factoryDisk().app }))],
    [/^am instrument .*mode (viewport|gesture) /, touchResult],
    [/^am instrument/, () => instrumentation(disk)],
    [/^dumpsys (window|activity)/, () => windows(disk)],
    [/^settings get secure default_input_method$/, () => disk.settings.default_input_method ?? KEYBOARD],
    [/^settings get/, () => disk.settings[words[3]] ?? "null"],
    [/^settings put/, () => void Object.assign(disk.settings, { [words[3]]: words[4] })],
    // The engine would ask again for five seconds.
    [/^ime list/, () => (disk.helpersInstalled ? "com.callstack.agentdevice.imehelper/.TestInputMethodService" : "")],
    [/^ime set /, () => void Object.assign(disk.settings, { default_input_method: words[2] })],
    [/^wm size/, () => `Physical size: ${WIDTH}x${HEIGHT}`],
    // The engine takes its snapshot helper for gone only if the shell says so.
    [/^pidof com\.callstack\.\S+ \|\| echo /, () => words.at(-1)],
    [
      /^pidof /,
      () => ([disk.app, "system_server", "com.android.systemui"].includes(words[1]) ? "4321" : { exitCode: 1 }),
    ],
    [/^input tap 300 600$/, () => void disk.taps++],
    [/^screencap/, () => ({ stdout: Buffer.concat([Buffer.from(SECOND_DISPLAY), png()]) })],
  ];
  const result = commands.find(([pattern]) => pattern.test(line))?.[1]();
  return typeof result === "object" ? result : { stdout: result === undefined ? "" : `${result}\n` };
}
