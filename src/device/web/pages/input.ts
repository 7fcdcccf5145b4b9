/** What a finger and a keyboard do to a page. Each fails rather than do nothing. */

import * as z from "zod";
import { clip, SimhostError } from "../../../contract/errors.ts";
import type { StepOf, Target } from "../../../contract/pages.ts";
import { isRecord } from "../../../contract/parse.ts";
import type { Point } from "../../live/source.ts";
import { describe, type Element, find, findEnabled, reach, requireOnScreen, unfit } from "./elements.ts";
import type { Hand } from "./hand.ts";
import { CHOOSE, FIND_OPTIONS, FOCUSED, HAS_FOCUS, SCROLL, SELECT_TEXT, SET_VALUE, VALUE } from "./in-page.ts";

const KEYS: Record<string, { key: string; code: string; windowsVirtualKeyCode: number; text?: string }> = {
  "\n": { key: "Enter", code: "Enter", windowsVirtualKeyCode: 13, text: "\r" },
  "\t": { key: "Tab", code: "Tab", windowsVirtualKeyCode: 9 },
  "\b": { key: "Backspace", code: "Backspace", windowsVirtualKeyCode: 8 },
};
const valueSchema = z.object({ value: z.unknown(), pageLength: z.number().optional() });
const optionsSchema = z.object({ positions: z.array(z.number()), labels: z.array(z.string()) });

/** Something that the user should know of a step that has worked. */
export type Note = string | undefined;

/** Both halves go at once, so that a dialog between them leaves no finger on the screen. */
async function tap(hand: Hand, point: Point, isTouch: boolean): Promise<void> {
  const click = { ...point, button: "left", clickCount: 1 };
  const events = isTouch
    ? [
        { type: "touchStart", touchPoints: [point] },
        { type: "touchEnd", touchPoints: [] },
      ]
    : [
        { type: "mouseMoved", ...point },
        { type: "mousePressed", buttons: 1, ...click },
        { type: "mouseReleased", ...click },
      ];
  await Promise.all(events.map((event) => hand.act(`Input.dispatch${isTouch ? "Touch" : "Mouse"}Event`, event)));
}

async function press(hand: Hand, letter: string): Promise<void> {
  const windowsVirtualKeyCode = /^[a-z\d ]$/i.test(letter) ? letter.toUpperCase().charCodeAt(0) : 0;
  const key = KEYS[letter] ?? { key: letter, text: letter, windowsVirtualKeyCode };
  await Promise.all(["keyDown", "keyUp"].map((type) => hand.act("Input.dispatchKeyEvent", { type, ...key })));
}

export async function click(hand: Hand, target: Target, isTouch: boolean): Promise<Note> {
  if (typeof target !== "string") {
    await requireOnScreen(hand, target);
    return void (await tap(hand, target, isTouch));
  }
  const element = await findEnabled(hand, target);
  if (element.kind === "option") {
    hand.hasActed = true;
    return void (await hand.callOn(element, CHOOSE));
  }
  const point = await reach(hand, element);
  // Its list would open in a window of its own, which no snapshot shows and which swallows the next tap.
  if (element.kind === "select" && !element.isMultiple)
    return "That is a <select>. To choose in it, give `agent-device fill` the same element and the label of an option.";
  return void (await tap(hand, point, isTouch));
}

export async function hover(hand: Hand, target: Target): Promise<Note> {
  if (typeof target !== "string") await requireOnScreen(hand, target);
  const point = typeof target === "string" ? await reach(hand, await find(hand, target)) : target;
  return void (await hand.act("Input.dispatchMouseEvent", { type: "mouseMoved", ...point }));
}

async function choose(hand: Hand, element: Element, options: string[]): Promise<Note> {
  if (element.kind !== "select") throw unfit("is not a <select>", "Click it, and then click the option.");
  if (options.length > 1 && !element.isMultiple) throw unfit("takes only one option", "Name one.");
  const { positions, labels } = optionsSchema.parse(await hand.callOn(element, FIND_OPTIONS, options));
  const missing = options[positions.indexOf(-1)];
  if (missing !== undefined)
    throw unfit(`has no option ${JSON.stringify(clip(missing, 100))}`, clip(`Choose from: ${labels.join(", ")}.`));
  hand.hasActed = true;
  return void (await hand.callOn(element, CHOOSE, positions));
}

