import * as z from "zod";
import { clip, SimhostError } from "../../../contract/errors.ts";
import type { tabListSchema } from "../../../contract/pages.ts";
import type { Changes } from "../../../system/async/changes.ts";
import { systemClock, withDeadline } from "../../../system/async/clock.ts";
import { Part } from "../../../system/part.ts";
import type { CdpClient, CdpEvent } from "../cdp/browser.ts";
import type { Journal } from "./journal.ts";
import { Tab } from "./tab.ts";

const OPEN_MS = 20_000;
const CLOSE_MS = 10_000;
const CLOSE_ROUNDS = 4;

const targetSchema = z.object({
  targetId: z.string(),
  title: z.string(),
  url: z.string(),
  subtype: z.string().optional(),
  openerId: z.string().optional(),
  browserContextId: z.string().optional(),
});
type TargetInfo = z.infer<typeof targetSchema>;

/** The browser's tabs, and which is in front: the last one that opened, showed a dialog or was switched to. */
export class OpenTabs extends Part<{ cdp: CdpClient; journal: Journal; changes: Changes }> {
  /** The front tab is the last. */
  #tabs: Tab[] = [];
  #lastId = 0;
  #ownContext: string | undefined;
  #opening: Promise<Tab> | undefined;

  async start(): Promise<void> {
    const everyPage = { autoAttach: true, flatten: true, waitForDebuggerOnStart: false, filter: [{ type: "page" }] };
    await this.uses.cdp.call("Target.setAutoAttach", everyPage);
  }

  /** For a browser that has no user yet, whose user will expect the second tab to be tab 2. Other contexts are closing. */
  async reuseIds(): Promise<void> {
    const closing = this.#tabs.filter((tab) => !tab.isWatched);
    await this.uses.changes.until(() => closing.every((tab) => tab.isClosed), CLOSE_MS);
    this.#lastId = Math.max(0, ...this.#tabs.map(({ id }) => id));
  }

  get inFront(): Tab | undefined {
    return this.#tabs.at(-1);
  }

  get frontFirst(): Tab[] {
    return this.#tabs.toReversed();
  }

  async front(): Promise<Tab> {
    return this.inFront ?? this.open();
  }

  withId(id: number): Tab {
    const tab = this.#tabs.find((one) => one.id === id);
    if (!tab) throw new SimhostError("not_found", `There is no tab ${id}.`, "`simhost web tabs` lists them.");
    return tab;
  }

  async show(tab: Tab): Promise<void> {
    this.#putInFront(tab);
    await this.uses.cdp.call("Target.activateTarget", { targetId: tab.targetId });
  }

  #putInFront(tab: Tab): void {
    this.#tabs = [...this.#tabs.filter((other) => other !== tab), tab];
    this.uses.changes.notify();
  }

  /** The browser itself answers this, so it works for a page that hangs. */
  async infoOf({ targetId }: Tab): Promise<TargetInfo> {
    return targetSchema.parse((await this.uses.cdp.call("Target.getTargetInfo", { targetId })).targetInfo);
  }

  async list(): Promise<z.infer<typeof tabListSchema>> {
    const listed = this.#tabs
      .toSorted((a, b) => a.id - b.id)
      .map(async (tab) => {
        const { title, url } = await this.infoOf(tab);
        return {
          id: tab.id,
          targetId: tab.targetId,
          isFront: tab === this.inFront,
          title: clip(title, 200),
          url: clip(url, 2000),
        };
      });
    return { tabs: (await Promise.allSettled(listed)).flatMap((one) => ("value" in one ? [one.value] : [])) };
  }

  /** Opens a blank tab. Callers who ask at the same time get the same one. */
  open(): Promise<Tab> {
    this.#opening ??= this.#open().finally(() => {
      this.#opening = undefined;
    });
    return this.#opening;
  }

  /** The page is not asked, so this also ends one that hangs. */
  async close(tab: Tab): Promise<void> {
    const { cdp, changes } = this.uses;
    if (this.#tabs.length === 1) await this.open();
    await cdp.call("Target.closeTarget", { targetId: tab.targetId });
    if (!(await changes.until(() => tab.isClosed, CLOSE_MS)))
      throw new SimhostError("timeout", `Tab ${tab.id} did not close.`, "Try again.");
  }

  /** Leaves one new, blank tab, which it returns. A page may open another tab while it is being closed. */
  async replaceAll(): Promise<Tab> {
    const blank = await this.open();
    for (let round = 0; this.#tabs.length > 1; round++) {
      if (round === CLOSE_ROUNDS) throw new SimhostError("page_restless", "New tabs keep opening.", "Try again.");
      const others = this.#tabs.filter((tab) => tab !== blank);
      // A tab may have closed by itself. One that is left is tried again.
      await Promise.allSettled(others.map((tab) => this.close(tab)));
    }
    return blank;
  }

  hear(event: CdpEvent): void {
    const { method, params, sessionId } = event;
    const tab = this.#tabs.find((one) => one.owns(sessionId));
    tab?.hear(event);
    if (tab?.dialog && method === "Page.javascriptDialogOpening") this.#putInFront(tab);
    if (sessionId !== undefined) return;
    if (method === "Target.attachedToTarget")
      this.#add(String(params.sessionId), targetSchema.parse(params.targetInfo));
    if (method === "Target.detachedFromTarget") this.#remove(params.sessionId);
  }

  async #open(): Promise<Tab> {
    const { cdp, changes } = this.uses;
    const { targetId } = await cdp.call("Target.createTarget", { url: "about:blank" });
    const find = (): Tab | undefined => this.#tabs.find((tab) => tab.targetId === targetId);
    await changes.until(() => find() !== undefined, OPEN_MS);
    const tab = find();
    if (!tab) throw new SimhostError("timeout", "The browser did not open a new tab.", "Try again.");
    // A renderer crashes if its tab is sent to a page while it is still starting.
    await withDeadline(systemClock, { ms: OPEN_MS, what: "Starting a new tab" }, () =>
      cdp.call("Runtime.evaluate", { expression: "0" }, tab.sessionId),
    );
    return tab;
  }

  #add(sessionId: string, { targetId, subtype, openerId, browserContextId }: TargetInfo): void {
    // A page that is being prerendered is no tab.
    if (subtype) return;
    const { cdp, journal } = this.uses;
    const tab = new Tab({ id: ++this.#lastId, targetId, sessionId }, cdp, journal);
    this.#tabs.push(tab);
    this.#ownContext ??= browserContextId;
    // Other contexts are made by the user's own tools, which should not be slowed. A step on such a tab watches it.
    if (browserContextId === this.#ownContext) tab.watch();
    const opener = this.#tabs.find((other) => other.targetId === openerId);
    if (!opener?.isWatched) return;
    opener.awaitsPopup = false;
    journal.note(
      `The page has opened tab ${tab.id}, which is now in front. \`simhost web tab ${opener.id}\` goes back.`,
    );
  }

  #remove(sessionId: unknown): void {
    const tab = this.#tabs.find((one) => one.sessionId === sessionId);
    if (!tab) return;
    const wasInFront = tab === this.inFront;
    tab.isClosed = true;
    tab.forgetDialog();
    this.#tabs = this.#tabs.filter((other) => other !== tab);
    const next = this.inFront ? `tab ${this.inFront.id}` : "a blank tab";
    if (wasInFront && tab.isWatched) this.uses.journal.note(`Tab ${tab.id} has closed, and ${next} is now in front.`);
    // The host takes a browser with no page for a broken one.
    if (!this.inFront) this.open().catch(console.error);
  }
}
