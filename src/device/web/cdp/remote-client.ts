import type { Writable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { CDP_LIMITS, type CdpCommand, cdpCommandSchema, cdpRefusal } from "../../../contract/cdp.ts";
import { SimhostError } from "../../../contract/errors.ts";
import { isRecord, tryParseJson } from "../../../contract/parse.ts";
import { STREAM_LIMITS } from "../../../contract/streams.ts";
import { gatherWrites } from "../../../system/net/gather.ts";
import { Part } from "../../../system/part.ts";
import type { Browser, CdpEvent, Params } from "./browser.ts";
import type { ClientDownloads } from "./downloads.ts";
import { type Files, filtered } from "./filter.ts";
import type { View } from "./own-contexts.ts";

const CATCH_UP_MS = 5;
/** No load or action waits for these reports, and the first comes for every chunk of a response. So they travel together. */
const PROGRESS = new Set([
  "Network.dataReceived",
  "Network.policyUpdated",
  "Network.requestWillBeSentExtraInfo",
  "Network.responseReceivedExtraInfo",
  "Runtime.executionContextsCleared",
  "Page.frameStartedNavigating",
  "Page.frameStartedLoading",
  "Page.frameResized",
]);
const PROGRESS_WAIT_MS = 20;
/** Tools send these by themselves whenever a page does something, so they are no sign of a user. */
const REFLEXES = /^(Fetch\.(continue|fulfill|fail)|Page\.screencastFrameAck|Runtime\.(runIfWaiting|releaseObject))/;
/** All that a privileged target takes: to go on loading, and to be left. */
const WAYS_OUT = ["Runtime.runIfWaitingForDebugger", "Page.navigate"];

type Uses = Files & {
  browser: Pick<Browser, "isBehind">;
  view: View;
  privileged: ReadonlySet<unknown>;
  downloads: ClientDownloads;
  /** Takes one message with each write. */
  out: Writable;
  /** What follows each message. */
  separator: string;
  closed: AbortSignal;
  noteUse: () => void;
};

/** One debugging client of a remote user. The browser gets our own encoding of what the filter lets through. */
export class RemoteClient extends Part<Uses> {
  /** The id of each session's target. */
  readonly #targets = new Map<unknown, unknown>();
  #unanswered = 0;
  /** They go ahead of the next message, so the order stays. */
  readonly #progress: CdpEvent[] = [];

  /** Takes a message from the client. The next must wait until this has returned. */
  async take(message: string): Promise<void> {
    const { browser, out, closed } = this.uses;
    while ((browser.isBehind || out.writableNeedDrain) && !closed.aborted) await sleep(CATCH_UP_MS);
    if (closed.aborted || out.writableEnded) return;
    const { data: command } = cdpCommandSchema.safeParse(tryParseJson(message));
    if (!command) this.#say({ error: { code: -32700, message: "The message is not a CDP command." } });
    else await this.#obey(command).catch((error: unknown) => this.#refuse(command, error));
  }

  async #obey(command: CdpCommand): Promise<void> {
    const { id, method, params, sessionId } = command;
    const { view, privileged, out, noteUse } = this.uses;
    if (!REFLEXES.test(method)) noteUse();
    if (method === "Browser.close") {
      // The browser is the device, and ends with the lease.
      this.#say({ id, sessionId, result: {} });
      view.close();
      return void out.end();
    }
    if (method === "Page.setDownloadBehavior") {
      const browserContextId = await this.#contextOf(sessionId);
      return this.#obey({ ...command, method: "Browser.setDownloadBehavior", params: { ...params, browserContextId } });
    }
    if (privileged.has(this.#targets.get(sessionId)) && !WAYS_OUT.includes(method))
      throw new SimhostError("forbidden", "That page is one of the browser's own, or a file of the host.");
    if (this.#unanswered >= CDP_LIMITS.unansweredCalls)
      throw new SimhostError("too_many_requests", `${this.#unanswered} earlier calls still wait for their answers.`);
    const allowed = filtered(method, params, this.uses);
    view.send({ method, params: allowed, sessionId }, (reply) => {
      this.#unanswered--;
      this.#say({ id, ...reply, sessionId });
    });
    // Not before, since a command that cannot be encoded is never answered by the browser.
    this.#unanswered++;
  }

  /** The id of a page's browser context. Methods name the default context by giving none. */
  async #contextOf(sessionId: string | undefined): Promise<unknown> {
    const { view } = this.uses;
    const { targetInfo } = await view.call("Target.getTargetInfo", {}, sessionId);
    const { browserContextIds } = await view.call("Target.getBrowserContexts");
    return (browserContextIds as unknown[]).find((id) => id === (targetInfo as Params).browserContextId);
  }

  /** Takes an event from the browser. */
  hear(event: CdpEvent): void {
    const { method, params } = event;
    if (method === "Target.attachedToTarget" && isRecord(params.targetInfo))
      this.#targets.set(params.sessionId, params.targetInfo.targetId);
    if (method === "Target.detachedFromTarget") this.#targets.delete(params.sessionId);
    if (method.endsWith(".downloadProgress")) this.#say({ ...event, params: this.uses.downloads.told(params) });
    else if (!PROGRESS.has(method)) this.#say(event);
    else if (this.#progress.push(event) === 1) setTimeout(() => this.#sayProgress(), PROGRESS_WAIT_MS);
  }

  #refuse(command: CdpCommand, error: unknown): void {
    const why = error instanceof SimhostError ? [error.message, error.hint] : ["It could not be encoded."];
    this.#say(cdpRefusal(command, why.join(" ").trim()));
  }

  #say(message: object): void {
    this.#sayProgress();
    this.#write(message);
  }

  #sayProgress(): void {
    for (const event of this.#progress.splice(0)) this.#write(event);
  }

  #write(message: object): void {
    const { out, separator, closed } = this.uses;
    if (closed.aborted || !out.writable) return;
    // All clients share the browser's pipe, so it cannot wait for one that has stopped reading.
    if (out.writableLength > STREAM_LIMITS.messageBytes) return void out.destroy(new Error("The client does not read"));
    gatherWrites(out);
    out.write(JSON.stringify(message) + separator);
  }
}
