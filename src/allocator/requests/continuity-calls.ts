/**
 * The allocator's side of the continuity gate. A device that is not proven is `withheld`: its holder keeps it, and
 * without a holder it waits in quarantine. There it keeps its slot, until it is proven or replaced.
 */

import type { AllocatorProtocol } from "../../contract/allocator-protocol.ts";
import { type Device, isWithheldIdle } from "../../contract/allocator-records.ts";
import type { Probe } from "../../contract/continuity.ts";
import { SimhostError } from "../../contract/errors.ts";
import { done, type Handlers } from "../../contract/protocol.ts";
import type { Drivers } from "../../drivers/driver.ts";
import { type Clock, withDeadline } from "../../system/async/clock.ts";
import type { Log } from "../../system/fs/log.ts";
import { isLeaving, isManaged } from "../policy/capacity.ts";
import type { Ledger } from "../state/ledger.ts";
import type { Mode } from "../state/mode.ts";
import type { AllocatorStore } from "../state/store.ts";

type Calls = Pick<
  Handlers<AllocatorProtocol>,
  "probe" | "holdDevices" | "withhold" | "withholdIdle" | "reinstate" | "replace"
>;

type Uses = { store: AllocatorStore; ledger: Ledger; mode: Mode; drivers: Drivers; clock: Clock; log: Log };

async function probe({ store, drivers, clock, log }: Uses, deviceId: string): Promise<Probe> {
  const [device, unknown] = [store.devices.get(deviceId), { lifecycleState: "unknown", responsive: false } as const];
  const access = device?.access;
  if (!access) return unknown;
  const driver = drivers[access.platform];
  const deadline = { ms: driver.timing.callMs, what: "Probing" };
  return withDeadline(clock, deadline, (signal) => driver.probe(device, access, signal)).catch((err: unknown) => {
    log.warn({ err, device: deviceId }, "a device could not be probed");
    return unknown;
  });
}

function replaceable({ store, mode }: Uses, deviceId: string): Device {
  const device = store.devices.findLive(deviceId);
  if (!device)
    throw new SimhostError("not_found", `There is no device ${deviceId}.`, "`simhost status` lists the devices.");
  const refuse = (reason: string, why: string): SimhostError =>
    new SimhostError(reason, `${deviceId} cannot be replaced: ${why}.`);
  if (!isManaged(device)) throw refuse("unsupported", "the host does not manage it");
  if (mode.closedFor()) throw refuse("device_busy", "the host is stopping or in maintenance");
  if (device.holder !== undefined) throw refuse("device_busy", "it is leased");
  if (device.state !== "ready" && !isWithheldIdle(device)) throw refuse("device_busy", `it is ${device.state}`);
  return device;
}

export function continuityCalls(uses: Uses): Calls {
  const { store, ledger } = uses;
  const calls: Calls = {
    probe: ({ deviceId }) => probe(uses, deviceId),
    holdDevices: ({ deviceIds }) => done(store.commit(() => store.frozenDevices.set(deviceIds))),
    withhold: ({ deviceId, reason }) => {
      const device = store.devices.findLive(deviceId);
      const isInPool = device && (!isLeaving(device) || isWithheldIdle(device));
      if (isInPool) store.commit(() => ledger.withhold(device, reason));
      return { changed: Boolean(isInPool) };
    },
    reinstate: ({ deviceId, evidenceFrom }) => {
      const device = store.devices.findLive(deviceId);
      if (!device?.withheld) return { changed: false };
      if (evidenceFrom < device.withheld.since) {
        const message =
          "The snapshots pass the gate, but the first one is from before the device went into maintenance.";
        throw new SimhostError("stale_evidence", message, "Capture two new snapshots, and check those.");
      }
      store.commit(() => ledger.reinstate(device));
      return { changed: true };
    },
    withholdIdle: ({ deviceId }) => {
      const device = replaceable(uses, deviceId);
      if (!device.withheld) store.commit(() => ledger.withhold(device, "The host's owner asked for its replacement."));
      return {};
    },
    replace: ({ deviceId }) =>
      store.successorOf(deviceId) ?? store.commit(() => ledger.replace(replaceable(uses, deviceId))),
  };
  return calls;
}
