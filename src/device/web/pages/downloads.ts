import { createReadStream, existsSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { clip, SimhostError } from "../../../contract/errors.ts";
import type { Download } from "../../../contract/pages.ts";
import type { Changes } from "../../../system/async/changes.ts";
import { makePrivateDir } from "../../../system/fs/files.ts";
import { Part } from "../../../system/part.ts";
import type { Connection } from "../../streams/services.ts";
import type { CdpClient, CdpEvent } from "../cdp/browser.ts";
import type { Journal } from "./journal.ts";

const MAX_LISTED = 200;
/** How long a fetch waits for a download that makes no progress. */
const STALL_MS = 60_000;

function noteOf({ id, name }: Pick<Download, "id" | "name">): string {
  return `The page is downloading ${name}. Fetch it with \`simhost web download ${id}\`.`;
}

/** What the pages download while no debugging client takes it. It lies in the device's folder, under its disk quota. */
export class PageDownloads extends Part<{ cdp: CdpClient; journal: Journal; changes: Changes; dir: string }> {
  readonly #downloads = new Map<string, Download>();
  #lastId = 0;

  /** Has the browser save downloads for us. A debugging client may take them over, and leaves them with nobody. */
  async claim(): Promise<void> {
    const downloadPath = makePrivateDir(this.uses.dir);
    await this.uses.cdp.call("Browser.setDownloadBehavior", {
      behavior: "allowAndName",
      downloadPath,
      eventsEnabled: true,
    });
  }

  /** Whoever has the list needs no note of each download. */
  list(): Download[] {
    for (const download of this.#downloads.values()) this.uses.journal.retract(noteOf(download));
    return [...this.#downloads.values()];
  }

  async clear(): Promise<void> {
    const { cdp, dir } = this.uses;
    const guids = [...this.#downloads.keys()];
    this.#downloads.clear();
    // The browser refuses to cancel a download that is over.
    await Promise.allSettled(guids.map((guid) => cdp.call("Browser.cancelDownload", { guid })));
    await Promise.all(guids.map((guid) => rm(join(dir, guid), { force: true })));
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
    const file = join(this.uses.dir, guid);
    if (download.state !== "done") {
      const state = download.state === "failed" ? "has failed" : "has stalled";
      throw new SimhostError("download_failed", `The download of ${download.name} ${state}.`, "Start it again.");
    }
    if (!existsSync(file))
      throw new SimhostError("not_found", `${download.name} went to a tool that was connected to the browser.`);
    await pipeline(createReadStream(file), accept().resume());
  }
}
