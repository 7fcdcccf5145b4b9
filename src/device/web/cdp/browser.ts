import type { Readable, Writable } from "node:stream";
import { SimhostError } from "../../../contract/errors.ts";
import { isRecord } from "../../../contract/parse.ts";
import { gatherWrites } from "../../../system/net/gather.ts";
import { Lines } from "../../../system/net/lines.ts";

export type Params = Record<string, unknown>;
type CdpError = { code: number; message: string };
export type CdpEvent = { method: string; params: Params; sessionId?: string };
export type CdpReply = { result?: Params; error?: CdpError };
type Incoming = Partial<CdpEvent> & CdpReply & { id?: number };

const NO_SESSION: CdpReply = { error: { code: -32001, message: "Session with given id not found." } };

/** Sees what every client does, in order to keep something true of all pages. */
export type Overseer = {
  onAttached(client: CdpClient, sessionId: string, targetId: string): void;
  /** Returns the parameters to send in place of the client's. */
  beforeCommand(command: Required<CdpEvent>): Params;
  onDetached(sessionId: string): void;
};

/** Hears all that passes between the browser and its clients, and changes nothing. */
export type Listener = {
  onCommand(command: CdpEvent): void;
  onResult(command: Omit<CdpEvent, "params">, result: Params): void;
  onEvent(event: CdpEvent): void;
};

/** What a client's sessions share with the browser. */
type Link = {
  /** Answers come in the browser's own order with its events, which clients depend on. So this takes a callback. */
  send(message: { method: string; params: Params; sessionId?: string }, onReply: (reply: CdpReply) => void): void;
  owners: Map<string, CdpClient>;
  overseer?: Overseer;
  /** The clients that have said where the default context's downloads go, and who is told when one has left. */
  downloaders: Set<CdpClient>;
  onDownloaderLeft?: () => void;
  /** Answers the calls of a session that has gone, since the browser never will. */
  abandon(sessionId: string): void;
};

/**
 * One client's view of the browser, as if it had a debugging connection to itself. It has a browser session of its
 * own, which it calls by no id, and sees only that session and those under it.
 */
export class CdpClient {
  onEvent: (event: CdpEvent) => void = () => undefined;
  readonly #link: Link;
  readonly #root: string;

  constructor(link: Link, root: string) {
    this.#link = link;
    this.#root = root;
    link.owners.set(root, this);
  }

  send({ method, params, sessionId = this.#root }: CdpEvent, onReply: (reply: CdpReply) => void): void {
    const { owners } = this.#link;
    if (owners.get(sessionId) !== this) return void onReply(NO_SESSION);
    if (method.endsWith(".setDownloadBehavior") && !params.browserContextId) this.#link.downloaders.add(this);
    const command = { method, params, sessionId };
    this.#link.send({ ...command, params: this.#link.overseer?.beforeCommand(command) ?? params }, onReply);
  }

  /** For our own use of the browser. A hung page never answers, so the caller bounds the wait. */
  call(method: string, params: Params = {}, sessionId?: string): Promise<Params> {
    return new Promise((resolve, reject) =>
      this.send({ method, params, sessionId }, ({ result = {}, error }) =>
        error ? reject(new SimhostError("browser_refused", `${method}: ${error.message}`)) : resolve(result),
      ),
    );
  }

  /** The browser then undoes what the client had set up, as it does when a connection closes. */
  close(): void {
    const { owners } = this.#link;
    if (owners.get(this.#root) !== this) return;
    this.#link.send({ method: "Target.detachFromTarget", params: { sessionId: this.#root } }, () => {
      if (this.#link.downloaders.delete(this)) this.#link.onDownloaderLeft?.();
    });
    for (const [sessionId, owner] of owners) if (owner === this) this.#link.abandon(sessionId);
  }

  hear({ method, params, sessionId }: CdpEvent): void {
    if (method === "Target.attachedToTarget" && isRecord(params.targetInfo)) {
      this.#link.owners.set(String(params.sessionId), this);
      this.#link.overseer?.onAttached(this, String(params.sessionId), String(params.targetInfo.targetId));
    }
    this.onEvent({ method, params, sessionId: sessionId === this.#root ? undefined : sessionId });
    if (method === "Target.detachedFromTarget") this.#link.abandon(String(params.sessionId));
  }
}

/** Chromium's debugging pipe takes one client. This lets the engine, the owner, the user and ourselves share it. */
export class Browser {
  readonly #toBrowser: Writable;
  readonly #pending = new Map<number, { method: string; sessionId?: string; onReply: (reply: CdpReply) => void }>();
  #listener: Listener | undefined;
  #lastId = 0;

  readonly #link: Link = {
    owners: new Map(),
    downloaders: new Set(),
    send: (message, onReply) => {
      // This throws for a message that is nested too deep, and then nothing must wait for an answer.
      const text = JSON.stringify({ id: ++this.#lastId, ...message });
      this.#pending.set(this.#lastId, { method: message.method, sessionId: message.sessionId, onReply });
      gatherWrites(this.#toBrowser);
      this.#toBrowser.write(`${text}\0`);
      this.#listener?.onCommand(message);
    },
    abandon: (sessionId) => {
      this.#link.owners.delete(sessionId);
      this.#link.overseer?.onDetached(sessionId);
      for (const [id, call] of this.#pending)
        if (call.sessionId === sessionId && this.#pending.delete(id)) call.onReply(NO_SESSION);
    },
  };

  constructor(toBrowser: Writable, fromBrowser: Readable) {
    this.#toBrowser = toBrowser;
    // The pipe's messages end in a NUL, which JSON never holds.
    const messages = new Lines(Number.POSITIVE_INFINITY, "\0");
    fromBrowser.on("data", (chunk: Buffer) => {
      for (const text of messages.endedBy(chunk)) {
        // One client's fault must not cost the others the rest of the chunk.
        try {
          this.#hear(JSON.parse(text));
        } catch (error) {
          console.error(error);
        }
      }
    });
  }

  /** Calls back whenever the last client but `own` that had taken the downloads has left. Chromium then drops them. */
  onDownloadsLeft(own: CdpClient, listener: () => void): void {
    this.#link.onDownloaderLeft = (): void => {
      if (this.#link.downloaders.values().every((client) => client === own)) listener();
    };
  }

  oversee(overseer: Overseer): void {
    this.#link.overseer = overseer;
  }

  listen(listener: Listener): void {
    this.#listener = listener;
  }

  /** True while the browser has not yet read all that was sent to it. */
  get isBehind(): boolean {
    return this.#toBrowser.writableNeedDrain;
  }

  connect(): Promise<CdpClient> {
    return new Promise((resolve, reject) =>
      this.#link.send({ method: "Target.attachToBrowserTarget", params: {} }, ({ result, error }) =>
        result ? resolve(new CdpClient(this.#link, String(result.sessionId))) : reject(new Error(error?.message)),
      ),
    );
  }

  #hear({ id, method, params, sessionId, result, error }: Incoming): void {
    if (id === undefined) {
      const event = { method: method ?? "", params: isRecord(params) ? params : {}, sessionId };
      this.#link.owners.get(sessionId ?? "")?.hear(event);
      this.#listener?.onEvent(event);
      return;
    }
    const call = this.#pending.get(id);
    this.#pending.delete(id);
    call?.onReply(error ? { error } : { result });
    if (call && result) this.#listener?.onResult(call, result);
  }
}
