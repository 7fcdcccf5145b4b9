import type { Clock } from "../../system/async/clock.ts";
import { tryEach } from "../../system/async/try-each.ts";
import { type Engines, stopEngine } from "../devices/engines.ts";
import type { WarmEngines } from "../devices/warm-engines.ts";
import { engineIdOf } from "../state/records.ts";
import type { DaemonStore } from "../state/store.ts";
import type { ContinuitySnapshots } from "./continuity-snapshots.ts";

type Uses = {
  store: DaemonStore;
  warmEngines: WarmEngines;
  snapshots: ContinuitySnapshots;
  engines: Engines;
  clock: Clock;
};

/** Stops each engine that no lease, warm device or continuity snapshot is using. */
export function stopUnusedEngines({ store, warmEngines, snapshots, engines, clock }: Uses): Promise<void> {
  return tryEach(engines.ids(), async (id) => {
    const isLeased = store.leases.live().some((lease) => engineIdOf(lease) === id);
    if (!isLeased && !snapshots.isUsing(id) && !warmEngines.owns(id)) await stopEngine({ engines, clock }, id);
  });
}
