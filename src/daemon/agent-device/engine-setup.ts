/** The files and environment that confine a stock daemon to one device. */
import { symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { MAX_TTL_MS } from "../../contract/api.ts";
import type { DeviceAccess } from "../../contract/device.ts";
import { findOnPath } from "../../system/exec.ts";
import { makePrivateDir } from "../../system/files.ts";
import { shortDir } from "../../system/short-path.ts";
import { WEB_DEVICE_ID } from "./confine.ts";
import { AGENT_BROWSER_VERSION, packageDir } from "./packages.ts";

/** agent-browser puts `adw/<12 digits>/<session>.sock` in TMPDIR. */
const SOCKET_NAME_BYTES = 32;
/** All that a web engine may run by name. With the full PATH it would find adb, and start a server. */
const WEB_TOOLS = ["ps", "ffmpeg", "ffprobe"];

export function engineTempDir(dir: string): string {
  return shortDir(makePrivateDir(join(dir, "tmp")), SOCKET_NAME_BYTES);
}

/** Lays out what `agent-device web setup` would, without its download of a browser. */
function linkAgentBrowser(stateDir: string): void {
  const install = join(stateDir, "tools", "agent-browser", AGENT_BROWSER_VERSION);
  symlinkSync(
    packageDir("agent-browser"),
    join(makePrivateDir(join(install, "package", "node_modules")), "agent-browser"),
  );
  writeFileSync(join(install, "manifest.json"), "{}");
}

function linkTools(binDir: string, names: string[]): string {
  for (const name of names) {
    const tool = findOnPath(name) ?? findOnPath(name, "/bin:/usr/bin");
    if (tool) symlinkSync(tool, join(binDir, name));
  }
  return binDir;
}

/** Fills the engine's empty folder, and returns its whole environment. Nothing of ours is inherited. */
export function prepareEngine(dir: string, access: DeviceAccess): NodeJS.ProcessEnv {
  if (access.platform !== "web") throw new Error(`No engine for ${access.platform} devices`);
  const [stateDir, policyFile] = [makePrivateDir(join(dir, "state")), join(dir, "policy.json")];
  const policy = {
    version: 1,
    devices: { allow: [{ udid: WEB_DEVICE_ID }] },
    commands: { deny: ["boot", "shutdown"] },
    capabilities: { deny: ["device-shutdown"] },
  };
  writeFileSync(policyFile, JSON.stringify(policy));
  linkAgentBrowser(stateDir);
  return {
    PATH: linkTools(makePrivateDir(join(dir, "bin")), WEB_TOOLS),
    HOME: makePrivateDir(join(dir, "home")),
    TMPDIR: engineTempDir(dir),
    AGENT_DEVICE_STATE_DIR: stateDir,
    AGENT_DEVICE_CLAIMS_DIR: makePrivateDir(join(dir, "claims")),
    AGENT_DEVICE_DAEMON_POLICY: policyFile,
    AGENT_DEVICE_DAEMON_SERVER_MODE: "http",
    AGENT_DEVICE_DAEMON_IDLE_TIMEOUT_MS: "0",
    AGENT_BROWSER_CDP: access.cdpUrl,
    AGENT_BROWSER_IDLE_TIMEOUT_MS: String(MAX_TTL_MS),
  };
}
