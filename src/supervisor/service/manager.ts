/** Installs the host as a service of the logged-in user, because simulators belong to a user's login session. */

import { appendFileSync, existsSync, rmSync } from "node:fs";
import { homedir, userInfo } from "node:os";
import { dirname, join, resolve } from "node:path";
import { SimhostError } from "../../contract/errors.ts";
import type { Home } from "../../home/paths.ts";
import { INSTALLED_ROOT } from "../../home/pin.ts";
import { RELEASE_ROOT } from "../../home/release.ts";
import { GATEWAY_FLAGS } from "../../home/service.ts";
import { succeeds } from "../../system/async/succeeds.ts";
import { makePrivateDir, readIfPresent, writePrivateFile } from "../../system/fs/files.ts";
import { sha256 } from "../../system/ids.ts";
import { PROXY_VARIABLES } from "../../system/net/proxy-variables.ts";
import { findOnPath, runTool, saidBy } from "../../system/process/exec.ts";
import { NODE } from "../../system/process/node-path.ts";
import { LAUNCHD_STOP_SECONDS, launchAgent, launcherScript, type ServiceDefinition, systemdUnit } from "./files.ts";
import { guardedFromStart } from "./guarded-folders.ts";

/** launchctl may first wait for a job to exit, and then holds its next start back for 10 seconds. */
export const MANAGER_CALL_MS = (LAUNCHD_STOP_SECONDS + 30) * 1000;
/** What the device tools need. */
const SAVED_VARIABLES = `PATH LANG DEVELOPER_DIR ANDROID_HOME ANDROID_SDK_ROOT ANDROID_USER_HOME ANDROID_ADB_SERVER_PORT
  JAVA_HOME AGENT_DEVICE_BUNDLETOOL_JAR AGENT_DEVICE_CLAIMS_DIR NODE_EXTRA_CA_CERTS`.split(/\s+/);

/** What differs between a host's service and a gateway's. */
type ServiceKind = {
  name: "host" | "gateway";
  /** How its commands begin. */
  command: string;
  unit: string;
  description: string;
  /** The way from its home to SIMHOST_HOME. */
  toOuterHome: string;
  program: string;
  nodeFlags: string[];
  savedVariables: string[];
};

const HOST_SERVICE: ServiceKind = {
  name: "host",
  command: "simhost",
  unit: "simhost",
  description: "simhost device host",
  toOuterHome: "",
  program: "keeper",
  nodeFlags: [],
  savedVariables: SAVED_VARIABLES,
};

/** The database's address is not saved here, since `systemctl show` and `launchctl print` would show its password. */
export const GATEWAY_SERVICE: ServiceKind = {
  name: "gateway",
  command: "simhost gateway",
  unit: "simhost-gateway",
  description: "simhost gateway",
  toOuterHome: "../",
  program: "gateway",
  nodeFlags: GATEWAY_FLAGS,
  savedVariables: ["PATH", "LANG", "NODE_EXTRA_CA_CERTS"],
};

export type InstalledService = { manager: "launchd" | "systemd"; label: string; file: string; warnings: string[] };

type Manager = Omit<InstalledService, "warnings"> & {
  text: (definition: ServiceDefinition) => string;
  /** Returns warnings. */
  load: () => Promise<string[]>;
  start: () => Promise<unknown>;
  unload: () => Promise<unknown>;
  forget?: () => Promise<unknown>;
};

async function call(tool: string, args: string[], hint: string, harmless?: RegExp): Promise<void> {
  const result = await runTool(tool, args, { timeoutMs: MANAGER_CALL_MS });
  if (result.exitCode === 0 || harmless?.test(saidBy(result))) return;
  throw new SimhostError("service_failed", `\`${tool} ${args.join(" ")}\` failed: ${saidBy(result)}`, hint);
}

function launchd({ name, command }: ServiceKind, suffix: string): Manager {
  const [label, domain] = [`dev.simhost.${name}${suffix}`, `gui/${process.getuid?.()}`];
  const file = join(homedir(), "Library", "LaunchAgents", `${label}.plist`);
  const launchctl = (args: string[], harmless?: RegExp): Promise<void> =>
    call("launchctl", args, "This user must be logged in at the Mac's screen, or by automatic login.", harmless);
  const isLoaded = (): Promise<boolean> => succeeds(launchctl(["print", `${domain}/${label}`]));
  const start = (): Promise<void> => launchctl(["kickstart", `${domain}/${label}`]);
  const manager: Manager = {
    manager: "launchd",
    label,
    file,
    text: launchAgent,
    load: async () => {
      if (!(await isLoaded())) return launchctl(["bootstrap", domain, file]).then(() => []);
      await start();
      return [
        `The service was already loaded. To apply its new definition, log in again, or run \`${command} uninstall\` and \`${command} install --service\`.`,
      ];
    },
    start,
    unload: async () => (await isLoaded()) && launchctl(["bootout", `${domain}/${label}`], /in progress/i),
  };
  return manager;
}

