import { hasReason } from "../../contract/errors.ts";
import { backoffMs, type Clock, sleep, withDeadline } from "../../system/async/clock.ts";
import { deferred } from "../../system/async/deferred.ts";
import type { Loops } from "../../system/async/loops.ts";
import { Part } from "../../system/part.ts";
import { keepNewest } from "../../system/recent.ts";
import type { Fleet, HostView } from "../hosts/fleet.ts";
import { ASKED_AT_ONCE } from "../hosts/fleet.ts";
import type { HostLink } from "../hosts/host-link.ts";
import type { GatewayDatabase, Transaction } from "../store/database.ts";

const WAIT_MS = 25_000;
const ANSWER_MS = 10_000;
const CATCH_UP_MS = 1500;
const PAGES_AT_ONCE = 50;
/** A host that never runs out of news, or never waits for any, gets no more of the database than this pace allows. */
const PAUSE_MS = { least: 20, perItem: 2 };

/** `cursor` is where the next page begins, and `size` is how many items this one has. */
export type Page = { cursor: string; size: number };

export type Feed<P extends Page> = {
  /** Also the name of the lock under which pages are merged. */
  name: string;
  /** Set if the host answers at once, and is asked this often. */
  everyMs?: number;
  /** Resolves to nothing if there is no news. */
  ask(
    link: HostLink,
    cursor: string | undefined,
    limits: { waitMs: number; timeoutMs: number },
  ): Promise<P | undefined>;
  merge(transaction: Transaction, pages: { host: HostView; page: P }[]): Promise<void>;
};

export type FeedUses = { database: GatewayDatabase; fleet: Fleet; loops: Loops; clock: Clock };

type Heard<P> = { host: HostView; from: string | undefined; page: P };
type Queued<P> = Heard<P> & { resolve: (isMerged: boolean) => void; reject: (error: unknown) => void };

/**
 * Copies one kind of news from every linked host into the database. Every replica does so, and a page counts once,
 * because it is merged only if the stored cursor is still the one from which it was asked.
 */
export class HostFeed<P extends Page> extends Part<FeedUses & { feed: Feed<P> }> {
  readonly #followed = new WeakSet<HostLink>();
  readonly #cursors = new WeakMap<HostView, string | undefined>();
  readonly #queue: Queued<P>[] = [];
  #isMerging = false;
  readonly #lively = new Set<HostView>();
  /** Hosts that have kept a reader waiting, until they have answered. */
  readonly #late = new WeakSet<HostLink>();

