/** Every command of the pinned client, reviewed. One that is not listed is refused, but for the two listings that we answer. */

import { LONGEST_COMMAND_MS } from "../contract/api.ts";
import { SimhostError } from "../contract/errors.ts";

const DEFAULT_TIMEOUT_MS = 90_000;
const SETTLE_MS = 10_000;
const MARGIN_MS = 30_000;

/** The client's own limits, where they are not the default. */
const TIMEOUTS_MS: Record<string, number> = {
  fold: 255_000,
  prepare: 270_000,
  longpress: 320_000,
  install: 480_000,
  reinstall: 480_000,
  uninstall: 480_000,
  "install-from-source": 600_000,
  // The front end sees this command under its name on the wire.
  install_source: 600_000,
  wait: 600_000,
};

/** The one command whose name on the wire is not the name that users type, and that the engine's policy knows. */
export const FROM_SOURCE = { name: "install-from-source", onTheWire: "install_source" } as const;
export const INSTALLS = ["install", "reinstall", "install-from-source"];
/** The commands that run several steps. */
export const SCRIPTS = ["batch", "replay", "test"];

export const FORWARDED = new Set(
  `action-button alert app-switcher apps appstate audio back batch capabilities click clipboard close diff events fill
   find focus fold gesture get hardware-button home hover install install-from-source is keyboard logs longpress network open orientation perf
   prepare press push react-native record reinstall replay runtime screenshot scroll settings snapshot swipe telephony test trace
   trigger-app-event tv-remote type uninstall viewport wait`.split(/\s+/),
);

const LIFECYCLE = "The host boots and removes devices itself. Release the lease to get a new device.";
const LEASE_CALLS = "Use the agent_device.lease methods.";

export const DENIED: Record<string, string> = {
  boot: LIFECYCLE,
  shutdown: LIFECYCLE,
  doctor: "That command describes the host's machine. Use `simhost status`.",
  artifacts: "See `simhost artifacts`.",
  install_source: "Run `install-from-source` as a command of its own, and not as a step.",
  release_materialized_paths: "The host keeps no paths after an install.",
  session_save_script: "That command would write a file on the host's machine.",
  human_control: "The lease is yours alone, so there is nobody to take over from.",
  lease_allocate: LEASE_CALLS,
  lease_heartbeat: LEASE_CALLS,
  lease_release: LEASE_CALLS,
};

export function unsupported(what: string, hint: string | undefined): SimhostError {
  return new SimhostError("unsupported", `This host does not offer ${what}.`, hint);
}

export function requireForwarded(command: string): void {
  if (FORWARDED.has(command)) return;
  const hint = Object.hasOwn(DENIED, command)
    ? DENIED[command]
    : "Use the version of agent-device that `simhost run` puts on your PATH.";
  throw unsupported(`the command ${command}`, hint);
}

/** No shorter than the client's own limit, which grows with `--timeout`, `--wait` and `--settle`. A suite has none. */
export function timeoutOf(
  { command, flags }: { command: string; flags: Record<string, unknown> },
  maxScriptMs: number,
): number {
  if (SCRIPTS.includes(command)) return maxScriptMs;
  const budgets = [flags.timeoutMs ?? (flags.settle === true ? SETTLE_MS : undefined), flags.waitMs];
  const extraMs = budgets.reduce((sum: number, ms) => sum + (typeof ms === "number" && ms > 0 ? ms + MARGIN_MS : 0), 0);
  const ownMs = Object.hasOwn(TIMEOUTS_MS, command) ? TIMEOUTS_MS[command] : undefined;
  return Math.min((ownMs ?? DEFAULT_TIMEOUT_MS) + extraMs, Math.max(LONGEST_COMMAND_MS, maxScriptMs));
}
