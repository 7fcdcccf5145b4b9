import { Readable } from "node:stream";
import { MAX_JSON_BYTES, preflightSchema, uploadIdSchema } from "../../agent-device/upload-wire.ts";
import type { StockRequest } from "../../api/http/backend.ts";
import type { Principal } from "../../contract/api.ts";
import { hasReason, noSuchUpload, SimhostError } from "../../contract/errors.ts";
import { hostUnreachable } from "../../contract/fleet.ts";
import { parseInput, tryParseJson } from "../../contract/parse.ts";
import { type Platform, platformSchema } from "../../contract/shape.ts";
import { withDeadline } from "../../system/async/clock.ts";
import { Mutex } from "../../system/async/mutex.ts";
import { readBody } from "../../system/net/http.ts";
import { Part } from "../../system/part.ts";
import type { FeedUses } from "../history/host-feed.ts";
import type { Leases } from "../history/leases.ts";
import { capacityOfHost } from "../hosts/capacity.ts";
import type { HostView } from "../hosts/fleet.ts";
import type { StockReply } from "../hosts/host-link.ts";
import { isLinkFailure, linkTo } from "../hosts/reaching.ts";
import { PRUNE_EVERY_MS, prune } from "../store/rows.ts";
import { copyUpload, describeUpload } from "./upload-copy.ts";
import { hostOfLeaseToken, hostsInUse } from "./whereabouts.ts";

const HOSTS_TRIED = 3;
const PREFLIGHT_MS = 8000;
const COPY_MS = 600_000;
/** A host keeps an upload for a day after its last preflight. */
const KEEP_MS = 2 * 24 * 3_600_000;
const MAX_UPLOADS = 100_000;

const announcedSchema = preflightSchema.extend({ platform: platformSchema.optional().catch(undefined) });

function jsonIn({ body }: StockRequest): unknown {
  return typeof body === "string" ? tryParseJson(body) : undefined;
}

/** An app waits on a host, since it may come before its lease is known. The gateway only notes which. */
export class Uploads extends Part<FeedUses & { leases: Leases }> {
  readonly #copies = new Mutex();

  start(): void {
    const { database, loops, clock } = this.uses;
    loops.every(PRUNE_EVERY_MS, "forgetting old uploads", () => {
      const limits = { before: clock.now() - KEEP_MS, max: MAX_UPLOADS };
      return database.query((db) => prune(db, { table: "uploads", owner: "userId", age: "usedAt" }, limits));
    });
  }

  /** A host that has no room, or does not answer, is passed over. */
  async preflight(request: StockRequest, signal: AbortSignal): Promise<StockReply> {
    const { sha256, platform } = parseInput(announcedSchema, jsonIn(request), "upload request");
    const [first, ...others] = await this.#hostsFor(request.principal, sha256, platform);
    const ask = (host: HostView): Promise<StockReply> =>
      withDeadline(this.uses.clock, { ms: PREFLIGHT_MS, what: `The answer of host ${host.name}`, signal }, (bounded) =>
        this.#begin(host, request, sha256, bounded),
      );
    let answer = ask(first);
    for (const next of others) {
      const reply = await answer.catch(() => undefined);
      if (reply && reply.statusCode < 500) return reply;
      answer = ask(next);
    }
    return answer;
  }

  /** The whole app in one request, which can be read only once. */
  async takeWhole(request: StockRequest, signal: AbortSignal): Promise<StockReply> {
    const sha256 = preflightSchema.shape.sha256.safeParse(
      new URLSearchParams(request.path.split("?")[1]).get("sha256"),
    ).data;
    const [host] = await this.#hostsFor(request.principal, sha256, undefined);
    return this.#begin(host, request, sha256, signal);
  }

  finalize(request: StockRequest, signal: AbortSignal): Promise<StockReply> {
    return this.carryOn(request, parseInput(uploadIdSchema, jsonIn(request), "upload request").uploadId, signal);
  }

  async carryOn(request: StockRequest, uploadId: string, signal: AbortSignal): Promise<StockReply> {
    const host = await this.#hostOf(request.principal, uploadId);
    if (!host) throw noSuchUpload();
    return linkTo(host).relay(request, signal);
  }

