/** Finds the element that a step names, and the point at which a finger would reach it. */

import * as z from "zod";
import { clip, hasReason, SimhostError } from "../../../contract/errors.ts";
import type { Target } from "../../../contract/pages.ts";
import { sleep, systemClock } from "../../../system/async/clock.ts";
import type { Point } from "../../live/source.ts";
import { type Hand, nodeSchema, resultOf } from "./hand.ts";
import { CENTRE, COVER, DESCRIBE, ELEMENT_AT, FACE } from "./in-page.ts";
import { type NodeAddress, staleRef } from "./refs.ts";

/** Time for a fading overlay or a moving element to get out of the way. */
const UNCOVER_MS = 1500;
const LOOK_AGAIN = "Run `agent-device snapshot` to see the page as it is now.";

const factsSchema = z.object({
  kind: z.enum(["gone", "select", "option", "file", "picker", "text", "other"]),
  isFaceless: z.boolean().optional(),
  isDisabled: z.boolean().optional(),
  isReadOnly: z.boolean().optional(),
  isMultiple: z.boolean().optional(),
});
export type Element = NodeAddress & z.infer<typeof factsSchema>;

const boxSchema = z.object({ model: z.object({ content: z.array(z.number()) }) });
const metricsSchema = z.object({
  cssVisualViewport: z.object({
    clientWidth: z.number(),
    clientHeight: z.number(),
    offsetX: z.number(),
    offsetY: z.number(),
    pageX: z.number(),
    pageY: z.number(),
  }),
  contentSize: z.object({ width: z.number() }),
  cssContentSize: z.object({ width: z.number(), height: z.number() }),
});

export async function metricsOf(hand: Hand): Promise<z.infer<typeof metricsSchema>> {
  return metricsSchema.parse(await hand.ask("Page.getLayoutMetrics"));
}

export function unfit(what: string, hint = LOOK_AGAIN): SimhostError {
  return new SimhostError("element_unfit", `The element ${what}, so nothing was done.`, hint);
}

export async function requireOnScreen(hand: Hand, { x, y }: Point): Promise<void> {
  const { clientWidth: width, clientHeight: height } = (await metricsOf(hand)).cssVisualViewport;
  if (x >= 0 && y >= 0 && x < width && y < height) return;
  const message = `The point (${x}, ${y}) is off the screen, which is ${Math.round(width)} by ${Math.round(height)}.`;
  throw new SimhostError("off_screen", message, "Scroll first, or use a ref from `agent-device snapshot`.");
}

async function nodeAt(hand: Hand, target: Target): Promise<NodeAddress> {
  if (typeof target === "string" && target.startsWith("@")) return hand.tab.refs.nodeOf(target);
  if (typeof target !== "string") await requireOnScreen(hand, target);
  const expression =
    typeof target === "string"
      ? `document.querySelector(${JSON.stringify(target)})`
      : `(${ELEMENT_AT})(${JSON.stringify(target)})`;
  const { objectId } = resultOf(await hand.ask("Runtime.evaluate", { expression }));
  if (!objectId)
    throw new SimhostError("not_found", `No element is at ${clip(JSON.stringify(target), 200)}.`, LOOK_AGAIN);
  const { backendNodeId } = nodeSchema.parse(await hand.ask("DOM.describeNode", { objectId })).node;
  return { sessionId: hand.tab.sessionId, backendNodeId };
}

export async function describe(hand: Hand, node: NodeAddress): Promise<Element> {
  const facts = factsSchema.parse(await hand.callOn(node, DESCRIBE));
  if (facts.kind === "gone") throw staleRef();
  return { ...node, ...facts };
}

export async function find(hand: Hand, target: Target): Promise<Element> {
  return describe(hand, await nodeAt(hand, target));
}

export async function findEnabled(hand: Hand, target: Target): Promise<Element> {
  const element = await find(hand, target);
  if (element.isDisabled) throw unfit("is disabled");
  return element;
}

/** Where on the screen the content of an `<iframe>` begins. */
export async function originOf(hand: Hand, frame: NodeAddress | undefined): Promise<Point> {
  if (!frame) return { x: 0, y: 0 };
  const { sessionId, backendNodeId, owner } = frame;
  const [x = 0, y = 0] = boxSchema.parse(await hand.ask("DOM.getBoxModel", { backendNodeId }, sessionId)).model.content;
  const outer = await originOf(hand, owner);
  return { x: outer.x + x, y: outer.y + y };
}

/** The middle of the part of the node that is on the screen. */
async function middleOf(hand: Hand, { sessionId, backendNodeId, owner }: NodeAddress): Promise<Point | undefined> {
  const [{ quads }, origin, { cssVisualViewport: screen }] = await Promise.all([
    hand.ask("DOM.getContentQuads", { backendNodeId }, sessionId),
    originOf(hand, owner),
    metricsOf(hand),
  ]);
  const middle = (along: number[], shift: number, limit: number): number | undefined => {
    const [from, to] = [Math.max(Math.min(...along) + shift, 0), Math.min(Math.max(...along) + shift, limit)];
    return to > from ? (from + to) / 2 : undefined;
  };
  for (const quad of z.array(z.array(z.number())).parse(quads)) {
    const x = middle(
      quad.filter((_, at) => at % 2 === 0),
      origin.x,
      screen.clientWidth,
    );
    const y = middle(
      quad.filter((_, at) => at % 2 === 1),
      origin.y,
      screen.clientHeight,
    );
    if (x !== undefined && y !== undefined) return { x, y };
  }
  return undefined;
}

/** Scrolls to the node, and fails unless a tap at the returned point would reach it. */
export async function reach(hand: Hand, element: Element): Promise<Point> {
  const node = element.isFaceless ? await hand.nodeFrom(element, FACE) : element;
  const { sessionId, backendNodeId, outermost } = node;
  await hand
    .ask("DOM.scrollIntoViewIfNeeded", { backendNodeId }, sessionId)
    .catch((error: unknown) => Promise.reject(hasReason(error, "browser_refused") ? unfit("is hidden") : error));
  const giveUpAt = performance.now() + UNCOVER_MS;
  for (let tries = 0; ; tries++) {
    const [point, inside] = await Promise.all([middleOf(hand, node), hand.callOn(node, COVER)]);
    const cover = inside || (point && outermost && (await hand.callOn(outermost, COVER, point)));
    if (point && !cover) return point;
    if (tries > 0 && performance.now() > giveUpAt) {
      if (!point || cover === "nothing") throw unfit("is hidden, or off the screen where no scroll reaches");
      throw unfit(`is covered by ${clip(String(cover), 100)}`, `Close what covers it first. ${LOOK_AGAIN}`);
    }
    // A bar that sticks to an edge of the screen is the usual cover.
    await hand.callOn(node, CENTRE);
    await sleep(systemClock, tries === 0 ? 0 : 100, hand.signal);
  }
}
