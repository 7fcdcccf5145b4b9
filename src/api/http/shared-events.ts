import type { DaemonProtocol } from "../../contract/daemon-protocol.ts";
import type { CallOptions, Input, Output } from "../../contract/protocol.ts";
import { sleep, systemClock } from "../../system/async/clock.ts";
import { deferred } from "../../system/async/deferred.ts";
import { abandoned } from "../../system/net/http.ts";
import type { Backend } from "./backend.ts";

/** Each stream that is handed a page delays its token's next page by this much, so many streams get events in batches. */
const PAUSE_MS_EACH = 4;

type Query = Input<DaemonProtocol, "events">;
type Page = Output<DaemonProtocol, "events">;
type Poll = { page: Promise<Page>; readers: number; cancel: AbortController };

/** A token's event streams share one wait for each page. Otherwise one event would cost a call for every stream. */
export function sharingEvents(backend: Backend): Backend {
  const polls = new Map<string, Poll>();
  const pausedUntil = new Map<string, number>();

  function begin(query: Query): Poll {
    const cancel = new AbortController();
    const pauseMs = (pausedUntil.get(query.principal.credentialId) ?? 0) - performance.now();
    const ask = (): Promise<Page> => backend.call("events", query, { signal: cancel.signal });
    return { page: pauseMs > 0 ? sleep(systemClock, pauseMs, cancel.signal).then(ask) : ask(), readers: 0, cancel };
  }

  async function nextPage(query: Query, signal: AbortSignal | undefined): Promise<Page> {
    signal?.throwIfAborted();
    const { credentialId } = query.principal;
    const key = `${credentialId} ${query.after} ${query.waitMs}`;
    const poll = polls.get(key) ?? begin(query);
    polls.set(key, poll);
    poll.readers++;
    const left = deferred<never>();
    const leave = (): void => left.reject(abandoned());
    signal?.addEventListener("abort", leave);
    try {
      const page = await Promise.race([poll.page, left.promise]);
      if (polls.get(key) === poll) polls.delete(key);
      pausedUntil.set(credentialId, Math.max(pausedUntil.get(credentialId) ?? 0, performance.now()) + PAUSE_MS_EACH);
      return page;
    } finally {
      signal?.removeEventListener("abort", leave);
      if (--poll.readers === 0) {
        if (polls.get(key) === poll) polls.delete(key);
        poll.cancel.abort();
      }
    }
  }

  const call = (method: keyof DaemonProtocol["methods"], input: Query, options: CallOptions = {}): Promise<unknown> =>
    method === "events" && input.waitMs ? nextPage(input, options.signal) : backend.call(method, input, options);
  return {
    call: call as Backend["call"],
    acquire: backend.acquire.bind(backend),
    relay: backend.relay.bind(backend),
    openStream: backend.openStream.bind(backend),
  };
}
