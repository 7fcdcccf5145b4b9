/** Chromium opens a `<select>`'s list or a calendar in a window of its own, which no picture shows and no input reaches. */

import * as z from "zod";
import { type Problem, SimhostError } from "../../../contract/errors.ts";
import { LIVE_LIMITS, type Picker, pickerSchema } from "../../../contract/live.ts";
import { sleep, systemClock } from "../../../system/async/clock.ts";
import { Part } from "../../../system/part.ts";
import type { Point, Sender } from "../../live/source.ts";
import { originOf } from "../pages/elements.ts";
import { type Hand, nodeSchema, resultOf } from "../pages/hand.ts";
import { CHOOSE, SET_VALUE } from "../pages/in-page.ts";
import type { Operator } from "../pages/operator.ts";
import type { NodeAddress } from "../pages/refs.ts";
import type { Tab } from "../pages/tab.ts";

/** No event tells of a picker, and Chromium may hold a tap back to see whether a second follows. */
const LOOK_AFTER_MS = [60, 150, 400, 1000];
const FILE_WANTED: Problem = {
  reason: "file_wanted",
  message: "The page asks for a file, which the live view cannot give it.",
  hint: "Run `simhost web upload FILE --lease LEASE_ID` on the machine that has the file.",
};

const ESCAPE = { type: "rawKeyDown", key: "Escape", code: "Escape", windowsVirtualKeyCode: 27 };

/** Called on a document: its field whose picker is open, or else what has the focus, which may be a frame. */
const FIELD = `function () {
  let [root, field] = [this, this];
  for (; root?.activeElement; root = field.shadowRoot) {
    field = root.querySelector("select:open, input:open") ?? root.activeElement;
  }
  return field;
}`;

/** Nothing for a field without such a picker. A list that the page styles itself is in the picture. */
const READ = `function () {
  const isList = this.localName === "select" && !this.multiple && this.size <= 1
    && getComputedStyle(this, "::picker(select)").appearance !== "base-select";
  const isInput = this.localName === "input" && /^(date|time|datetime-local|month|week|color)$/.test(this.type) && !this.readOnly;
  if (!(isList || isInput) || !this.isConnected || this.matches(":disabled")) return null;
  const short = (text) => text?.trim().slice(0, 200).toWellFormed() || undefined;
  const options = [...(this.options ?? [])].filter((one) => !one.hidden && getComputedStyle(one).display !== "none")
    .slice(0, ${LIVE_LIMITS.options})
    .map((one) => ({ value: String(one.index), label: short(one.label) ?? "", group: short(one.closest("optgroup")?.label), isDisabled: one.matches(":disabled") }));
  const picker = isList
    ? { kind: "select", value: String(this.selectedIndex), options }
    : { kind: this.type, value: this.value, min: short(this.min), max: short(this.max), step: short(this.step) };
  return { picker, isOpen: this.matches(":open"), isHovered: this.matches(":hover") };
}`;

const stateSchema = z.object({ picker: pickerSchema, isOpen: z.boolean(), isHovered: z.boolean() }).nullable();
const frameSchema = z.object({
  node: z.object({
    localName: z.string(),
    frameId: z.string().optional(),
    contentDocument: z.object({ backendNodeId: z.number() }).optional(),
  }),
});
const borderSchema = z.object({ model: z.object({ border: z.array(z.number()) }) });

/** An input that may have opened a picker. */
type Opener = { chooserBefore: Tab["chooser"]; fingerTap: Point | undefined };
type Offer = { tab: Tab; field: NodeAddress; picker: Picker };

async function documentOf(hand: Hand, sessionId: string): Promise<NodeAddress> {
  const { objectId } = resultOf(await hand.ask("Runtime.evaluate", { expression: "document" }, sessionId));
  const { backendNodeId } = nodeSchema.parse(await hand.ask("DOM.describeNode", { objectId }, sessionId)).node;
  return { sessionId, backendNodeId };
}

