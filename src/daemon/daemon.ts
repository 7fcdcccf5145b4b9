/** Wires the daemon's parts together, layer by layer. `api/handlers` says which part answers each call. */

import type { Server } from "node:http";
import type { AllocatorCaller } from "../contract/allocator-protocol.ts";
import type { HostConfig } from "../contract/config.ts";
import type { DaemonProtocol } from "../contract/daemon-protocol.ts";
import { hasReason } from "../contract/errors.ts";
import type { Handlers } from "../contract/protocol.ts";
import type { HeavyCommand } from "../contract/seats.ts";
import { ATTENDANCE_MS } from "../contract/turns.ts";
import type { Conceal } from "../home/conceal.ts";
import type { Clock } from "../system/async/clock.ts";
import { Loops } from "../system/async/loops.ts";
import type { Database } from "../system/db/database.ts";
import type { Log } from "../system/fs/log.ts";
import type { OwnedRoot } from "../system/fs/owned-root.ts";
import type { NewId } from "../system/ids.ts";
import { Closures } from "./access/closures.ts";
import { Credentials } from "./access/credentials.ts";
import { Doorway } from "./access/doorway.ts";
import { Expiries } from "./access/expiries.ts";
import { credentialHandlers } from "./api/handlers/credentials.ts";
import { leaseHandlers } from "./api/handlers/leases.ts";
import { linkHandlers } from "./api/handlers/link.ts";
import { maintenanceHandlers } from "./api/handlers/maintenance.ts";
import { seatHandlers } from "./api/handlers/seats.ts";
import { teamHandlers } from "./api/handlers/team.ts";
import { updateHandlers } from "./api/handlers/updates.ts";
import { Metrics } from "./api/metrics.ts";
import { HostStatus } from "./api/status.ts";
import { StockCommands } from "./api/stock/command-calls.ts";
import { StockDownloads } from "./api/stock/downloads.ts";
import { Forwarder } from "./api/stock/forwarder.ts";
import { StockLeases } from "./api/stock/lease-calls.ts";
import { LiveGestures } from "./api/stock/live-gestures.ts";
import { takePhoneSnapshot } from "./api/stock/phone-snapshot.ts";
import { createRelayServer } from "./api/stock/relay-server.ts";
import { StockUploads } from "./api/stock/upload-calls.ts";
import { Claims, type PeerClaims } from "./devices/claims.ts";
import { DeviceProcesses } from "./devices/device-processes.ts";
import type { Engines } from "./devices/engines.ts";
import { Horizon } from "./devices/horizon.ts";
import { WarmEngines } from "./devices/warm-engines.ts";
import type { StockEngines } from "./engine/stock-engines.ts";
import { EvidenceKeeper } from "./evidence/keeper.ts";
import { ArtifactJournal } from "./files/artifact-journal.ts";
import { Artifacts } from "./files/artifacts.ts";
import { Uploads } from "./files/uploads.ts";
import { Activity, STREAM_LOOK_MS } from "./leases/activity.ts";
import { Acquisitions } from "./leases/admission/acquisitions.ts";
import { AttemptKeys } from "./leases/admission/attempt-keys.ts";
import { ClosedPlacements } from "./leases/admission/closed-placements.ts";
import { Commands } from "./leases/admission/commands.ts";
import { Ownership } from "./leases/admission/ownership.ts";
import { CommandLogs } from "./leases/command-logs.ts";
import { FleetContact } from "./leases/fleet-contact.ts";
import { AllocatorFollower } from "./leases/follower.ts";
import { Journal } from "./leases/journal.ts";
import type { KindOf } from "./leases/kind.ts";
import { Lanes } from "./leases/lanes.ts";
import { Leases } from "./leases/leases.ts";
import { Losses } from "./leases/losses.ts";
import { ManagedKind } from "./leases/managed-kind.ts";
import { Streams } from "./leases/streams.ts";
import { Attendance } from "./leases/turns/attendance.ts";
import { Retries } from "./leases/turns/retries.ts";
import { Standings } from "./leases/turns/standings.ts";
import { Waits } from "./leases/turns/waits.ts";
import { HeavyQueue } from "./seats/heavy.ts";
import { SimulatorsInUse } from "./seats/in-use.ts";
import { tellLeads } from "./seats/leads.ts";
import { LocalProcesses, type ProcessTable } from "./seats/local-processes.ts";
import { SeatRegistry } from "./seats/registry.ts";
import { RunCommands } from "./seats/run-commands.ts";
import { HolderScanner } from "./seats/scanner.ts";
import { SeatKind } from "./seats/seat-kind.ts";
import { SeatSimulators } from "./seats/simulators.ts";
import { runningHeavy } from "./seats/views.ts";
import { Audit } from "./state/audit.ts";
import type { LeaseRecord } from "./state/records.ts";
import { DaemonStore } from "./state/store.ts";
import { UsageTables } from "./state/usage-tables.ts";
import { ContinuitySnapshots, type DaemonIdentity } from "./upkeep/continuity-snapshots.ts";
import { DiskQuotas } from "./upkeep/disk-quotas.ts";
import { HungEngines } from "./upkeep/hung-engines.ts";
import { MaintenanceDrain } from "./upkeep/maintenance.ts";
import { auditSettingChanges } from "./upkeep/setting-changes.ts";
import { Silences } from "./upkeep/silences.ts";
import { stopUnusedEngines } from "./upkeep/unused-engines.ts";
import { Updates } from "./upkeep/updates.ts";
import { FullTimes } from "./usage/full-times.ts";
import { UsageHistory } from "./usage/last-day.ts";
import { UsageMeter } from "./usage/meter.ts";

