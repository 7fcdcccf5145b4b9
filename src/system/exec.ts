import { type ChildProcess, execFile, spawn } from "node:child_process";
import { accessSync, closeSync, constants, openSync, statSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { makePrivateDir } from "./files.ts";

export type ToolResult = { exitCode: number; stdout: string; stderr: string };
export type ToolOptions = { timeoutMs: number; signal?: AbortSignal; env?: NodeJS.ProcessEnv };

/** Runs a tool to its end. An exit code is a result; a tool that cannot start, hangs or is killed is an error. */
export function runTool(file: string, args: string[], { timeoutMs, signal, env }: ToolOptions): Promise<ToolResult> {
  return new Promise((resolve, reject) => {
    const options = { timeout: timeoutMs, killSignal: "SIGKILL", maxBuffer: 64 * 2 ** 20, signal, env } as const;
    const child = execFile(file, args, options, (error, stdout, stderr) => {
      if (!error || typeof error.code === "number") resolve({ exitCode: Number(error?.code ?? 0), stdout, stderr });
      else reject(error.killed ? new Error(`${file} gave no answer within ${timeoutMs / 1000} s`) : error);
    });
    child.stdin?.end();
  });
}

export type DetachedOptions = { env: NodeJS.ProcessEnv; cwd: string; logFile: string; ipc?: boolean };

/** Starts a process that outlives ours. Its output goes to a file, since a pipe would break when we exit. */
export function spawnDetached(file: string, args: string[], { env, cwd, logFile, ipc }: DetachedOptions): ChildProcess {
  makePrivateDir(dirname(logFile));
  const log = openSync(logFile, "a", 0o600);
  try {
    const child = spawn(file, args, { env, cwd, detached: true, stdio: ["ignore", log, log, ipc ? "ipc" : "ignore"] });
    // A failed start shows in `hasExited`; unheard, the event would end our own process.
    child.on("error", () => undefined);
    child.unref();
    return child;
  } finally {
    closeSync(log);
  }
}

export function hasExited(child: ChildProcess): boolean {
  return child.pid === undefined || child.exitCode !== null || child.signalCode !== null;
}

export function isExecutable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

export function findOnPath(name: string, searchPath: string = process.env.PATH ?? ""): string | undefined {
  return searchPath
    .split(delimiter)
    .filter(Boolean)
    .map((dir) => join(dir, name))
    .find(isExecutable);
}
