import type { Problem } from "../../contract/errors.ts";
import { Part } from "../../system/part.ts";
import type { Fleet } from "../hosts/fleet.ts";
import { linkTo } from "../hosts/reaching.ts";
import type { GatewayDatabase, Queries } from "../store/database.ts";
import { userLock } from "./asked.ts";
import { dropVacated, type PlacedLane } from "./tables/placements.ts";
import type { UntoldEnds } from "./untold-ends.ts";

const VACATE_MS = 5000;

/** A host's word that a placement has no lease and never will have. It stays true. */
export type Vacancy = PlacedLane & { untold?: Problem; isKeyFree: boolean };

/** Takes lanes away from hosts that answer. */
export class Vacancies extends Part<{ database: GatewayDatabase; fleet: Fleet; untoldEnds: UntoldEnds }> {
  /** Undefined if the placement has a lease. */
  async ask({ userId, lane, hostId, number }: PlacedLane, key?: string): Promise<Vacancy | undefined> {
    const { state, hasKeyLease, untold } = await linkTo(this.uses.fleet.get(hostId)).call(
      "vacate",
      { userId, lane, placement: number, key },
      { timeoutMs: VACATE_MS },
    );
    return state === "vacant" ? { userId, lane, hostId, number, untold, isKeyFree: hasKeyLease === false } : undefined;
  }

  async record(db: Queries, vacancies: readonly Vacancy[]): Promise<void> {
    for (const vacancy of vacancies)
      if ((await dropVacated(db, vacancy)) && vacancy.untold)
        await this.uses.untoldEnds.keep(db, vacancy, vacancy.untold);
  }

  /** Frees those of the lanes that their hosts call vacant, and returns how many. A host that does not answer keeps its own. */
  async free(lanes: readonly PlacedLane[]): Promise<number> {
    const answers = await Promise.all(lanes.map((lane) => this.ask(lane).catch(() => undefined)));
    const vacant = answers.filter((answer) => answer !== undefined);
    // Members first, since their group's lane takes their rows with it, and each may have an end to tell of.
    vacant.sort((a, b) => b.lane.length - a.lane.length);
    if (vacant.length > 0)
      await this.uses.database.transaction(async ({ db, lock }) => {
        // Every replica sweeps the same lanes at about the same time, each in an order of its own.
        for (const userId of [...new Set(vacant.map((one) => one.userId))].sort()) await lock(userLock(userId));
        await this.record(db, vacant);
      });
    return vacant.length;
  }
}
