import type { Problem } from "../../contract/errors.ts";
import type { LiveCommand, LiveNews, NewsOf, ParsedInput } from "../../contract/live.ts";
import type { Platform } from "../../contract/shape.ts";

/** All of a device's viewers. */
export type Audience = {
  /** A viewer may miss any frame but the newest. A video source must first add a way to ask it for a key frame. */
  show(frame: Buffer): void;
  showProblem(problem: Problem): void;
  showPage(page: NewsOf<"page">): void;
};

/** Whose input it is. Once `closed` aborts, nothing more of it may reach the device. */
export type Sender = { streamId: string; closed: AbortSignal; reply(news: LiveNews): void };

/** Where a live view's pictures come from. */
export interface Camera {
  readonly mediaType: string;
  /** Shows the screen as it is, and then each change, until `signal` aborts. After that nothing of it runs. */
  capture(audience: Audience, signal: AbortSignal): void;
}

/** Where its input goes. */
export interface Controls {
  /** How long an input that has not finished holds back the next. Without it, for as long as it takes. */
  readonly patienceMs?: number;
  /** Must end in bounded time. */
  act(input: ParsedInput, sender: Sender): Promise<void>;
}

export type LiveSource = {
  platform: Platform;
  camera: Camera;
  controls: Controls;
  /** Those that reach the device without passing the daemon. */
  ownCommands?: () => LiveCommand[];
};

export type Point = { x: number; y: number };
export type Size = { width: number; height: number };
