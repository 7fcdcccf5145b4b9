import {
  EVIDENCE_LIMITS,
  isErrorLine,
  isFailedRequest,
  type LogLine,
  newest,
  type PageRequest,
} from "../../../contract/evidence.ts";
import { isRecord } from "../../../contract/parse.ts";
import { isoTime } from "../../../contract/text.ts";
import type { CdpEvent, Listener, Params } from "../cdp/browser.ts";
import { evidenceLineOf } from "../log-lines.ts";
import { Secrets } from "./secrets.ts";

/** More than the evidence holds, so that it can say when it is not all there. */
const KEPT = { log: EVIDENCE_LIMITS.logLines + 100, requests: EVIDENCE_LIMITS.requests + 100 };
const MAX_TEXT = 2 * EVIDENCE_LIMITS.lineLength;
const DOMAINS = ["Network", "Runtime", "Log", "Page"];

type Target = { targetId: string };
type Entry<T> = { at: number; told: T };
type Request = Entry<PageRequest> & { requestId: unknown };

function fields(value: unknown): Params {
  return isRecord(value) ? value : {};
}

/** Lets a list grow to twice its limit between cuts, so that a chatty page costs little. */
function add<E extends Entry<unknown>>(list: E[], entry: E, limit: number, matters: (entry: E) => boolean): void {
  if (list.push(entry) > 2 * limit) list.splice(0, list.length, ...newest(list, limit, matters));
}

/**
 * What the pages have logged and requested, whoever drove them, and even if they have closed since. It asks the browser
 * for nothing: it overhears the events that our own client, or a user's tool such as Playwright, has asked for.
 */
export class Story implements Listener {
  readonly secrets = new Secrets();
  /** The last picture that anyone took of a page. */
  lastPicture: { at: number; pngBase64: string } | undefined;
  readonly #log: Entry<LogLine>[] = [];
  readonly #requests: Request[] = [];
  /** By session. */
  readonly #targets = new Map<string, Target>();
  /** Several sessions may hear the same event. For each target and domain, the first to speak is the one that counts. */
  readonly #speakers = new Map<string, string>();

  since(time: number): { log: LogLine[]; requests: PageRequest[] } {
    const pick = <T>(list: Entry<T>[]): T[] => list.filter((one) => one.at >= time).map(({ told }) => told);
    return { log: pick(this.#log), requests: pick(this.#requests) };
  }

  clear(): void {
    for (const list of [this.#log, this.#requests]) list.length = 0;
    this.#speakers.clear();
  }

  onCommand(command: CdpEvent): void {
    this.secrets.hearCommand(command);
  }

  onResult({ method, sessionId = "" }: Omit<CdpEvent, "params">, result: Params): void {
    if (method !== "Page.captureScreenshot" || typeof result.data !== "string") return;
    const hasLoaded = this.#speakers.has(`${this.#targets.get(sessionId)?.targetId}/Network`);
    const isPng = result.data.startsWith("iVBOR");
    if (hasLoaded && isPng) this.lastPicture = { at: Date.now(), pngBase64: result.data };
  }

  onEvent(event: CdpEvent): void {
    const { method, params, sessionId = "" } = event;
    if (method === "Target.attachedToTarget") this.#targets.set(String(params.sessionId), params.targetInfo as Target);
    if (method === "Target.detachedFromTarget") this.#forget(String(params.sessionId));
    const [target, domain] = [this.#targets.get(sessionId), method.slice(0, method.indexOf("."))];
    if (!target || !DOMAINS.includes(domain)) return;
    const topic = `${target.targetId}/${domain}`;
    if (!this.#speakers.has(topic)) this.#speakers.set(topic, sessionId);
    if (this.#speakers.get(topic) !== sessionId) return;
    if (domain === "Network") return void this.#hearOfNetwork(event);
    const line = evidenceLineOf(event);
    if (!line) return;
    const at = Date.now();
    const told = { time: isoTime(at), level: line.level, text: line.text.slice(0, MAX_TEXT) };
    add(this.#log, { at, told }, KEPT.log, (entry) => isErrorLine(entry.told));
  }

  #forget(sessionId: string): void {
    const { targetId } = this.#targets.get(sessionId) ?? {};
    this.#targets.delete(sessionId);
    for (const topic of DOMAINS.map((domain) => `${targetId}/${domain}`))
      if (this.#speakers.get(topic) === sessionId) this.#speakers.delete(topic);
  }

  #hearOfNetwork({ method, params }: CdpEvent): void {
    const { requestId } = params;
    const amend = (outcome: Partial<PageRequest>): unknown =>
      Object.assign(this.#requests.findLast((one) => one.requestId === requestId)?.told ?? {}, outcome);
    if (method.endsWith("ExtraInfo")) this.secrets.hearHeaders(fields(params.headers));
    else if (method === "Network.responseReceived") amend({ status: Number(fields(params.response).status) });
    else if (method === "Network.loadingFailed") amend({ error: String(params.errorText || params.blockedReason) });
    else if (method === "Network.requestWillBeSent") {
      if (params.redirectResponse) amend({ status: Number(fields(params.redirectResponse).status) });
      const request = fields(params.request);
      const [at, url] = [Date.now(), String(request.url)];
      if (/^(data|blob):/.test(url)) return;
      this.secrets.hearHeaders(fields(request.headers));
      const told = { time: isoTime(at), method: String(request.method), url: url.slice(0, MAX_TEXT) };
      add(this.#requests, { at, requestId, told }, KEPT.requests, (entry) => isFailedRequest(entry.told));
    }
  }
}