  async requireComplete(principal: Principal, uploadId: string, signal: AbortSignal): Promise<void> {
    const from = await this.#hostOf(principal, uploadId);
    if (!from) throw noSuchUpload();
    await withDeadline(
      this.uses.clock,
      { ms: PREFLIGHT_MS, what: `The answer of host ${from.name}`, signal },
      (bounded) => describeUpload({ principal, uploadId, from }, bounded),
    ).catch((error: unknown) => Promise.reject(isLinkFailure(error) ? hostUnreachable(from) : error));
  }

  /** Returns the upload's id on that host, having streamed it there if it was on another. */
  async bringTo(principal: Principal, uploadId: string, to: HostView, signal?: AbortSignal): Promise<string> {
    // Most uploads are where they are needed, and the host refuses an id that it does not know.
    const from = await this.#hostOf(principal, uploadId).catch((error: unknown) =>
      hasReason(error, "database_unavailable") ? undefined : Promise.reject(error),
    );
    if (!from || from === to) return uploadId;
    const deadline = { ms: COPY_MS, what: `Taking the app from host ${from.name} to host ${to.name}`, signal };
    const { id, sha256 } = await withDeadline(this.uses.clock, deadline, (bounded) =>
      // The later of two installs finds the app there.
      this.#copies.run(`${to.id} ${uploadId}`, bounded, () => copyUpload({ principal, uploadId, from, to }, bounded)),
    );
    await this.#note(principal, to, id, sha256);
    return id;
  }

  /** Best first: one that has these bytes or a part of them, one where the user has a device, one with the most room. */
  async #hostsFor(
    principal: Principal,
    sha256: string | undefined,
    platform: Platform | undefined,
  ): Promise<[HostView, ...HostView[]]> {
    const { database, fleet, leases } = this.uses;
    if (principal.leaseId) return [await hostOfLeaseToken(leases, principal.leaseId)];
    const twins = await database.query((db) =>
      db
        .selectFrom("uploads")
        .select("hostId")
        .where("userId", "=", principal.userId)
        .where("sha256", "=", sha256 ?? "")
        .orderBy("usedAt", "desc")
        .execute(),
    );
    const [having, inUse] = [
      twins.flatMap(({ hostId }) => fleet.get(hostId) ?? []),
      hostsInUse(fleet, principal, { platform }),
    ];
    const roomOf = (host: HostView): number => {
      const capacity = capacityOfHost(host);
      const { free = 0, unavailable } = platform ? capacity.platforms[platform] : capacity;
      return unavailable ? -1 : free;
    };
    const byRoom = fleet
      .all()
      .map((host) => ({ host, room: roomOf(host) }))
      .sort((a, b) => b.room - a.room);
    const ranked = new Set([
      ...inUse.filter((host) => having.includes(host)),
      ...having,
      ...inUse,
      ...byRoom.map(({ host }) => host),
    ]);
    const [best, ...others] = [...ranked].filter(({ link }) => link).slice(0, HOSTS_TRIED);
    if (best) return [best, ...others];
    throw new SimhostError(
      "host_unreachable",
      "No host of the fleet is linked, so none can take the app.",
      "Try again shortly.",
    );
  }

  async #begin(
    host: HostView,
    request: StockRequest,
    sha256: string | undefined,
    signal: AbortSignal,
  ): Promise<StockReply> {
    const reply = await linkTo(host).relay(request, signal);
    const text = await readBody(reply.body, MAX_JSON_BYTES);
    const uploadId = uploadIdSchema.safeParse(tryParseJson(text)).data?.uploadId;
    if (uploadId !== undefined) await this.#note(request.principal, host, uploadId, sha256);
    return { ...reply, body: Readable.from([Buffer.from(text)], { objectMode: false }) };
  }

  async #note({ userId }: Principal, { id: hostId }: HostView, id: string, sha256: string | undefined): Promise<void> {
    const usedAt = this.uses.clock.now();
    await this.uses.database.query((db) =>
      db
        .insertInto("uploads")
        .values({ id, hostId, userId, sha256: sha256 ?? null, usedAt })
        .onConflict((conflict) => conflict.column("id").doUpdateSet({ usedAt }).where("uploads.hostId", "=", hostId))
        .execute(),
    );
  }

  /** Another user's upload is as unknown as one that never was. */
  async #hostOf({ userId }: Principal, id: string): Promise<HostView | undefined> {
    const row = await this.uses.database.query((db) =>
      db.selectFrom("uploads").select("hostId").where("id", "=", id).where("userId", "=", userId).executeTakeFirst(),
    );
    return row && this.uses.fleet.get(row.hostId);
  }
}
