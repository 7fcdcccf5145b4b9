import { createWriteStream } from "node:fs";
import { rm, utimes } from "node:fs/promises";
import { dirname, join } from "node:path";
import { pipeline } from "node:stream/promises";
import * as z from "zod";
import { CDP_LIMITS, uploadHeadersSchema } from "../../contract/cdp.ts";
import { SimhostError } from "../../contract/errors.ts";
import { parseInput } from "../../contract/parse.ts";
import { makePrivateDir } from "../../system/fs/files.ts";
import { randomId } from "../../system/ids.ts";
import type { Connection } from "../streams/services.ts";

/** So that the number of files is bounded too. */
const LEAST_BYTES = 2 ** 16;

export const fileNameSchema = z
  .string()
  .regex(/^(?!\.\.?$)[^/\0]+$/, "must be a file's name")
  .refine((name) => Buffer.byteLength(name) <= 255, "must have at most 255 bytes");

type Upload = { path: string; bytes: number; isWhole: boolean };

/** Files from the user's machine. A page reads its file when it pleases, so each stays until newer ones need the room. */
export class Uploads {
  readonly #dir: string;
  readonly #kept = new Map<string, Upload>();

  constructor(dir: string) {
    this.#dir = dir;
  }

  pathOf(id: string): string {
    const upload = this.#kept.get(id);
    if (upload?.isWhole) return upload.path;
    const hint = "Connect to SIMHOST_CDP_URL, which sends the file from your machine.";
    throw new SimhostError("forbidden", "A page can be given only a file that was uploaded for this lease.", hint);
  }

  async receive({ argument, headers, accept, closed, noteUse }: Connection): Promise<void> {
    const name = parseInput(fileNameSchema, Buffer.from(argument, "base64url").toString(), "file name");
    const { "file-bytes": size, "file-modified-ms": modifiedMs } = parseInput(uploadHeadersSchema, headers, "upload");
    const id = randomId("upload");
    const upload = { path: join(this.#dir, id, name), bytes: Math.max(size, LEAST_BYTES), isWhole: false };
    this.#makeRoom(upload.bytes);
    this.#kept.set(id, upload);
    try {
      makePrivateDir(dirname(upload.path));
      const stream = accept();
      async function* counted(): AsyncGenerator<Buffer> {
        let left = size;
        for await (const chunk of stream.iterator({ destroyOnReturn: false })) {
          left -= chunk.length;
          if (left < 0) break;
          noteUse();
          yield chunk;
        }
        if (left !== 0) throw new SimhostError("invalid_request", "The file is not of the size that was announced.");
      }
      await pipeline(counted, createWriteStream(upload.path, { flags: "wx", mode: 0o600 }), { signal: closed });
      await utimes(upload.path, new Date(), new Date(modifiedMs));
      upload.isWhole = true;
      stream.end(id);
    } catch (error) {
      this.#remove(id);
      throw error;
    }
  }

  #makeRoom(bytes: number): void {
    const sum = (uploads: Upload[]): number => uploads.reduce((total, upload) => total + upload.bytes, bytes);
    const all = [...this.#kept.values()];
    if (sum(all.filter(({ isWhole }) => !isWhole)) > CDP_LIMITS.uploadBytes)
      throw new SimhostError(
        "request_too_large",
        `A lease can upload ${CDP_LIMITS.uploadBytes / 2 ** 20} MiB at once.`,
      );
    let excess = sum(all) - CDP_LIMITS.uploadBytes;
    for (const [id, upload] of this.#kept) {
      if (excess <= 0 || !upload.isWhole) continue;
      excess -= upload.bytes;
      this.#remove(id);
    }
  }

  #remove(id: string): void {
    this.#kept.delete(id);
    rm(join(this.#dir, id), { recursive: true, force: true }).catch(console.error);
  }
}
