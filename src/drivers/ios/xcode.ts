/** Xcode's command-line tools, apart from the simulators themselves. */
import { dirname } from "node:path";
import { SimhostError } from "../../contract/errors.ts";
import type { Check } from "../../contract/upkeep.ts";
import { findOnPath, runTool, saidBy, type ToolOptions, type ToolResult } from "../../system/process/exec.ts";

const CALL_MS = 15_000;
const OLD_XCODE =
  "Before Xcode 27, xcodebuild may not find the simulators that simhost creates, and taps would then fail. Check with `simhost doctor --exercise`.";
const INSTALL_XCODE = "Install Xcode, and select it with `sudo xcode-select -s /Applications/Xcode.app`.";

export function hasXcrun(): boolean {
  return findOnPath("xcrun") !== undefined;
}

function noXcode(why: string): SimhostError {
  return new SimhostError("platform_unavailable", `iOS simulators need Xcode, and ${why}.`, INSTALL_XCODE);
}

/** Every Mac has these tools in /usr/bin. Without Xcode behind them, running one may open an install dialog. */
async function requireXcodeBehind(file: string, signal: AbortSignal | undefined): Promise<void> {
  if (process.platform !== "darwin" || dirname(file) !== "/usr/bin") return;
  const { stdout } = await runTool("/usr/bin/xcode-select", ["-p"], { timeoutMs: CALL_MS, signal });
  if (!stdout.includes(".app")) throw noXcode("none is selected");
}

async function runAppleTool(name: "xcrun" | "xcodebuild", args: string[], options: ToolOptions): Promise<ToolResult> {
  const file = findOnPath(name);
  if (!file) throw noXcode(`the host has no ${name}`);
  await requireXcodeBehind(file, options.signal);
  return runTool(file, args, options);
}

export async function xcodebuild(args: string[], options: ToolOptions): Promise<ToolResult> {
  return runAppleTool("xcodebuild", args, options);
}

/** `args` start with `--set` for anything but the default set. Exit codes vary by Xcode, so callers match the text. */
export async function simctl(args: string[], options: ToolOptions): Promise<ToolResult> {
  const result = await runAppleTool("xcrun", ["simctl", ...args], options);
  if (/unable to find utility "simctl"/.test(result.stderr)) throw noXcode("none is selected");
  return result;
}

export async function simctlOutput(verb: string, args: string[], signal: AbortSignal): Promise<string> {
  const result = await simctl(args, { timeoutMs: 30_000, signal });
  if (result.exitCode !== 0) throw simctlFailure(verb, result);
  return result.stdout;
}

/** simctl has answered, and has not done what `verb` asked. */
export class SimctlRefused extends Error {
  readonly verb: string;

  constructor(verb: string, message: string) {
    super(message);
    this.verb = verb;
  }
}

export function simctlFailure(verb: string, result: ToolResult): Error {
  const message = `simctl ${verb} failed: ${saidBy(result)}`;
  if (/insufficient system resources/.test(message)) {
    const cause = `The machine has reached its limit of processes for one user. ${message.replace(/\.?$/, ".")}`;
    return new SimhostError("simulator_capacity", cause, "Ask again when fewer simulators and programs are running");
  }
  // A wedged service may yet carry out what it was asked, just as after a timeout.
  if (/launchd failed to respond|connection became invalid|NSPOSIXErrorDomain, code=60/.test(message)) {
    const cure =
      "If that lasts, release every simulator and run `killall -9 com.apple.CoreSimulator.CoreSimulatorService`.";
    return new SimhostError("timeout", `${message} The simulator service is not responding. ${cure}`);
  }
  return new SimctlRefused(verb, message);
}

export async function readXcodeBuild(signal: AbortSignal): Promise<string | undefined> {
  const result = await xcodebuild(["-version"], { timeoutMs: CALL_MS, signal }).catch(() => undefined);
  return /^Build version (\w+)$/m.exec(result?.stdout ?? "")?.[1];
}

export async function checkXcode(signal: AbortSignal): Promise<Check[]> {
  const check = async (name: string, args: string[], fix: string, whenFine?: string): Promise<Check> => {
    const result = await xcodebuild(args, { timeoutMs: CALL_MS, signal });
    const ok = result.exitCode === 0;
    return ok
      ? { name, ok, detail: whenFine ?? saidBy(result) }
      : { name, ok, detail: saidBy(result) || "not done", fix };
  };
  const version = await check("Xcode", ["-version"], INSTALL_XCODE);
  if (!version.ok) return [version];
  const seesPrivateSets = Number(/Xcode (\d+)/.exec(version.detail)?.[1]) >= 27;
  return [
    seesPrivateSets ? version : { ...version, fix: OLD_XCODE },
    await check("Licence", ["-license", "check"], "Run `sudo xcodebuild -license accept`.", "accepted"),
    await check("First launch", ["-checkFirstLaunchStatus"], "Run `sudo xcodebuild -runFirstLaunch`.", "done"),
  ];
}
