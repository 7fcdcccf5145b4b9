import type { InputOf } from "../../../contract/live.ts";
import type { Point } from "../../live/source.ts";
import type { Command } from "../overrides.ts";

type Phase = InputOf<"pointer">["phase"];

const TOUCH_TYPES = { down: "touchStart", move: "touchMove", up: "touchEnd", cancel: "touchCancel" };
const DOUBLE_CLICK = { ms: 500, pixels: 5 };
/** A finger that moves further is scrolling. */
const TAP_PIXELS = 15;

/** A phone's finger or a desktop's mouse. It gives the commands for each move, and remembers whether it is down. */
export class Pointer {
  readonly #isTouch: boolean;
  #isDown = false;
  #at: Point = { x: 0, y: 0 };
  #press = { x: 0, y: 0, at: Number.NEGATIVE_INFINITY, count: 0 };

  constructor(isTouch: boolean) {
    this.#isTouch = isTouch;
  }

  /** Where the last gesture was, if it was a finger's tap. */
  get fingerTap(): Point | undefined {
    const [from, to] = [this.#press, this.#at];
    return this.#isTouch && !this.#isDown && Math.hypot(to.x - from.x, to.y - from.y) < TAP_PIXELS ? to : undefined;
  }

  commandsFor(phase: Phase, point: Point = this.#at): Command[] {
    // The last press may have ended unseen, behind a dialog or in a view that has closed.
    const before = phase === "down" && this.#isDown ? this.commandsFor("cancel") : [];
    if (phase === "up" && (point.x !== this.#at.x || point.y !== this.#at.y))
      before.push(...this.commandsFor("move", point));
    const isHover = phase === "move" && !this.#isTouch;
    if (!this.#isDown && phase !== "down" && !isHover) return [];
    this.#at = point;
    if (phase === "down") this.#countPress();
    if (phase !== "move") this.#isDown = phase === "down";
    return [...before, this.#isTouch ? this.#touch(phase) : this.#mouse(phase)];
  }

  #touch(phase: Phase): Command {
    return ["Input.dispatchTouchEvent", { type: TOUCH_TYPES[phase], touchPoints: this.#isDown ? [this.#at] : [] }];
  }

  #mouse(phase: Phase): Command {
    const event = {
      down: { type: "mousePressed", button: "left", clickCount: this.#press.count },
      move: { type: "mouseMoved", button: this.#isDown ? "left" : "none" },
      up: { type: "mouseReleased", button: "left", clickCount: this.#press.count },
      cancel: { type: "mouseReleased", button: "left", clickCount: 0 },
    }[phase];
    return ["Input.dispatchMouseEvent", { ...event, ...this.#at, buttons: this.#isDown ? 1 : 0 }];
  }

  #countPress(): void {
    const [last, { x, y }, at] = [this.#press, this.#at, performance.now()];
    const isRepeat = at - last.at < DOUBLE_CLICK.ms && Math.hypot(x - last.x, y - last.y) < DOUBLE_CLICK.pixels;
    this.#press = { x, y, at, count: isRepeat ? (last.count % 3) + 1 : 1 };
  }
}
