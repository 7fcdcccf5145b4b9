/** A backup is one gzip stream, whose checksum covers all of it: a line of JSON, and then the daemon's database. */

import { createReadStream, createWriteStream } from "node:fs";
import { pipeline } from "node:stream/promises";
import { createGunzip, createGzip } from "node:zlib";
import * as z from "zod";
import { SimhostError } from "../contract/errors.ts";
import { tryParseJson } from "../contract/parse.ts";
import { errorCode } from "../system/fs/files.ts";

const OPENING = Buffer.from('{"format":"simhost backup",');
const MAX_CONTENTS_BYTES = 2 ** 28;
const NEWLINE = 0x0a;

const settingsSchema = z.record(z.string(), z.unknown());
const contentsSchema = z.object({
  release: z.string(),
  madeAt: z.iso.datetime(),
  /** The address that invitations name. */
  publicUrl: z.url(),
  settings: z.object({ host: settingsSchema, allocator: settingsSchema }),
  authority: z.object({ cert: z.string(), key: z.string() }).optional(),
  webhookSecret: z.string().optional(),
  /** The fleet that the host was in. Its credential stays behind, so that two machines never link as one host. */
  fleet: z.object({ url: z.string(), name: z.string() }).optional(),
  /** The front end's database. */
  tokensBase64: z.string(),
});
export type Contents = z.infer<typeof contentsSchema>;

export function unusable(file: string, why: string): SimhostError {
  return new SimhostError(
    "invalid_backup",
    `${file} ${why}.`,
    "Nothing was changed. Use a file that `simhost backup` made.",
  );
}

export function writeBackup(file: string, contents: Contents, daemonDatabase: string): Promise<void> {
  async function* bytes(): AsyncGenerator<Buffer> {
    yield Buffer.from(`${JSON.stringify({ format: "simhost backup", ...contents })}\n`);
    yield* createReadStream(daemonDatabase);
  }
  return pipeline(bytes, createGzip(), createWriteStream(file, { flags: "wx", mode: 0o600, flush: true }));
}

/** Looks only at how the file begins. */
export async function isBackup(file: string): Promise<boolean> {
  let opening = Buffer.alloc(0);
  const readOpening = async (chunks: AsyncIterable<Buffer>): Promise<void> => {
    for await (const chunk of chunks) {
      opening = Buffer.concat([opening, chunk]);
      if (opening.length >= OPENING.length) return;
    }
  };
  await pipeline(createReadStream(file), createGunzip(), readOpening).catch((error: unknown) =>
    errorCode(error) === "EACCES" ? Promise.reject(error) : undefined,
  );
  return opening.subarray(0, OPENING.length).equals(OPENING);
}

/** Writes the daemon's database to its path. It returns only if the whole file is intact. */
export async function readBackup(file: string, daemonDatabase: string): Promise<Contents> {
  if (!(await isBackup(file))) throw unusable(file, "is not a simhost backup");
  const damaged = unusable(file, "is damaged or incomplete");
  const line: Buffer[] = [];
  async function* afterTheLine(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    let [isPast, bytes] = [false, 0];
    for await (const chunk of chunks) {
      if (isPast) {
        yield chunk;
        continue;
      }
      const end = chunk.indexOf(NEWLINE);
      isPast = end >= 0;
      line.push(isPast ? chunk.subarray(0, end) : chunk);
      bytes += chunk.length;
      if (bytes > MAX_CONTENTS_BYTES) throw damaged;
      if (isPast) yield chunk.subarray(end + 1);
    }
  }
  const out = createWriteStream(daemonDatabase, { flags: "wx", mode: 0o600, flush: true });
  await pipeline(createReadStream(file), createGunzip(), afterTheLine, out).catch((error: unknown) =>
    Promise.reject(errorCode(error)?.startsWith("Z_") ? damaged : error),
  );
  const contents = contentsSchema.safeParse(tryParseJson(Buffer.concat(line).toString()));
  if (contents.success) return contents.data;
  throw unusable(file, "is in a form that this release cannot read");
}