export async function select(hand: Hand, { target, options }: StepOf<"select">): Promise<Note> {
  return choose(hand, await findEnabled(hand, target), options);
}

async function fillText(hand: Hand, element: Element, text: string, mayFollowFocus = true): Promise<Note> {
  const focus = await hand.callOn(element, SELECT_TEXT);
  if (focus === "passed on" && mayFollowFocus) {
    const other = await describe(hand, await hand.nodeFrom(element, FOCUSED));
    if (other.kind === "text")
      return (
        (await fillText(hand, other, text, false)) ??
        "The page passed the focus on to another field, which got the text."
      );
  }
  if (focus !== "ready") throw unfit(focus === "read-only" ? "is read-only" : "is hidden, or does not take the focus");
  const read = async (): Promise<z.infer<typeof valueSchema>> => valueSchema.parse(await hand.callOn(element, VALUE));
  const before = await read();
  await (text === "" ? press(hand, "\b") : hand.act("Input.insertText", { text }));
  // The page may answer the input by replacing the field.
  const after = await read().catch(() => undefined);
  if (!after || after.value === text) return undefined;
  if (after.value !== before.value)
    return "The field has changed the text as it took it. Check it with `agent-device snapshot`.";
  if (after.pageLength !== before.pageLength)
    return "The page has answered the text, and has not left it in the field. Check with `agent-device snapshot`.";
  const hint = "It may take only some characters, such as digits. Check it with `agent-device snapshot`.";
  throw new SimhostError("text_refused", "The field holds the same text as before.", hint);
}

export async function fill(hand: Hand, { target, text }: StepOf<"fill">): Promise<Note> {
  const element = await findEnabled(hand, target);
  if (element.kind === "text") return fillText(hand, element, text);
  if (element.isReadOnly) throw unfit("is read-only");
  if (element.kind === "select") return choose(hand, element, [text]);
  if (element.kind === "file") {
    const ref = hand.tab.refs.nameOf(element);
    throw unfit("takes a file, and no text", `Use \`simhost web upload --to @${ref} FILE\`.`);
  }
  if (element.kind !== "picker") throw unfit("takes no text");
  hand.hasActed = true;
  if (await hand.callOn(element, SET_VALUE, text)) return undefined;
  throw unfit("does not take that value", "Write a date as 2030-12-31, a time as 23:59 and a colour as #ff8800.");
}

export async function type(hand: Hand, text: string): Promise<Note> {
  const hasFocus = await hand.evaluate(HAS_FOCUS);
  for (const letter of text) await press(hand, letter);
  return hasFocus ? undefined : "No field had the focus, so the keys went to the page itself. Click a field first.";
}

/** With no target, the files go to the chooser that is open, or else to the page's only file input. */
export async function upload(hand: Hand, target: Target | undefined, files: string[]): Promise<Note> {
  const { chooser } = hand.tab;
  const anyInput = "input[type=file]";
  if (!target && !chooser && (await hand.evaluate(`document.querySelectorAll("${anyInput}").length`)) !== 1) {
    const hint = "Click the page's button for choosing a file first, or name the input with --to.";
    throw new SimhostError("not_found", "The page does not ask for a file, and has not exactly one file input.", hint);
  }
  // An input that a script has made only to open a chooser is in no document.
  const { sessionId, backendNodeId, kind, isMultiple } =
    !target && chooser
      ? await describe(hand, chooser).catch(() => ({ ...chooser, kind: "file", isMultiple: true }))
      : await findEnabled(hand, target ?? anyInput);
  if (kind !== "file") throw unfit("is not a file input", "Click it, and then run `simhost web upload FILE`.");
  if (files.length > 1 && !isMultiple) throw unfit("takes only one file", "Name one.");
  hand.tab.chooser = undefined;
  return void (await hand.act("DOM.setFileInputFiles", { backendNodeId, files }, sessionId));
}

export async function scroll(hand: Hand, { direction, distance }: StepOf<"scroll">): Promise<Note> {
  hand.hasActed = true;
  const hasMoved = await hand.evaluate(`(${SCROLL})(...${JSON.stringify([direction, distance])})`);
  if (isRecord(hasMoved))
    await hand.act("Input.synthesizeScrollGesture", { ...hasMoved, gestureSourceType: "mouse", speed: 50_000 });
  return hasMoved ? undefined : `Nothing moved, because nothing on the screen scrolls further ${direction}.`;
}
