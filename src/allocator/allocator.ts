/** Wires the allocator's parts together, layer by layer, and gives each call to the part that answers it. */

import type { AllocatorProtocol } from "../contract/allocator-protocol.ts";
import type { AllocatorConfig } from "../contract/config.ts";
import { hasReason } from "../contract/errors.ts";
import { done, type Handlers } from "../contract/protocol.ts";
import type { Drivers } from "../drivers/driver.ts";
import type { BootLogs } from "../home/boot-logs.ts";
import type { Clock } from "../system/async/clock.ts";
import { Loops } from "../system/async/loops.ts";
import { copyDatabase, type Database } from "../system/db/database.ts";
import type { Log } from "../system/fs/log.ts";
import type { NewId } from "../system/ids.ts";
import type { Machine } from "../system/process/machine.ts";
import { Reclaimer } from "./controllers/delete-device/reclaimer.ts";
import { Remover } from "./controllers/delete-device/remover.ts";
import { tidySimulator } from "./controllers/delete-device/tidy.ts";
import { Lifecycle } from "./controllers/lifecycle.ts";
import { Monitor } from "./controllers/monitor.ts";
import { restartPlatformServices } from "./controllers/platform-services.ts";
import { Preparations } from "./controllers/preparations.ts";
import { Reconciler } from "./controllers/reconciler.ts";
import { SeatBoots } from "./controllers/start-device/seat-boots.ts";
import { SeatStarter } from "./controllers/start-device/seat-starter.ts";
import { Starter } from "./controllers/start-device/starter.ts";
import { Steps } from "./controllers/steps.ts";
import { WarmPool } from "./controllers/warm-pool.ts";
import { Catalogs } from "./observe/catalogs.ts";
import { DefaultSet } from "./observe/default-set.ts";
import { diagnose } from "./observe/diagnose.ts";
import { Disk } from "./observe/disk.ts";
import { FailedSimulators } from "./observe/failed-simulators.ts";
import { PressureGauge } from "./observe/pressure.ts";
import { Screens } from "./observe/screens.ts";
import { describeCapacity } from "./policy/capacity.ts";
import { Admission } from "./requests/admission.ts";
import { Attempts } from "./requests/attempts.ts";
import { continuityCalls } from "./requests/continuity-calls.ts";
import { nextEvents } from "./requests/event-feed.ts";
import { Lending } from "./requests/lending.ts";
import { capacityWithOffers } from "./requests/offers.ts";
import { Ledger } from "./state/ledger.ts";
import { Mode } from "./state/mode.ts";
import { AllocatorStore } from "./state/store.ts";

/** Everything outside the allocator. It is passed in, so a simulation can supply all of it. */
type Outside = {
  database: Database;
  drivers: Drivers;
  machine: Machine;
  bootLogs: BootLogs;
  clock: Clock;
  newId: NewId;
  log: Log;
  config: () => AllocatorConfig;
  reloadConfig: () => void;
  /** Must not let the allocator go on: its state cannot be trusted to say what may be deleted. */
  halt: (error: unknown) => void;
};

