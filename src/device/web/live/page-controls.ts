import * as z from "zod";
import { SimhostError } from "../../../contract/errors.ts";
import type { InputOf, ParsedInput } from "../../../contract/live.ts";
import type { PageStep } from "../../../contract/pages.ts";
import { sleep, systemClock } from "../../../system/async/clock.ts";
import { Part } from "../../../system/part.ts";
import type { Controls, Point, Sender } from "../../live/source.ts";
import type { CdpClient } from "../cdp/browser.ts";
import type { Command } from "../overrides.ts";
import type { Hand } from "../pages/hand.ts";
import type { OpenTabs } from "../pages/open-tabs.ts";
import { isBlocked, type Operator } from "../pages/operator.ts";
import type { Steps } from "../pages/steps.ts";
import { describeDialog } from "../pages/tab.ts";
import { keyEvents } from "./keys.ts";
import type { Pickers } from "./pickers.ts";
import type { Pointer } from "./pointer.ts";
import type { Screencast } from "./screencast.ts";
import { completeAddress } from "./typed-address.ts";

const DRAG_STEP_MS = 16;

const zoomSchema = z.object({ cssVisualViewport: z.object({ scale: z.number().positive() }) });

type Touch = InputOf<"tap" | "drag" | "pointer" | "scroll" | "key" | "text" | "choose">;
type Uses = {
  cdp: CdpClient;
  tabs: OpenTabs;
  operator: Operator;
  steps: Steps;
  screencast: Screencast;
  pointer: Pointer;
  pickers: Pickers;
};

function mayOpenPicker(input: Touch): boolean {
  if (input.type === "key") return [" ", "Enter", "ArrowUp", "ArrowDown"].includes(input.key);
  return input.type === "tap" || (input.type === "pointer" && input.phase === "up");
}

/** All go at once, so that a dialog between them leaves no finger or key down. */
function send(hand: Hand, commands: Command[]): Promise<unknown> {
  return Promise.all(commands.map(([method, params]) => hand.act(method, params)));
}

/** A person sees what happens, so unlike an agent's steps, these wait for nothing to settle and answer no dialog unasked. */
export class PageControls extends Part<Uses> implements Controls {
  /** A page that hangs, or a slow server, must not hold back the address that leads away from it. */
  readonly patienceMs = 1000;
  #leaving = new AbortController();
  /** Asked for once in each gesture. All input waits for it, and so keeps its order. */
  #zoom = Promise.resolve(1);

  async act(input: ParsedInput, sender: Sender): Promise<void> {
    const [{ steps, screencast }, { closed }] = [this.uses, sender];
    switch (input.type) {
      case "open":
        return this.#leave({ action: "open", url: completeAddress(input.url) }, closed);
      case "home":
        return this.#leave({ action: "open", url: "about:blank" }, closed);
      case "back":
      case "forward":
      case "reload":
        return this.#leave({ action: "history", move: input.type }, closed);
      case "answer":
        return void (await steps.run({ action: "answer", accept: input.accept, text: input.text }, closed));
      case "rotate": {
        const { width, height } = await screencast.size(closed);
        const orientation = input.orientation ?? (width > height ? "portrait" : "landscape");
        await steps.run({ action: "rotate", orientation }, closed);
        return screencast.untilTurned(orientation === "landscape", closed);
      }
      default:
        return this.#touch(input, sender);
    }
  }

