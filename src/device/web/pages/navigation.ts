import * as z from "zod";
import { clip, hasReason, SimhostError } from "../../../contract/errors.ts";
import type { StepOf } from "../../../contract/pages.ts";
import type { Changes } from "../../../system/async/changes.ts";
import { Part } from "../../../system/part.ts";
import type { CdpClient, Params } from "../cdp/browser.ts";
import type { Journal } from "./journal.ts";
import type { OpenTabs } from "./open-tabs.ts";
import { isBlocked, type Operator } from "./operator.ts";
import type { Tab } from "./tab.ts";

const SERVER_MS = 30_000;
const PARSE_MS = 15_000;
/** One slow image must not hold up a page that is otherwise there. */
const RESOURCES_MS = 5000;
/** A page that says nothing for this long is not asked to leave. Its tab is replaced. */
const GRACE_MS = 5000;

const historySchema = z.object({ currentIndex: z.number(), entries: z.array(z.object({ id: z.number() })) });

const LOAD_HINTS: [cause: RegExp, hint: string][] = [
  [/AUTH/, "The site asks for a password. Write USER:PASSWORD and an @ before the host in the address."],
  [/INTERNET_DISCONNECTED/, "The device is offline. Run `simhost web offline off`."],
  [/ERR_CERT/, "To accept the site's certificate, lease a device with --ignore-https-errors."],
  [
    /EMPTY_RESPONSE|CONNECTION_(CLOSED|RESET)/,
    "The connection ended with no answer. If the address is a reversed port, check that your server runs on this machine, and on the port given to `--reverse`.",
  ],
  [/ABORTED/, "The server sent no page, so the browser stays where it was."],
];

function notLoaded(cause: string): SimhostError {
  const hint =
    LOAD_HINTS.find(([pattern]) => pattern.test(cause))?.[1] ?? "Check the address, and that its server works.";
  return new SimhostError("page_not_loaded", `The page did not load: ${cause}`, hint);
}

type Uses = { cdp: CdpClient; tabs: OpenTabs; operator: Operator; journal: Journal; changes: Changes };

/** Takes the front tab to another page. `open` works whatever state the page is in, so it is the way out of any trouble. */
export class Navigation extends Part<Uses> {
  async open({ url }: StepOf<"open">, signal: AbortSignal): Promise<void> {
    const address = URL.parse(url);
    if (!address || !(url === "about:blank" || /^https?:$/.test(address.protocol))) {
      const message = `A web device opens only http:// and https:// URLs, not ${JSON.stringify(clip(url, 200))}.`;
      throw new SimhostError("invalid_request", message, "Give a whole http(s) URL.");
    }
    const tab = await this.#freeTab(signal);
    await this.#navigate(tab, address.href, signal).catch(async (error: unknown) => {
      if (!hasReason(error, "dialog_open")) throw error;
      await this.#navigate(await this.#replace(tab), address.href, signal);
    });
  }

  async move({ move }: StepOf<"history">, signal: AbortSignal): Promise<void> {
    const { operator, tabs, changes } = this.uses;
    await operator.act(signal, async (hand) => {
      const { currentIndex, entries } = historySchema.parse(await hand.ask("Page.getNavigationHistory"));
      const entryId = entries[currentIndex + { back: -1, reload: 0, forward: 1 }[move]]?.id;
      if (entryId === undefined)
        throw new SimhostError(
          "no_history",
          `This tab has no page to go ${move} to.`,
          "`simhost web tabs` lists the tabs.",
        );
      hand.tab.beginLoad();
      await (move === "reload" ? hand.act("Page.reload") : hand.act("Page.navigateToHistoryEntry", { entryId }));
    });
    const tab = await tabs.front();
    if (tab.dialog?.type !== "beforeunload") return;
    await operator.answer(tab, true);
    await changes.until(() => tab.load !== "asked" || isBlocked(tab), SERVER_MS, signal);
    await operator.settle(tab, signal);
  }

  /** The front tab, or a new one in its place if its page is in no state to leave. */
  async #freeTab(signal: AbortSignal): Promise<Tab> {
    const { tabs, operator, cdp } = this.uses;
    const tab = await tabs.front();
    if (!tab.isWatched) tab.watch();
    const answers = async (): Promise<boolean> => {
      if (tab.dialog) await operator.answer(tab, false);
      if (tab.load === "asked") await cdp.call("Page.stopLoading", {}, tab.sessionId);
      return "value" in (await operator.attempt(tab, signal, (hand) => hand.evaluate("0"), { forMs: GRACE_MS }));
    };
    if (!tab.hasCrashed && (await answers().catch(() => false))) return tab;
    signal.throwIfAborted();
    return this.#replace(tab);
  }

  async #replace(stuck: Tab): Promise<Tab> {
    const { tabs, journal } = this.uses;
    const fresh = await tabs.open();
    if (!stuck.isClosed) await tabs.close(stuck);
    journal.note(`The page in tab ${stuck.id} was stuck, so tab ${fresh.id} has taken its place.`);
    return fresh;
  }

  async #navigate(tab: Tab, url: string, signal: AbortSignal): Promise<void> {
    const { changes, operator } = this.uses;
    const { errorText, isDownload, loaderId } = await this.#request(tab, url, signal);
    if (errorText && !isDownload) throw notLoaded(String(errorText));
    // Only the part after `#` has changed, or the page stays.
    if (!loaderId || isDownload) tab.load = "done";
    const hasCome = (...stages: Tab["load"][]): boolean => isBlocked(tab) || stages.includes(tab.load);
    await changes.until(() => hasCome("parsed", "done"), PARSE_MS, signal);
    await changes.until(() => hasCome("done"), tab.load === "parsed" ? RESOURCES_MS : 0, signal);
    await operator.settle(tab, signal, { untilDrawn: false });
  }

  /** The browser's answer, which comes with the first bytes of the page. */
  async #request(tab: Tab, url: string, signal: AbortSignal): Promise<Params> {
    const { cdp, changes, operator } = this.uses;
    let reply: Params | undefined;
    signal.throwIfAborted();
    tab.beginLoad();
    cdp.send({ method: "Page.navigate", params: { url }, sessionId: tab.sessionId }, ({ result, error }) => {
      reply = result ?? { errorText: error?.message };
      changes.notify();
    });
    await changes.until(() => reply !== undefined || isBlocked(tab), SERVER_MS, signal);
    if (!reply && tab.dialog?.type === "beforeunload") {
      await operator.answer(tab, true);
      await changes.until(() => reply !== undefined || isBlocked(tab), SERVER_MS, signal);
    }
    if (reply) return reply;
    if (isBlocked(tab)) throw new SimhostError("dialog_open", "The page would not be left.", "Try again.");
    cdp.send({ method: "Page.stopLoading", params: {}, sessionId: tab.sessionId }, () => undefined);
    throw notLoaded(`its server did not answer within ${SERVER_MS / 1000} s.`);
  }
}
