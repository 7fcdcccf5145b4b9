/** The refusals that more than one part of the allocator gives. */

import type { Offer, Pressure } from "../../contract/device.ts";
import type { Problem } from "../../contract/errors.ts";
import type { Refusal } from "../../contract/refusals.ts";
import { RETRY_AFTER_MS } from "../../contract/refusals.ts";

/** The user has to wait for a slot or a device. `attemptKey` names the attempt that is in the way. */
export function takenRefusal(message: string, attemptKey?: string): Refusal {
  return {
    reason: "simulator_capacity",
    message,
    retryAfterMs: RETRY_AFTER_MS,
    holders: attemptKey ? [attemptKey] : [],
  };
}

export function noOffer({ reason, message, hint }: Problem): Offer {
  return { free: 0, unavailable: { reason, message, hint } };
}

export function listingFailed(message: string): Problem {
  return { reason: "inventory_unavailable", message, hint: "Try again shortly. If it lasts, tell the host's owner." };
}

/** It has no retry time, since waiting does not cure it. */
export function unlistedRefusal(problem: string): Refusal {
  return {
    reason: "inventory_unavailable",
    message: `${problem} The host creates no more simulators of that runtime for now.`,
    hint: "Two builds of one runtime cause this. Find them with `xcrun simctl runtime list`, and remove one with `xcrun simctl runtime delete ID`. Or ask for another --os.",
  };
}

export function provisioningFailed(cause: string): Refusal {
  return {
    reason: "provisioning_failed",
    message: `The device did not start: ${cause}`,
    hint: "Ask again with a new key. If it keeps failing, tell the host's owner.",
  };
}

export function pressureRefusal(pressure: Pressure): Refusal {
  const { cause, loadRatio = 0, availableMemoryRatio = 0 } = pressure;
  const message = {
    load: `The host is busy: its load is ${loadRatio.toFixed(1)} for each core, above the setting pressure.maxLoadRatio.`,
    memory: `The host is short of memory: ${Math.round(availableMemoryRatio * 100)}% is available.`,
    probe_unavailable: "The host could not read its own load and memory.",
  }[cause];
  return { reason: "pressure", message, retryAfterMs: RETRY_AFTER_MS, pressure };
}
