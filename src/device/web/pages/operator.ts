import { hasReason, SimhostError } from "../../../contract/errors.ts";
import type { Changes } from "../../../system/async/changes.ts";
import { Part } from "../../../system/part.ts";
import type { CdpClient } from "../cdp/browser.ts";
import { Hand } from "./hand.ts";
import type { Journal } from "./journal.ts";
import type { OpenTabs } from "./open-tabs.ts";
import { describeDialog, hintFor, type Tab } from "./tab.ts";

/** docs/web.md states these. */
const SILENCE_MS = 15_000;
const LOAD_MS = 10_000;
/** A blocked popup is announced too, and never comes. */
const POPUP_MS = 2000;
/** How many alerts or changes of page one step gets past. */
const MAX_TRIES = 5;
const REOPEN = "`agent-device open URL` leaves the page, whatever state it is in.";
const NEXT_FRAME = "new Promise((done) => { requestAnimationFrame(() => setTimeout(done)); setTimeout(done, 100); })";

export type Work<T> = (hand: Hand) => Promise<T>;
type Attempt<T> = { hand: Hand } & ({ value: T } | { error: unknown } | { isInterrupted: true });

export function isBlocked(tab: Tab): boolean {
  return tab.dialog !== undefined || tab.hasCrashed || tab.isClosed;
}

function crashed(): SimhostError {
  return new SimhostError("page_crashed", "The page has crashed.", REOPEN);
}

function silent({ load }: Tab, hasActed: boolean): SimhostError {
  const [reason, state] =
    load === "asked" ? ["page_loading", "is still waiting for its server"] : ["page_hung", "does not respond"];
  return new SimhostError(reason, `${hasActed ? "The input was sent, but the" : "The"} page ${state}.`, REOPEN);
}

/** Runs steps on the front tab, past whatever the page puts in their way. Each ends in bounded time, with the truth. */
export class Operator extends Part<{ cdp: CdpClient; tabs: OpenTabs; journal: Journal; changes: Changes }> {
  /** For work that changes nothing, and so may be done again. */
  async look<T>(signal: AbortSignal, work: Work<T>): Promise<T> {
    const attempt = await this.#persist(signal, work);
    if ("value" in attempt) return attempt.value;
    throw "error" in attempt ? attempt.error : crashed();
  }

  /** Returns once the page has taken in what was done. A dialog that this opens is an outcome, and no failure. */
  async act(signal: AbortSignal, work: Work<unknown>): Promise<void> {
    const attempt = await this.#persist(signal, work);
    if ("error" in attempt) throw attempt.error;
    await this.settle(attempt.hand.tab, signal);
  }

  /** Waits for what an input has set off: its handlers, a navigation or a popup. */
  async settle(tab: Tab, signal: AbortSignal, { untilDrawn = true } = {}): Promise<void> {
    const { changes, journal } = this.uses;
    const isLeaving = (): boolean => tab.load === "asked";
    // The browser holds back all calls to a page that it is leaving.
    await this.attempt(
      tab,
      signal,
      (hand) => {
        hand.hasActed = true;
        return hand.evaluate(untilDrawn ? NEXT_FRAME : "0");
      },
      { orUntil: isLeaving },
    );
    await changes.until(() => !tab.awaitsPopup || isBlocked(tab), POPUP_MS, signal);
    tab.awaitsPopup = false;
    if (!(await this.#loaded(tab, signal))) journal.note("The page is still loading.");
    if (tab.hasCrashed) throw crashed();
  }

  /** One try at `work`. It throws only if the page says nothing for too long. */
  async attempt<T>(
    tab: Tab,
    signal: AbortSignal,
    work: Work<T>,
    { forMs = SILENCE_MS, orUntil = (): boolean => false } = {},
  ): Promise<Attempt<T>> {
    const { cdp, changes } = this.uses;
    const over = new AbortController();
    const hand = new Hand(tab, cdp, AbortSignal.any([signal, over.signal]));
    if (isBlocked(tab)) return { hand, isInterrupted: true };
    const interrupted = async (): Promise<Attempt<T>> => {
      const isStopped = (): boolean => isBlocked(tab) || orUntil();
      // Long work, such as typing a long text, is fine for as long as the page keeps answering.
      while (performance.now() < hand.answeredAt + forMs) {
        const leftMs = hand.answeredAt + forMs - performance.now();
        if (await changes.until(isStopped, leftMs, hand.signal)) return { hand, isInterrupted: true };
        hand.signal.throwIfAborted();
      }
      throw silent(tab, hand.hasActed);
    };
    const finished = work(hand).then(
      (value) => ({ hand, value }),
      (error: unknown): Attempt<T> => (isBlocked(tab) ? { hand, isInterrupted: true } : { hand, error }),
    );
    return Promise.race([finished, interrupted()]).finally(() => over.abort());
  }

  async answer(tab: Tab, accept: boolean, promptText = tab.dialog?.defaultPrompt): Promise<void> {
    const { dialog } = tab;
    await this.uses.cdp.call("Page.handleJavaScriptDialog", { accept, promptText }, tab.sessionId);
    if (tab.dialog === dialog) tab.forgetDialog();
  }

  async #persist<T>(signal: AbortSignal, work: Work<T>): Promise<Attempt<T>> {
    for (let triesLeft = MAX_TRIES; ; triesLeft--) {
      const tab = await this.#clearFront(signal, triesLeft > 0);
      const loadBeganAt = tab.loadBeganAt;
      const attempt = await this.attempt(tab, signal, async (hand) => {
        await hand.ask("Page.bringToFront");
        return work(hand);
      });
      if ("value" in attempt || attempt.hand.hasActed) return attempt;
      const hasPageChanged =
        "error" in attempt && hasReason(attempt.error, "browser_refused") && tab.loadBeganAt > loadBeganAt;
      if ("error" in attempt && !hasPageChanged) return attempt;
      if (triesLeft < 0)
        throw new SimhostError("page_restless", "The page keeps changing, so nothing was done.", REOPEN);
    }
  }

  /** An alert has only one answer, and a user who goes on past a warning about leaving has chosen to leave. */
  async #clearFront(signal: AbortSignal, mayAnswer: boolean): Promise<Tab> {
    const tab = await this.uses.tabs.front();
    if (!tab.isWatched) tab.watch();
    if (tab.hasCrashed) throw crashed();
    const { dialog } = tab;
    if (dialog && !(mayAnswer && ["alert", "beforeunload"].includes(dialog.type))) {
      tab.markDialogTold();
      throw new SimhostError(
        "dialog_open",
        `The page is waiting on ${describeDialog(dialog)}.`,
        `${hintFor(dialog)} ${REOPEN}`,
      );
    }
    if (dialog) {
      signal.throwIfAborted();
      await this.answer(tab, true);
      this.uses.journal.note(`The page had opened ${describeDialog(dialog)}, which has been accepted.`);
    }
    await this.#loaded(tab, signal);
    return tab;
  }

  #loaded(tab: Tab, signal: AbortSignal): Promise<boolean> {
    const isUsable = (): boolean => isBlocked(tab) || tab.load === "parsed" || tab.load === "done";
    return this.uses.changes.until(isUsable, tab.loadBeganAt + LOAD_MS - performance.now(), signal);
  }
}
