import { OWNER_USER_ID, type Principal } from "../../../contract/api.ts";
import { SimhostError } from "../../../contract/errors.ts";
import { LIVE_LIMITS } from "../../../contract/live.ts";
import { actsFor } from "../../../contract/roles.ts";
import { isOnPersonalDevice, type LeaseRecord } from "../../state/records.ts";

/** The whole team may watch the host's own devices. */
export function mayWatch(principal: Principal, lease: LeaseRecord): boolean {
  return !isOnPersonalDevice(lease) || actsFor(principal, lease.ownerUserId) || actsFor(principal, OWNER_USER_ID);
}

/** Views are counted apart from the streams of the user's tools, and watchers never take the room of the lease's user. */
export function requireRoomToWatch(principal: Principal, { id, ownerUserId, streams = [] }: LeaseRecord): void {
  const views = streams.filter(({ kind }) => kind === "live");
  const asWatcher = actsFor(principal, ownerUserId) ? undefined : principal.userId;
  const { viewsPerUser, watchers } = LIVE_LIMITS;
  if (views.filter(({ watcher }) => watcher === asWatcher).length >= viewsPerUser) {
    const message = `You have ${viewsPerUser} live views of lease ${id} open, which is the limit.`;
    throw new SimhostError("too_many_requests", message, "Close one of them.");
  }
  if (asWatcher && views.filter(({ watcher }) => watcher).length >= watchers) {
    const message = `Teammates have ${watchers} live views of lease ${id} open, which is the limit.`;
    throw new SimhostError("too_many_requests", message, "Try again when one of them has left.");
  }
}
