/** Readings of the machine and of the host's processes. */
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { cpus } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { readIfPresent } from "../src/system/fs/files.ts";
import { listProcesses, type ProcessRow } from "../src/system/process/process-table.ts";

const MS_PER_TICK = 10;

function busyMs(): number {
  return cpus().reduce((sum, { times }) => sum + times.user + times.sys, 0);
}

/** Waits out what the last sample left behind, such as the refill of the warm pool, but for at most ten seconds. */
export async function untilQuiet(): Promise<void> {
  for (let [looks, quiet] = [0, 0]; looks < 50 && quiet < 2; looks++) {
    const before = busyMs();
    await sleep(200);
    quiet = busyMs() - before <= 40 ? quiet + 1 : 0;
  }
}

function ps(field: string, pids: number[]): string[] {
  const values = execFileSync("/bin/ps", ["-o", `${field}=`, "-p", pids.join(",")], { encoding: "utf8" })
    .trim()
    .split(/\s+/);
  if (values.length !== pids.length) throw new Error("A process of the host has ended, so the figure would be too low");
  return values;
}

/** Resident memory. The pages of Node itself, which the processes share, count once for each. */
export function residentMB(pids: number[]): number {
  return ps("rss", pids).reduce((sum, kiB) => sum + (Number(kiB) * 1024) / 1e6, 0);
}

/** The processes that name this folder in an argument or a variable, and their descendants. */
export async function processesOf(dir: string): Promise<ProcessRow[]> {
  const rows = await listProcesses();
  const found = new Set(rows.filter((row) => row.words().some((word) => word.includes(dir))));
  for (const { pid } of found) for (const row of rows) if (row.parentPid === pid) found.add(row);
  return [...found];
}

/** Memory, with each shared page divided among those who share it. Only Linux says that, so elsewhere it is resident memory. */
export function proportionalMB(pids: number[]): number {
  if (process.platform !== "linux") return residentMB(pids);
  const kiB = pids.map((pid) =>
    Number(/^Pss:\s+(\d+)/m.exec(readIfPresent(`/proc/${pid}/smaps_rollup`) ?? "")?.[1] ?? 0),
  );
  return kiB.reduce((sum, one) => sum + (one * 1024) / 1e6, 0);
}

/** One of Linux's readings of a process's memory. */
export function statusBytes(pid: number, field: "VmData" | "VmHWM"): number {
  const kiB = new RegExp(`${field}:\\s+(\\d+)`).exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1];
  if (kiB === undefined) throw new Error("A process of the host has ended");
  return Number(kiB) * 1024;
}

/** The sum of each process's own peak. Only Linux keeps that, so elsewhere it is what they hold now. */
export function peakResidentMB(pids: number[]): number {
  if (process.platform !== "linux") return residentMB(pids);
  return pids.reduce((sum, pid) => sum + statusBytes(pid, "VmHWM") / 1e6, 0);
}

/** With that of the children that have ended. Linux's `ps` gives only whole seconds. */
export function cpuMs(pids: number[]): number {
  const times =
    process.platform === "linux"
      ? pids
          .flatMap((pid) =>
            readFileSync(`/proc/${pid}/stat`, "utf8")
              .replace(/^.*\) /s, "")
              .split(" ")
              .slice(11, 15),
          )
          .map((ticks) => Number(ticks) * MS_PER_TICK)
      : ps("time", pids).map(
          (time) => time.split(":").reduce((seconds, part) => seconds * 60 + Number(part), 0) * 1000,
        );
  return times.reduce((sum, ms) => sum + ms, 0);
}
