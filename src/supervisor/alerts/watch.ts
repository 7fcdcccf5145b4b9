/** Turns the daemon's events, and the state of the disk, into alerts. */

import type { HostEvent } from "../../contract/status.ts";
import { formatBytes } from "../../contract/text.ts";
import { type AlertData, tokenAlert } from "../../monitoring/webhooks.ts";
import { sleep, systemClock } from "../../system/async/clock.ts";
import type { Loops } from "../../system/async/loops.ts";
import type { Services } from "../processes/services.ts";
import type { SupervisorStore } from "../state/store.ts";
import type { Outbox } from "./outbox.ts";

const LONG_POLL_MS = 20_000;
const PAUSE_MS = 1000;
const CAUGHT_UP_BELOW = 100;
const DEVICE_FAILURES = ["provisioning_failed", "device_died", "device_offline", "device_erased", "allocation_lost"];

type Uses = {
  services: Pick<Services, "allocator" | "daemon">;
  store: SupervisorStore;
  outbox: Outbox;
  loops: Loops;
  signal: AbortSignal;
};

function alertFor(event: HostEvent): [type: string, data: AlertData] | undefined {
  const { type, device, lease, seat, external, reason = "" } = event;
  if (type === "device.quarantined") return [type, { device, message: `${device?.name} is in quarantine. ${reason}` }];
  if (type === "device.maintenance") return [type, { device, message: `${device?.name} is in maintenance. ${reason}` }];
  if (type === "seat.external_device") return [type, { seat, external, message: `For ${seat?.lead}: ${reason}` }];
  if (type === "token.expiring" || type === "token.expired") return tokenAlert(event);
  if (type === "lease.silent") return [type, { lease, message: reason }];
  if (!type.startsWith("lease.") || !DEVICE_FAILURES.includes(reason)) return undefined;
  return ["lease.failed", { lease, reason, message: lease?.ended?.message ?? reason }];
}

/** One alert as the disk falls below its floor, and one as it recovers. */
async function checkDisk({ services, store, outbox, signal }: Uses): Promise<void> {
  const { freeBytes, floorBytes } = await services.allocator.call("disk", {}, { signal });
  const wasLow = store.diskIsLow.get() ?? false;
  // The margin keeps a disk that hovers at its floor from sending a stream of alerts.
  const isLow = freeBytes < floorBytes * (wasLow ? 1.1 : 1);
  if (isLow === wasLow) return;
  const message = `The disk has ${formatBytes(freeBytes)} free, and disk.floorBytes is ${formatBytes(floorBytes)}.`;
  store.commit(() => {
    store.diskIsLow.set(isLow);
    outbox.add(isLow ? "disk.low" : "disk.recovered", { freeBytes, floorBytes, message });
  });
}

/** A request is refused before the floor is reached, since its device needs room too. */
function noteRefusalForDisk({ store, outbox }: Uses, { lease }: HostEvent): void {
  if (Date.now() - (store.diskRefusalAlertedAt.get() ?? 0) < 3_600_000 || store.diskIsLow.get()) return;
  store.diskRefusalAlertedAt.set(Date.now());
  outbox.add("disk.low", {
    message: lease?.ended?.message ?? "A request was refused because the disk is nearly full.",
  });
}

/** `afterNews` runs after each page of events, and at least every 20 seconds. */
export async function watchForAlerts(uses: Uses, afterNews: () => Promise<void>): Promise<void> {
  const { services, store, outbox, loops, signal } = uses;
  let [after, mustNotWait, isCaughtUp] = [store.eventCursor.get() ?? undefined, true, true];
  const watchDisk = (): Promise<boolean> => loops.watch("watching the disk for alerts", "", () => checkDisk(uses));

  async function readPage(): Promise<void> {
    const waitMs = mustNotWait ? 0 : LONG_POLL_MS;
    // After a failure the next call answers at once, so that the failure stops showing.
    mustNotWait = true;
    const { events, cursor } = await services.daemon.call("follow", { after, waitMs }, { signal });
    const alerts = events.map(alertFor).filter((alert) => alert !== undefined);
    const refusal = events.find(({ reason }) => reason === "disk_low");
    if (refusal) await watchDisk();
    // The cursor is saved only with an alert, because reading other events again after a restart is harmless.
    if (after === undefined || alerts.length > 0 || refusal) {
      store.commit(() => {
        for (const [type, data] of alerts) outbox.add(type, data);
        if (refusal) noteRefusalForDisk(uses, refusal);
        store.eventCursor.set(cursor);
      });
    }
    [after, mustNotWait, isCaughtUp] = [cursor, false, events.length < CAUGHT_UP_BELOW];
  }

  while (!signal.aborted) {
    const hasRead = await loops.watch("turning events into alerts", "", readPage);
    // `afterNews` reads every device. The pause lets events collect, and lets the request that caused them finish.
    if (!hasRead || isCaughtUp) await sleep(systemClock, PAUSE_MS, signal);
    if (!hasRead || signal.aborted) continue;
    const isWell = [await watchDisk(), await loops.watch("replacing unproven devices", "", afterNews)].every(Boolean);
    mustNotWait ||= !isWell;
  }
}
