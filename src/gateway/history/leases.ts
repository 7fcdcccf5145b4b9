import { sql } from "kysely";
import { type Lease, type LeaseQuery, leaseSchema } from "../../contract/api.ts";
import type { Problem } from "../../contract/errors.ts";
import type { Clock } from "../../system/async/clock.ts";
import { HISTORY } from "../../system/db/record-table.ts";
import { readStored } from "../../system/db/stored-json.ts";
import { Part } from "../../system/part.ts";
import type { Fleet, HostView } from "../hosts/fleet.ts";
import type { GatewayDatabase, Queries, Transaction } from "../store/database.ts";
import { inChunks, prune } from "../store/rows.ts";
import type { LeaseRow } from "../store/tables.ts";
import { EVENTS_LOCK, type Events } from "./events.ts";

const LATEST_LEASES = 50;
const UNHEARD_AT_ONCE = 10_000;
const MAX_UNHEARD_LEASES = 2000;

type Told = { host: Pick<HostView, "id" | "name">; lease: Lease };
type Uses = { database: GatewayDatabase; fleet: Fleet; events: Events; clock: Clock };

/** Where each lease of the fleet is, and how it stood when it was last heard of. */
export class Leases extends Part<Uses> {
  /** Await it before answering with the lease, so that any replica can find its host. Returns the lease with its `host`. */
  async note(host: Told["host"], lease: Lease): Promise<Lease> {
    await this.uses.database.query((db) => this.write(db, [{ host, lease }]));
    return { ...lease, host: host.name };
  }

  /** Late news never undoes later news, and no host changes another's lease. */
  async write(db: Queries, told: Told[]): Promise<void> {
    const now = this.uses.clock.now();
    const rows = new Map<string, LeaseRow>();
    for (const { host, lease } of told) {
      const { id, ownerUserId: userId, lane, label, state, device } = lease;
      const earlier = rows.get(id);
      if (earlier && earlier.hostId !== host.id) continue;
      const hasHadDevice = state === "active" || (state === "ended" && device !== undefined);
      const times = {
        createdAt: now,
        grantedAt: hasHadDevice ? now : (earlier?.grantedAt ?? null),
        endedAt: state === "ended" ? now : null,
      };
      const stored = JSON.stringify({ ...lease, host: host.name });
      rows.set(id, { id, hostId: host.id, userId, lane, label: label?.toLowerCase() ?? null, ...times, lease: stored });
    }
    // In one order, so that two transactions which write the same leases cannot wait for each other.
    for (const chunk of inChunks([...rows.values()].sort((a, b) => (a.id < b.id ? -1 : 1)))) {
      await db
        .insertInto("leases")
        .values(chunk)
        .onConflict((conflict) =>
          conflict
            .column("id")
            .doUpdateSet({
              lease: sql`excluded.lease`,
              grantedAt: sql`coalesce(leases."grantedAt", excluded."grantedAt")`,
              endedAt: sql`coalesce(leases."endedAt", excluded."endedAt")`,
            })
            .where(sql<boolean>`leases."hostId" = excluded."hostId" AND (excluded."endedAt" IS NOT NULL
              OR (leases."endedAt" IS NULL AND (leases."grantedAt" IS NULL OR excluded."grantedAt" IS NOT NULL)))`),
        )
        .execute();
    }
  }

  /** By lease. */
  async hostIdsOf(db: Queries, leaseIds: string[]): Promise<Map<string, string>> {
    const hostIds = new Map<string, string>();
    for (const chunk of inChunks(leaseIds))
      for (const { id, hostId } of await db
        .selectFrom("leases")
        .select(["id", "hostId"])
        .where("id", "in", chunk)
        .execute())
        hostIds.set(id, hostId);
    return hostIds;
  }

  /** What each host last reported. For one that this replica has not heard from, what the database says. */
  async live(hosts: readonly HostView[]): Promise<Map<HostView, Lease[]>> {
    const unheard = hosts.flatMap(({ id, status }) => (status ? [] : id));
    const read = (db: Queries): Promise<Pick<LeaseRow, "hostId" | "lease">[]> =>
      db
        .selectFrom("leases")
        .select(["hostId", "lease"])
        .where("endedAt", "is", null)
        .where("hostId", "in", unheard.slice(0, UNHEARD_AT_ONCE))
        .orderBy("createdAt")
        .limit(MAX_UNHEARD_LEASES)
        .execute();
    const rows = unheard.length === 0 ? [] : await this.uses.database.query(read).catch(() => []);
    const stored = Map.groupBy(rows, ({ hostId }) => hostId);
    const givenUp = await this.#givenUpOn(hosts).catch(() => new Set<string>());
    return new Map(
      hosts.map((host) => [
        host,
        host.status?.leases.filter(({ id }) => !givenUp.has(id)) ??
          (stored.get(host.id) ?? []).flatMap(({ lease }) => readStored(leaseSchema, lease) ?? []),
      ]),
    );
  }

