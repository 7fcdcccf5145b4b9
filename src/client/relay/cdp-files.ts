/**
 * Makes the paths in one tool's CDP messages mean files on this machine. It reads only files that the tool named, and
 * writes only into folders that the tool named, whatever the host says.
 */

import { mkdir } from "node:fs/promises";
import { basename, resolve } from "node:path";
import * as z from "zod";
import type { CdpCommand, DownloadEvent } from "../../contract/cdp.ts";
import { messageOf } from "../../contract/errors.ts";
import { isRecord } from "../../contract/parse.ts";
import { saveDownload } from "../../system/fs/download.ts";
import { Part } from "../../system/part.ts";
import type { Link } from "./link.ts";
import { downloadFrom, upload } from "./transfers.ts";

const pathsSchema = z.array(z.string());
const behaviorSchema = z.object({ behavior: z.enum(["allow", "allowAndName"]), downloadPath: z.string() });

type Download = { suggestedName?: string; saved?: Promise<string | undefined> };

/** A page suggests the name, so it must neither leave the folder nor be a hidden file, such as `.npmrc`. */
function safeName(suggested = ""): string {
  return suggested.replace(/[/\\:\0]/g, "_").replace(/^\.+/, "");
}

export class ToolFiles extends Part<{ link: Link; notify: (notice: string) => void }> {
  /** For each download folder, whether its files get the name that the page suggests. Otherwise it is their guid. */
  readonly #folders = new Map<string, boolean>();
  readonly #downloads = new Map<string, Download>();

  /** The command as the device is to get it. Any file that it names has been uploaded by then. */
  async outgoing(command: CdpCommand): Promise<CdpCommand> {
    const { method, params } = command;
    if (method.endsWith(".setDownloadBehavior")) {
      const { data } = behaviorSchema.safeParse(params);
      if (data) this.#folders.set(data.downloadPath, data.behavior === "allow");
    }
    if (method === "DOM.setFileInputFiles") return { ...command, params: await this.#withUploads(params) };
    if (method === "Input.dispatchDragEvent" && isRecord(params.data))
      return { ...command, params: { ...params, data: await this.#withUploads(params.data) } };
    return command;
  }

  /** The event as the tool is to get it. A download is on this machine before the tool hears that it is complete. */
  async incoming(event: DownloadEvent): Promise<DownloadEvent> {
    const { guid, suggestedFilename, filePath } = event.params;
    const download = this.#downloads.get(guid) ?? { suggestedName: suggestedFilename };
    this.#downloads.set(guid, download);
    if (filePath === undefined) return event;
    // Several of the tool's sessions may hear of one download.
    download.saved ??= this.#save(guid, filePath.slice(0, -`/${guid}`.length), download).catch(
      (error: unknown) => void this.uses.notify(`a download could not be saved. ${messageOf(error)}`),
    );
    const saved = await download.saved;
    return { ...event, params: { ...event.params, filePath: saved, state: saved ? "completed" : "canceled" } };
  }

  async #withUploads(params: Record<string, unknown>): Promise<Record<string, unknown>> {
    const { data: paths } = pathsSchema.safeParse(params.files);
    if (!paths) return params;
    const files: string[] = [];
    for (const path of paths) files.push(await this.#upload(path));
    return { ...params, files };
  }

  #upload(path: string): Promise<string> {
    const route = `/cdp-upload/${Buffer.from(basename(path)).toString("base64url")}`;
    return upload(path, (file) =>
      this.uses.link.request(route, { "file-bytes": file.size, "file-modified-ms": file.mtimeMs }),
    );
  }

  async #save(guid: string, folder: string, { suggestedName }: Download): Promise<string> {
    if (!this.#folders.has(folder)) throw new Error("The host named a folder that the tool did not.");
    const path = resolve(folder, (this.#folders.get(folder) && safeName(suggestedName)) || guid);
    await mkdir(folder, { recursive: true });
    // Scripts that watch the folder know an unfinished download by Chromium's ending.
    await saveDownload(path, downloadFrom(this.uses.link, `/cdp-download/${guid}`), "crdownload");
    return path;
  }
}