  /** As in any browser, a new address takes the place of one that is still loading. */
  async #leave(step: PageStep, closed: AbortSignal): Promise<void> {
    this.#leaving.abort(new SimhostError("superseded", "Another page was asked for before this one had loaded."));
    this.#leaving = new AbortController();
    const { steps, operator, tabs } = this.uses;
    const signal = AbortSignal.any([closed, this.#leaving.signal]);
    await steps.run(step, signal);
    // Chromium drops input to a page that has not been drawn.
    await operator.settle(await tabs.front(), signal);
  }

  async #touch(input: Touch, sender: Sender): Promise<void> {
    const [{ tabs, operator, pointer, pickers }, { closed }] = [this.uses, sender];
    const tab = await tabs.front();
    const isFollowUp = input.type === "pointer" && input.phase !== "down";
    if (isFollowUp && isBlocked(tab)) return;
    if (tab.dialog)
      throw new SimhostError("dialog_open", `The page is waiting on ${describeDialog(tab.dialog)}.`, "Answer it.");
    if (tab.hasCrashed) throw new SimhostError("page_crashed", "The page has crashed.", "Open an address.");
    if (!isFollowUp && !tab.isWatched) tab.watch();
    // The same listener is added only once.
    closed.addEventListener("abort", this.#letGo);
    if (!isFollowUp) pickers.stopLooking();
    const chooserBefore = tab.chooser;
    const attempt = await operator.attempt<unknown>(tab, closed, (hand) =>
      input.type === "choose"
        ? pickers.choose(hand, input.value, sender)
        : Promise.all([isFollowUp || hand.ask("Page.bringToFront"), this.#perform(hand, input)]),
    );
    if ("error" in attempt) throw attempt.error;
    const fingerTap = input.type === "key" ? undefined : pointer.fingerTap;
    if (mayOpenPicker(input)) pickers.lookOut(tab, sender, { chooserBefore, fingerTap });
  }

  /** A view that closes in the middle of a gesture must not leave a finger on the screen. */
  readonly #letGo = (): void => {
    const { cdp, tabs, pointer } = this.uses;
    for (const [method, params] of pointer.commandsFor("cancel"))
      cdp.call(method, params, tabs.inFront?.sessionId).catch(() => undefined);
  };

  async #perform(hand: Hand, input: Exclude<Touch, { type: "choose" }>): Promise<unknown> {
    const { screencast, pointer } = this.uses;
    if (input.type !== "text" && input.type !== "key" && (input.type !== "pointer" || input.phase === "down"))
      this.#zoom = hand
        .ask("Page.getLayoutMetrics")
        .then((reply) => zoomSchema.parse(reply).cssVisualViewport.scale)
        .catch(() => 1);
    const [zoom, screen] = await Promise.all([this.#zoom, screencast.size(hand.signal)]);
    if (input.type === "text") return hand.act("Input.insertText", { text: input.text });
    if (input.type === "key")
      return Promise.all(keyEvents(input).map((event) => hand.act("Input.dispatchKeyEvent", event)));
    const [width, height] = [screen.width / zoom, screen.height / zoom];
    // The far edge itself is outside the page.
    const at = (x: number, y: number): Point => ({
      x: Math.min(x * width, width - 1),
      y: Math.min(y * height, height - 1),
    });
    const point = at(input.x, input.y);
    switch (input.type) {
      case "pointer":
        return send(hand, pointer.commandsFor(input.phase, point));
      case "tap":
        return send(
          hand,
          (["move", "down", "up"] as const).flatMap((phase) => pointer.commandsFor(phase, point)),
        );
      case "scroll": {
        const wheel = { type: "mouseWheel", ...point, deltaX: input.dx * width, deltaY: input.dy * height };
        return hand.act("Input.dispatchMouseEvent", wheel);
      }
      case "drag":
        return this.#drag(hand, input.ms, (share) =>
          at(input.x + (input.toX - input.x) * share, input.y + (input.toY - input.y) * share),
        );
    }
  }

  async #drag(hand: Hand, ms: number, along: (share: number) => Point): Promise<void> {
    const { pointer } = this.uses;
    await send(hand, pointer.commandsFor("down", along(0)));
    const began = performance.now();
    for (let share = 0; share < 1; ) {
      await sleep(systemClock, DRAG_STEP_MS, hand.signal);
      share = Math.min(1, (performance.now() - began) / Math.max(ms, 1));
      await send(hand, pointer.commandsFor("move", along(share)));
    }
    await send(hand, pointer.commandsFor("up", along(1)));
  }
}