/** The sole owner of devices. Calls record what is wanted, and one loop carries it out. */
export function createAllocator(outside: Outside): { start: () => void; handlers: Handlers<AllocatorProtocol> } {
  const { database, drivers, machine, bootLogs, clock, newId, log, config, reloadConfig, halt } = outside;
  const { seats } = drivers.ios;
  const onError = (err: unknown, about: string): void =>
    hasReason(err, "corrupt_state") ? halt(err) : log.error({ err, about }, "a step failed and will be retried");
  const loops = new Loops({ clock, onError });

  const store = new AllocatorStore(database, clock, log);
  const ledger = new Ledger({ store, drivers, clock, newId });
  const mode = new Mode({ store, ledger });

  const onChange = (): void => store.changes.notify();
  const catalogs = new Catalogs(drivers, clock, onChange);
  const failedSimulators = new FailedSimulators({ clock });
  const defaultSet = new DefaultSet({ store, catalogs, failedSimulators, seats, clock, newId });
  const disk = new Disk({ store, drivers, machine, config });
  const gauge = new PressureGauge({ machine, clock, config, onChange });
  const screens = new Screens({ store, drivers, clock });

  const monitor = new Monitor({ store, ledger, drivers, clock, config });
  const steps = new Steps({ store, gauge, drivers, loops, clock, log, config });
  const remover = new Remover({ store, ledger, steps, drivers, clock });
  const reclaimer = new Reclaimer({ store, ledger, drivers, clock, log });
  const boots = new SeatBoots({ store, ledger, defaultSet, failedSimulators, bootLogs, steps, seats, clock });
  const seatStarter = new SeatStarter({ store, ledger, defaultSet, steps, boots, seats, clock });
  const starter = new Starter({ store, ledger, disk, gauge, monitor, steps, reclaimer, seatStarter, bootLogs, clock });
  const lifecycle = new Lifecycle({ store, mode, steps, starter, seatStarter, remover, loops });
  const warmPool = new WarmPool({
    store,
    ledger,
    mode,
    catalogs,
    disk,
    gauge,
    monitor,
    reclaimer,
    starter,
    clock,
    config,
  });
  const preparations = new Preparations({ store, mode, catalogs, disk, drivers, loops, clock, newId, log });
  const reconciler = new Reconciler({
    store,
    ledger,
    mode,
    monitor,
    lifecycle,
    reclaimer,
    warmPool,
    preparations,
    loops,
    clock,
  });

  const lending = new Lending({ store, monitor, drivers, clock, config });
  const admission = new Admission({
    store,
    ledger,
    mode,
    catalogs,
    defaultSet,
    disk,
    gauge,
    monitor,
    reclaimer,
    lending,
    clock,
  });
  const attempts = new Attempts({ store, ledger, admission, clock });
  const forOffers = { catalogs, gauge, monitor, admission, clock };

  const handlers: Handlers<AllocatorProtocol> = {
    // Getting a device for a lease, and giving it back.
    resolve: (request) => admission.resolve(request),
    acquire: (request) => attempts.acquire(request),
    acquireGroup: (request) => attempts.acquireGroup(request),
    preview: async (request) => ({ refusal: await admission.preview(request) }),
    due: ({ line }) => ({ lanes: admission.due(line).map(({ lane }) => lane) }),
    lookup: ({ key }) => attempts.lookup(key),
    renew: ({ key, ttlMs }) => attempts.renew(key, ttlMs),
    release: ({ key, lane }) => attempts.release(key, lane),
    activate: (activation) => ({ accepted: starter.activate(activation) }),
    selectSimulator: async (request) => defaultSet.select(await defaultSet.look(), request),
    permit: ({ key }) => done(seatStarter.permit(key)),
    resumeSimulator: ({ key }) => seatStarter.resume(key).then(() => attempts.lookup(key)),

    // Deleting devices.
    awaitRemoval: ({ deviceId, waitMs }, signal) => remover.awaitRemoval(deviceId, waitMs, signal),
    settleShutdown: ({ deviceId, leaveRunning }) => done(remover.settleShutdown(deviceId, { leaveRunning })),
    retryQuarantined: ({ deviceId }, signal) => lifecycle.retryRemoval(deviceId, signal),
    forgetQuarantined: ({ deviceId }) => remover.forget(deviceId),
    resolveCreate: ({ deviceId }) => remover.forgetUncertain(deviceId),
    tidySimulator: ({ udid }) => tidySimulator({ defaultSet, failedSimulators, drivers, clock }, udid),

    // Calls that only read.
    status: async ({ withOffers, forClass }) => {
      const capacity = withOffers
        ? await capacityWithOffers(forOffers, forClass)
        : describeCapacity(monitor.occupancy());
      const faults = [...monitor.faults(), ...catalogs.faults(), ...loops.faults()];
      const warnings = [monitor, warmPool, failedSimulators, store.setAside].flatMap((part) => part.warnings());
      return {
        capacity,
        reservedRoom: withOffers && forClass === undefined ? admission.reservedRoom() : undefined,
        devices: store.devices.live().map((device) => ({ ...device, bootedAt: monitor.bootedAt(device) })),
        external: monitor.bootedByHand(),
        maintenance: mode.activeEpoch() ?? null,
        latestEpoch: store.maintenance.get(),
        warnings: [...faults.map(({ message }) => message), ...warnings],
        faults,
      };
    },
    catalog: () => catalogs.all(),
    lendable: () => lending.lendable(),
    disk: () => disk.space(),
    diskUse: async ({ deviceId }, signal) => ({ bytes: await disk.usedBy(deviceId, signal) }),
    events: (query, signal) => nextEvents(store, query, signal),
    device: ({ deviceId }) => store.devices.get(deviceId) ?? null,
    provenRemoved: ({ deviceId, platform }) => monitor.isProvenRemoved(deviceId, platform),
    external: () => monitor.refreshForAdmission(["ios"], 0).then(() => monitor.bootedByHand()),
    screen: async ({ deviceId, maxAgeMs }) => ({
      pngBase64: (await screens.of(deviceId, maxAgeMs)).toString("base64"),
    }),
    diagnose: () => diagnose(drivers, clock),
    checkHistory: () => store.checkHistory(),

    // Downloads, maintenance, settings and stopping.
    prepare: (request) => preparations.begin(request),
    preparation: ({ id, waitMs }, signal) => preparations.follow(id, waitMs, signal),
    prepareMaintenance: ({ epoch }) => mode.prepare(epoch),
    resumeMaintenance: ({ epoch }) => mode.resume(epoch),
    restartPlatformServices: ({ epoch }) => restartPlatformServices({ store, mode, drivers, clock }, epoch),
    copyState: ({ path }) => copyDatabase(database, path),
    reloadConfig: async () => {
      reloadConfig();
      await catalogs.all();
      store.commit(() => store.announce("capacity.changed"));
      return {};
    },
    windDown: (_input, signal) => reconciler.windDown(signal),
    reopen: () => done(mode.setWindingDown(false)),

    ...continuityCalls({ store, ledger, mode, drivers, clock, log }),
  };

  const start = (): void => {
    mode.recoverFromReboot(machine.bootId);
    reconciler.start();
  };
  return { start, handlers };
}
