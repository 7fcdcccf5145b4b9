import { WITHOUT_DATABASE_MS } from "../../contract/fleet.ts";
import { type Clock, sleep } from "../../system/async/clock.ts";
import { Part } from "../../system/part.ts";
import type { GatewayDatabase } from "../store/database.ts";
import { Standstills } from "../store/standstills.ts";
import type { ReplicaRow } from "../store/tables.ts";
import { BEHIND_AFTER_MS } from "./contact.ts";

export const BEAT_EVERY_MS = 5000;
const GONE_AFTER_MS = 20_000;
/** Until then a replica that has lost the database may still take a token, so `revoke` must name it. */
const FORGOTTEN_AFTER_MS = WITHOUT_DATABASE_MS + GONE_AFTER_MS;
/** By then a replica that has not answered knows that it is behind, and reads before it serves. */
const ANSWER_MS = BEHIND_AFTER_MS + 500;
const ASK_EVERY_MS = 20;

export type Replica = { id: string; advertise?: string };

type Uses = { database: GatewayDatabase; clock: Clock; own: Replica; tokensVersion: () => number };

/** The replicas that share the database. Each raises its own count, and the others time that on their own clocks. */
export class Replicas extends Part<Uses> {
  readonly ownId = this.uses.own.id;
  readonly #listeners = new Set<() => void>();
  readonly #silences = new Standstills(({ id, beat }: ReplicaRow) => `${id} ${beat}`);
  #seen: ReplicaRow[] = [];
  #others: Replica[] = [];
  #beat = 0;
  #hasLeft = false;

  /** The live ones, this one too. */
  list(): Replica[] {
    return [this.uses.own, ...this.#others];
  }

  /** Hears of each replica that comes or goes. */
  onChange(listener: () => void): void {
    this.#listeners.add(listener);
  }

  async beat(): Promise<void> {
    const { database, own, tokensVersion } = this.uses;
    if (this.#hasLeft) return;
    const now = { beat: ++this.#beat, tokensVersion: tokensVersion() };
    await database.transaction(async ({ db, notify }) => {
      await db
        .insertInto("replicas")
        .values({ id: own.id, advertise: own.advertise ?? null, ...now })
        .onConflict((conflict) => conflict.column("id").doUpdateSet(now).where("replicas.beat", "<", now.beat))
        .execute();
      if (!this.#seen.some(({ id }) => id === own.id)) await notify("replicas");
    });
  }

  async look(): Promise<void> {
    const rows = await this.#rows().catch((error: unknown) => {
      this.#silences.startOver();
      throw error;
    });
    const [now, listed] = [this.uses.clock.monotonic(), JSON.stringify(this.#others)];
    this.#seen = rows;
    this.#silences.note(rows, now);
    this.#others = rows
      .filter((row) => row.id !== this.ownId && this.#silences.msOf(row, now) <= GONE_AFTER_MS)
      .map(({ id, advertise }) => ({ id, advertise: advertise ?? undefined }));
    if (JSON.stringify(this.#others) !== listed) for (const listener of this.#listeners) listener();
    for (const row of rows)
      if (this.#silences.msOf(row, now) > FORGOTTEN_AFTER_MS) await this.#forget(row.id, row.beat);
  }

  /** Waits for the other replicas to apply a change of the credentials, and names those that have not. */
  async untilHeard(version: number): Promise<string[]> {
    const { clock } = this.uses;
    const endsAt = clock.monotonic() + ANSWER_MS;
    for (;;) {
      const rows = await this.#rows().catch(() => this.#seen);
      const behind = rows.filter(({ id, tokensVersion }) => id !== this.ownId && tokensVersion < version);
      if (behind.length === 0 || clock.monotonic() >= endsAt) return behind.map(({ id, advertise }) => advertise ?? id);
      await sleep(clock, ASK_EVERY_MS);
    }
  }

  leave(): Promise<void> {
    this.#hasLeft = true;
    return this.#forget(this.ownId, this.#beat);
  }

  #rows(): Promise<ReplicaRow[]> {
    return this.uses.database.query((db) => db.selectFrom("replicas").selectAll().orderBy("id").execute());
  }

  /** Unless it has beaten since. One that was only frozen puts itself back. */
  #forget(id: string, beat: number): Promise<void> {
    return this.uses.database.transaction(async ({ db, notify }) => {
      await db.deleteFrom("replicas").where("id", "=", id).where("beat", "<=", beat).execute();
      await notify("replicas");
    });
  }
}