  start(): void {
    const follow = (host: HostView): void => {
      if (!host.link || this.#followed.has(host.link)) return;
      this.#followed.add(host.link);
      void this.#follow(host, host.link);
    };
    this.uses.fleet.onChange(follow);
    this.uses.fleet.all().forEach(follow);
  }

  /** The few hosts that last had news, the latest first. */
  liveliest(): HostView[] {
    return [...this.#lively].reverse();
  }

  /** Merges what these hosts and the liveliest have now, so that a user reads what they have just done. It never fails. */
  async catchUp(first: readonly HostView[]): Promise<void> {
    const hosts = [...new Set([...first, ...this.liveliest()])].slice(0, ASKED_AT_ONCE);
    await Promise.allSettled(
      hosts.map((host) => host.link && !this.#late.has(host.link) && this.#catchUpWith(host, host.link)),
    );
  }

  async #catchUpWith(host: HostView, link: HostLink): Promise<void> {
    const pulling = (async (): Promise<void> => {
      for (let tries = 0; tries < 3; tries++) if (!(await this.#pull(host, link, 0)).isOvertaken) return;
    })();
    await withDeadline(this.uses.clock, { ms: CATCH_UP_MS, what: "It" }, () => pulling).catch((error: unknown) => {
      if (!hasReason(error, "timeout")) return;
      this.#late.add(link);
      pulling.then(
        () => this.#late.delete(link),
        () => undefined,
      );
    });
  }

  async #follow(host: HostView, link: HostLink): Promise<void> {
    const { loops, clock, feed } = this.uses;
    const job = `merging a host's ${feed.name}`;
    for (let failures = 0; host.link === link; ) {
      let size: number | undefined;
      await loops.watch(job, host.name, async () => {
        try {
          ({ size } = await this.#pull(host, link, WAIT_MS));
          this.#late.delete(link);
        } catch (error) {
          // Each of these is told of once, and not for every feed of every host.
          if (!link.closed.aborted && !hasReason(error, "database_unavailable")) throw error;
        }
      });
      failures = size === undefined ? failures + 1 : 0;
      const pauseMs =
        size === undefined
          ? backoffMs(failures, 250, 10_000)
          : (feed.everyMs ?? PAUSE_MS.least + size * PAUSE_MS.perItem);
      await sleep(clock, pauseMs, link.closed);
    }
    // A host that has gone will never succeed, so its failure is forgotten.
    await loops.watch(job, host.name, () => undefined);
  }

  async #pull(host: HostView, link: HostLink, waitMs: number): Promise<{ size: number; isOvertaken: boolean }> {
    const { database, feed } = this.uses;
    if (!this.#cursors.has(host)) {
      const stored = await database.query((db) =>
        db
          .selectFrom("feeds")
          .select("cursor")
          .where("name", "=", feed.name)
          .where("hostId", "=", host.id)
          .executeTakeFirst(),
      );
      this.#cursors.set(host, stored?.cursor);
    }
    const from = this.#cursors.get(host);
    const page = await feed.ask(link, from, { waitMs, timeoutMs: waitMs + ANSWER_MS });
    if (!page) return { size: 0, isOvertaken: false };
    keepNewest(this.#lively, host, ASKED_AT_ONCE);
    if (from !== this.#cursors.get(host)) return { size: 0, isOvertaken: true };
    const { promise, resolve, reject } = deferred<boolean>();
    this.#queue.push({ host, from, page, resolve, reject });
    if (!this.#isMerging) void this.#drain();
    return { size: page.size, isOvertaken: !(await promise) };
  }

  async #drain(): Promise<void> {
    this.#isMerging = true;
    while (this.#queue.length > 0) await this.#settle(this.#queue.splice(0, PAGES_AT_ONCE));
    this.#isMerging = false;
  }

  /** A page that the database refuses fails alone. */
  async #settle(batch: Queued<P>[]): Promise<void> {
    try {
      const { merged, cursors } = await this.uses.database.transaction((transaction) =>
        this.#merge(transaction, batch),
      );
      for (const one of batch) {
        this.#cursors.set(one.host, cursors.get(one.host.id));
        one.resolve(merged.includes(one));
      }
    } catch (error) {
      if (batch.length === 1 || hasReason(error, "database_unavailable")) for (const one of batch) one.reject(error);
      else for (const one of batch) await this.#settle([one]);
    }
  }

  async #merge(
    transaction: Transaction,
    batch: Heard<P>[],
  ): Promise<{ merged: Heard<P>[]; cursors: Map<string, string | undefined> }> {
    const [{ db }, { feed }] = [transaction, this.uses];
    await transaction.lock(feed.name);
    const stored = await db
      .selectFrom("hosts")
      .leftJoin("feeds", (join) => join.onRef("feeds.hostId", "=", "hosts.id").on("feeds.name", "=", feed.name))
      .select(["hosts.id", "feeds.cursor"])
      .where("hosts.state", "=", "joined")
      .where(
        "hosts.id",
        "in",
        batch.map(({ host }) => host.id),
      )
      .execute();
    const cursors = new Map(stored.map(({ id, cursor }) => [id, cursor ?? undefined]));
    const fitting = batch.filter(({ host, from }) => cursors.has(host.id) && cursors.get(host.id) === from);
    // Of a host's pages from one cursor, the one that came last has the most.
    const merged = [...new Map(fitting.map((one) => [one.host.id, one])).values()];
    if (merged.length === 0) return { merged, cursors };
    await feed.merge(transaction, merged);
    await db
      .insertInto("feeds")
      .values(merged.map(({ host, page }) => ({ name: feed.name, hostId: host.id, cursor: page.cursor })))
      .onConflict((conflict) =>
        conflict.columns(["name", "hostId"]).doUpdateSet((row) => ({ cursor: row.ref("excluded.cursor") })),
      )
      .execute();
    for (const { host, page } of merged) cursors.set(host.id, page.cursor);
    return { merged, cursors };
  }
}
