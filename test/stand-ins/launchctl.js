// Stands in for launchctl, for one job. It reads the plist with a real parser, and starts and stops the job from it.
import { spawn } from "node:child_process";
import { openSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { parse } from "plist";
import { DIR, exit, logCall, readJson, takeFault, writeJson } from "./tool.js";

const [verb, target, file] = process.argv.slice(2);
logCall("launchctl", process.argv.slice(2));
const stateFile = join(DIR, "launchd.json");
const loaded = readJson(stateFile);

function signal(pid, name) {
  try {
    return process.kill(pid, name);
  } catch {
    return false;
  }
}

function start(job) {
  const [[program, ...args], log] = [job.ProgramArguments, openSync(job.StandardOutPath, "a", 0o644)];
  const env = { HOME: process.env.HOME, ...job.EnvironmentVariables };
  const child = spawn(program, args, { env, cwd: "/", detached: true, stdio: ["ignore", log, log] });
  writeJson(stateFile, { job, pid: child.pid });
  child.unref();
}

if (takeFault(verb) === "no-session") exit(125, "Bootstrap failed: 125: Domain does not support specified action");
if (verb === "bootstrap") {
  if (loaded) exit(5, "Bootstrap failed: 5: Input/output error");
  start(parse(readFileSync(file, "utf8")));
} else if (target !== `gui/${process.getuid()}/${loaded?.job.Label}`) {
  exit(113, `Could not find service "${target}" in domain for user gui`);
} else if (verb === "kickstart") {
  if (!signal(loaded.pid, 0)) start(loaded.job);
} else if (verb === "bootout") {
  signal(loaded.pid, "SIGTERM");
  rmSync(stateFile);
}
