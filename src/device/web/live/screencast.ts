import * as z from "zod";
import { clip, type Problem, SimhostError } from "../../../contract/errors.ts";
import type { Changes } from "../../../system/async/changes.ts";
import { Part } from "../../../system/part.ts";
import type { Audience, Camera, Size } from "../../live/source.ts";
import type { CdpClient, CdpEvent, Params } from "../cdp/browser.ts";
import type { OpenTabs } from "../pages/open-tabs.ts";
import type { Tab } from "../pages/tab.ts";

/** At a phone's own size a frame is four times as large. Without `sendLastFrame`, the end of a burst may be dropped. */
export const SCREENCAST = {
  format: "jpeg",
  quality: 70,
  maxWidth: 1280,
  maxHeight: 1280,
  sendLastFrame: true,
} as const;
const FIRST_FRAME_MS = 5000;
/** A busy page has hundreds of events a second, and any of them may have changed its address. */
const DESCRIBE_EVERY_MS = 100;
/** No event tells of a new title, or of the address of a tab that only the user's own tools listen to. */
const LOOK_EVERY_MS = 500;
const CRASHED: Problem = { reason: "page_crashed", message: "The page has crashed.", hint: "Open an address." };

const frameSchema = z.object({
  data: z.string(),
  sessionId: z.number(),
  metadata: z.object({ deviceWidth: z.number(), deviceHeight: z.number() }),
});

function withoutPassword(url: string): string {
  return url.replace(/^(\w+:\/\/)[^/?#]*@/, "$1");
}

/** Chromium's own pictures of whichever tab is in front. It only listens, so the page and the user's tools notice nothing. */
export class Screencast extends Part<{ cdp: CdpClient; tabs: OpenTabs; changes: Changes }> implements Camera {
  readonly mediaType = "image/jpeg";
  #audience: Audience | undefined;
  #tab: Tab | undefined;
  #size: Size | undefined;
  #hadCrashed = false;
  #describing: NodeJS.Timeout | undefined;

  capture(audience: Audience, signal: AbortSignal): void {
    this.#audience = audience;
    const looking = setInterval(() => this.#follow(), LOOK_EVERY_MS);
    const stopListening = this.uses.changes.listen(() => this.#follow());
    this.#follow();
    signal.addEventListener("abort", () => {
      stopListening();
      clearInterval(looking);
      clearTimeout(this.#describing);
      [this.#audience, this.#describing] = [undefined, undefined];
      this.#film(undefined);
    });
  }

  /** Returns whether the event was a frame, which is of no use to anyone else. */
  takeFrame({ method, params, sessionId }: CdpEvent): boolean {
    if (method !== "Page.screencastFrame") return false;
    const { data, metadata, ...frame } = frameSchema.parse(params);
    this.#send("Page.screencastFrameAck", frame, sessionId);
    if (sessionId !== this.#tab?.sessionId) return true;
    const isNewShape = this.#size?.width !== metadata.deviceWidth;
    this.#size = { width: metadata.deviceWidth, height: metadata.deviceHeight };
    this.#audience?.show(Buffer.from(data, "base64"));
    if (isNewShape) this.uses.changes.notify();
    return true;
  }

  /** Of what the latest picture shows, in the CSS pixels of a page that is not zoomed. */
  async size(signal: AbortSignal): Promise<Size> {
    await this.uses.changes.until(() => this.#size !== undefined, FIRST_FRAME_MS, signal);
    if (this.#size) return this.#size;
    throw new SimhostError("page_hung", "The page has not drawn anything yet.", "Try again, or open an address.");
  }

  async untilTurned(isLandscape: boolean, signal: AbortSignal): Promise<void> {
    const hasTurned = (): boolean => this.#size !== undefined && this.#size.width > this.#size.height === isLandscape;
    await this.uses.changes.until(hasTurned, FIRST_FRAME_MS, signal);
  }

  #follow(): void {
    const tab = this.uses.tabs.inFront;
    const hasCrashed = tab?.hasCrashed ?? false;
    if (tab !== this.#tab || (this.#hadCrashed && !hasCrashed)) this.#film(tab);
    if (hasCrashed) this.#audience?.showProblem(CRASHED);
    this.#hadCrashed = hasCrashed;
    this.#describing ??= setTimeout(() => void this.#describe(), DESCRIBE_EVERY_MS);
  }

  #film(tab: Tab | undefined): void {
    const last = this.#tab;
    [this.#tab, this.#size] = [tab, undefined];
    if (last) this.#send("Page.stopScreencast", {}, last.sessionId);
    // When a tab closes, Chromium may bring another forward than we do, and one behind draws nothing.
    if (tab && last?.isClosed) this.#send("Target.activateTarget", { targetId: tab.targetId });
    if (tab) this.#send("Page.startScreencast", SCREENCAST, tab.sessionId);
  }

  async #describe(): Promise<void> {
    const tab = this.#tab;
    this.#describing = undefined;
    const info = tab && (await this.uses.tabs.infoOf(tab).catch(() => undefined));
    if (!info || tab !== this.#tab) return;
    const { dialog, load } = tab;
    this.#audience?.showPage({
      type: "page",
      url: clip(withoutPassword(info.url), 8000),
      title: clip(info.title, 200),
      isLoading: load !== "done",
      dialog: dialog && {
        type: dialog.type,
        message: clip(dialog.message, 2000),
        defaultPrompt: clip(dialog.defaultPrompt ?? "", 2000),
      },
    });
  }

  /** A tab may close at any moment, so refusals are expected. */
  #send(method: string, params: Params, sessionId?: string): void {
    this.uses.cdp.send({ method, params, sessionId }, () => undefined);
  }
}
