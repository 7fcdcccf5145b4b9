import type { Changes } from "../../../system/async/changes.ts";
import { systemClock, withDeadline } from "../../../system/async/clock.ts";
import type { CdpClient } from "../cdp/browser.ts";
import type { Journal } from "./journal.ts";
import type { OpenTabs } from "./open-tabs.ts";
import type { Tab } from "./tab.ts";

const BLANK_MS = 5000;

type Uses = { cdp: CdpClient; tabs: OpenTabs; journal: Journal; story: { clear(): void }; changes: Changes };

/** The rehearsal has left its form there, or an error page if it was cut off. */
function makeBlank({ cdp, changes }: Uses, tab: Tab): Promise<void> {
  return withDeadline(systemClock, { ms: BLANK_MS, what: "Emptying the rehearsed tab" }, async (signal) => {
    await cdp.call("Page.navigate", { url: "about:blank" }, tab.sessionId);
    await changes.until(() => tab.load === "done", BLANK_MS, signal);
    signal.throwIfAborted();
    await cdp.call("Page.resetNavigationHistory", {}, tab.sessionId);
  });
}

/** Call it when the rehearsal's stream is gone, however the rehearsal went. The user then finds no trace of it. */
export async function forgetRehearsal(uses: Uses): Promise<void> {
  const { tabs, journal, story } = uses;
  try {
    await makeBlank(uses, tabs.withId(1));
  } finally {
    await tabs.reuseIds();
    journal.clear();
    // A lease may have been made during the rehearsal, and its evidence goes back to then.
    story.clear();
  }
}
