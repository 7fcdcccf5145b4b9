import { createWriteStream } from "node:fs";
import { rm, utimes } from "node:fs/promises";
import { dirname, join } from "node:path";
import { pipeline } from "node:stream/promises";
import * as z from "zod";
import { SimhostError } from "../../contract/errors.ts";
import { parseInput } from "../../contract/parse.ts";
import { makePrivateDir } from "../../system/fs/files.ts";
import { randomId } from "../../system/ids.ts";
import type { Connection } from "../streams/services.ts";

/** So that the number of files is bounded too. */
const LEAST_BYTES = 2 ** 16;

const fileNameSchema = z
  .string()
  .regex(/^(?!\.\.?$)[^/\0]+$/, "must be a file's name")
  .refine((name) => Buffer.byteLength(name) <= 255, "must have at most 255 bytes");

type Announced = { name: string | null; size: number; modifiedMs?: number };
type Upload = { path: string; bytes: number; isWhole: boolean };

/** Files from the user's machine. A page reads its file when it pleases, so each stays until newer ones need the room. */
export class Uploads {
  readonly #dir: string;
  readonly #roomBytes: number;
  readonly #kept = new Map<string, Upload>();

  /** `dir` is inside the device's folder, so without `roomBytes` the lease's disk quota is still a limit. */
  constructor(dir: string, roomBytes = Number.POSITIVE_INFINITY) {
    this.#dir = dir;
    this.#roomBytes = roomBytes;
  }

  pathOf(id: string): string | undefined {
    const upload = this.#kept.get(id);
    return upload?.isWhole ? upload.path : undefined;
  }

  /** Takes in a file, and answers with the id that stands for its path. */
  async receive({ name, size, modifiedMs }: Announced, { accept, closed, noteUse }: Connection): Promise<void> {
    const id = randomId("upload");
    const path = join(this.#dir, id, parseInput(fileNameSchema, name, "file name"));
    const upload = { path, bytes: Math.max(size, LEAST_BYTES), isWhole: false };
    this.#makeRoom(upload.bytes);
    this.#kept.set(id, upload);
    try {
      makePrivateDir(dirname(path));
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
      await pipeline(counted, createWriteStream(path, { flags: "wx", mode: 0o600 }), { signal: closed });
      if (modifiedMs !== undefined) await utimes(path, new Date(), new Date(modifiedMs));
      upload.isWhole = true;
      stream.end(id);
    } catch (error) {
      this.#remove(id);
      throw error;
    }
  }

  clear(): Promise<void> {
    this.#kept.clear();
    return rm(this.#dir, { recursive: true, force: true });
  }

  #makeRoom(bytes: number): void {
    const sum = (uploads: Upload[]): number => uploads.reduce((total, upload) => total + upload.bytes, bytes);
    const all = [...this.#kept.values()];
    if (sum(all.filter(({ isWhole }) => !isWhole)) > this.#roomBytes)
      throw new SimhostError("request_too_large", `A lease can upload ${this.#roomBytes / 2 ** 20} MiB at once.`);
    let excess = sum(all) - this.#roomBytes;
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
