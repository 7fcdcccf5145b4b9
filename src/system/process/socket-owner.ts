/** Which process is at the other end of a loopback connection: from /proc on Linux, from `lsof` elsewhere. */

import { readdirSync, readlinkSync } from "node:fs";
import { open } from "node:fs/promises";
import type { Socket } from "node:net";
import { runTool } from "./exec.ts";

type Ends = Pick<Socket, "localPort" | "remotePort" | "remoteAddress">;

/** About seven rows. */
const READ_BYTES = 1024;

const hexPort = (port = 0): string => port.toString(16).toUpperCase().padStart(4, "0");

/** The kernel takes some 10 ms to list a whole table, however few rows it has, but goes only as far as it is read. */
async function firstMatch(table: string, row: RegExp): Promise<RegExpExecArray | undefined> {
  const [file, bytes] = [await open(table), Buffer.alloc(READ_BYTES)];
  try {
    for (let text = ""; ; ) {
      const { bytesRead } = await file.read(bytes);
      text = text.slice(text.lastIndexOf("\n") + 1) + bytes.toString("latin1", 0, bytesRead);
      const match = row.exec(text);
      if (match || bytesRead === 0) return match ?? undefined;
    }
  } finally {
    await file.close();
  }
}

/** An IPv6 socket may connect to an IPv4 address, and is then in the second table. */
async function inodeOfPeer({ localPort, remotePort }: Ends): Promise<string | undefined> {
  const row = new RegExp(
    String.raw`^ *\d+: (\w+):${hexPort(remotePort)} \1:${hexPort(localPort)} (?:\S+ +){6}([1-9]\d*) `,
    "m",
  );
  for (const table of ["tcp", "tcp6"]) {
    const inode = (await firstMatch(`/proc/net/${table}`, row).catch(() => undefined))?.[2];
    if (inode) return inode;
  }
  return undefined;
}

function holds(pid: number, inode: string): boolean {
  const linksToIt = (fd: string): boolean => {
    try {
      return readlinkSync(`/proc/${pid}/fd/${fd}`) === `socket:[${inode}]`;
    } catch {
      return false;
    }
  };
  try {
    // A new socket mostly has one of the highest numbers.
    return readdirSync(`/proc/${pid}/fd`)
      .sort((a, b) => Number(b) - Number(a))
      .some(linksToIt);
  } catch {
    return false;
  }
}

/** `lsof -F` prints a line `pPID` for each process, and under it `nLOCAL->REMOTE` for each socket. */
export function peerInLsof(output: string, { localPort, remotePort }: Ends): number | undefined {
  const isPeer = new RegExp(String.raw`^n(\S+):${remotePort}->\1:${localPort}$`, "m");
  const section = output.split(/^p/m).find((lines) => isPeer.test(lines));
  return section === undefined ? undefined : Number.parseInt(section, 10);
}

/** The one of `candidates` that made the connection, if any did. Both ends must be on one loopback address. */
export async function peerAmong(ends: Ends, candidates: readonly number[]): Promise<number | undefined> {
  if (candidates.length === 0 || !["127.0.0.1", "::1"].includes(ends.remoteAddress ?? "")) return undefined;
  if (process.platform === "linux") {
    const inode = await inodeOfPeer(ends);
    return inode === undefined ? undefined : candidates.find((pid) => holds(pid, inode));
  }
  const args = ["-nP", "-a", "-p", candidates.join(","), `-iTCP:${ends.remotePort}`, "-Fpn"];
  return peerInLsof((await runTool("/usr/sbin/lsof", args, { timeoutMs: 10_000 })).stdout, ends);
}