/** Everything outside the daemon. It is passed in, so a simulation can supply all of it. */
export type Outside = {
  identity: DaemonIdentity;
  database: Database;
  roots: { uploads: OwnedRoot; artifacts: OwnedRoot };
  allocator: AllocatorCaller;
  /** For the two admin calls that are ours to make: the drain in maintenance, and a seat's tidy. */
  allocatorAdmin: AllocatorCaller;
  engines: Engines;
  /** Without it, no phone gets a process. */
  deviceProcesses?: DeviceProcesses;
  peerClaims: PeerClaims;
  processTable: ProcessTable;
  clock: Clock;
  newId: NewId;
  log: Log;
  config: () => HostConfig;
  reloadConfig: () => void;
  ownSettings: () => Record<string, unknown>;
  settingWarnings: () => string[];
  /** The allocator's setting web.allowLoopback. Without it, the answer is no. */
  allowsLoopback?: () => boolean;
  /** Must not let the daemon go on: its state is damaged. */
  halt: (error: unknown) => void;
};

/** Users' leases, and the engines that serve them. Requests write the journal, and the lanes carry it out. */
export type Daemon = {
  start: () => void;
  handlers: Handlers<DaemonProtocol>;
  /** What any way of sending device commands must go through. */
  credentials: Credentials;
  commands: Commands;
  /** The stock client's routes, and a live view's gestures, need more of an engine than `Engines` offers. */
  stockServer: (engines: StockEngines, conceal: Conceal, credential: string) => Server;
};

