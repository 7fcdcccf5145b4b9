import { text } from "node:stream/consumers";
import { SimhostError } from "../../../contract/errors.ts";
import type { Gesture } from "../../../contract/gestures.ts";
import type { InputOf, NamedKey, ParsedInput } from "../../../contract/live.ts";
import { systemClock, withDeadline } from "../../../system/async/clock.ts";
import { Part } from "../../../system/part.ts";
import type { Controls, Point, Sender, Size } from "../../live/source.ts";
import type { Emulator } from "../emulator.ts";
import type { EngineGestures } from "./engine-gestures.ts";
import type { Screenshots } from "./screenshots.ts";

/** A finger that stays within this share of the screen has not moved. */
const SLOP = 0.015;
const HOLD_MS = 500;
const [SCROLL_MS, LONGEST_MS, KEY_MS] = [300, 5000, 10_000];
/** A scroll keeps off the edges, where a finger would pull the system's own panels in. */
const EDGE = 0.1;

/** The engine has no command for a key. */
const ANDROID_KEYS: Record<string, number> = {
  Enter: 66,
  Tab: 61,
  Backspace: 67,
  Delete: 112,
  Escape: 111,
  ArrowLeft: 21,
  ArrowUp: 19,
  ArrowRight: 22,
  ArrowDown: 20,
  Home: 122,
  End: 123,
  PageUp: 92,
  PageDown: 93,
} satisfies Record<NamedKey, number>;
const IOS_KEYS: Record<string, string> = { Enter: "\n", Tab: "\t", Backspace: "\b" };

type Stroke = { from: Point; to: Point; ms: number; hasMoved: boolean };
/** A simulator has no `emulator`. */
type Uses = { screenshots: Screenshots; gestures: EngineGestures; emulator?: Emulator };

function unsupported(what: string): SimhostError {
  return new SimhostError("unsupported", `This device has no ${what}.`);
}

/** The iPhones that are 1,080 to 1,320 pixels wide have three to a point. Narrower ones, and all iPads, have two. */
function pixelsPerPoint({ width, height }: Size): number {
  const short = Math.min(width, height);
  return short >= 1000 && short <= 1400 ? 3 : 2;
}

/** The finger's path for a wheel: as long as fits, and as near to the wheel's point as that allows. */
function pathOf(at: number, scrolled: number): [from: number, to: number] {
  const length = Math.max(2 * EDGE - 1, Math.min(1 - 2 * EDGE, scrolled));
  const from = Math.max(EDGE + Math.max(0, length), Math.min(1 - EDGE + Math.min(0, length), at));
  return [from, from - length];
}

/** Turns a viewer's input into whole gestures, which is all that the engine takes. */
export class PhoneControls extends Part<Uses> implements Controls {
  #finger: { from: Point; downAt: number; hasMoved: boolean } | undefined;
  #orientation: "portrait" | "landscape" | undefined;

  async act(input: ParsedInput, sender: Sender): Promise<void> {
    const gesture = await this.#gestureFor(input, sender.closed);
    sender.closed.throwIfAborted();
    if (gesture) await this.uses.gestures.perform(gesture, sender);
    if (gesture?.kind === "rotate") this.#orientation = gesture.orientation;
  }

  async #gestureFor(input: ParsedInput, closed: AbortSignal): Promise<Gesture | undefined> {
    switch (input.type) {
      case "tap":
        return this.#gestureOf({ from: input, to: input, ms: 0, hasMoved: false }, closed);
      case "drag":
        return this.#gestureOf(
          { from: input, to: { x: input.toX, y: input.toY }, ms: input.ms, hasMoved: true },
          closed,
        );
      case "pointer": {
        const stroke = this.#follow(input);
        return stroke && this.#gestureOf(stroke, closed);
      }
      case "scroll": {
        // So short a drag would be taken for a tap.
        if (Math.hypot(input.dx, input.dy) < 2 * SLOP) return undefined;
        const [[x, toX], [y, toY]] = [pathOf(input.x, input.dx), pathOf(input.y, input.dy)];
        return this.#gestureOf({ from: { x, y }, to: { x: toX, y: toY }, ms: SCROLL_MS, hasMoved: true }, closed);
      }
      case "key":
        return this.#press(input, closed);
      case "text":
        return { kind: "type", text: input.text };
      case "back":
      case "home":
        return { kind: input.type };
      case "rotate": {
        // An app that does not turn leaves the picture as it was.
        const { width, height } = await this.uses.screenshots.size(closed);
        const isLandscape = width > height || this.#orientation === "landscape";
        return { kind: "rotate", orientation: input.orientation ?? (isLandscape ? "portrait" : "landscape") };
      }
      default:
        throw new SimhostError("unsupported", `Only a web device takes \`${input.type}\`.`);
    }
  }

  /** Returns the stroke once it is whole. */
  #follow({ phase, x, y, at }: InputOf<"pointer">): Stroke | undefined {
    if (phase === "down") this.#finger = { from: { x, y }, downAt: at, hasMoved: false };
    const finger = this.#finger;
    if (!finger) return undefined;
    finger.hasMoved ||= Math.hypot(x - finger.from.x, y - finger.from.y) > SLOP;
    if (phase === "up" || phase === "cancel") this.#finger = undefined;
    return phase === "up" ? { ...finger, to: { x, y }, ms: Math.min(at - finger.downAt, LONGEST_MS) } : undefined;
  }

  async #gestureOf({ from, to, ms, hasMoved }: Stroke, closed: AbortSignal): Promise<Gesture> {
    const size = await this.uses.screenshots.size(closed);
    const scale = this.uses.emulator ? 1 : pixelsPerPoint(size);
    const along = (share: number, pixels: number): number =>
      Math.min(Math.round((share * pixels) / scale), Math.floor(pixels / scale) - 1);
    const [x, y] = [along(from.x, size.width), along(from.y, size.height)];
    const [dx, dy] = [along(to.x, size.width) - x, along(to.y, size.height) - y];
    if (hasMoved) return { kind: "drag", x, y, dx, dy, ms };
    return ms < HOLD_MS ? { kind: "tap", x, y } : { kind: "hold", x, y, ms };
  }

  async #press({ key, modifiers }: InputOf<"key">, closed: AbortSignal): Promise<Gesture | undefined> {
    const { emulator } = this.uses;
    if (modifiers.some((name) => name !== "Shift")) throw unsupported("keyboard shortcuts");
    const code = ANDROID_KEYS[key];
    if (code === undefined) return { kind: "type", text: key };
    if (emulator) {
      await withDeadline(systemClock, { ms: KEY_MS, what: "The key", signal: closed }, async (bounded) =>
        text(await emulator.open(`shell:input keyevent ${code}`, bounded)),
      );
      return undefined;
    }
    const typed = IOS_KEYS[key];
    if (typed === undefined) throw unsupported(`${key} key`);
    return { kind: "type", text: typed };
  }
}
