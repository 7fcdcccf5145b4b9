import type { AllocatorCaller } from "../../../contract/allocator-protocol.ts";
import type { DaemonProtocol } from "../../../contract/daemon-protocol.ts";
import { done, type Handlers } from "../../../contract/protocol.ts";
import type { Clock } from "../../../system/async/clock.ts";
import { copyDatabase, type Database } from "../../../system/db/database.ts";
import type { Closures } from "../../access/closures.ts";
import type { Doorway } from "../../access/doorway.ts";
import type { Claims } from "../../devices/claims.ts";
import type { WarmEngines } from "../../devices/warm-engines.ts";
import type { Activity } from "../../leases/activity.ts";
import type { Journal } from "../../leases/journal.ts";
import type { Audit } from "../../state/audit.ts";
import type { DaemonStore } from "../../state/store.ts";
import type { ContinuitySnapshots } from "../../upkeep/continuity-snapshots.ts";
import type { Updates } from "../../upkeep/updates.ts";
import { windDown } from "../../upkeep/wind-down.ts";

type Uses = {
  store: DaemonStore;
  database: Database;
  audit: Audit;
  closures: Closures;
  doorway: Doorway;
  claims: Claims;
  warmEngines: WarmEngines;
  activity: Activity;
  journal: Journal;
  snapshots: ContinuitySnapshots;
  updates: Updates;
  reloadConfig: () => void;
  allocator: AllocatorCaller;
  clock: Clock;
};

type Answers = Pick<
  Handlers<DaemonProtocol>,
  | "awaitOpen"
  | "holdForDeploy"
  | "releaseHold"
  | "refreshEngines"
  | "capture"
  | "copyState"
  | "follow"
  | "reloadConfig"
  | "windDown"
  | "reopen"
>;

/** Updating, following and stopping the daemon. */
export function updateHandlers(uses: Uses): Answers {
  const { store, database, audit, closures, doorway, claims, warmEngines } = uses;
  const { activity, journal, snapshots, updates, reloadConfig, allocator, clock } = uses;

  const handlers: Answers = {
    awaitOpen: async (_input, signal) => ({
      isOpen: await store.changes.until(() => doorway.isOpen(), 5000, signal),
    }),
    holdForDeploy: async ({ deployId, waitMs }, signal) => {
      const endsAt = clock.monotonic() + waitMs;
      await doorway.emptyThen(waitMs, signal, () => updates.closeFor(deployId));
      return { busyLeases: await activity.untilIdle(endsAt - clock.monotonic(), signal) };
    },
    releaseHold: ({ deployId }) => done(updates.reopen(deployId)),
    refreshEngines: async ({ evenIfEnding = false }) => ({ problems: await updates.refreshEngines(evenIfEnding) }),
    capture: ({ only }) => snapshots.take(only),
    copyState: ({ path }) => copyDatabase(database, path),
    follow: (query, signal) => store.events.read(query, signal),
    reloadConfig: () => done(reloadConfig()),
    windDown: async ({ release }, signal) => {
      const kept = await windDown(
        { store, audit, closures, claims, warmEngines, journal, updates, allocator },
        release,
        signal,
      );
      return { keptLeases: kept.length, leases: kept };
    },
    reopen: () => {
      closures.isStopping = false;
      return {};
    },
  };
  return handlers;
}
