import type { Problem } from "../../contract/errors.ts";
import { CUT_OFF_GRACE_MS, WITHOUT_DATABASE_MS } from "../../contract/fleet.ts";
import type { LinkProtocol } from "../../contract/link-protocol.ts";
import type { Input } from "../../contract/protocol.ts";
import type { Clock } from "../../system/async/clock.ts";
import type { Loops } from "../../system/async/loops.ts";
import { HISTORY } from "../../system/db/record-table.ts";
import { Part } from "../../system/part.ts";
import { roundRobin } from "../../system/round-robin.ts";
import type { Leases } from "../history/leases.ts";
import type { Fleet, HostView } from "../hosts/fleet.ts";
import type { Silence } from "../hosts/silences.ts";
import type { GatewayDatabase, Transaction } from "../store/database.ts";
import { inChunks, PRUNE_EVERY_MS, prune } from "../store/rows.ts";
import type { PlacementRow } from "../store/tables.ts";
import { laneKeyOf } from "./asked.ts";
import type { Survey } from "./choice/survey.ts";
import type { UntoldEnds } from "./untold-ends.ts";
import type { Vacancies } from "./vacancies.ts";

const SWEEP_MS = 2000;
/** A replica may have died between placing a lane and sending its request, which no host's report would show. */
const WHOLE_FLEET_MS = 60_000;
const VACATED_AT_ONCE = 200;
/** A lease's idle limit starts again at its grant, and no boot takes longer than this. */
const LONGEST_BOOT_MS = 30 * 60_000;
/** For a request that was still on its way, and for a host to notice that its link is dead. */
const LATE_MS = 90_000;
/** The host's clock may run this much slower than ours. */
const DRIFT = 1.1;
const MAX_KEYS = 1_000_000;

export type GivenUp = Input<LinkProtocol, "resume">["givenUp"];

type Uses = {
  database: GatewayDatabase;
  fleet: Fleet;
  /** For how long the host's `heard` has stood at this value, on this replica's clock. */
  silenceOf: (hostId: string) => Silence | undefined;
  leases: Leases;
  survey: Survey;
  vacancies: Vacancies;
  untoldEnds: UntoldEnds;
  loops: Loops;
  clock: Clock;
};

/** The silence of a host after which any lease of the placement must have expired, whatever its user has done. */
function outlivedAfterMs({ ttlMs, commandMs }: Pick<PlacementRow, "ttlMs" | "commandMs">): number {
  const beforeIdleMs = Math.max(commandMs, Math.min(ttlMs, LONGEST_BOOT_MS));
  return (WITHOUT_DATABASE_MS + LATE_MS + CUT_OFF_GRACE_MS + beforeIdleMs + ttlMs) * DRIFT;
}

function hostLost(name: string): Problem {
  return {
    reason: "host_lost",
    message: `The lease has ended (host_lost): its host ${name} was cut off for longer than the lease could last.`,
    hint: "Ask again for a new device.",
  };
}

const spotKeyOf = ({ hostId, number, lane }: PlacementRow): string => `${hostId}/${number}/${lane}`;

/** Frees the lanes whose leases have ended: by asking their hosts, or by outwaiting a host that is cut off. */
export class Sweeper extends Part<Uses> {
  #changed = new Set<string>();
  /** What the last pass found unused. A lane gets one pass of grace, since its request may be on its way. */
  #suspects = new Set<string>();

