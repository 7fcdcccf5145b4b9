import type { Device } from "../../contract/allocator-protocol.ts";
import { isWithheldIdle } from "../../contract/allocator-protocol.ts";
import { SimhostError } from "../../contract/errors.ts";
import type { Deploy } from "../../contract/operations.ts";
import { sameUdid } from "../../contract/shape.ts";
import type { Parts } from "../parts.ts";
import type { Deploys } from "./deploys.ts";

const RETRY_REPLACEMENT_MS = 15_000;

/** Decides when a device gets a controlled replacement, which then runs as a deploy. */
export class Replacements {
  readonly #parts: Parts;
  readonly #deploys: Deploys;

  constructor(parts: Parts, deploys: Deploys) {
    this.#parts = parts;
    this.#deploys = deploys;
  }

  async replace(device: string): Promise<Deploy> {
    const { devices } = await this.#parts.services.allocator.call("status", {});
    const found = devices.find(({ id, access, holder }) =>
      [id, access?.id, holder].some((own) => sameUdid(device, own)),
    );
    if (!found)
      throw new SimhostError("not_found", `There is no device ${device}.`, "`simhost status` lists the devices.");
    return this.#begin(found);
  }

  /** Replaces one idle device that is in maintenance, if nothing else is going on. A failed replacement is left. */
  async replaceWhatIsDue(): Promise<void> {
    const { services, store, signal } = this.#parts;
    const { devices } = await services.allocator.call("status", {}, { signal });
    const due = devices.find((device) => isWithheldIdle(device) && !device.replaces && device.shape.udid === undefined);
    const { source, finishedAt = 0 } = this.#deploys.recent().at(-1) ?? {};
    const hasJustFailed = source === due?.id && Date.now() - finishedAt < RETRY_REPLACEMENT_MS;
    if (due && !hasJustFailed && store.deploys.live().length + store.epochs.live().length === 0) this.#begin(due);
  }

  #begin({ id }: Device): Deploy {
    if (this.#parts.store.epochs.live().length > 0) {
      throw new SimhostError(
        "device_busy",
        `${id} cannot be replaced: the host is paused or in maintenance.`,
        "Try again once it is open.",
      );
    }
    return this.#deploys.begin({ kind: "replacement", source: id, todo: ["take-idle", "replace", "judge", "enforce"] });
  }
}
