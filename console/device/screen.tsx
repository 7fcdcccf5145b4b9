import type { ComponentChildren, JSX, RefObject } from "preact";
import { useState } from "preact/hooks";
import type { Lease } from "../../src/contract/api.ts";
import type { Live, Send } from "./use-live.ts";
import { clamp, type Point, usePointer } from "./use-pointer.ts";

const [STEP, SMALL_STEP, PAGE] = [0.04, 0.01, 0.6];
const ARROWS: Record<string, Point> = {
  ArrowLeft: { x: -1, y: 0 },
  ArrowRight: { x: 1, y: 0 },
  ArrowUp: { x: 0, y: -1 },
  ArrowDown: { x: 0, y: 1 },
};
const PAGES: Record<string, number> = { PageUp: -PAGE, PageDown: PAGE };

type Props = {
  shape: Lease["shape"];
  live: Live;
  glass: RefObject<HTMLDivElement | null>;
  isHolder: boolean;
  /** Absent while the device takes no input from this page. */
  send?: Send;
  /** Gives the keyboard to the device, afresh. */
  onType: () => void;
  isTyping: boolean;
  /** What lies over the picture. */
  children: ComponentChildren;
};

/** The picture in the device's frame. With a keyboard alone, the arrows move a mark, at which Enter taps. */
export function Screen({ shape, live, glass, isHolder, send, onType, isTyping, children }: Props): JSX.Element {
  const [mark, setMark] = useState<Point>({ x: 0.5, y: 0.5 });
  const [dragFrom, hold] = useState<Point>();
  usePointer(glass, shape, send);

  const act = ({ key, shiftKey }: KeyboardEvent): boolean => {
    const [arrow, dy, from] = [ARROWS[key], PAGES[key], dragFrom];
    const step = shiftKey ? SMALL_STEP : STEP;
    if (arrow) setMark(({ x, y }) => ({ x: clamp(x + arrow.x * step, 0, 1), y: clamp(y + arrow.y * step, 0, 1) }));
    else if (dy) send?.({ type: "scroll", ...mark, dy });
    else if (key !== "Enter" && key !== " ") return false;
    else if (from) {
      send?.({ type: "drag", ...from, toX: mark.x, toY: mark.y });
      hold(undefined);
    } else if (key === " ") hold(mark);
    else send?.({ type: "tap", ...mark });
    return true;
  };
  const press = (event: KeyboardEvent): void => {
    if (!send) return;
    const isPaste = (event.ctrlKey || event.metaKey) && event.key === "v";
    const isPlain = !event.ctrlKey && !event.metaKey && !event.altKey;
    if (isPlain && act(event)) event.preventDefault();
    // The focus moves before the key has its effect, so the first letter is not lost.
    else if (isPaste || (isPlain && /^(.|Dead|Process)$/u.test(event.key))) onType();
  };

  const isDesktop = shape.deviceType === "Desktop";
  const ratio = live.ratio ?? (isDesktop ? 1.6 : /pad|tab/i.test(shape.deviceType) ? 0.7 : 0.46);
  return (
    <div
      class={`frame ${ratio > 1 ? "wide" : ""} ${isDesktop ? "monitor" : ""} ${isTyping ? "typing" : ""}`}
      style={{ "--ratio": ratio }}
    >
      <div
        ref={glass}
        class={`glass ${send ? "touchable" : ""}`}
        role="application"
        aria-label={`The screen of this ${shape.deviceType}`}
        aria-describedby="screen-hint"
        tabIndex={isHolder ? 0 : undefined}
        onKeyDown={press}
        onBlur={(): void => hold(undefined)}
        // A finger must not bring up the phone's keyboard with each tap, nor put it away.
        onPointerDown={({ pointerType }): void => void (send && (pointerType === "mouse" || isTyping) && onType())}
        onMouseDown={(event): void => event.preventDefault()}
      >
        <canvas ref={live.painter.canvas} />
        <i class={`mark ${dragFrom ? "pressed" : ""}`} style={{ left: `${mark.x * 100}%`, top: `${mark.y * 100}%` }} />
      </div>
      {children}
    </div>
  );
}
