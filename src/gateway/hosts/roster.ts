import { sql } from "kysely";
import { SimhostError } from "../../contract/errors.ts";
import { type Clock, sleep } from "../../system/async/clock.ts";
import type { Loops } from "../../system/async/loops.ts";
import { sharedRun } from "../../system/async/shared-run.ts";
import { Part } from "../../system/part.ts";
import type { GatewayDatabase } from "../store/database.ts";
import type { Fleet } from "./fleet.ts";
import type { Silences } from "./silences.ts";

/** How often `heard` is raised for the hosts that have a link. */
const HEARD_EVERY_MS = 10_000;
/** After a restart all hosts link at once, and SQLite's commits hold up the thread. So the links of this long share one. */
const GATHER_LINKS_MS = 100;

type Uses = { database: GatewayDatabase; fleet: Fleet; silences: Silences; loops: Loops; clock: Clock };

/** Keeps this replica's picture of the hosts in step with their table, and tells other replicas which it can hear. */
export class Roster extends Part<Uses> {
  /** Reads the table as it is now. Reads go one at a time, so an older one never undoes a newer. */
  readonly refresh = sharedRun(() => this.#orOutage(this.#read()));
  readonly #raiseArrived = sharedRun(() => this.#raiseGathered());
  readonly #arrived: string[] = [];
  #gathering: Promise<void> | undefined;
  #raisedAt = this.uses.clock.monotonic();

  start(): void {
    const { database, loops } = this.uses;
    database.listen("hosts", () => void loops.watch("reading the hosts", "", () => this.refresh()));
    loops.every(HEARD_EVERY_MS, "keeping track of hosts", async () => {
      const linked = this.uses.fleet.all().flatMap(({ id, link }) => (link ? id : []));
      const began = this.uses.clock.monotonic();
      if (linked.length > 0) await this.#orOutage(this.#raise(linked));
      this.#raisedAt = began;
      await loops.watch("reading the hosts", "", () => this.refresh());
    });
  }

  /** For how long other replicas may have taken this replica's hosts to be silent. */
  unraisedMs(): number {
    return this.uses.clock.monotonic() - this.#raisedAt;
  }

  /** For a host that asks for a link. It writes only if the host or its release is new to this replica. */
  async noteRelease(hostId: string, release: string): Promise<void> {
    const { database, fleet } = this.uses;
    if (fleet.get(hostId)?.release === release) return;
    await database.transaction(async ({ db, notify }) => {
      await db.updateTable("hosts").set({ release }).where("id", "=", hostId).execute();
      await notify("hosts");
    });
    await this.refresh();
    if (!fleet.get(hostId)) throw new SimhostError("not_found", "The host is not in the fleet.");
  }

  /** Call it before reading what a new link has missed. From then on, nothing is taken from the host for its silence. */
  noteLink(hostId: string): Promise<void> {
    this.#arrived.push(hostId);
    return this.#raiseArrived();
  }

  async #raiseGathered(): Promise<void> {
    const hostIds = this.#arrived.splice(0);
    await this.#gathering;
    await this.#raise(hostIds);
    this.#gathering = sleep(this.uses.clock, GATHER_LINKS_MS);
  }

  #raise(hostIds: string[]): Promise<unknown> {
    return this.uses.database.transaction(async ({ db, lock }) => {
      // Two replicas that updated the same rows in different orders would deadlock.
      await lock("heard");
      await db.updateTable("hosts").set({ heard: sql`heard + 1` }).where("id", "in", hostIds).execute();
    });
  }

  async #read(): Promise<void> {
    const { database, fleet, silences, clock } = this.uses;
    const askedAt = clock.monotonic();
    const rows = await database.query((db) =>
      db
        .selectFrom("hosts")
        .select(["id", "name", "release", "isDraining", "heard"])
        .where("state", "=", "joined")
        .execute(),
    );
    silences.note(rows, askedAt);
    fleet.agreeWith(rows);
  }

  #orOutage<T>(work: Promise<T>): Promise<T> {
    return work.catch((error: unknown) => {
      this.uses.silences.noteOutage();
      throw error;
    });
  }
}
