import { createReadStream, existsSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import * as z from "zod";
import { SimhostError } from "../../../contract/errors.ts";
import { randomId } from "../../../system/ids.ts";
import type { Connection } from "../../streams/services.ts";

const MAX_FOLDERS = 1000;

export type ClientDownloads = {
  /** The folder on the host that stands for one on the user's machine. The browser makes it at the first download. */
  folderFor(userFolder: string | undefined): string;
  /** The parameters of a `downloadProgress` event, with the user's path in place of the host's. */
  told(params: Record<string, unknown>): Record<string, unknown>;
};

/** What the pages of remote clients download. A file stays until a relay has fetched it, or its client has left. */
export class Downloads {
  readonly #dir: string;
  /** The paths of finished downloads, by guid. */
  readonly #finished = new Map<string, string>();

  constructor(dir: string) {
    this.#dir = dir;
  }

  forClient(closed: AbortSignal): ClientDownloads {
    const own = join(this.#dir, randomId("client"));
    const folders = new Map<string | undefined, string>();
    closed.addEventListener("abort", () => {
      for (const [guid, path] of this.#finished) if (path.startsWith(own)) this.#finished.delete(guid);
      rm(own, { recursive: true, force: true, maxRetries: 3 }).catch(console.error);
    });
    return {
      folderFor: (userFolder): string => {
        closed.throwIfAborted();
        if (!folders.has(userFolder) && folders.size >= MAX_FOLDERS)
          throw new SimhostError("too_many_requests", `One client can name ${MAX_FOLDERS} download folders.`);
        const folder = folders.get(userFolder) ?? join(own, String(folders.size));
        folders.set(userFolder, folder);
        return folder;
      },
      told: ({ filePath: _onHost, ...params }): Record<string, unknown> => {
        const { data: guid } = z.guid().safeParse(params.guid);
        if (!guid || params.state !== "completed") return params;
        // Every client hears of every download, and only the folder says whose it is.
        const [userFolder, folder] = folders.entries().find(([, one]) => existsSync(join(one, guid))) ?? [];
        if (!userFolder || !folder) return params;
        this.#finished.set(guid, join(folder, guid));
        return { ...params, filePath: `${userFolder}/${guid}` };
      },
    };
  }

  async send({ argument: guid, accept, closed }: Connection): Promise<void> {
    const path = this.#finished.get(guid);
    if (!path) throw new SimhostError("not_found", "The device has no such download.");
    this.#finished.delete(guid);
    try {
      await pipeline(createReadStream(path), accept().resume(), { signal: closed });
    } finally {
      await rm(path, { force: true });
    }
  }
}
