import type { HostReport, LinkProtocol } from "../contract/link-protocol.ts";
import type { Handlers } from "../contract/protocol.ts";
import { sha256 } from "../system/ids.ts";

/** A lease's last use and its expiry change with no event, so the host looks again this often. */
const LOOK_EVERY_MS = 5000;

/** `eventsAfter` is the head of the host's event log from before the rest was read. */
export type Reading = Required<Pick<HostReport, "status" | "catalog">> & { eventsAfter: number };

export type Reported = {
  read: (signal: AbortSignal) => Promise<Reading>;
  /** Returns at the first event after that one, or after `waitMs`. */
  untilEvent: (after: number, waitMs: number, signal: AbortSignal) => Promise<unknown>;
};

/** Answers `report` on one link. */
export function reporting({ read, untilEvent }: Reported): Handlers<LinkProtocol>["report"] {
  let serials = 0;
  let last: { digests: HostReport["digests"]; eventsAfter: number } | undefined;
  return async ({ known, waitMs }, signal) => {
    const endsAt = performance.now() + waitMs;
    const isKnown = (digests: HostReport["digests"]): boolean =>
      digests.status === known?.status && digests.catalog === known.catalog;
    for (;;) {
      // A lease that runs a command reads differently each time, so a caller who is up to date waits first.
      const leftMs = Math.floor(Math.min(LOOK_EVERY_MS, endsAt - performance.now()));
      if (last && isKnown(last.digests) && leftMs > 0) await untilEvent(last.eventsAfter, leftMs, signal);
      const serial = ++serials;
      const { status, catalog, eventsAfter } = await read(signal);
      const digests = { status: sha256(JSON.stringify(status)), catalog: sha256(JSON.stringify(catalog)) };
      last = { digests, eventsAfter };
      if (isKnown(digests) && endsAt - performance.now() >= 1) continue;
      return {
        serial,
        digests,
        status: digests.status === known?.status ? undefined : status,
        catalog: digests.catalog === known?.catalog ? undefined : catalog,
      };
    }
  };
}
