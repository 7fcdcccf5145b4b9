/** Copies into `usage` the time that each host's devices were held. */

import { MINUTE_MS, type UsageEntry } from "../../contract/usage-sums.ts";
import type { Feed, Page } from "./host-feed.ts";
import { addUsage, SOURCES, USAGE_LOCK } from "./usage-rows.ts";

const MAX_ENTRIES_OF_PAGE = 5000;

export type UsagePage = Page & { entries: UsageEntry[] };

export const USAGE_FEED: Feed<UsagePage> = {
  name: USAGE_LOCK,
  everyMs: MINUTE_MS,
  ask: async (link, cursor, { timeoutMs }): Promise<UsagePage | undefined> => {
    // What a host did before it joined is not the fleet's. Its own clock says when that was.
    const from = cursor === undefined ? Number.MAX_SAFE_INTEGER : Number(cursor);
    const { entries, settledBefore } = await link.call("followUsage", { from }, { timeoutMs });
    if (cursor === undefined) return { entries: [], size: 0, cursor: String(settledBefore + MINUTE_MS) };
    const news = entries
      .filter(({ at, leases, heldMs }) => at >= from && leases + heldMs > 0)
      .slice(0, MAX_ENTRIES_OF_PAGE);
    if (news.length === 0) return undefined;
    const held = news.map((entry) => ({ ...entry, waitMs: 0, refusals: 0, longestWaitMs: 0 }));
    return { entries: held, size: held.length, cursor: String(Math.max(from, settledBefore)) };
  },
  merge: async ({ db }, pages): Promise<void> => {
    await db
      .deleteFrom("usage")
      .where(
        "source",
        "in",
        pages.map(({ host }) => host.id),
      )
      .execute();
    await addUsage(
      db,
      SOURCES.settled,
      pages.flatMap(({ page }) => page.entries.filter(({ at }) => at < Number(page.cursor))),
    );
    for (const { host, page } of pages)
      await addUsage(
        db,
        host.id,
        page.entries.filter(({ at }) => at >= Number(page.cursor)),
      );
  },
};
