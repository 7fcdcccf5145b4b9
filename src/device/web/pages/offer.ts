/** Wires all that watches and drives a web device's pages. */

import { join } from "node:path";
import { SimhostError } from "../../../contract/errors.ts";
import { LIVE_LIMITS } from "../../../contract/live.ts";
import { MAX_UPLOAD_BYTES, pageStepSchema } from "../../../contract/pages.ts";
import { parseInput, tryParseJson } from "../../../contract/parse.ts";
import type { Handlers } from "../../../contract/protocol.ts";
import type { DeviceProtocol } from "../../../contract/streams.ts";
import { formatBytes } from "../../../contract/text.ts";
import { Changes } from "../../../system/async/changes.ts";
import { systemClock, withDeadline } from "../../../system/async/clock.ts";
import { RecentWork } from "../../../system/async/recent-work.ts";
import type { LiveSource } from "../../live/source.ts";
import type { Connection, Services } from "../../streams/services.ts";
import type { Browser } from "../cdp/browser.ts";
import { findings } from "../evidence/findings.ts";
import { Story } from "../evidence/story.ts";
import { PageControls } from "../live/page-controls.ts";
import { Pickers } from "../live/pickers.ts";
import { Pointer } from "../live/pointer.ts";
import { Screencast } from "../live/screencast.ts";
import { Uploads } from "../uploads.ts";
import { forgetRehearsal } from "./after-rehearsal.ts";
import { PageDownloads } from "./downloads.ts";
import { Journal } from "./journal.ts";
import { Navigation } from "./navigation.ts";
import { Notes } from "./notes.ts";
import { OpenTabs } from "./open-tabs.ts";
import { Operator } from "./operator.ts";
import { Reset } from "./reset.ts";
import { type Screen, Steps } from "./steps.ts";

const PREVIEW_MS = 10_000;

type Offer = {
  services: Services;
  live: LiveSource;
  forgetRehearsal: () => Promise<void>;
  handlers: Pick<Handlers<DeviceProtocol>, "screenshot" | "pageStep" | "pageNews" | "findings">;
};

/** `dir` is a private folder inside the device's own. */
export async function offerPages({
  browser,
  emulation,
  dir,
  noNewsFile,
}: {
  browser: Browser;
  emulation: Screen;
  dir: string;
  noNewsFile: string;
}): Promise<Offer> {
  const journal = new Journal(new Notes(noNewsFile));
  const [cdp, changes] = [await browser.connect(), new Changes(systemClock)];
  const tabs = new OpenTabs({ cdp, journal, changes });
  const uploads = new Uploads(join(dir, "uploads"));
  const downloads = new PageDownloads({ cdp, journal, changes, dir: join(dir, "downloads") });
  const operator = new Operator({ cdp, tabs, journal, changes });
  const navigation = new Navigation({ cdp, tabs, operator, journal, changes });
  const reset = new Reset({ cdp, tabs, uploads, downloads, journal, emulation });
  const steps = new Steps({ tabs, operator, navigation, uploads, downloads, reset, journal, changes, emulation, dir });
  const screencast = new Screencast({ cdp, tabs, changes });
  const [pointer, pickers] = [new Pointer(emulation.isTouch), new Pickers({ operator })];
  const controls = new PageControls({ cdp, tabs, operator, steps, screencast, pointer, pickers });
  const usersSteps = new RecentWork(systemClock, LIVE_LIMITS.commands);

  const story = new Story();
  browser.listen(story);
  cdp.onEvent = (event): void => {
    if (screencast.takeFrame(event)) return;
    for (const part of [tabs, journal, downloads]) part.hear(event);
    changes.notify();
  };
  browser.onDownloadsLeft(cdp, () => void downloads.claim().catch(console.error));
  await Promise.all([tabs.start(), downloads.claim()]);

  /** The console's picture. Whoever watches must not disturb the user, so this answers no dialog. */
  async function preview(): Promise<{ pngBase64: string }> {
    const { sessionId } = await tabs.front();
    return {
      pngBase64: String((await cdp.call("Page.captureScreenshot", { optimizeForSpeed: true }, sessionId)).data),
    };
  }

  async function serveStep({ argument, accept, closed }: Connection): Promise<void> {
    const step = parseInput(pageStepSchema, tryParseJson(Buffer.from(argument, "base64url").toString()), "step");
    // Its answer is a file on the host.
    if (step.action === "screenshot") throw new SimhostError("unsupported", "Use `agent-device screenshot`.");
    const result = await usersSteps.track(`web ${step.action}`, () => steps.run(step, closed));
    accept()
      .end(JSON.stringify({ result, notes: journal.takeNotes() }))
      .resume();
  }

  function serveUpload(connection: Connection): Promise<void> {
    const size = Number(connection.headers["content-length"]);
    if (!(size <= MAX_UPLOAD_BYTES))
      throw new SimhostError("request_too_large", `An upload may have at most ${formatBytes(MAX_UPLOAD_BYTES)}.`);
    return uploads.receive({ name: new URLSearchParams(connection.argument).get("name"), size }, connection);
  }

  const asUse =
    (serve: (connection: Connection) => Promise<void>) =>
    (connection: Connection): Promise<void> => {
      connection.noteUse();
      return serve(connection);
    };

  return {
    services: {
      "page-step": asUse(serveStep),
      "page-upload": asUse(serveUpload),
      "page-download": asUse((connection) => downloads.send(connection)),
    },
    live: { platform: "web", camera: screencast, controls, ownCommands: () => usersSteps.entries },
    forgetRehearsal: () => forgetRehearsal({ cdp, tabs, journal, story, changes }),
    handlers: {
      screenshot: (_nothing, signal) =>
        withDeadline(systemClock, { ms: PREVIEW_MS, what: "The screenshot", signal }, preview),
      pageStep: (step, signal) => steps.run(step, signal),
      findings: (asked, signal) => findings({ cdp, tabs, story }, asked, signal),
      pageNews: async ({ withUrl }) => ({ url: withUrl ? await steps.url() : undefined, notes: journal.takeNotes() }),
    },
  };
}