export function lingerFix(): string {
  return `Run \`sudo loginctl enable-linger ${userInfo().username}\`.`;
}

function systemd({ name, command, unit }: ServiceKind, suffix: string): Manager {
  const label = `${unit}${suffix}.service`;
  const systemctl = (...args: string[]): Promise<void> =>
    call(
      "systemctl",
      ["--user", ...args],
      `This user needs a systemd session: log in directly, and not through su or sudo. If systemd does not run here, as in a container, have your own service manager run \`${command} start\`.`,
    );
  const manager: Manager = {
    manager: "systemd",
    label,
    file: join(process.env.XDG_CONFIG_HOME || join(homedir(), ".config"), "systemd", "user", label),
    text: systemdUnit,
    load: async () => {
      await systemctl("daemon-reload");
      await systemctl("enable", "--now", label);
      const noLinger = `The ${name} runs only while you are logged in. ${lingerFix()}`;
      return (await succeeds(call("loginctl", ["enable-linger"], ""))) ? [] : [noLinger];
    },
    start: () => systemctl("start", label),
    unload: () => systemctl("disable", "--now", label),
    forget: () => systemctl("daemon-reload"),
  };
  return manager;
}

export function findManager(home: Home, kind = HOST_SERVICE): Manager | undefined {
  // Each home is a service of its own.
  const suffix =
    resolve(home.root, kind.toOuterHome) === join(homedir(), ".simhost") ? "" : `-${sha256(home.root).slice(0, 8)}`;
  return findOnPath("launchctl") ? launchd(kind, suffix) : findOnPath("systemctl") ? systemd(kind, suffix) : undefined;
}

export function requireManager(home: Home, kind: ServiceKind): Manager {
  const manager = findManager(home, kind);
  if (manager) return manager;
  const message = "This machine has neither launchd nor systemd: `launchctl` and `systemctl` are not on the PATH.";
  throw new SimhostError("unsupported", message, `Have your own service manager run \`${kind.command} start\`.`);
}

function definitionOf(home: Home, kind: ServiceKind, label: string): ServiceDefinition {
  // A proxy's address may hold a password, so the service's file is for the owner alone.
  const saved = [...kind.savedVariables, ...PROXY_VARIABLES].flatMap((name) =>
    process.env[name] ? [[name, process.env[name]]] : [],
  );
  const definition = {
    label,
    description: kind.description,
    command: [NODE, ...kind.nodeFlags, home.launcher],
    env: { ...Object.fromEntries(saved), SIMHOST_HOME: home.root },
    logFile: home.log("service"),
  };
  const garbled = Object.entries<string>(definition.env).find(([, value]) => /\p{Cc}/u.test(value));
  if (garbled) {
    const message = `The variable ${garbled[0]} contains a control character, which cannot go into a service file.`;
    throw new SimhostError("invalid_request", message, "Correct the variable, then try again.");
  }
  return definition;
}

export async function installService(home: Home, kind = HOST_SERVICE): Promise<InstalledService> {
  const { manager, label, file, text, load } = requireManager(home, kind);
  const guarded = manager === "launchd" && guardedFromStart(home)[0];
  if (guarded) throw new SimhostError("service_failed", guarded.problem, guarded.fix);
  const definition = definitionOf(home, kind, label);
  const earlier = readIfPresent(file);
  // launchd would make the log readable by everyone.
  makePrivateDir(dirname(definition.logFile));
  appendFileSync(definition.logFile, "", { mode: 0o600 });
  writePrivateFile(home.launcher, launcherScript(process.env[INSTALLED_ROOT] ?? RELEASE_ROOT, kind));
  writePrivateFile(file, text(definition));
  try {
    return { manager, label, file, warnings: await load() };
  } catch (error) {
    if (earlier === undefined) for (const path of [file, home.launcher]) rmSync(path, { force: true });
    throw error;
  }
}

export async function wakeService(home: Home, kind = HOST_SERVICE): Promise<void> {
  await requireManager(home, kind).start();
}

/** Returns the file that it removed, if there was one. */
export async function uninstallService(home: Home, kind = HOST_SERVICE): Promise<string | undefined> {
  const manager = findManager(home, kind);
  if (!manager || !existsSync(manager.file)) return undefined;
  await manager.unload();
  for (const path of [manager.file, home.launcher]) rmSync(path, { force: true });
  await manager.forget?.();
  return manager.file;
}
