import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { clip, SimhostError } from "../../../contract/errors.ts";
import type { PageStep, StepOf } from "../../../contract/pages.ts";
import type { Changes } from "../../../system/async/changes.ts";
import { systemClock, withDeadline } from "../../../system/async/clock.ts";
import { Mutex } from "../../../system/async/mutex.ts";
import { randomId } from "../../../system/ids.ts";
import { Part } from "../../../system/part.ts";
import type { Params } from "../cdp/browser.ts";
import type { Uploads } from "../uploads.ts";
import type { PageDownloads } from "./downloads.ts";
import { metricsOf } from "./elements.ts";
import type { Hand } from "./hand.ts";
import { click, fill, hover, type Note, scroll, select, type, upload } from "./input.ts";
import type { Journal } from "./journal.ts";
import type { Navigation } from "./navigation.ts";
import type { OpenTabs } from "./open-tabs.ts";
import type { Operator, Work } from "./operator.ts";
import type { Reset } from "./reset.ts";
import { snapshot } from "./snapshot.ts";

/** A dialog that a timer opens may come just after the tap that asked for it. */
const DIALOG_MS = 2000;
/** For a browser that is itself stuck. A page that is stuck is noticed far sooner. */
const STEP_MS = 75_000;

export type Screen = {
  isTouch: boolean;
  rotate(orientation: "portrait" | "landscape"): Promise<unknown>;
  setViewport(width: number, height: number): Promise<unknown>;
  setOffline(isOffline: boolean): Promise<unknown>;
  reset(): Promise<void>;
};

function lostUpload(): never {
  throw new SimhostError("not_found", "The file did not reach the device.", "Try again.");
}

type Uses = {
  tabs: OpenTabs;
  operator: Operator;
  navigation: Navigation;
  uploads: Uploads;
  downloads: PageDownloads;
  reset: Reset;
  journal: Journal;
  changes: Changes;
  emulation: Screen;
  dir: string;
};

async function picture(hand: Hand, isFullPage: boolean): Promise<string> {
  const { width, height } = (await metricsOf(hand)).cssContentSize;
  const whole = { captureBeyondViewport: true, clip: { x: 0, y: 0, width, height, scale: 1 } };
  return String((await hand.ask("Page.captureScreenshot", isFullPage ? whole : {})).data);
}

/** Does each step, for the engine and for `simhost web` alike. */
export class Steps extends Part<Uses> {
  readonly #oneAtATime = new Mutex();

  async run(step: PageStep, signal: AbortSignal): Promise<Params> {
    const { tabs, journal, downloads, changes } = this.uses;
    // These ask nothing of the page, so they do not wait behind a step that does.
    switch (step.action) {
      case "tabs":
        return tabs.list();
      case "console":
        return { entries: journal.console(step) };
      case "network":
        return { entries: journal.network(step) };
      case "downloads":
        return { downloads: downloads.list() };
      case "dialog":
        await changes.until(() => tabs.inFront?.dialog !== undefined, step.waitMs, signal);
        tabs.inFront?.markDialogTold();
        return { dialog: tabs.inFront?.dialog };
      default: {
        const deadline = { ms: STEP_MS, what: "The step", signal };
        const work = (): Promise<Params | undefined> =>
          withDeadline(systemClock, deadline, (bounded) => this.#onPage(step, bounded));
        return (await this.#oneAtATime.run("page", signal, work)) ?? {};
      }
    }
  }

  async url(): Promise<string | undefined> {
    const { tabs } = this.uses;
    const info = tabs.inFront && (await tabs.infoOf(tabs.inFront).catch(() => undefined));
    return info && clip(info.url, 2000);
  }

  async #onPage(step: PageStep, signal: AbortSignal): Promise<Params | undefined> {
    const { tabs, operator, navigation, uploads, journal, emulation, dir } = this.uses;
    const act = async (work: Work<Note>): Promise<undefined> =>
      void (await operator.act(signal, (hand) => work(hand).then((note) => note && journal.note(note))));
    const emulate = (change: () => Promise<unknown>): Promise<undefined> => act(async () => void (await change()));

    switch (step.action) {
      case "open":
        return void (await navigation.open(step, signal));
      case "history":
        return void (await navigation.move(step, signal));
      case "snapshot":
        return operator.look(signal, (hand) => snapshot(hand, step));
      case "screenshot": {
        // A whole page can be larger than a reply may be.
        const name = `${randomId("screenshot")}.png`;
        await writeFile(
          join(dir, name),
          await operator.look(signal, (hand) => picture(hand, step.isFullPage)),
          "base64",
        );
        return { file: join(dir, name) };
      }
      case "click":
        return act((hand) => click(hand, step.target, emulation.isTouch));
      case "hover":
        return act((hand) => hover(hand, step.target));
      case "fill":
        return act((hand) => fill(hand, step));
      case "type":
        return act((hand) => type(hand, step.text));
      case "select":
        return act((hand) => select(hand, step));
      case "upload":
        return act((hand) =>
          upload(
            hand,
            step.target,
            step.uploadIds.map((id) => uploads.pathOf(id) ?? lostUpload()),
          ),
        );
      case "scroll":
        return act((hand) => scroll(hand, step));
      case "viewport":
        return emulate(() => emulation.setViewport(step.width, step.height));
      case "rotate":
        return emulate(() => emulation.rotate(step.orientation));
      case "offline":
        return emulate(() => emulation.setOffline(step.isOffline));
      case "answer":
        return this.#answer(step, signal);
      case "switch-tab":
        await tabs.show(tabs.withId(step.id));
        return tabs.list();
      case "close-tab":
        await tabs.close(step.id === undefined ? await tabs.front() : tabs.withId(step.id));
        return tabs.list();
      case "reset":
        return void (await this.uses.reset.run());
      default:
        return undefined;
    }
  }

  async #answer({ accept, text }: StepOf<"answer">, signal: AbortSignal): Promise<Params> {
    const { tabs, operator, changes } = this.uses;
    await changes.until(() => tabs.inFront?.dialog !== undefined, DIALOG_MS, signal);
    signal.throwIfAborted();
    const [tab, dialog] = [tabs.inFront, tabs.inFront?.dialog];
    if (!tab || !dialog) {
      const hint = "A dialog that the page draws itself is in `agent-device snapshot`. Click its button.";
      throw new SimhostError("no_dialog", "The page has no dialog open.", hint);
    }
    if (text !== undefined && dialog.type !== "prompt")
      throw new SimhostError(
        "invalid_request",
        `The ${dialog.type} dialog takes no text.`,
        "Use `agent-device alert accept`.",
      );
    await operator.answer(tab, accept, text);
    await operator.settle(tab, signal);
    return { dialog };
  }
}
