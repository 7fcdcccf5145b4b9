import { type Account, type Amounts, accountFor, type Span } from "../../contract/usage-sums.ts";
import { type Clock, sleep } from "../../system/async/clock.ts";
import type { Database, Row } from "../../system/db/database.ts";
import { Part } from "../../system/part.ts";
import { type Activity, usedMsOf } from "../leases/activity.ts";
import { type LeaseRecord, laneKeyOf } from "../state/records.ts";
import type { DaemonStore } from "../state/store.ts";
import type { UsageTables } from "../state/usage-tables.ts";

const ROWS_AT_ONCE = 200;
/** A pause this long is no longer someone thinking between two commands. */
const SILENT_AFTER_MS = 5 * 60_000;
/** A client that takes no turn is still waiting if its lane asks again this soon after a refusal. */
const STILL_WAITING_MS = 30_000;

type Uses = { store: DaemonStore; database: Database; tables: UsageTables; activity: Activity; clock: Clock };
type Asker = Pick<LeaseRecord, "ownerUserId" | "seat" | "inSeat" | "request" | "shape">;

function accountOf({ ownerUserId, seat, inSeat, request, shape }: Asker): Account {
  const seatName = (seat ?? inSeat)?.name;
  return accountFor(seatName === undefined ? ownerUserId : `seat ${seatName}`, request.platform, shape);
}

function instant(at: number): Span {
  return { from: at, until: at };
}

/** Adds leases and waits to the usage tables. Each amount is committed with the note that it has been counted. */
export class UsageMeter extends Part<Uses> {
  /** Counts all that has happened up to now, pausing for other work as it goes. */
  async count(): Promise<void> {
    await this.#eachUncounted("leases", (row) => this.#countLease(row));
    await this.#eachUncounted("waits", (row) => this.#countWait(row));
  }

  /** `count` returns whether the record is done with. */
  async #eachUncounted(table: "leases" | "waits", count: (row: Row) => boolean): Promise<void> {
    const { store, database, clock } = this.uses;
    const next = `SELECT rowid, * FROM ${table} INDEXED BY uncounted_${table}
      WHERE is_counted IS NULL AND rowid > ? AND json_valid(record) ORDER BY rowid LIMIT ${ROWS_AT_ONCE}`;
    for (let after = 0; ; await sleep(clock, 0)) {
      const rows = database.all(next, after);
      if (rows.length === 0) return;
      store.commit(() => {
        for (const row of rows)
          if (count(row)) database.run(`UPDATE ${table} SET is_counted = 1 WHERE id = ?`, String(row.id));
      });
      if (rows.length < ROWS_AT_ONCE) return;
      after = Number(rows.at(-1)?.rowid);
    }
  }

  #countLease(row: Row): boolean {
    const stored = this.uses.store.leases.get(String(row.id));
    if (!stored) return true;
    const lease = this.uses.activity.applyTo(stored);
    const { acquiredAt, finishedAt } = lease;
    if (acquiredAt === undefined && finishedAt === undefined) return false;

    if (row.counted_until === null) {
      this.#countWaitWithoutTurn(lease, Number(row.rowid));
      if (acquiredAt !== undefined) this.#add(lease, instant(acquiredAt), { leases: 1 });
      else if (this.#isNewRefusal(lease)) this.#countRefusal(lease);
    }
    if (acquiredAt !== undefined)
      this.#countHolding(lease, Number(row.counted_until ?? acquiredAt), Number(row.counted_use));
    return finishedAt !== undefined;
  }

  #countRefusal(lease: LeaseRecord): void {
    const { tables, clock } = this.uses;
    const when = instant(lease.finishedAt ?? lease.createdAt);
    this.#add(lease, when, { refusals: 1 });
    // The next look at the slots may come only in the next minute, or after one is free again.
    if (lease.refusal?.outcome === "waiting") tables.addFullTime(lease.request.platform, when, clock.now());
  }

  #countHolding(lease: LeaseRecord, from: number, countedUse: number): void {
    const { database, clock } = this.uses;
    // While the host was off, a lease held its device only until its idle limit.
    const until = Math.min(lease.finishedAt ?? clock.now(), lease.expiresAt);
    const heldMs = Math.max(0, until - from);
    // The host cannot see inside a `simulator run`, whose command runs for as long as its lease.
    const isRun = lease.seat !== undefined && lease.tethered;
    const usedMs = isRun ? heldMs : Math.min(heldMs, Math.max(0, usedMsOf(lease) - countedUse));
    const silentFrom = Math.max(from, (lease.lastUsedAt ?? lease.lastActiveAt) + SILENT_AFTER_MS);

    if (heldMs > 0) this.#add(lease, { from, until }, { heldMs, usedMs });
    if (!isRun && until > silentFrom) this.#add(lease, { from: silentFrom, until }, { silentMs: until - silentFrom });
    const mark = "UPDATE leases SET counted_until = ?, counted_use = ? WHERE id = ?";
    database.run(mark, until, countedUse + usedMs, lease.id);
  }

  /** A group is one request, and so are all the tries of one wait. */
  #isNewRefusal({ id, refusal, ended, group }: LeaseRecord): boolean {
    if (ended?.reason === "cancelled" || (group && group.leaseIds[0] !== id)) return false;
    const wait = refusal?.turn && this.uses.store.waits.get(refusal.turn.ticket);
    return !wait || wait.leaseId === id;
  }

  /** Seats and older clients have no record of a wait. Theirs is the time from a refusal to the lane's next request. */
  #countWaitWithoutTurn(lease: LeaseRecord, rowid: number): void {
    const { store, database } = this.uses;
    const before = "SELECT id, waiting_since FROM leases WHERE owner || '/' || lane = ? AND rowid < ?";
    const [row] = database.all(`${before} ORDER BY rowid DESC LIMIT 1`, laneKeyOf(lease), rowid);
    const refused = row && store.leases.get(String(row.id));
    if (refused?.refusal?.outcome !== "waiting" || refused.takesTurns) return;
    if (lease.group && lease.group.leaseIds[0] !== lease.id) return;
    const span = { from: refused.createdAt, until: lease.createdAt };
    if (span.until - span.from > STILL_WAITING_MS) return;
    const since = Number(row?.waiting_since ?? span.from);
    this.#addWaiting(lease, span, since);
    database.run("UPDATE leases SET waiting_since = ? WHERE id = ?", since, lease.id);
  }

  #countWait(row: Row): boolean {
    const { store, database } = this.uses;
    const wait = store.waits.get(String(row.id));
    const request = wait?.shapes[0];
    if (!wait || !request) return true;
    const asker = { ...wait, request, shape: store.leases.get(wait.leaseId)?.shape };
    this.#addWaiting(asker, { from: Number(row.counted_until ?? wait.createdAt), until: wait.askedAt }, wait.createdAt);
    database.run("UPDATE waits SET counted_until = ? WHERE id = ?", wait.askedAt, wait.id);
    return wait.finishedAt !== undefined;
  }

  #addWaiting(asker: Asker, { from, until }: Span, since: number): void {
    if (until > from) this.#add(asker, { from, until }, { waitMs: until - from, longestWaitMs: until - since });
  }

  #add(asker: Asker, span: Span, amounts: Partial<Amounts>): void {
    this.uses.tables.add(accountOf(asker), span, amounts, this.uses.clock.now());
  }
}