  start(): void {
    const { fleet, loops } = this.uses;
    fleet.onChange(({ id }) => this.#changed.add(id));
    loops.every(WHOLE_FLEET_MS, "looking at every placement", () => {
      for (const { id } of fleet.all()) this.#changed.add(id);
    });
    loops.every(SWEEP_MS, "freeing lanes", () => this.#sweep());
    loops.every(10_000, "giving up the lanes of hosts that are cut off", () => this.#giveUpOutlived());
    loops.every(PRUNE_EVERY_MS, "pruning attempt keys", () => this.#prune());
  }

  /** What a host must end before it serves the fleet again. Call it after `Roster.noteLink`, so that the list is whole. */
  givenUpOn(hostId: string): Promise<GivenUp> {
    return this.uses.database.query((db) =>
      db
        .selectFrom("given_up")
        .select(["userId", "lane", "number as placement"])
        .where("hostId", "=", hostId)
        .execute(),
    );
  }

  /** Call it with the host's answer to `resume`, and before its link is used. */
  async noteResumed(hostId: string, givenUp: GivenUp, highestClosedPlacement: number): Promise<void> {
    await this.uses.database.transaction(async ({ db }) => {
      await db
        .updateTable("hosts")
        .set({ lastPlacement: highestClosedPlacement })
        .where("id", "=", hostId)
        .where("lastPlacement", "<", highestClosedPlacement)
        .execute();
      for (const numbers of inChunks(givenUp.map(({ placement }) => placement)))
        await db.deleteFrom("given_up").where("hostId", "=", hostId).where("number", "in", numbers).execute();
    });
  }

  /** Call it in the transaction that removes a host, after the change to its row. Ends its leases, and frees their lanes. */
  async dropHost(transaction: Transaction, hostId: string, ended: Problem): Promise<void> {
    const { db } = transaction;
    const placed = await db.deleteFrom("placements").where("hostId", "=", hostId).returningAll().execute();
    await db.deleteFrom("given_up").where("hostId", "=", hostId).execute();
    const lanes = new Set(placed.map(laneKeyOf));
    for (const { ownerUserId: userId, lane } of await this.uses.leases.endAll(transaction, hostId, ended))
      if (lanes.has(laneKeyOf({ userId, lane })))
        await this.uses.untoldEnds.keep(db, { userId, lane, hostId: null, number: 0 }, ended);
  }

  #placementsOn(hostIds: string[]): Promise<PlacementRow[]> {
    return this.uses.database.query(async (db) => {
      const rows: PlacementRow[] = [];
      for (const ids of inChunks(hostIds))
        rows.push(...(await db.selectFrom("placements").selectAll().where("hostId", "in", ids).execute()));
      return rows;
    });
  }

  async #sweep(): Promise<void> {
    const { fleet, survey, vacancies } = this.uses;
    const hostIds = [...this.#changed].filter((id) => fleet.get(id)?.link);
    this.#changed = new Set();
    if (hostIds.length === 0) return;
    const placements = await this.#placementsOn(hostIds);
    const isShown = (placed: PlacementRow): boolean => {
      const host = fleet.get(placed.hostId);
      return !host || survey.isInUse(host, laneKeyOf(placed));
    };
    const groupOf = ({ hostId, number }: PlacementRow): string => `${hostId}/${number}`;
    const inUse = new Set(placements.filter(isShown).map(groupOf));
    const unused = placements.filter((placed) => (placed.weight > 0 ? !isShown(placed) : !inUse.has(groupOf(placed))));
    const due = unused.filter((placed) => this.#suspects.has(spotKeyOf(placed)));
    this.#suspects = new Set(unused.map(spotKeyOf));
    for (const { hostId } of unused) this.#changed.add(hostId);
    // One host that does not answer must not use up every pass.
    const inTurn = roundRobin(Map.groupBy(due, ({ hostId }) => hostId).values());
    await vacancies.free(inTurn.slice(0, VACATED_AT_ONCE));
  }

  async #giveUpOutlived(): Promise<void> {
    const { database, fleet, silenceOf } = this.uses;
    const soonestMs = outlivedAfterMs({ ttlMs: 0, commandMs: 0 });
    const silent = fleet.all().filter(({ id, link }) => !link && (silenceOf(id)?.ms ?? 0) > soonestMs);
    if (silent.length === 0) return;
    const placements = await this.#placementsOn(silent.map(({ id }) => id));
    for (const host of silent) {
      const silence = silenceOf(host.id);
      if (silence && placements.some((one) => one.hostId === host.id && outlivedAfterMs(one) < silence.ms))
        await database.transaction((transaction) => this.#giveUp(transaction, host, silence));
    }
  }

  async #giveUp(transaction: Transaction, host: HostView, { ms: silentMs, heard }: Silence): Promise<void> {
    const [{ db }, { leases, untoldEnds }, ended] = [transaction, this.uses, hostLost(host.name)];
    // This changes nothing, but holds the host's row against a replica that has just heard from it.
    const still = await db
      .updateTable("hosts")
      .set({ heard })
      .where("id", "=", host.id)
      .where("heard", "=", heard)
      .executeTakeFirst();
    if (still.numUpdatedRows === 0n) return;
    const placements = await db.selectFrom("placements").selectAll().where("hostId", "=", host.id).execute();
    const lasting = new Set(placements.filter((one) => outlivedAfterMs(one) >= silentMs).map(({ number }) => number));
    for (const { userId, lane, hostId, number } of placements.filter((one) => !lasting.has(one.number))) {
      await db
        .deleteFrom("placements")
        .where("userId", "=", userId)
        .where("lane", "=", lane)
        .where("hostId", "=", hostId)
        .execute();
      await db.insertInto("given_up").values({ hostId, number, userId, lane }).execute();
      const [lease] = await leases.endAll(transaction, hostId, ended, { userId, lane });
      if (lease) await untoldEnds.keep(db, { userId, lane, hostId: null, number }, ended);
    }
  }

  async #prune(): Promise<void> {
    const { database, clock } = this.uses;
    const limits = { before: clock.now() - HISTORY.keepMs, max: MAX_KEYS };
    for (const table of ["attempt_keys", "untold_ends"] as const)
      await database.query((db) => prune(db, { table, owner: "userId", age: "createdAt" }, limits));
  }
}
