/** Devices as users see them. */

import type { Device } from "../../contract/allocator-records.ts";
import { publicShape } from "../../contract/shape.ts";
import type { PublicDevice } from "../../contract/status.ts";

export function deviceView({ id, access, shape }: Pick<Device, "id" | "access" | "shape">): PublicDevice {
  return { id: access?.id ?? id, name: id, shape: publicShape(shape) };
}

export const DEVICE_STATE_VIEWS = [
  "booting",
  "warm",
  "idle",
  "leased",
  "resetting",
  "removing",
  "quarantined",
  "maintenance",
];

export function deviceStateView({ state, reused, withheld }: Device): string {
  if (withheld) return "maintenance";
  if (state === "ready") return reused ? "idle" : "warm";
  return ["planned", "creating", "claiming", "validating"].includes(state) ? "booting" : state;
}
