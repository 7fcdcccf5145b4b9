/** Where the nodes of one of a tab's processes are on the screen, and which of them a script has made clickable. */

import * as z from "zod";
import type { Rect } from "../../../contract/pages.ts";
import type { Point } from "../../live/source.ts";
import type { Hand } from "./hand.ts";

const STYLES = ["cursor", "overflow-x", "overflow-y", "position"];
/** Style sheets hide a control by moving it at least this far to the left. */
const FAR_AWAY = 900;
const numbers = z.custom<number[]>(Array.isArray);
const lists = z.custom<number[][]>(Array.isArray);
const documentSchema = z.object({
  scrollOffsetX: z.number(),
  scrollOffsetY: z.number(),
  nodes: z.object({
    parentIndex: numbers,
    nodeName: numbers,
    backendNodeId: numbers,
    isClickable: z.object({ index: numbers }),
  }),
  frameId: z.number(),
  layout: z.object({ nodeIndex: numbers, styles: lists, bounds: lists }),
});
const captureSchema = z.object({ strings: z.custom<string[]>(Array.isArray), documents: z.array(documentSchema) });
export type Capture = z.infer<typeof captureSchema>;

/** A frame's place on the screen. `scale` is how many of the browser's own pixels make a CSS pixel. */
export type Place = { origin: Point; shown: Rect; screen: Rect; scale: number };
type Box = { parent: number; name: string; rect?: Rect; styles: string[]; hasListener: boolean };

export async function captureLayout(hand: Hand, sessionId: string): Promise<Capture> {
  return captureSchema.parse(await hand.ask("DOMSnapshot.captureSnapshot", { computedStyles: STYLES }, sessionId));
}

export function overlap(a: Rect, b: Rect): Rect | undefined {
  const [x, y] = [Math.max(a.x, b.x), Math.max(a.y, b.y)];
  const [width, height] = [Math.min(a.x + a.width, b.x + b.width) - x, Math.min(a.y + a.height, b.y + b.height) - y];
  return width > 0 && height > 0 ? { x, y, width, height } : undefined;
}

/** The boxes of one frame's document. */
export class Layout {
  readonly #boxes: Box[] = [];
  readonly #byNode = new Map<number, Box>();
  readonly #place: Place;

  constructor({ strings, documents }: Capture, frameId: string, place: Place) {
    this.#place = place;
    const document = documents.find((one) => strings[one.frameId] === frameId);
    if (!document) return;
    const { nodes, layout, scrollOffsetX, scrollOffsetY } = document;
    const [listening, { origin, scale }] = [new Set(nodes.isClickable.index), place];
    for (const [at, backendNodeId] of nodes.backendNodeId.entries()) {
      const [parent, name] = [nodes.parentIndex[at] ?? -1, strings[nodes.nodeName[at] ?? -1] ?? ""];
      const box = { parent, name, styles: [], hasListener: listening.has(at) };
      this.#boxes.push(box);
      this.#byNode.set(backendNodeId, box);
    }
    for (const [at, index] of layout.nodeIndex.entries()) {
      const [box, [x = 0, y = 0, width = 0, height = 0] = []] = [this.#boxes[index], layout.bounds[at]];
      if (!box || box.rect) continue;
      box.styles = (layout.styles[at] ?? []).map((style) => strings[style] ?? "");
      const corner = { x: origin.x + (x - scrollOffsetX) / scale, y: origin.y + (y - scrollOffsetY) / scale };
      box.rect = { ...corner, width: width / scale, height: height / scale };
    }
  }

  /** Whether the page has made a button of an element that is none. */
  isClickable(backendNodeId: number): boolean {
    const box = this.#byNode.get(backendNodeId);
    if (!box?.rect || /^(#.*|HTML|BODY)$/.test(box.name)) return false;
    const hasOwnPointer = box.styles[0] === "pointer" && this.#boxes[box.parent]?.styles[0] !== "pointer";
    // A framework listens at its root for every click.
    return (
      hasOwnPointer || (box.hasListener && box.name !== "LABEL" && box.rect.height < this.#place.screen.height / 3)
    );
  }

  /** The part of the node that its containers show. The engine knows only the screen's edges, so one that they hide is put past those. */
  rectOf(backendNodeId: number, labelId?: number): Rect | undefined {
    const box = this.#faceOf(this.#byNode.get(backendNodeId), labelId);
    if (!box?.rect) return undefined;
    const { screen, shown } = this.#place;
    let rect = box.rect;
    for (const window of [...this.#windowsAround(box), shown]) {
      const part = overlap(rect, window);
      if (part) rect = part;
      else if (rect.width === 0 || rect.height === 0) return rect;
      else if (rect.y + rect.height <= window.y) return { ...rect, y: Math.min(rect.y, -rect.height - 1) };
      else if (rect.y >= window.y + window.height) return { ...rect, y: Math.max(rect.y, screen.height + 1) };
      else return { ...rect, x: rect.x < window.x ? -rect.width - 1 : Math.max(rect.x, screen.width + 1) };
    }
    return rect;
  }

  /** A styled checkbox is seen as its label, and a link around a floated picture as that picture. */
  #faceOf(box: Box | undefined, labelId = 0): Box | undefined {
    const isSeen = ({ rect }: Box): boolean => rect !== undefined && rect.width > 1 && rect.height > 1;
    const label = this.#byNode.get(labelId);
    if (!box || (isSeen(box) && !(label && (box.rect?.x ?? 0) < -FAR_AWAY))) return box;
    if (label && isSeen(label)) return label;
    // Boxes are in document order, so a box's descendants come right after it.
    const own = this.#boxes.indexOf(box);
    for (let at = own + 1, inner = this.#boxes[at]; inner && inner.parent >= own; inner = this.#boxes[++at])
      if (isSeen(inner)) return inner;
    return box;
  }

  *#windowsAround(inner: Box): Generator<Rect> {
    let position = inner.name === "#text" ? "static" : inner.styles[3];
    for (let box = this.#boxes[inner.parent]; box && position !== "fixed"; box = this.#boxes[box.parent]) {
      const [, overflowX, overflowY, own] = box.styles;
      if (!box.rect || /^(#.*|HTML|BODY)$/.test(box.name) || (position === "absolute" && own === "static")) continue;
      if (overflowX !== "visible" && overflowY !== "visible") yield box.rect;
      position = own;
    }
  }
}
