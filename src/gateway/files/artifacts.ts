import type { StockRequest } from "../../api/http/backend.ts";
import type { Principal } from "../../contract/api.ts";
import { type Artifact, type ArtifactList, type ArtifactQuery, noSuchArtifact } from "../../contract/artifacts.ts";
import { hasReason } from "../../contract/errors.ts";
import { Part } from "../../system/part.ts";
import type { FeedUses, HostFeed } from "../history/host-feed.ts";
import type { Leases } from "../history/leases.ts";
import type { HostView } from "../hosts/fleet.ts";
import { ASKED_AT_ONCE } from "../hosts/fleet.ts";
import type { HostLink, StockReply } from "../hosts/host-link.ts";
import { linkTo } from "../hosts/reaching.ts";
import { joinedHostIds, PRUNE_EVERY_MS, trimToShares } from "../store/rows.ts";
import type { ArtifactsPage } from "./artifact-feed.ts";
import { listArtifacts, visibleTo } from "./artifact-index.ts";
import { hostOfLeaseToken, hostsInUse } from "./whereabouts.ts";

const MAX_INDEXED = 1_000_000;

/** The first host that has the file serves it. One that fails or is slow holds up no other. */
async function fromFirstOf(
  hosts: HostView[],
  request: StockRequest,
  signal: AbortSignal,
): Promise<StockReply | undefined> {
  const tries = [...new Set(hosts)].slice(0, ASKED_AT_ONCE).map((host) => {
    const cancel = new AbortController();
    const ask = async (): Promise<{ reply: StockReply; cancel: AbortController }> => {
      const reply = await linkTo(host).relay(request, AbortSignal.any([signal, cancel.signal]));
      if (reply.statusCode !== 404) return { reply, cancel };
      reply.body.on("error", () => undefined).resume();
      throw noSuchArtifact();
    };
    return { cancel, found: ask() };
  });
  try {
    const first = await Promise.any(tries.map(({ found }) => found));
    for (const { cancel, found } of tries.filter(({ cancel }) => cancel !== first.cancel)) {
      found.then(
        ({ reply }) => reply.body.on("error", () => undefined),
        () => undefined,
      );
      cancel.abort();
    }
    return first.reply;
  } catch (error) {
    const failure = error instanceof AggregateError ? error.errors.find((one) => !hasReason(one, "not_found")) : error;
    if (failure) throw failure;
    return undefined;
  }
}

type Uses = Omit<FeedUses, "clock"> & { leases: Leases; feed: Pick<HostFeed<ArtifactsPage>, "catchUp"> };

/** Hosts keep the files, and decide who may read and change them. The gateway keeps an index, so that a list asks no more than a few. */
export class Artifacts extends Part<Uses> {
  start(): void {
    const { database, loops } = this.uses;
    loops.every(PRUNE_EVERY_MS, "pruning the index of artifacts", () =>
      database.query(async (db) => {
        await db.deleteFrom("artifacts").where("hostId", "not in", joinedHostIds(db)).execute();
        await trimToShares(db, { table: "artifacts", owner: "hostId", age: "createdAt" }, MAX_INDEXED);
      }),
    );
  }

  async list(principal: Principal, query: ArtifactQuery): Promise<ArtifactList> {
    const { database, leases } = this.uses;
    if (principal.leaseId)
      return linkTo(await hostOfLeaseToken(leases, principal.leaseId)).call("artifacts", { principal, ...query });
    const ofLease = query.leaseId ? await leases.hostOf(query.leaseId.trim()) : undefined;
    if (query.before === undefined)
      await this.uses.feed.catchUp(ofLease ? [ofLease] : await this.#likelyHosts(principal));
    return database.query((db) => listArtifacts(db, principal, query));
  }

  /** Has the artifact's host make the change. The index shows it by the time that this returns. */
  async change(
    principal: Principal,
    artifactId: string,
    work: (link: HostLink) => Promise<Artifact>,
  ): Promise<Artifact> {
    const host = await this.#hostOf(principal, artifactId);
    if (!host) throw noSuchArtifact();
    const changed = await work(linkTo(host));
    await this.uses.feed.catchUp([host]);
    return changed;
  }

  /** A file for which its host had no room is not in the index, and none is without the database. */
  async download(request: StockRequest, artifactId: string, signal: AbortSignal): Promise<StockReply> {
    const { principal } = request;
    const [found] = await Promise.allSettled([this.#hostOf(principal, artifactId)]);
    if (found.status === "fulfilled" && found.value) return linkTo(found.value).relay(request, signal);
    if (found.status === "rejected" && !hasReason(found.reason, "database_unavailable")) throw found.reason;
    const reply = await fromFirstOf(hostsInUse(this.uses.fleet, principal), request, signal);
    if (reply) return reply;
    throw found.status === "rejected" ? found.reason : noSuchArtifact();
  }

  /** The log of a command that failed is on a host where its lane has been. */
  async diagnostics(request: StockRequest, lane: string, signal: AbortSignal): Promise<StockReply> {
    const [{ fleet, leases }, { principal }] = [this.uses, request];
    const now = principal.leaseId
      ? [await hostOfLeaseToken(leases, principal.leaseId)]
      : hostsInUse(fleet, principal, { lane });
    const earlier = async (): Promise<HostView[]> => (principal.leaseId ? [] : leases.hostsOf(principal.userId, lane));
    const reply = (await fromFirstOf(now, request, signal)) ?? (await fromFirstOf(await earlier(), request, signal));
    if (!reply) throw noSuchArtifact();
    return reply;
  }

  async #likelyHosts(principal: Principal): Promise<HostView[]> {
    return [...hostsInUse(this.uses.fleet, principal), ...(await this.uses.leases.hostsOf(principal.userId))];
  }

  async #hostOf(principal: Principal, artifactId: string): Promise<HostView | undefined> {
    const { database, fleet, leases } = this.uses;
    if (principal.leaseId) return hostOfLeaseToken(leases, principal.leaseId);
    const look = (): Promise<{ hostId: string } | undefined> =>
      database.query((db) => visibleTo(db, principal).select("hostId").where("id", "=", artifactId).executeTakeFirst());
    // It may have been made a moment ago.
    const row = (await look()) ?? (await this.uses.feed.catchUp(await this.#likelyHosts(principal)).then(look));
    return row && fleet.get(row.hostId);
  }
}
