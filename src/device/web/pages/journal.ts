import * as z from "zod";
import { clip } from "../../../contract/errors.ts";
import type { ConsoleEntry, StepOf } from "../../../contract/pages.ts";
import type { CdpEvent, Params } from "../cdp/browser.ts";
import { consoleLineOf } from "../log-lines.ts";
import type { Notes } from "./notes.ts";

/** A page can chatter without end, so only the newest are kept. docs/web.md states these. */
const KEPT = { messages: 1000, requests: 200 };
const MAX_TEXT = 2000;

const headers = z.record(z.string(), z.string());
const requestSchema = z.object({ method: z.string(), url: z.string(), headers });
const responseSchema = z.object({ status: z.number(), mimeType: z.string(), headers });

/** In the terms of the stock client's `network dump`. */
type Request = {
  timestamp: string;
  method: string;
  url: string;
  status?: number;
  requestHeaders?: object;
  responseHeaders?: object;
  metadata: { requestId: unknown; resourceType: unknown; mimeType?: string; error?: unknown };
};

function keep<T>(list: T[], item: T, limit: number): void {
  if (list.push(item) > limit) list.shift();
}

/** What the pages have done: their console, their requests, and the notes that go to the user with the next reply. */
export class Journal {
  readonly #notes: Notes;
  readonly #messages: ConsoleEntry[] = [];
  readonly #requests: Request[] = [];

  constructor(notes: Notes) {
    this.#notes = notes;
  }

  note(text: string): void {
    this.#notes.add(text);
  }

  retract(text: string): void {
    this.#notes.retract(text);
  }

  clear(): void {
    this.#notes.take();
    for (const list of [this.#messages, this.#requests]) list.length = 0;
  }

  takeNotes(): string[] {
    return this.#notes.take();
  }

  console({ clear, mark }: StepOf<"console">): ConsoleEntry[] {
    if (mark !== undefined) this.#log("mark", mark);
    return clear ? this.#messages.splice(0) : this.#messages;
  }

  /** The newest first. */
  network({ limit, withHeaders }: StepOf<"network">): Request[] {
    const hidden = withHeaders ? {} : { requestHeaders: undefined, responseHeaders: undefined };
    return this.#requests
      .slice(-limit)
      .map((request) => ({ ...request, ...hidden }))
      .reverse();
  }

  hear(event: CdpEvent): void {
    const [{ method, params }, line] = [event, consoleLineOf(event)];
    if (line) this.#log(line.level, line.text);
    else if (method === "Network.requestWillBeSent") this.#requested(params);
    else if (method === "Network.responseReceived") this.#answered(params, params.response);
    else if (method === "Network.loadingFailed")
      Object.assign(this.#requestOf(params)?.metadata ?? {}, { error: params.errorText });
  }

  #log(level: string, text: string): void {
    keep(this.#messages, { time: new Date().toISOString(), level, text: clip(text, MAX_TEXT) }, KEPT.messages);
  }

  #requestOf({ requestId }: Params): Request | undefined {
    return this.#requests.findLast(({ metadata }) => metadata.requestId === requestId);
  }

  #requested(params: Params): void {
    if (params.redirectResponse) this.#answered(params, params.redirectResponse);
    const { method, url, headers: requestHeaders } = requestSchema.parse(params.request);
    if (url.startsWith("data:")) return;
    const metadata = { requestId: params.requestId, resourceType: params.type };
    const request = { timestamp: new Date().toISOString(), method, url: clip(url, MAX_TEXT), requestHeaders, metadata };
    keep(this.#requests, request, KEPT.requests);
  }

  #answered(params: Params, response: unknown): void {
    const [request, { status, mimeType, headers: responseHeaders }] = [
      this.#requestOf(params),
      responseSchema.parse(response),
    ];
    if (request) Object.assign(request, { status, responseHeaders, metadata: { ...request.metadata, mimeType } });
  }
}
