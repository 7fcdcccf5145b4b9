/** Wires all that watches and drives a web device's pages. */

import { SimhostError } from "../../../contract/errors.ts";
import { LIVE_LIMITS } from "../../../contract/live.ts";
import { pageStepSchema } from "../../../contract/pages.ts";
import { parseInput, tryParseJson } from "../../../contract/parse.ts";
import type { Handlers } from "../../../contract/protocol.ts";
import type { DeviceProtocol } from "../../../contract/streams.ts";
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
import { forgetRehearsal } from "./after-rehearsal.ts";
import { Transfers } from "./downloads.ts";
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
  const transfers = new Transfers({ cdp, journal, changes, dir });
  const operator = new Operator({ cdp, tabs, journal, changes });
  const navigation = new Navigation({ cdp, tabs, operator, journal, changes });
  const reset = new Reset({ cdp, tabs, transfers, journal, emulation });
  const steps = new Steps({ tabs, operator, navigation, transfers, reset, journal, changes, emulation, dir });
  const screencast = new Screencast({ cdp, tabs, changes });
  const [pointer, pickers] = [new Pointer(emulation.isTouch), new Pickers({ operator })];
  const controls = new PageControls({ cdp, tabs, operator, steps, screencast, pointer, pickers });
  const usersSteps = new RecentWork(systemClock, LIVE_LIMITS.commands);

  const story = new Story();
  browser.listen(story);
  cdp.onEvent = (event): void => {
    if (screencast.takeFrame(event)) return;
    for (const part of [tabs, journal, transfers]) part.hear(event);
    changes.notify();
  };
  browser.onDownloadsLeft(cdp, () => void transfers.claimDownloads().catch(console.error));
  await Promise.all([tabs.start(), transfers.claimDownloads()]);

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

  const asUse =
    (serve: (connection: Connection) => Promise<void>) =>
    (connection: Connection): Promise<void> => {
      connection.noteUse();
      return serve(connection);
    };

  return {
    services: {
      "page-step": asUse(serveStep),
      "page-upload": asUse((connection) => transfers.receive(connection)),
      "page-download": asUse((connection) => transfers.send(connection)),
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
