import { Part } from "../../../system/part.ts";
import type { CdpClient } from "../cdp/browser.ts";
import type { Uploads } from "../uploads.ts";
import type { PageDownloads } from "./downloads.ts";
import type { Journal } from "./journal.ts";
import type { OpenTabs } from "./open-tabs.ts";

/** Chromium takes an origin that it cannot parse to mean all of them, those of other sites' frames included. */
const EVERY_SITE = { origin: "*", storageTypes: "all" };

type Uses = {
  cdp: CdpClient;
  tabs: OpenTabs;
  uploads: Uploads;
  downloads: PageDownloads;
  journal: Journal;
  emulation: { reset(): Promise<void> };
};

/** Takes the browser back to how it was leased, in a fraction of the time that a new one takes. */
export class Reset extends Part<Uses> {
  async run(): Promise<void> {
    const { cdp, tabs, uploads, downloads, journal, emulation } = this.uses;
    // Pages and workers go first, or they could store something again.
    const { sessionId } = await tabs.replaceAll();
    const call = (method: string, params = {}): Promise<unknown> => cdp.call(method, params, sessionId);
    for (const method of ["enable", "stopAllWorkers", "disable"]) await call(`ServiceWorker.${method}`);
    await Promise.all([
      call("Storage.clearDataForOrigin", EVERY_SITE),
      call("Network.clearBrowserCookies"),
      call("Network.clearBrowserCache"),
      uploads.clear(),
      downloads.clear(),
      emulation.reset(),
    ]);
    journal.clear();
  }
}