async function fieldIn(hand: Hand, document: NodeAddress): Promise<NodeAddress> {
  const field = await hand.nodeFrom(document, FIELD);
  const { sessionId, backendNodeId } = field;
  const { node } = frameSchema.parse(await hand.ask("DOM.describeNode", { backendNodeId }, sessionId));
  if (node.localName !== "iframe") return field;
  if (node.contentDocument) return fieldIn(hand, { ...field, ...node.contentDocument });
  const ownSession = hand.tab.frames.get(node.frameId ?? "");
  return ownSession ? fieldIn(hand, { ...(await documentOf(hand, ownSession)), owner: field }) : field;
}

/** A field stays hovered until the next tap has arrived, wherever that is. */
async function isAt(hand: Hand, { sessionId, backendNodeId, owner }: NodeAddress, point: Point): Promise<boolean> {
  const { border } = borderSchema.parse(await hand.ask("DOM.getBoxModel", { backendNodeId }, sessionId)).model;
  const [[left = 0, top = 0, , , right = 0, bottom = 0], origin] = [border, await originOf(hand, owner)];
  const [x, y] = [point.x - origin.x, point.y - origin.y];
  return x >= left && x <= right && y >= top && y <= bottom;
}

function hasChanged(): SimhostError {
  return new SimhostError("element_gone", "The field has changed or gone, so nothing was chosen.", "Tap it again.");
}

/** Closes such a window, and lets the view that opened it choose in its place. */
export class Pickers extends Part<{ operator: Operator }> {
  readonly #offers = new WeakMap<Sender, Offer>();
  #looking = new AbortController();

  /** After an input that may have opened one. On a phone, a tap anywhere in a date field does. */
  lookOut(tab: Tab, sender: Sender, opener: Opener): void {
    this.stopLooking();
    // A page that is left or that hangs has no picker.
    this.#look(tab, sender, opener, AbortSignal.any([sender.closed, this.#looking.signal])).catch(() => undefined);
  }

  stopLooking(): void {
    this.#looking.abort();
    this.#looking = new AbortController();
  }

  async choose(hand: Hand, value: string, sender: Sender): Promise<void> {
    const offer = this.#offers.get(sender);
    if (offer?.tab !== hand.tab) throw hasChanged();
    const { picker } = stateSchema.parse(await hand.callOn(offer.field, READ).catch(() => null)) ?? {};
    const optionIn = (one: Picker): { label: string } | undefined =>
      one.options?.find((option) => option.value === value && !option.isDisabled);
    if (!picker || optionIn(picker)?.label !== optionIn(offer.picker)?.label) throw hasChanged();
    // As in any browser, the page hears nothing of a choice that changes nothing.
    if (value === picker.value) return;
    if (optionIn(picker)) return void (await hand.callOn(offer.field, CHOOSE, [Number(value)]));
    if (picker.options || !(await hand.callOn(offer.field, SET_VALUE, value)))
      throw new SimhostError("invalid_request", "The field does not take that value.", "Choose another.");
  }

  async #look(tab: Tab, sender: Sender, { chooserBefore, fingerTap }: Opener, signal: AbortSignal): Promise<void> {
    const offer = async (hand: Hand): Promise<void> => {
      for (const ms of LOOK_AFTER_MS) {
        await sleep(systemClock, ms, hand.signal);
        if (tab.chooser && tab.chooser !== chooserBefore) return sender.reply({ type: "refused", ...FILE_WANTED });
        const field = await fieldIn(hand, await documentOf(hand, tab.sessionId));
        const state = stateSchema.parse(await hand.callOn(field, READ));
        const mayBeTapped = fingerTap && state?.isHovered && !state.picker.options;
        if (!state || !(state.isOpen || (mayBeTapped && (await isAt(hand, field, fingerTap))))) continue;
        // The picker takes this key, and the page does not see it.
        if (state.isOpen) await hand.act("Input.dispatchKeyEvent", ESCAPE);
        this.#offers.set(sender, { tab, field, picker: state.picker });
        return sender.reply({ type: "picker", ...state.picker });
      }
    };
    await this.uses.operator.attempt(tab, signal, offer);
  }
}
