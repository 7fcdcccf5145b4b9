import type { DaemonProtocol } from "../../../contract/daemon-protocol.ts";
import { done, type Handlers } from "../../../contract/protocol.ts";
import type { Loops } from "../../../system/async/loops.ts";
import type { Closures } from "../../access/closures.ts";
import type { Engines } from "../../devices/engines.ts";
import type { Artifacts } from "../../files/artifacts.ts";
import type { Uploads } from "../../files/uploads.ts";
import type { Activity } from "../../leases/activity.ts";
import type { DaemonStore } from "../../state/store.ts";
import type { MaintenanceDrain } from "../../upkeep/maintenance.ts";
import type { HostStatus } from "../status.ts";

type Uses = {
  store: DaemonStore;
  closures: Closures;
  artifacts: Artifacts;
  uploads: Uploads;
  engines: Engines;
  activity: Activity;
  drain: MaintenanceDrain;
  loops: Loops;
  hostStatus: HostStatus;
};

type Answers = Pick<
  Handlers<DaemonProtocol>,
  | "latestEpoch"
  | "fenceEpoch"
  | "drainCommands"
  | "drainAllocator"
  | "sweepArtifacts"
  | "diagnose"
  | "noteFaults"
  | "checkHistory"
  | "liftEpoch"
>;

/** A maintenance epoch. The supervisor may repeat any of these. */
export function maintenanceHandlers(uses: Uses): Answers {
  const { store, closures, artifacts, uploads, engines, activity, drain, loops, hostStatus } = uses;

  const handlers: Answers = {
    latestEpoch: () => ({ fence: store.epoch.get(), liveLeases: drain.leasesToEnd().length }),
    fenceEpoch: (fence) => done(closures.fence(fence)),
    drainCommands: async ({ epoch, waitMs }, signal) => {
      closures.closeToEverything(epoch);
      return { busyLeases: await activity.untilIdle(waitMs, signal) };
    },
    drainAllocator: ({ epoch }) => drain.drainAllocator(epoch),
    sweepArtifacts: async ({ epoch }) => {
      closures.require(epoch);
      await artifacts.collectGarbage();
      return done(uploads.collectGarbage());
    },
    diagnose: () => [
      engines.check(),
      ...loops.faults().map(({ message }) => ({ name: "Background work", ok: false, detail: message })),
    ],
    noteFaults: ({ faults }) => {
      hostStatus.faultsAbove = faults;
      return {};
    },
    checkHistory: () => store.checkHistory(),
    liftEpoch: ({ epoch }) => done(drain.liftFence(epoch)),
  };
  return handlers;
}
