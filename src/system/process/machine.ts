import { existsSync, readFileSync } from "node:fs";
import { availableParallelism, loadavg } from "node:os";
import { dirname } from "node:path";
import { freeBytesAt } from "../fs/files.ts";
import { runTool } from "./exec.ts";
import { linuxBootId } from "./process-table.ts";

export type Memory = { availableRatio: number; level: "normal" | "warn" | "critical" };
export type MachineSample = { loadRatio: number; memory: Memory };

export interface Machine {
  /** Changes when the machine restarts. */
  readonly bootId: string;
  /** By default, of the volume that holds the devices. */
  freeDiskBytes(path?: string): number;
  sample(signal: AbortSignal): Promise<MachineSample>;
}

async function sysctl(names: string[], signal?: AbortSignal): Promise<string> {
  const { exitCode, stdout, stderr } = await runTool("/usr/sbin/sysctl", ["-n", ...names], { timeoutMs: 5000, signal });
  if (exitCode !== 0) throw new Error(`sysctl failed: ${stderr.trim()}`);
  return stdout.trim();
}

export async function readBootId(): Promise<string> {
  return process.platform === "linux" ? linuxBootId() : sysctl(["kern.bootsessionuuid"]);
}

/** Free pages make a healthy Mac look full and swap stays high after pressure ends, so ask the kernel's verdict. */
export function parseMacMemory(levelAndPressure: string): Memory {
  const match = /^(\d+)\s+(\d+)\s*$/.exec(levelAndPressure);
  if (!match) throw new Error(`Unexpected sysctl output: ${levelAndPressure}`);
  const pressure = Number(match[2]);
  return {
    availableRatio: Number(match[1]) / 100,
    level: pressure >= 4 ? "critical" : pressure >= 2 ? "warn" : "normal",
  };
}

export type CgroupMemory = { max: string; current: string; stat: string };

/** The tighter of the machine's memory and the cgroup's limit. File cache that can be dropped counts as available. */
export function parseLinuxMemory(meminfo: string, cgroup?: CgroupMemory): Memory {
  const field = (text: string, name: string): number => Number(new RegExp(`^${name}:?\\s+(\\d+)`, "m").exec(text)?.[1]);
  const ratios = [field(meminfo, "MemAvailable") / field(meminfo, "MemTotal")];
  if (cgroup && Number(cgroup.max) > 0) {
    ratios.push(1 - (Number(cgroup.current) - (field(cgroup.stat, "inactive_file") || 0)) / Number(cgroup.max));
  }
  const availableRatio = Math.min(...ratios);
  if (Number.isNaN(availableRatio)) throw new Error("/proc/meminfo has no MemAvailable");
  return { availableRatio, level: "normal" };
}

function readCgroupMemory(): CgroupMemory | undefined {
  try {
    const group = /^0::(.*)$/m.exec(readFileSync("/proc/self/cgroup", "utf8"))?.[1] ?? "";
    const read = (name: string): string => readFileSync(`/sys/fs/cgroup${group}/memory.${name}`, "utf8");
    return { max: read("max"), current: read("current"), stat: read("stat") };
  } catch {
    return undefined;
  }
}

/** `volumePath` is any path on the volume that holds the devices. */
export async function localMachine(volumePath: string): Promise<Machine> {
  const linux = process.platform === "linux";
  return {
    bootId: await readBootId(),
    freeDiskBytes(path: string = volumePath): number {
      // A folder that has gone is its user's trouble. Everything else still needs to know the free space.
      let folder = path;
      while (!existsSync(folder) && dirname(folder) !== folder) folder = dirname(folder);
      return freeBytesAt(folder);
    },
    async sample(signal: AbortSignal): Promise<MachineSample> {
      const memory = linux
        ? parseLinuxMemory(readFileSync("/proc/meminfo", "utf8"), readCgroupMemory())
        : parseMacMemory(await sysctl(["kern.memorystatus_level", "kern.memorystatus_vm_pressure_level"], signal));
      return { loadRatio: (loadavg()[0] ?? 0) / availableParallelism(), memory };
    },
  };
}
