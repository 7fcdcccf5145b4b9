import { createReadStream, createWriteStream, existsSync } from "node:fs";
import { rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { pipeline } from "node:stream/promises";
import { clip, SimhostError } from "../../../contract/errors.ts";
import { type Download, MAX_UPLOAD_BYTES } from "../../../contract/pages.ts";
import { parseInput } from "../../../contract/parse.ts";
import { formatBytes } from "../../../contract/text.ts";
import type { Changes } from "../../../system/async/changes.ts";
import { makePrivateDir } from "../../../system/fs/files.ts";
import { randomId } from "../../../system/ids.ts";
import { Part } from "../../../system/part.ts";
import type { Connection } from "../../streams/services.ts";
import type { CdpClient, CdpEvent } from "../cdp/browser.ts";
import { fileNameSchema } from "../uploads.ts";
import type { Journal } from "./journal.ts";

const MAX_LISTED = 200;
/** How long a fetch waits for a download that makes no progress. */
const STALL_MS = 60_000;

function noteOf({ id, name }: Pick<Download, "id" | "name">): string {
  return `The page is downloading ${name}. Fetch it with \`simhost web download ${id}\`.`;
}

/** The files that go between the user's machine and the pages. They lie in the device's folder, under its disk quota. */
export class Transfers extends Part<{ cdp: CdpClient; journal: Journal; changes: Changes; dir: string }> {
  readonly #downloads = new Map<string, Download>();
  readonly #uploads = new Map<string, string>();
  #lastId = 0;

  /** Has the browser save downloads for us. A debugging client may take them over, and leaves them with nobody. */
  async claimDownloads(): Promise<void> {
    const downloadPath = makePrivateDir(join(this.uses.dir, "downloads"));
    await this.uses.cdp.call("Browser.setDownloadBehavior", {
      behavior: "allowAndName",
      downloadPath,
      eventsEnabled: true,
    });
  }

  /** Whoever has the list needs no note of each download. */
  listDownloads(): Download[] {
    for (const download of this.#downloads.values()) this.uses.journal.retract(noteOf(download));
    return [...this.#downloads.values()];
  }

  /** Deletes what has been downloaded and uploaded. */
  async clear(): Promise<void> {
    const { cdp, dir } = this.uses;
    const guids = [...this.#downloads.keys()];
    this.#downloads.clear();
    this.#uploads.clear();
    // The browser refuses to cancel a download that is over.
    await Promise.allSettled(guids.map((guid) => cdp.call("Browser.cancelDownload", { guid })));
    const paths = [join(dir, "uploads"), ...guids.map((guid) => join(dir, "downloads", guid))];
    await Promise.all(paths.map((path) => rm(path, { recursive: true, force: true })));
  }

  hear({ method, params }: CdpEvent): void {
    const guid = String(params.guid);
    if (method === "Browser.downloadWillBegin") {
      const [id, name] = [++this.#lastId, clip(String(params.suggestedFilename), 200)];
      this.#downloads.set(guid, { id, name, state: "running", sizeBytes: 0 });
      for (const oldest of [...this.#downloads.keys()].slice(0, -MAX_LISTED)) this.#downloads.delete(oldest);
      this.uses.journal.note(noteOf({ id, name }));
    }
    const download = method === "Browser.downloadProgress" && this.#downloads.get(guid);
    if (!download) return;
    download.sizeBytes = Number(params.receivedBytes);
    if (params.state === "canceled") download.state = "failed";
    if (params.state === "completed") download.state = "done";
  }

  /** Sends a download once it is whole. */
  async send({ argument, accept, closed }: Connection): Promise<void> {
    const [guid = "", download] = this.#downloads.entries().find(([, { id }]) => String(id) === argument) ?? [];
    if (!download)
      throw new SimhostError("not_found", "There is no such download.", "`simhost web downloads` lists them.");
    for (let seen = -1; download.state === "running" && download.sizeBytes > seen; ) {
      seen = download.sizeBytes;
      await this.uses.changes.until(() => download.state !== "running" || download.sizeBytes > seen, STALL_MS, closed);
    }
    const file = join(this.uses.dir, "downloads", guid);
    if (download.state !== "done") {
      const state = download.state === "failed" ? "has failed" : "has stalled";
      throw new SimhostError("download_failed", `The download of ${download.name} ${state}.`, "Start it again.");
    }
    if (!existsSync(file))
      throw new SimhostError("not_found", `${download.name} went to a tool that was connected to the browser.`);
    await pipeline(createReadStream(file), accept().resume());
  }

  /** Takes in a file, and answers with its id. A page reads the file only when it likes, so it stays for the lease. */
  async receive({ argument, headers, accept, closed }: Connection): Promise<void> {
    const name = parseInput(fileNameSchema, new URLSearchParams(argument).get("name"), "name");
    // HTTP/2 ends a stream that has more or fewer bytes than this says.
    if (!(Number(headers["content-length"]) <= MAX_UPLOAD_BYTES))
      throw new SimhostError("request_too_large", `An upload may have at most ${formatBytes(MAX_UPLOAD_BYTES)}.`);
    const id = randomId("upload");
    const [file, stream] = [join(makePrivateDir(join(this.uses.dir, "uploads", id)), name), accept()];
    try {
      await pipeline(stream.iterator({ destroyOnReturn: false }), createWriteStream(file), { signal: closed });
    } catch {
      await rm(dirname(file), { recursive: true, force: true });
      return void stream.destroy();
    }
    this.#uploads.set(id, file);
    stream.end(id);
  }

  pathOf(uploadId: string): string {
    const file = this.#uploads.get(uploadId);
    if (!file) throw new SimhostError("not_found", "The file did not reach the device.", "Try again.");
    return file;
  }
}
