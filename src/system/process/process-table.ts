/** This user's live processes: from /proc on Linux, from `ps` elsewhere. A look that fails throws. */
import { readdirSync, readFileSync, statSync } from "node:fs";
import { setImmediate as nextTurn } from "node:timers/promises";
import { errorCode } from "../fs/files.ts";
import { runTool } from "./exec.ts";

export type ProcessRow = {
  pid: number;
  parentPid: number;
  groupId: number;
  startTime: string;
  /** Its command line, split at spaces. On macOS its environment follows, unless it is from `listCommandLines`. */
  args: () => string[];
  /** Its arguments and environment, one word each. They may hold secrets: never log them. */
  words: () => string[];
};

const TICKS_PER_SECOND = 100;
const MAX_MACOS_PID = 99_999;
const KERNEL_THREAD = 0x200000;

function readProc(path: string): string | undefined {
  try {
    return readFileSync(path, "latin1");
  } catch (error) {
    if (["ENOENT", "ESRCH", "EACCES"].includes(errorCode(error) ?? "")) return undefined;
    throw error;
  }
}

function procRow(pid: number, bootId: string): ProcessRow[] {
  const stat = readProc(`/proc/${pid}/stat`);
  const fields = stat?.slice(stat.lastIndexOf(")") + 2).split(" ");
  // A process shows as a zombie as soon as its first thread ends, while the others still hold its files and locks.
  if (!fields || (["Z", "X"].includes(fields[0] ?? "") && Number(fields[17]) <= 1)) return [];
  if (Number(fields[6]) & KERNEL_THREAD) return [];
  const read = (name: string): string[] => (readProc(`/proc/${pid}/${name}`) ?? "").split(/[\0 ]/);
  const args = (): string[] => read("cmdline");
  const isOurs = (): boolean => statSync(`/proc/${pid}`, { throwIfNoEntry: false })?.uid === process.getuid?.();
  const words = (): string[] => (isOurs() ? [...args(), ...read("environ")] : []);
  // Start times count from boot, so they identify a process only together with the boot.
  return [
    {
      pid,
      parentPid: Number(fields[1]),
      groupId: Number(fields[2]),
      startTime: `${bootId}/${fields[19]}`,
      args,
      words,
    },
  ];
}

export function parsePsRows(output: string): ProcessRow[] {
  return output.split("\n").flatMap((line) => {
    const match = /^\s*(\d+)\s+(\d+)\s+(\d+)\s+(\S+)\s+(\w+ \w+ +\d+ [\d:]+ \d+)\s+(.*)$/.exec(line);
    if (!match) return [];
    const [, pid, parentPid, groupId, state = "", startTime = "", command = ""] = match;
    if (state.startsWith("Z")) return [];
    const words = (): string[] => command.split(" ");
    return [
      { pid: Number(pid), parentPid: Number(parentPid), groupId: Number(groupId), startTime, args: words, words },
    ];
  });
}

async function psRows(selection: string[]): Promise<ProcessRow[]> {
  const args = [...selection, "-ww", "-o", "pid=,ppid=,pgid=,state=,lstart=,command="];
  const result = await runTool("/bin/ps", args, { timeoutMs: 10_000, env: { LC_ALL: "C", TZ: "UTC" } });
  // With no matching process, ps exits 1 and says nothing.
  if (result.exitCode !== 0 && result.stderr.trim()) throw new Error(`ps failed: ${result.stderr.trim()}`);
  return parsePsRows(result.stdout);
}

/** No process outlives its boot, so it is read once. */
let bootId: string | undefined;

export function linuxBootId(): string {
  bootId ??= readFileSync("/proc/sys/kernel/random/boot_id", "utf8").trim();
  return bootId;
}

/** When a process began, to the second. It is the same at every look, unless the system's clock is set meanwhile. */
export function startedAt({ startTime }: Pick<ProcessRow, "startTime">): number {
  if (process.platform !== "linux") return Date.parse(`${startTime} UTC`);
  const bootSeconds = Number(/^btime (\d+)/m.exec(readFileSync("/proc/stat", "utf8"))?.[1]);
  return (bootSeconds + Math.floor(Number(startTime.split("/")[1]) / TICKS_PER_SECOND)) * 1000;
}

export async function listProcesses(): Promise<ProcessRow[]> {
  if (process.platform !== "linux") return psRows(["-x", "-E"]);
  const bootId = linuxBootId();
  return readdirSync("/proc").flatMap((name) => (/^\d+$/.test(name) ? procRow(Number(name), bootId) : []));
}

/** For matching arguments alone: macOS's `ps` runs a process's environment together with them. */
export function listCommandLines(): Promise<ProcessRow[]> {
  return process.platform === "linux" ? listProcesses() : psRows(["-x"]);
}

/** The pids that have been asked about in this turn of the event loop, and the one `ps` that will answer for all. */
let batch: { pids: Set<number>; rows: Promise<ProcessRow[]> } | undefined;

function psRowsWith(pid: number): Promise<ProcessRow[]> {
  // macOS's `ps` refuses the whole list if one number in it cannot be a pid.
  if (!Number.isInteger(pid) || pid < 1 || pid > MAX_MACOS_PID) return psRows(["-p", String(pid)]);
  if (!batch) {
    const pids = new Set<number>();
    const rows = nextTurn().then(() => {
      batch = undefined;
      return psRows(["-p", [...pids].join(",")]);
    });
    batch = { pids, rows };
  }
  batch.pids.add(pid);
  return batch.rows;
}

/** To look at many processes, ask about all of them at once: on macOS those looks then share one `ps`. */
export async function findProcess(pid: number): Promise<ProcessRow | undefined> {
  const rows = process.platform === "linux" ? procRow(pid, linuxBootId()) : await psRowsWith(pid);
  return rows.find((row) => row.pid === pid);
}