  /** Undefined if the lease is unknown, or its host has been removed. A live lease needs no database. */
  async hostOf(leaseId: string): Promise<HostView | undefined> {
    const { fleet } = this.uses;
    return fleet.hostOfLease(leaseId) ?? fleet.get((await this.#row(leaseId))?.hostId ?? "");
  }

  /** As last heard of. */
  async find(leaseId: string): Promise<Lease | undefined> {
    return readStored(leaseSchema, (await this.#row(leaseId))?.lease);
  }

  /** Where the user's latest leases were, the live ones first. */
  async hostsOf(userId: string, lane?: string): Promise<HostView[]> {
    const { database, fleet } = this.uses;
    const rows = await database.query((db) =>
      db
        .selectFrom("leases")
        .select(["hostId", "endedAt"])
        .where("userId", "=", userId)
        .$if(lane !== undefined, (query) => query.where("lane", "=", lane ?? ""))
        .orderBy("createdAt", "desc")
        .limit(LATEST_LEASES)
        .execute(),
    );
    const liveFirst = rows.toSorted((a, b) => Number(a.endedAt !== null) - Number(b.endedAt !== null));
    return [...new Set(liveFirst.flatMap(({ hostId }) => fleet.get(hostId) ?? []))];
  }

  /** For a host that will never say so itself: ends its leases, or those of one user's lane. Returns them. */
  async endAll(
    transaction: Transaction,
    hostId: string,
    ended: Problem,
    only?: { userId: string; lane: string },
  ): Promise<Lease[]> {
    await transaction.lock(EVENTS_LOCK);
    let live = transaction.db
      .selectFrom("leases")
      .select(["id", "lease"])
      .where("hostId", "=", hostId)
      .where("endedAt", "is", null);
    if (only) live = live.where("userId", "=", only.userId).where("lane", "=", only.lane);
    const leases: Lease[] = [];
    for (const row of await live.orderBy("createdAt").execute()) {
      const last = readStored(leaseSchema, row.lease);
      const lease = last && ({ ...last, state: "ended", ended, notice: undefined } satisfies Lease);
      const changes = { endedAt: this.uses.clock.now(), lease: lease ? JSON.stringify(lease) : row.lease };
      await transaction.db.updateTable("leases").set(changes).where("id", "=", row.id).execute();
      if (!lease) continue;
      await this.uses.events.announce(transaction, {
        type: "lease.ended",
        host: lease.host,
        lease,
        reason: ended.reason,
      });
      leases.push(lease);
    }
    return leases;
  }

  /** The newest leases that have had a device, oldest first. */
  async granted({ label, limit = 50 }: LeaseQuery): Promise<Lease[]> {
    const { database, fleet } = this.uses;
    const rows = await database.query((db) =>
      db
        .selectFrom("leases")
        .select(["id", "hostId", "endedAt", "lease"])
        .where("grantedAt", "is not", null)
        .$if(label !== undefined, (query) => query.where("label", "=", label?.toLowerCase() ?? ""))
        .orderBy("createdAt", "desc")
        .orderBy("lane", "desc")
        .limit(limit)
        .execute(),
    );
    return rows.reverse().flatMap(({ id, hostId, endedAt, lease }) => {
      const reported = endedAt === null ? fleet.get(hostId)?.status?.leases.find((one) => one.id === id) : undefined;
      return reported ?? readStored(leaseSchema, lease) ?? [];
    });
  }

  async prune(): Promise<void> {
    const { database, clock } = this.uses;
    const history = { table: "leases", owner: "hostId", age: "endedAt", among: sql`"endedAt" IS NOT NULL` } as const;
    await database.query((db) => prune(db, history, { before: clock.now() - HISTORY.keepMs, max: HISTORY.maxRecords }));
  }

  /** The last report of a host that is cut off still has the leases that a gateway has ended since. */
  async #givenUpOn(hosts: readonly HostView[]): Promise<Set<string>> {
    const reported = hosts.flatMap(({ link, status }) => (link ? [] : (status?.leases ?? []).map(({ id }) => id)));
    const ended = new Set<string>();
    for (const chunk of inChunks(reported)) {
      const rows = await this.uses.database.query((db) =>
        db.selectFrom("leases").select("id").where("id", "in", chunk).where("endedAt", "is not", null).execute(),
      );
      for (const { id } of rows) ended.add(id);
    }
    return ended;
  }

  #row(id: string): Promise<Pick<LeaseRow, "hostId" | "lease"> | undefined> {
    return this.uses.database.query((db) =>
      db.selectFrom("leases").select(["hostId", "lease"]).where("id", "=", id).executeTakeFirst(),
    );
  }
}