export function createDaemon(outside: Outside): Daemon {
  const { identity, database, roots, allocator, allocatorAdmin, engines, peerClaims, processTable } = outside;
  const { clock, newId, log, config, ownSettings, settingWarnings, halt } = outside;
  const onError = (err: unknown, about: string): void =>
    hasReason(err, "corrupt_state") ? halt(err) : log.warn({ err, about }, "a step failed and will be retried");
  const loops = new Loops({ clock, onError });
  const metrics = new Metrics();

  // The stored state, and who may do what.
  const store = new DaemonStore(database, clock, log);
  const audit = new Audit({ database, clock, config });
  const credentials = new Credentials({ store, audit, clock });
  const expiries = new Expiries({ store, credentials, clock });
  const closures = new Closures({ store });
  const doorway = new Doorway({ closures, clock });

  // Users' files.
  const artifacts = new Artifacts({
    root: roots.artifacts,
    store,
    audit,
    credentials,
    allocator,
    clock,
    newId,
    config,
  });
  const uploads = new Uploads({ root: roots.uploads, store, allocator, clock, newId, log, config });

  // Devices, as far as the daemon knows them.
  const horizon = new Horizon({ allocator, clock, config });
  const { deviceProcesses = new DeviceProcesses() } = outside;
  const warmEngines = new WarmEngines({ engines, processes: deviceProcesses, clock, newId, log });
  const claims = new Claims({ store, closures, warmEngines, allocator, peerClaims, loops, clock, log });

  // What differs by kind of lease. A callback that names a later part is called only once all parts exist.
  const processes = new LocalProcesses({ table: processTable, clock });
  const scanner = new HolderScanner({ store, processes });
  const noteNotice = (lease: LeaseRecord): void => journal.noteNotice(lease);
  const losses = new Losses({ store, artifacts, noteNotice, clock, log });
  engines.keepCapturesWith(losses.keepCapture.bind(losses));
  const activity = new Activity({ clock, store });
  const contact = new FleetContact({ store, audit, activity, clock });
  const commandLogs = new CommandLogs({ clock });
  const streams = new Streams({ commandLogs, store, audit, credentials, claims, processes: deviceProcesses, activity });
  const managedKind = new ManagedKind({
    closures,
    deviceProcesses,
    losses,
    streams,
    claims,
    engines,
    warmEngines,
    clock,
    log,
  });
  const seatKind = new SeatKind({ store, allocator, processes });
  const kindOf: KindOf = (lease) => (lease.seat ? seatKind : managedKind);

  // The line, the journal, and the lanes that carry the journal out.
  const standings = new Standings({ store, config });
  const waits = new Waits({ store, standings, clock, newId });
  const attendance = new Attendance({ store, standings, waits, closures, allocator, loops, clock });
  const onChange = (before: LeaseRecord | undefined, after: LeaseRecord): void => {
    metrics.noteChange(before, after);
    lanes.wake(after);
    if (after.ended) evidence.forget(after.id);
    attendance.wake();
  };
  const journal = new Journal({
    store,
    audit,
    activity,
    credentials,
    expiries,
    closures,
    contact,
    waits,
    kindOf,
    runningHeavy: (): HeavyCommand[] => runningHeavy(store),
    onChange,
    clock,
    config,
  });
  const nameHolders = scanner.nameHolders.bind(scanner);
  const lanes = new Lanes({
    store,
    journal,
    activity,
    horizon,
    claims,
    standings,
    kindOf,
    allocator,
    nameHolders,
    loops,
    clock,
    log,
  });
  const inUse = new SimulatorsInUse({ store, journal, activity, scanner, allocator, loops, clock });
  const onShutdownWanted = inUse.considerShutdown.bind(inUse);
  const follower = new AllocatorFollower({
    store,
    journal,
    lanes,
    claims,
    onShutdownWanted,
    allocator,
    engines,
    loops,
    clock,
  });

  // Admission, and what a user does with a lease.
  const ownership = new Ownership({ store, audit, credentials, closures, journal, kindOf });
  const closedPlacements = new ClosedPlacements({ store, journal });
  const acquisitions = new Acquisitions({
    store,
    audit,
    credentials,
    closures,
    journal,
    ownership,
    attemptKeys: new AttemptKeys({ store, clock }),
    closedPlacements,
    standings,
    attendance,
    retries: new Retries({ store, standings, waits, journal, allocator, nameHolders }),
    kindOf,
    clock,
    newId,
    config,
  });
  const onFinished = metrics.noteCommand.bind(metrics);
  const commands = new Commands({
    audit,
    claims,
    horizon,
    activity,
    commandLogs,
    journal,
    ownership,
    onFinished,
    clock,
  });
  const leases = new Leases({
    store,
    audit,
    closures,
    journal,
    ownership,
    standings,
    waits,
    kindOf,
    allocator,
    clock,
    config,
  });
  const evidence = new EvidenceKeeper({
    commands,
    ownership,
    activity,
    artifacts,
    deviceProcesses,
    allocator,
    clock,
    log,
  });

  // Seats and heavy commands.
  const runCommands = new RunCommands({ store, journal, ownership, processes, loops, clock });
  const seats = new SeatRegistry({ store, journal, processes, runCommands, clock, newId });
  const heavy = new HeavyQueue({ store, audit, processes, loops, clock, newId, config });
  const simulators = new SeatSimulators({
    store,
    audit,
    credentials,
    journal,
    ownership,
    acquisitions,
    leases,
    seats,
    scanner,
    allocator,
    allocatorAdmin,
    clock,
    config,
  });

  // Upkeep: updates, maintenance and the watches over leases.
  const snapshots = new ContinuitySnapshots({ identity, store, closures, kindOf, allocator, engines, clock, newId });
  const drain = new MaintenanceDrain({ store, closures, warmEngines, journal, kindOf, allocatorAdmin, engines, clock });
  const updates = new Updates({ store, closures, claims, activity, lanes, kindOf, engines, clock });
  const onHung = metrics.noteHungEngine.bind(metrics);
  const hungEngines = new HungEngines({
    store,
    closures,
    losses,
    updates,
    kindOf,
    engines,
    onHung,
    loops,
    clock,
    config,
  });
  const diskQuotas = new DiskQuotas({
    store,
    closures,
    journal,
    losses,
    kindOf,
    allocator,
    engines,
    loops,
    clock,
    config,
  });

  // Status, settings and usage.
  const hostStatus = new HostStatus({
    store,
    closures,
    leases,
    standings,
    warmEngines,
    loops,
    scanner,
    allocator,
    settingWarnings,
  });
  const status = hostStatus.read.bind(hostStatus);
  const reloadConfig = (): void => {
    outside.reloadConfig();
    auditSettingChanges({ store, audit, ownSettings });
  };
  const silences = new Silences({ store, status, clock, config });
  const usage = new UsageHistory({ database, clock });
  const usageTables = new UsageTables({ database });
  const meter = new UsageMeter({ store, database, tables: usageTables, activity, clock });
  const fullTimes = new FullTimes({ store, tables: usageTables, allocator, clock });

  async function countUsage(): Promise<void> {
    fullTimes.save();
    await meter.count();
  }

  const handlers: Handlers<DaemonProtocol> = {
    ...teamHandlers({
      store,
      database,
      credentials,
      expiries,
      heavy,
      silences,
      metrics,
      usage,
      artifactJournal: new ArtifactJournal({ store, newId }),
      status,
      countUsage,
      allocator,
      clock,
    }),
    ...leaseHandlers({
      credentials,
      artifacts,
      claims,
      journal,
      ownership,
      acquisitions,
      closedPlacements,
      attendance,
      leases,
      streams,
      seats,
      evidence,
      clock,
    }),
    ...credentialHandlers({ store, audit, credentials, journal, streams }),
    ...linkHandlers({ store, contact, journal, streams, config }),
    ...seatHandlers({ credentials, seats, simulators, runCommands, heavy }),
    ...maintenanceHandlers({ store, closures, artifacts, uploads, engines, activity, drain, loops, hostStatus }),
    ...updateHandlers({
      store,
      database,
      audit,
      closures,
      doorway,
      claims,
      warmEngines,
      activity,
      journal,
      snapshots,
      updates,
      reloadConfig,
      allocator,
      clock,
    }),
  };

  /** Wires the stock client's routes, and starts to pass on the gestures of phones' live views. */
  function stockServer(engines: StockEngines, conceal: Conceal, credential: string): Server {
    const stockLeases = new StockLeases({ ownership, acquisitions, leases });
    const stockUploads = new StockUploads({ audit, uploads, engines, allowsLoopback: outside.allowsLoopback });
    const downloads = new StockDownloads({ audit, artifacts, engines, losses, clock, log });
    evidence.takeSnapshotsWith((scene) => takePhoneSnapshot(engines, scene));
    const forwarder = new Forwarder({
      commands,
      evidence,
      clock,
      leases,
      losses,
      stockUploads,
      downloads,
      engines,
      deviceProcesses,
      log,
      config,
    });
    const stockCommands = new StockCommands({
      uploads,
      ownership,
      acquisitions,
      leases,
      losses,
      stockLeases,
      stockUploads,
      forwarder,
      allocator,
    });
    const tenantId = identity.installId;
    const gestures = new LiveGestures({ store, commands, engines, deviceProcesses, tenantId, conceal, log });
    loops.every(250, "looking for live views", () =>
      loops.each(
        "passing gestures on",
        gestures.touchableLeases(),
        (lease) => gestures.serve(lease),
        Number.POSITIVE_INFINITY,
      ),
    );
    const stock = { stockLeases, stockCommands, stockUploads, downloads };
    return createRelayServer({ ...stock, credentials, doorway, ownership, conceal, log }, credential);
  }

  /** All of the daemon's background work, each with the pause between its passes. */
  function start(): void {
    for (const lease of store.leases.live()) lanes.wake(lease);
    loops.every(0, "following the allocator", () => follower.followOnce());
    loops.every(500, "following closures", () => claims.followClosures());
    loops.every(500, "keeping time", () => lanes.keepTime());
    loops.every(500, "ending tokens that expired", () => expiries.keepTime());
    loops.every(ATTENDANCE_MS, "seeing who still waits", () => attendance.take());
    loops.every(500, "saving the audit", () => audit.save());
    loops.every(15_000, "looking at warm devices", () => claims.retryWarmEngines());
    loops.every(STREAM_LOOK_MS, "looking at streams", () =>
      loops.each("keeping streams open", streams.leasesWithStreams(), (lease) => streams.review(lease)),
    );
    loops.every(1000, "ending seats that exited", () => seats.endThoseThatExited());
    loops.every(500, "standing in for killed runs", () => runCommands.standIn());
    loops.every(1000, "tending the heavy queue", () => heavy.dropThoseThatLeft());
    loops.every(2000, "watching engines", () => hungEngines.watch());
    loops.every(1000, "watching the disk", () => diskQuotas.watch());
    loops.every(5000, "watching for hung jobs", () => silences.watch());
    loops.every(5000, "telling seats' leads", () => tellLeads({ store, scanner, allocator }));
    loops.every(60_000, "auditing changed settings", () => auditSettingChanges({ store, audit, ownSettings }));
    loops.every(250, "looking for simulators in use", () => inUse.renewThoseInUse());
    loops.every(60_000, "removing what phones' processes left", () => streams.removeLeftovers());
    loops.every(60_000, "deleting old uploads", () => uploads.collectGarbage());
    loops.every(60_000, "deleting old artifacts", () => artifacts.collectGarbage(), 600_000);
    loops.every(600_000, "pruning the audit", () => audit.prune());
    loops.every(1000, "watching for a full host", () => fullTimes.watch());
    loops.every(60_000, "counting usage", countUsage);
    loops.every(3_600_000, "pruning usage", () => store.commit(() => usageTables.prune(clock.now())));
    loops.every(600_000, "pruning the leases' history", () => meter.count().finally(() => store.prune(clock.now())));
    loops.every(
      600_000,
      "stopping unused engines",
      () => stopUnusedEngines({ store, warmEngines, snapshots, engines, clock }),
      600_000,
    );
  }

  return { start, handlers, credentials, commands, stockServer };
}
