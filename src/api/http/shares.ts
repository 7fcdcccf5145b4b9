/**
 * Each user's share of the host: how many requests at once, how fast, and how much memory. Each kind of request has
 * limits of its own, so a user's commands and streams never crowd out the same user's renewals.
 */
import type { IncomingHttpHeaders, ServerResponse } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { STOCK_ROUTES, UPLOAD_ROUTES } from "../../agent-device/public-wire.ts";
import { STREAM_ROUTES } from "../../contract/streams.ts";
import { formatBytes } from "../../contract/text.ts";
import { LIMITS, tooMany } from "./limits.ts";

/** Each `unitKiB` of a body or a reply counts against the rate as one more request. */
type Kind = { name: string; atOnce: number; perSecond: number; unitKiB: number; maxWaitMs: number };

// The stock client never repeats a request, so its requests may wait longer. The API promises an answer in 20 s.
const COMMANDS: Kind = { name: "device commands", atOnce: 200, perSecond: 100, unitKiB: 32, maxWaitMs: 10_000 };
const TRANSFERS: Kind = { name: "uploads and downloads", atOnce: 100, perSecond: 25, unitKiB: 8, maxWaitMs: 5000 };
const STREAMS: Kind = { name: "event streams", atOnce: 128, perSecond: 25, unitKiB: 8, maxWaitMs: 1000 };
const SOCKETS: Kind = { name: "streams to devices", atOnce: 128, perSecond: 25, unitKiB: 8, maxWaitMs: 1000 };
const SCREENS: Kind = { name: "screen requests", atOnce: 16, perSecond: 100, unitKiB: 64, maxWaitMs: 1000 };
const RENEWALS: Kind = { name: "calls about one lease", atOnce: 100, perSecond: 25, unitKiB: 8, maxWaitMs: 1000 };
const LISTS: Kind = { name: "lists of artifacts", atOnce: 16, perSecond: 50, unitKiB: 32, maxWaitMs: 5000 };
const EVIDENCE: Kind = { name: "captures of evidence", atOnce: 32, perSecond: 2, unitKiB: 8, maxWaitMs: 1000 };
const CALLS: Kind = { name: "API calls", atOnce: 200, perSecond: 50, unitKiB: 8, maxWaitMs: 1000 };
/** A client that repeats a refused request at once would otherwise be the busiest of all. */
const REFUSALS: Kind = {
  name: "refusals",
  atOnce: Number.POSITIVE_INFINITY,
  perSecond: 25,
  unitKiB: 8,
  maxWaitMs: 5000,
};

const KINDS = new Map<string | undefined, Kind>([
  ...STOCK_ROUTES.map(({ url }) => [url, url === "/rpc" ? COMMANDS : TRANSFERS] as const),
  ["/v1/leases/:id", RENEWALS],
  ["/v1/leases/:id/renew", RENEWALS],
  ...STREAM_ROUTES.map((url) => [url, SOCKETS] as const),
  ["/v1/artifacts", LISTS],
  ["/v1/events", STREAMS],
  ["/v1/devices/:id/screen", SCREENS],
  ["/v1/leases/:id/evidence", EVIDENCE],
]);

/** Anything smaller costs no more than its request, and does not count against the memory. */
const SMALL_BYTES = 8 * 2 ** 10;
const BURST_MS = 10_000;
/** A user is paced only while another has made a request this recently. */
const COMPANY_MS = 20_000;
const MAX_PREPAID_BYTES = 2 ** 17;
const MAX_BODIES_BYTES = 16 * 2 ** 20;
const MAX_UNREAD_BYTES = 64 * 2 ** 20;

/** One user's requests of one kind. */
class Flow {
  readonly kind: Kind;
  inFlight = 0;
  /** Each request pays ahead for a reply like the last, so that a crowd of them is not let in before any has been weighed. */
  lastReplyBytes = 0;
  /** When all that has been spent is paid for. */
  #paidAt = Number.NEGATIVE_INFINITY;

  constructor(kind: Kind) {
    this.kind = kind;
  }

  /** Whoever is alone on the host runs up no debt. */
  waitMs(now: number, hasCompany: boolean): number {
    this.#paidAt = Math.min(Math.max(this.#paidAt, now - BURST_MS), hasCompany ? now + 2 * BURST_MS : now);
    return this.#paidAt - now;
  }

  spend(requests: number, bytes = 0): void {
    this.#paidAt += ((requests + bytes / 2 ** 10 / this.kind.unitKiB) * 1000) / this.kind.perSecond;
  }
}

class Share {
  bodiesBytes = 0;
  /** The size of each large reply that is still on its way, oldest first. */
  readonly unread = new Map<ServerResponse, number>();
  readonly #flows = new Map<Kind, Flow>();

  flowOf(kind: Kind): Flow {
    const flow = this.#flows.get(kind) ?? new Flow(kind);
    this.#flows.set(kind, flow);
    return flow;
  }
}

