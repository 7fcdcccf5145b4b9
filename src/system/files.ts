import {
  closeSync,
  fsyncSync,
  lstatSync,
  mkdirSync,
  openSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { dirname } from "node:path";
import type * as z from "zod";
import { messageOf, SimhostError } from "../contract/errors.ts";
import { tryParseJson } from "../contract/parse.ts";

const MAX_TYPED_FILE_BYTES = 2 ** 20;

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
  return schema.safeParse(tryParseJson(readIfPresent(path) ?? "")).data;
}

/** JSON that a person may have edited and saved as UTF-8 or UTF-16, with a byte order mark or without. */
export function readTypedJson(path: string, reason: string): unknown {
  if (statSync(path).size > MAX_TYPED_FILE_BYTES) {
    throw new SimhostError(reason, `${path} is larger than 1 MiB.`, "Check that it is the right file.");
  }
  const bytes = readFileSync(path);
  const encoding = { fffe: "utf-16le", feff: "utf-16be" }[bytes.toString("hex", 0, 2)] ?? "utf-8";
  try {
    return JSON.parse(new TextDecoder(encoding, { fatal: true }).decode(bytes));
  } catch (error) {
    throw new SimhostError(reason, `${path} is not valid JSON: ${messageOf(error)}.`, "Correct the file.");
  }
}

/** The last lines that a program logged, to quote when it fails. */
export function logTail(path: string): string {
  return (readIfPresent(path) ?? "").trim().split("\n").slice(-3).join(" | ").slice(-500);
}
