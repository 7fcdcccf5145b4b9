import * as z from "zod";
import { clip } from "../../../contract/errors.ts";
import type { Dialog } from "../../../contract/pages.ts";
import type { CdpClient, CdpEvent, Params } from "../cdp/browser.ts";
import type { Journal } from "./journal.ts";
import { type NodeAddress, Refs } from "./refs.ts";

const frameSchema = z.object({ id: z.string(), url: z.string(), unreachableUrl: z.string().optional() });

const ANSWER_HINT = "Answer it with `agent-device alert accept` or `agent-device alert dismiss`.";

export function describeDialog({ type, message }: Dialog): string {
  if (type === "beforeunload") return "a dialog that asks whether to leave it";
  return `${type === "alert" ? "an" : "a"} ${type} dialog, ${JSON.stringify(clip(message, 500))}`;
}

export function hintFor({ type }: Dialog): string {
  return type === "prompt" ? `${ANSWER_HINT} To enter text, use \`simhost web answer TEXT\`.` : ANSWER_HINT;
}

function noteOf(dialog: Dialog): string {
  return `The page has opened ${describeDialog(dialog)}. ${hintFor(dialog)}`;
}

function notLoadedNote(url: string): string {
  return `The browser could not load ${clip(url, 300)}.`;
}

type Identity = { id: number; targetId: string; sessionId: string };

/** One tab, and what its events have said of it. It only listens, so a user's own tools are not disturbed. */
export class Tab {
  readonly id: number;
  readonly targetId: string;
  readonly sessionId: string;
  /** The session of each frame that has a process of its own, by the frame's id. */
  readonly frames = new Map<string, string>();
  readonly refs = new Refs();
  isWatched = false;
  isClosed = false;
  hasCrashed = false;
  /** How far the latest navigation has come, and when it began. */
  load: "asked" | "committed" | "parsed" | "done" = "done";
  loadBeganAt = 0;
  dialog: Dialog | undefined;
  /** The input whose file chooser is open. */
  chooser: NodeAddress | undefined;
  /** The browser announces a popup before its tab exists. */
  awaitsPopup = false;
  readonly #cdp: CdpClient;
  readonly #journal: Journal;

  constructor({ id, targetId, sessionId }: Identity, cdp: CdpClient, journal: Journal) {
    [this.id, this.targetId, this.sessionId] = [id, targetId, sessionId];
    [this.#cdp, this.#journal] = [cdp, journal];
  }

  /** Asks for the events of the tab, or of one of its frames. */
  watch(sessionId = this.sessionId): void {
    this.isWatched = true;
    const calls: Record<string, Params> = {
      "Page.enable": {},
      "Inspector.enable": {},
      "Runtime.enable": {},
      "Log.enable": {},
      "Network.enable": { maxTotalBufferSize: 0, maxResourceBufferSize: 0, maxPostDataSize: 1 },
      "Page.setInterceptFileChooserDialog": { enabled: true },
      "Target.setAutoAttach": {
        autoAttach: true,
        flatten: true,
        waitForDebuggerOnStart: false,
        filter: [{ type: "iframe" }],
      },
    };
    for (const [method, params] of Object.entries(calls))
      this.#cdp.send({ method, params, sessionId }, () => undefined);
  }

  owns(sessionId: string | undefined): boolean {
    return sessionId === this.sessionId || this.frames.values().some((own) => own === sessionId);
  }

  beginLoad(): void {
    this.load = "asked";
    this.loadBeganAt = performance.now();
  }

  markDialogTold(): void {
    if (this.dialog) this.#journal.retract(noteOf(this.dialog));
  }

  forgetDialog(): void {
    this.markDialogTold();
    this.dialog = undefined;
  }

  hear({ method, params, sessionId = "" }: CdpEvent): void {
    const isOfTab = sessionId === this.sessionId;
    switch (method) {
      case "Target.attachedToTarget":
        this.frames.set(String((params.targetInfo as Params).targetId), String(params.sessionId));
        this.watch(String(params.sessionId));
        break;
      case "Target.detachedFromTarget":
        for (const [frameId, own] of this.frames) if (own === params.sessionId) this.frames.delete(frameId);
        break;
      case "Page.javascriptDialogOpening": {
        const { type, message, defaultPrompt } = params;
        this.dialog = { type: String(type), message: String(message), defaultPrompt: String(defaultPrompt ?? "") };
        this.#journal.note(noteOf(this.dialog));
        break;
      }
      case "Page.javascriptDialogClosed":
        if (this.dialog?.type === "beforeunload" && !params.result) this.load = "done";
        this.forgetDialog();
        break;
      case "Page.fileChooserOpened":
        this.chooser = { sessionId, backendNodeId: Number(params.backendNodeId) };
        this.#journal.note("The page asks for a file. Give it one with `simhost web upload FILE`.");
        break;
      case "Page.windowOpen":
        this.awaitsPopup = true;
        break;
      default:
        if (isOfTab) this.#hearOfLoad(method, params);
    }
  }

  #hearOfLoad(method: string, params: Params): void {
    const isMainFrame = params.frameId === this.targetId;
    if (method === "Inspector.targetCrashed") this.hasCrashed = true;
    else if (method === "Inspector.targetReloadedAfterCrash") this.hasCrashed = false;
    else if (method === "Page.frameRequestedNavigation" && isMainFrame && params.disposition === "currentTab")
      this.beginLoad();
    else if (method === "Page.frameStartedLoading" && isMainFrame) this.beginLoad();
    else if (method === "Page.frameStoppedLoading" && isMainFrame) this.load = "done";
    else if (method === "Page.domContentEventFired" && this.load === "committed") this.load = "parsed";
    else if (method === "Network.responseReceived" && isMainFrame && params.type === "Document")
      this.#answered(Number((params.response as Params).status));
    else if (method === "Page.frameNavigated") this.#navigated(frameSchema.parse(params.frame));
  }

  #answered(status: number): void {
    if (status >= 400) this.#journal.note(`The server answered with HTTP ${status}.`);
  }

  #navigated({ id, url, unreachableUrl }: z.infer<typeof frameSchema>): void {
    if (id !== this.targetId) return;
    if (this.load === "asked") this.load = "committed";
    this.chooser = undefined;
    this.refs.clear();
    if (unreachableUrl) this.#journal.note(notLoadedNote(unreachableUrl));
    else this.#journal.retract(notLoadedNote(url));
  }
}