/** One request, from when it is let in until its reply has gone or its caller has. */
export class Turn {
  /** Set if the request may not begin yet. It rejects if the request is refused. */
  waiting: Promise<unknown> | undefined;
  readonly #share: Share;
  readonly #flow: Flow;
  readonly #out: ServerResponse;
  #bodyBytes = 0;
  #prepaidBytes = 0;

  constructor(share: Share, flow: Flow, out: ServerResponse) {
    this.#share = share;
    this.#flow = flow;
    this.#out = out;
  }

  /** Throws if the user has no room for the request. */
  begin(waitMs: number, bodyBytes: number): void {
    const { name, atOnce, perSecond, maxWaitMs } = this.#flow.kind;
    if (this.#flow.inFlight >= atOnce)
      throw tooMany(`You have ${atOnce} ${name} under way, which is the limit for one user.`);
    if (waitMs > maxWaitMs)
      throw tooMany(`While others use the host, one user may make ${perSecond} ${name} a second, or fewer large ones.`);
    this.brings(bodyBytes);
    this.#prepaidBytes = this.#flow.lastReplyBytes;
    this.#flow.spend(1, this.#prepaidBytes);
    this.#flow.inFlight++;
    this.#out.on("close", () => {
      this.#flow.inFlight--;
      this.#share.bodiesBytes -= this.#bodyBytes;
      this.#share.unread.delete(this.#out);
    });
    if (waitMs > 0) this.waiting = sleep(waitMs);
  }

  /** Sets how much memory the request's body takes, or throws if the user has no room for that. */
  brings(bytes: number): void {
    const more = (bytes < SMALL_BYTES ? 0 : bytes) - this.#bodyBytes;
    if (more === 0 || this.#out.destroyed) return;
    if (more > 0 && this.#share.bodiesBytes + more > MAX_BODIES_BYTES)
      throw tooMany(`Your requests under way hold ${formatBytes(MAX_BODIES_BYTES)}, which is the limit for one user.`);
    this.#flow.spend(0, more);
    this.#share.bodiesBytes += more;
    this.#bodyBytes += more;
  }

  /** The work is done by now, so past the limit it is the user's oldest unread replies that are cut off. */
  replies(bytes: number): void {
    const [out, { unread }] = [this.#out, this.#share];
    this.#flow.lastReplyBytes = bytes < SMALL_BYTES ? 0 : Math.min(bytes, MAX_PREPAID_BYTES);
    this.#flow.spend(0, (bytes < SMALL_BYTES ? 0 : bytes) - this.#prepaidBytes);
    this.#prepaidBytes = 0;
    if (bytes < SMALL_BYTES || out.destroyed) return;
    // Silence alone is no fault: a command may run for minutes between two lines of progress.
    out.setTimeout(LIMITS.slowReaderMs, () => out.writableLength > 0 && out.destroy());
    unread.delete(out);
    let total = unread.values().reduce((sum, size) => sum + size, bytes);
    for (const [earlier, size] of unread) {
      if (total <= MAX_UNREAD_BYTES) break;
      total -= size;
      unread.delete(earlier);
      if (earlier.writableLength > 0) earlier.destroy();
    }
    unread.set(out, bytes);
  }
}

/** An upload's bytes go to the disk, under a quota of their own. A body of unknown length counts as the largest. */
function announcedBytes(route: string | undefined, headers: IncomingHttpHeaders): number {
  if (UPLOAD_ROUTES.includes(route ?? "")) return 0;
  const length = headers["transfer-encoding"] ? LIMITS.bodyBytes : Number(headers["content-length"] ?? 0);
  return Math.min(length, LIMITS.bodyBytes);
}

export class Shares {
  /** Only the owner makes users, so this needs no limit. */
  readonly #shares = new Map<string, Share>();
  readonly #latest = { userId: "", at: Number.NEGATIVE_INFINITY, otherAt: Number.NEGATIVE_INFINITY };

  enter(userId: string, route: string | undefined, headers: IncomingHttpHeaders, out: ServerResponse): Turn {
    const now = performance.now();
    const hasCompany = this.#hasCompany(userId, now);
    const share = this.#shares.get(userId) ?? new Share();
    this.#shares.set(userId, share);
    const flow = share.flowOf(KINDS.get(route) ?? CALLS);
    const turn = new Turn(share, flow, out);
    try {
      turn.begin(flow.waitMs(now, hasCompany), announcedBytes(route, headers));
    } catch (refusal) {
      const refusals = share.flowOf(REFUSALS);
      const waitMs = Math.min(refusals.waitMs(now, hasCompany), REFUSALS.maxWaitMs);
      refusals.spend(1);
      out.setHeader("retry-after", "1");
      turn.waiting = sleep(Math.max(0, waitMs)).then(() => Promise.reject(refusal));
    }
    return turn;
  }

  #hasCompany(userId: string, now: number): boolean {
    const latest = this.#latest;
    if (latest.userId !== userId) Object.assign(latest, { userId, otherAt: latest.at });
    latest.at = now;
    return now - latest.otherAt < COMPANY_MS;
  }
}
