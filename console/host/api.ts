/** The console's calls. It uses the public API and nothing else, so it can do only what its user's token can. */
import type { Rejected } from "../../src/contract/api.ts";
import type { HostEvent } from "../../src/contract/status.ts";
import { setHostClock } from "./clock.ts";

/** The host answers every call within 20 seconds. */
const CALL_MS = 25_000;
const FILE_MS = 600_000;
const HEARTBEAT_MS = 1500;
/** A network can drop without closing a connection. Only the missing heartbeats show that. */
const SILENCE_MS = 5000;

/** The host's hints for these refusals name commands and flags that the console does not have. */
const ADVICE: Record<string, string> = {
  service_restarting: "Try again shortly.",
  provisioning_failed: "Try again. If it keeps failing, tell the host's owner.",
};

export function describeProblem({ reason = "", message, hint }: Partial<Rejected>): string {
  return [message, ADVICE[reason] ?? hint].filter(Boolean).join("\n");
}

type Refusal = Partial<Rejected> & { stockCode?: string };

/** The host answered with a refusal. Any other error means that no answer came. */
export class ApiError extends Error {
  readonly reason: string | undefined;
  readonly stockCode: string | undefined;

  constructor(message: string, { reason, stockCode }: Refusal = {}) {
    super(message);
    this.reason = reason;
    this.stockCode = stockCode;
  }
}

export function explain(error: unknown): string {
  return error instanceof ApiError ? error.message : "The host is not answering.";
}

/** Whether the error says only that the host was away, which stops being true when it is back. */
export function isOutage(error: unknown): boolean {
  return !(error instanceof ApiError) || ["service_restarting", "database_unavailable"].includes(error.reason ?? "");
}

/** People paste either the token or the whole invitation. */
export function tokenIn(pasted: string): string {
  const text = pasted.replace(/\s+/g, "");
  try {
    const invitation = /simhost1_([\w-]+)/.exec(text)?.[1];
    return invitation ? String(JSON.parse(atob(invitation.replaceAll("-", "+").replaceAll("_", "/"))).token) : text;
  } catch {
    return text;
  }
}

type StockError = { message?: string; data?: { code?: string; details?: { reason?: string } } };

/** The stock client's routes refuse in a form of their own. */
function refusalIn({ error, ...rejected }: Partial<Rejected> & { error?: StockError }): Refusal {
  return error
    ? { reason: error.data?.details?.reason, stockCode: error.data?.code, message: error.message }
    : rejected;
}

function within(ms: number, signal?: AbortSignal): AbortSignal {
  return AbortSignal.any([AbortSignal.timeout(ms), ...(signal ? [signal] : [])]);
}

export class Api {
  readonly #token: string;
  readonly #onSignedOut: () => void;

  constructor(token: string, onSignedOut: () => void = (): void => undefined) {
    this.#token = token;
    this.#onSignedOut = onSignedOut;
  }

  async call<T>(method: string, path: string, body?: object, signal?: AbortSignal): Promise<T> {
    const init = { method, body: body && JSON.stringify(body), signal: within(CALL_MS, signal) };
    return (await this.#fetch(path, init)).json();
  }

  /** For the stock client's routes, whose uploads and commands may take minutes. */
  async post<T>(path: string, body: BodyInit, headers?: Record<string, string>): Promise<T> {
    return (await this.#fetch(path, { method: "POST", body, headers, signal: within(FILE_MS) })).json();
  }

  /** The caller chooses the type, never the file, so that the browser cannot run a user's file as a page. */
  async blob(path: string, type: string, signal?: AbortSignal): Promise<Blob> {
    const file = await (await this.#fetch(path, { signal: within(FILE_MS, signal) })).blob();
    return file.slice(0, file.size, type);
  }

  /** Returns when the stream ends, and throws when it breaks or falls silent. `EventSource` cannot send a token. */
  async follow(after: number, signal: AbortSignal, onEvents: (events: HostEvent[]) => void): Promise<void> {
    const silence = new AbortController();
    const unlessSilent = <T>(step: Promise<T>): Promise<T> => {
      const timer = setTimeout(() => silence.abort(), SILENCE_MS);
      return step.finally(() => clearTimeout(timer));
    };
    const init = { signal: AbortSignal.any([signal, silence.signal]) };
    const response = await unlessSilent(this.#fetch(`/v1/events?after=${after}&heartbeatMs=${HEARTBEAT_MS}`, init));
    const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
    for (let partial = ""; reader; ) {
      const { value, done } = await unlessSilent(reader.read());
      if (done) return;
      const lines = (partial + value).split("\n");
      partial = lines.pop() ?? "";
      onEvents(
        lines.filter((line) => line.startsWith("data: ")).map((line) => JSON.parse(line.slice("data: ".length))),
      );
    }
  }

  async #fetch(path: string, init: RequestInit & { headers?: Record<string, string> }): Promise<Response> {
    if (!/^[!-~]+$/.test(this.#token)) throw new ApiError("That is not a token or an invitation.");
    const headers = { authorization: `Bearer ${this.#token}`, "content-type": "application/json", ...init.headers };
    const sentAt = performance.now();
    const response = await fetch(path, { ...init, headers, cache: "no-store" });
    setHostClock(response.headers.get("date"), performance.now() - sentAt);
    if (response.ok) return response;
    const refusal = refusalIn(await response.json().catch(() => ({})));
    const message = refusal.message ?? `The host answered HTTP ${response.status}.`;
    if (response.status !== 401) throw new ApiError(describeProblem({ ...refusal, message }), refusal);
    this.#onSignedOut();
    throw new ApiError(message, refusal);
  }
}
