/** What a web device's own process adds to the stock client's commands. */

import { Readable } from "node:stream";
import { resolveOnClient } from "../../../agent-device/client-paths.ts";
import type { Fields, StockCommand } from "../../../agent-device/wire.ts";
import { SimhostError } from "../../../contract/errors.ts";
import { consoleSchema, describeConsole, type PageNews } from "../../../contract/pages.ts";
import { isRecord } from "../../../contract/parse.ts";
import type { DeviceProcess } from "../../../home/device-process.ts";
import type { IncomingFile } from "../../files/artifacts.ts";
import type { MadeFile } from "./command-files.ts";

const NEWS_MS = 3000;
const LOG_NAME = "web-console.log";
/** The console is always kept, so most of these have nothing left to do. */
const LOG_REPLIES: Record<string, Fields> = {
  path: {},
  doctor: { checks: { console: true } },
  start: { started: true },
  stop: { stopped: true },
  clear: { cleared: true },
  mark: { marked: true },
};

export class WebPages {
  readonly #client: DeviceProcess["client"];
  readonly #mayHaveNews: () => boolean;

  constructor({ client, mayHaveNews }: DeviceProcess) {
    this.#client = client;
    this.#mayHaveNews = mayHaveNews;
  }

  /** Puts the page's present address in a reply, and returns what the page has done meanwhile. */
  async amend(data: Fields | undefined): Promise<string[]> {
    // The engine knows only the address that was last opened. Of a batch, only the last step is known to be current.
    const last: unknown = Array.isArray(data?.results) ? data.results.at(-1)?.data : data;
    const snapshot = isRecord(last) && Array.isArray(last.nodes) ? last : undefined;
    if (!snapshot && !this.#mayHaveNews()) return [];
    // The command's own answer matters more.
    const { notes, url } = await this.#client
      .call("pageNews", { withUrl: snapshot !== undefined }, { timeoutMs: NEWS_MS })
      .catch((): PageNews => ({ notes: [] }));
    if (snapshot && url) Object.assign(snapshot, { appName: url, appBundleId: url });
    return notes;
  }

  /** Answers `logs` with the console, as a file for the client to download. */
  async logs(request: StockCommand, signal: AbortSignal): Promise<{ data: Fields; file?: MadeFile }> {
    const [typed = "path", ...words] = request.positionals;
    const action = typed.toLowerCase();
    if (!Object.hasOwn(LOG_REPLIES, action))
      throw new SimhostError("invalid_request", `logs takes one of ${Object.keys(LOG_REPLIES).join(", ")}.`);
    const step = {
      action: "console",
      clear: action === "clear",
      mark: action === "mark" ? words.join(" ") : undefined,
    } as const;
    const { entries } = consoleSchema.parse(await this.#client.call("pageStep", step, { signal }));
    const path = resolveOnClient(request, `.agent-device/${LOG_NAME}`);
    const data = { path, active: true, state: "active", backend: "web", ...LOG_REPLIES[action] };
    if (action !== "path" && action !== "stop") return { data };

    const text = Buffer.from(entries.length > 0 ? `${describeConsole(entries)}\n` : "");
    const [type, fileName, sizeBytes] = ["app-log", LOG_NAME, text.length];
    const entry = { field: "path", artifactType: type, fileName, localPath: path };
    const open = async (): Promise<IncomingFile> => ({ type, fileName, sizeBytes, content: Readable.from([text]) });
    return { data: { ...data, sizeBytes, artifacts: [entry] }, file: { entry, open } };
  }
}
