import type { AllocatorCaller } from "../../../contract/allocator-protocol.ts";
import { BOUNDED, type DaemonProtocol } from "../../../contract/daemon-protocol.ts";
import { isFleetUser } from "../../../contract/fleet.ts";
import type { Handlers } from "../../../contract/protocol.ts";
import { rejection } from "../../../contract/refusals.ts";
import { publicShape } from "../../../contract/shape.ts";
import type { Status } from "../../../contract/status.ts";
import type { Clock } from "../../../system/async/clock.ts";
import { succeeds } from "../../../system/async/succeeds.ts";
import type { Database } from "../../../system/db/database.ts";
import type { Credentials } from "../../access/credentials.ts";
import type { Expiries } from "../../access/expiries.ts";
import { readScreen } from "../../devices/screens.ts";
import type { ArtifactJournal } from "../../files/artifact-journal.ts";
import type { HeavyQueue } from "../../seats/heavy.ts";
import type { DaemonStore } from "../../state/store.ts";
import type { Silences } from "../../upkeep/silences.ts";
import { readUsageFrom } from "../../usage/entries.ts";
import type { UsageHistory } from "../../usage/last-day.ts";
import { readUsageReport } from "../../usage/report.ts";
import type { Metrics } from "../metrics.ts";

type Uses = {
  store: DaemonStore;
  database: Database;
  credentials: Credentials;
  expiries: Expiries;
  heavy: HeavyQueue;
  silences: Silences;
  metrics: Metrics;
  usage: UsageHistory;
  artifactJournal: ArtifactJournal;
  status: (forUser?: string) => Promise<Status>;
  countUsage: () => Promise<void>;
  allocator: AllocatorCaller;
  clock: Clock;
};

type Answers = Pick<
  Handlers<DaemonProtocol>,
  | "status"
  | "metrics"
  | "usage"
  | "usageReport"
  | "screen"
  | "catalog"
  | "plan"
  | "events"
  | "followUsage"
  | "followArtifacts"
>;

/** What the whole team may read. */
export function teamHandlers(uses: Uses): Answers {
  const { store, database, credentials, expiries, heavy, silences } = uses;
  const { metrics, usage, artifactJournal, status, countUsage, allocator, clock } = uses;

  const handlers: Answers = {
    status: async ({ principal }) => {
      // A gateway asks for all of its users at once, and any of them may have a reservation.
      const current = await status(isFleetUser(principal.userId) ? undefined : principal.userId);
      return { ...expiries.addTo(current, principal), role: principal.role };
    },
    metrics: async () => {
      const [current, disk] = [await status(), await allocator.call("disk", {}, BOUNDED)];
      const readings = {
        disk,
        silentInTheWay: silences.inTheWay(current),
        heavySlots: heavy.slots(),
        now: clock.now(),
      };
      return { text: await metrics.render(current, readings) };
    },
    usage: () => usage.read(),
    usageReport: async (query) => {
      // A full disk must not hide what has been counted. The loop that counts shows the fault.
      await succeeds(countUsage());
      return readUsageReport({ store, database, clock }, query);
    },
    followUsage: async ({ from }) => {
      const countedUntil = clock.now();
      await countUsage();
      return readUsageFrom(database, from, countedUntil);
    },
    followArtifacts: (query, signal) => artifactJournal.read(query, signal),
    screen: ({ principal, deviceId }) => readScreen(allocator, principal, deviceId),
    catalog: async () => ({ platforms: await allocator.call("catalog", {}, BOUNDED) }),
    plan: async ({ shape }) => {
      const resolution = await allocator.call("resolve", shape, BOUNDED);
      if ("refusal" in resolution) return rejection(resolution.refusal);
      return { outcome: "planned", shape: publicShape(resolution.shape) };
    },
    events: async ({ principal, ...query }, signal) => {
      const page = await credentials.watching(principal, signal, (watched) => store.events.read(query, watched));
      credentials.requireCurrent(principal);
      return page;
    },
  };
  return handlers;
}
