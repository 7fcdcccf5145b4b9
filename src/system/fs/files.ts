import {
  closeSync,
  fsyncSync,
  lstatSync,
  mkdirSync,
  openSync,
  readFileSync,
  renameSync,
  rmSync,
  statfsSync,
  writeFileSync,
} from "node:fs";
import { dirname } from "node:path";
import type * as z from "zod";
import { tryParseJson } from "../../contract/parse.ts";

export function errorCode(error: unknown): string | undefined {
  return error instanceof Error && "code" in error ? String(error.code) : undefined;
}

export function makePrivateDir(path: string): string {
  mkdirSync(path, { recursive: true, mode: 0o700 });
  return path;
}

/** Whether the path is a directory of ours, and not a link to one. */
export function isOwnDir(path: string): boolean {
  const stats = lstatSync(path, { throwIfNoEntry: false });
  return stats?.isDirectory() === true && stats.uid === process.getuid?.();
}

/** Replaces the file whole or not at all, readable by its owner alone. */
export function writePrivateFile(path: string, content: string): void {
  makePrivateDir(dirname(path));
  const draft = `${path}.${process.pid}.tmp`;
  try {
    writeFileSync(draft, content, { mode: 0o600, flush: true });
    renameSync(draft, path);
  } finally {
    rmSync(draft, { force: true });
  }
  const folder = openSync(dirname(path), "r");
  try {
    fsyncSync(folder);
  } finally {
    closeSync(folder);
  }
}

export function writeJsonFile(path: string, value: unknown): void {
  writePrivateFile(path, `${JSON.stringify(value, null, 2)}\n`);
}

export function readIfPresent(path: string): string | undefined {
  try {
    return readFileSync(path, "utf8");
  } catch (error) {
    if (errorCode(error) === "ENOENT") return undefined;
    throw error;
  }
}

/** A record that a program writes. Undefined while it is missing or half written. */
export function readRecord<T>(path: string, schema: z.ZodType<T>): T | undefined {
  const text = readIfPresent(path);
  return text === undefined ? undefined : schema.safeParse(tryParseJson(text)).data;
}

/** The last lines that a program logged, to quote when it fails. */
export function logTail(path: string): string {
  const lines = (readIfPresent(path) ?? "").trim().split("\n");
  // Node follows an uncaught error with its stack and its own version.
  const thrown = lines.at(-1)?.startsWith("Node.js v")
    ? lines.slice(-40).findLast((line) => /^\w*Error\b/.test(line))
    : undefined;
  return (thrown ?? lines.slice(-3).join(" | ")).slice(-500) || "its log is empty, which a full disk can cause";
}

/** What this user may still write to the volume that holds the path. */
export function freeBytesAt(path: string): number {
  const { bavail, bsize } = statfsSync(path);
  return bavail * bsize;
}
