/** The text of the service's files. The launcher finds the pinned release by itself, so no update rewrites them. */

export type ServiceDefinition = {
  label: string;
  description: string;
  command: string[];
  env: Record<string, string>;
  logFile: string;
};

/** A stop waits for devices to be removed, and the service manager must not cut that short. */
const STOP_SECONDS = 300;
/** The most that launchd grants. It then kills only the keeper, and the supervisor finishes the stop by itself. */
export const LAUNCHD_STOP_SECONDS = 60;
/** By default systemd stops the whole service when the kernel kills one browser or emulator for want of memory. */
export const OOM_POLICY = "OOMPolicy=continue";

export function launcherScript(
  installedRoot: string,
  { toOuterHome, program }: { toOuterHome: string; program: string },
): string {
  return `// Runs the release that this home is pinned to, or else the one that installed the service.
import { existsSync, readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const pin = new URL("${toOuterHome}release.json", import.meta.url);
const root = existsSync(pin) ? JSON.parse(readFileSync(pin, "utf8")).current.root : ${JSON.stringify(installedRoot)};
await import(pathToFileURL(root + "/dist/programs/${program}.js"));
`;
}

export function launchAgent({ label, command, env, logFile }: ServiceDefinition): string {
  const xml = (text: string): string => text.replace(/[&<>]/g, (char) => `&#${char.charCodeAt(0)};`);
  const string = (text: string): string => `<string>${xml(text)}</string>`;
  return `<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<plist version="1.0">
<dict>
  <key>Label</key>${string(label)}
  <key>ProgramArguments</key>
  <array>
${command.map((word) => `    ${string(word)}`).join("\n")}
  </array>
  <key>EnvironmentVariables</key>
  <dict>
${Object.entries(env)
  .map(([name, value]) => `    <key>${xml(name)}</key>${string(value)}`)
  .join("\n")}
  </dict>
  <key>RunAtLoad</key><true/>
  <key>KeepAlive</key>
  <dict><key>SuccessfulExit</key><false/></dict>
  <key>AbandonProcessGroup</key><true/>
  <key>ProcessType</key><string>Interactive</string>
  <key>ExitTimeOut</key><integer>${LAUNCHD_STOP_SECONDS}</integer>
  <key>StandardOutPath</key>${string(logFile)}
  <key>StandardErrorPath</key>${string(logFile)}
</dict>
</plist>
`;
}

export function systemdUnit({ description, command, env }: ServiceDefinition): string {
  const quoted = (text: string): string => `"${text.replace(/["\\]/g, "\\$&").replaceAll("%", "%%")}"`;
  return `[Unit]
Description=${description}

[Service]
ExecStart=${command.map((word) => quoted(word).replaceAll("$", "$$$$")).join(" ")}
${Object.entries(env)
  .map(([name, value]) => `Environment=${quoted(`${name}=${value}`)}`)
  .join("\n")}
Restart=on-failure
RestartSec=10
# Devices and engines outlive the service.
KillMode=process
${OOM_POLICY}
TimeoutStopSec=${STOP_SECONDS}

[Install]
WantedBy=default.target
`;
}

/** The Node that either kind of file starts. */
export function nodeIn(file: string): string | undefined {
  const inPlist = /<key>ProgramArguments<\/key>\s*<array>\s*<string>([^<]*)/.exec(file)?.[1];
  const inUnit = /^ExecStart="((?:\\.|[^"])*)"/m.exec(file)?.[1];
  return (
    inPlist?.replace(/&#(\d+);/g, (_, code) => String.fromCharCode(Number(code))) ??
    inUnit?.replace(/\\(.)|([%$])\2/g, "$1$2")
  );
}
