import type { Principal, Wait } from "../../contract/api.ts";
import { BOUNDED, type DaemonProtocol } from "../../contract/daemon-protocol.ts";
import { noSuchDevice, noSuchLease } from "../../contract/errors.ts";
import type { Handlers } from "../../contract/protocol.ts";
import { PLATFORMS } from "../../contract/shape.ts";
import { tokenRotated } from "../../contract/token-terms.ts";
import type { Loops } from "../../system/async/loops.ts";
import type { Credentials } from "../access/credentials.ts";
import type { Files } from "../files/files.ts";
import type { History } from "../history/history.ts";
import type { Fleet, HostView } from "../hosts/fleet.ts";
import { linkTo } from "../hosts/reaching.ts";
import { unitedCatalog } from "../placement/choice/fits.ts";
import { renderMetrics } from "../watch/metrics.ts";
import { listLeases, statusOf } from "../watch/status.ts";

const MOST_LEASES = 1000;
const MOST_WAITS = 200;
const NO_DATABASE = "The gateway cannot reach its database, so it grants no new leases.";

type Uses = {
  fleet: Fleet;
  history: History;
  files: Files;
  loops: Loops;
  credentials: Pick<Credentials, "isUsable" | "underTerms" | "onChange">;
  /** Those who wait their turn, the next to be served first. */
  line: () => Promise<Wait[]>;
};

export type Reads = Pick<
  Handlers<DaemonProtocol>,
  | "status"
  | "metrics"
  | "catalog"
  | "leases"
  | "events"
  | "usage"
  | "usageReport"
  | "screen"
  | "artifacts"
  | "keepEvidence"
  | "pinArtifact"
  | "deleteArtifact"
>;

/** What the whole team may read, and the artifacts. None of it asks more than a few hosts. */
export function readHandlers({ fleet, history, files, loops, credentials, line }: Uses): Reads {
  const { events, leases, usage } = history;
  const followers = new Map<AbortController, string>();
  credentials.onChange(() => {
    for (const [follower, credentialId] of followers) if (!credentials.isUsable(credentialId)) follower.abort();
  });

  /** An event stream would never end by itself, and so must not outlast a rotation. */
  function requireCurrent(principal: Principal): void {
    const { credentialId } = credentials.underTerms(principal);
    if (!credentials.isUsable(credentialId)) throw tokenRotated(credentialId);
  }

  function hostOfDevice(name: string): HostView | undefined {
    return fleet.all().find(({ status }) => status?.devices.some((device) => device.name === name));
  }

  const handlers: Reads = {
    status: async ({ principal, host: part = "" }) => {
      // The head is read first, so that whoever follows from it misses no change.
      const eventsAfter = events.head();
      const [waits] = await Promise.all([line().catch(() => undefined), fleet.refreshChanged()]);
      const held = await leases.live(fleet.all().filter(({ name }) => name.includes(part)));
      const [status, faults] = [statusOf(fleet.all(), held, principal.userId), loops.faults()];
      return {
        ...status,
        eventsAfter,
        line: waits?.slice(0, MOST_WAITS) ?? [],
        isCut: (waits && waits.length > MOST_WAITS) || status.isCut,
        warnings: [...status.warnings, ...(waits ? [] : [NO_DATABASE]), ...faults.map(({ message }) => message)],
        faults,
        role: principal.role,
      };
    },
    metrics: async () => {
      const [waits] = await Promise.all([line().catch(() => undefined), fleet.refreshChanged()]);
      return { text: await renderMetrics(await leases.live(fleet.all()), loops.faults(), waits?.length) };
    },
    catalog: () => ({ platforms: PLATFORMS.map((platform) => unitedCatalog(fleet.all(), { platform })) }),
    leases: async ({ principal: { userId }, ...query }) => {
      const refreshed = fleet.refreshChanged();
      if (query.ended) await history.feed.catchUp(await leases.hostsOf(userId));
      await refreshed;
      if (query.ended) return { leases: await leases.granted(query) };
      return listLeases(await leases.live(fleet.all()), userId, { label: query.label, most: MOST_LEASES });
    },
    events: async ({ principal, ...query }, signal) => {
      requireCurrent(principal);
      const follower = new AbortController();
      followers.set(follower, principal.credentialId);
      const page = await events
        .read(query, AbortSignal.any([signal, follower.signal]))
        .finally(() => followers.delete(follower));
      requireCurrent(principal);
      return page;
    },
    usage: () => usage.lastDay(),
    usageReport: async ({ principal, ...query }) => {
      const lately = [...(await leases.hostsOf(principal.userId)), ...history.feed.liveliest()];
      return usage.report(query, lately);
    },
    screen: async (input, signal) => {
      if (!hostOfDevice(input.deviceId)) await fleet.refreshChanged();
      const host = hostOfDevice(input.deviceId);
      if (!host) throw noSuchDevice();
      return linkTo(host).call("screen", input, { ...BOUNDED, signal });
    },

    artifacts: ({ principal, ...query }) => files.artifacts.list(principal, query),
    keepEvidence: async (input, signal) => {
      const host = await leases.hostOf(input.leaseId);
      if (host) return linkTo(host).call("keepEvidence", input, { signal });
      throw noSuchLease(input.leaseId);
    },
    pinArtifact: (input, signal) =>
      files.artifacts.change(input.principal, input.artifactId, (link) =>
        link.call("pinArtifact", input, { ...BOUNDED, signal }),
      ),
    deleteArtifact: (input, signal) =>
      files.artifacts.change(input.principal, input.artifactId, (link) =>
        link.call("deleteArtifact", input, { ...BOUNDED, signal }),
      ),
  };
  return handlers;
}
