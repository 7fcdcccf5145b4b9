// Plain JavaScript that Node 20 can run: finds a Node 24 or newer, and installs one if there is none.
import { spawn, spawnSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync, symlinkSync } from "node:fs";
import { constants, homedir } from "node:os";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

const REQUIRED_MAJOR = 24;
const INSTALL_TIMEOUT_MS = 10 * 60_000;
const LAUNCHER_PID = "SIMHOST_LAUNCHER_PID";

// npm's `node` package fetches this one with an install script, which npm may be set not to run.
const NODE_PACKAGE = `node-${process.platform === "darwin" && process.arch === "arm64" ? "bin-" : ""}${process.platform}-${process.arch}`;

const INSTALLERS = [
  {
    tool: "micromamba",
    args: (dir) => [
      "create",
      "-y",
      "-q",
      "-p",
      join(dir, "env"),
      "--override-channels",
      "-c",
      "conda-forge",
      "nodejs=24",
    ],
    node: "env/bin/node",
  },
  {
    tool: "npm",
    args: (dir) => [
      "install",
      "--prefix",
      dir,
      "--no-save",
      "--no-audit",
      "--no-fund",
      "--no-global",
      `${NODE_PACKAGE}@24`,
    ],
    node: `node_modules/${NODE_PACKAGE}/bin/node`,
  },
];

export function isRecentEnough(version = process.versions.node) {
  return Number.parseInt(version.replace(/^v/, ""), 10) >= REQUIRED_MAJOR;
}

function works(node) {
  return isRecentEnough(spawnSync(node, ["--version"], { encoding: "utf8", timeout: 30_000 }).stdout ?? "");
}

function fail(message) {
  process.stderr.write(`simhost: ${message}\n`);
  process.exit(1);
}

function cacheDir() {
  const fallback = join(homedir(), process.platform === "darwin" ? "Library/Caches" : ".cache");
  return join(process.env.XDG_CACHE_HOME || fallback, "simhost");
}

/** Each try has a folder of its own, and the link to it appears last, so concurrent installs cannot harm each other. */
function install(link) {
  mkdirSync(dirname(link), { recursive: true });
  for (const { tool, args, node } of INSTALLERS) {
    if (spawnSync(tool, ["--version"], { timeout: 30_000 }).status !== 0) continue;
    process.stderr.write(`simhost: installing Node ${REQUIRED_MAJOR} with ${tool}, once, into ${cacheDir()}\n`);
    const dir = mkdtempSync(join(cacheDir(), "install-"));
    spawnSync(tool, args(dir), { stdio: ["ignore", "ignore", "inherit"], timeout: INSTALL_TIMEOUT_MS });
    if (works(join(dir, node))) {
      symlinkSync(join(dir, node), join(dir, "link"));
      return renameSync(join(dir, "link"), link);
    }
    rmSync(dir, { recursive: true, force: true });
  }
  fail(
    `Node ${REQUIRED_MAJOR} or newer is needed, and could not be installed. This is Node ${process.versions.node}.\n` +
      "Install it from https://nodejs.org or with `brew install node`, or set SIMHOST_NODE to its path.",
  );
}

export function findNode() {
  if (isRecentEnough()) return process.execPath;
  const chosen = process.env.SIMHOST_NODE;
  if (chosen) return works(chosen) ? chosen : fail(`SIMHOST_NODE (${chosen}) is not Node ${REQUIRED_MAJOR} or newer.`);
  const cached = join(cacheDir(), `node${REQUIRED_MAJOR}`, "node");
  if (!existsSync(cached)) install(cached);
  return cached;
}

/** Runs Node with these arguments as if it had replaced this process: same streams, signals and exit code. */
export function becomeNode(node, args, env = { ...process.env, [LAUNCHER_PID]: String(process.pid) }) {
  const child = spawn(node, args, { stdio: "inherit", env });
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"]) process.on(signal, () => child.kill(signal));
  child.on("error", (error) => fail(`${node} did not start: ${error.message}`));
  child.on("exit", (code, signal) => process.exit(code ?? 128 + constants.signals[signal]));
}

/** SIGKILL cannot be forwarded, so the real process watches for its launcher's death and follows it. */
export function dieWithLauncher() {
  const launcherPid = Number(process.env[LAUNCHER_PID]);
  delete process.env[LAUNCHER_PID];
  if (!launcherPid) return;
  // For a program that replaces this process, and must go on watching. Its children must not see the variable.
  globalThis.simhostLauncherEnv = { [LAUNCHER_PID]: String(launcherPid) };
  setInterval(() => process.ppid === launcherPid || process.kill(process.pid, "SIGKILL"), 250).unref();
}

/** Runs the built program `main` on a recent Node, by running `launcher` again if this one is too old. */
export async function launch(launcher, main) {
  if (!existsSync(main)) fail("this checkout is not built yet. Run `npm run setup` in it.");
  if (!isRecentEnough()) return becomeNode(findNode(), [fileURLToPath(launcher), ...process.argv.slice(2)]);
  dieWithLauncher();
  await import(main.href);
}
