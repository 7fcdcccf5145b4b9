import { appendFileSync, statSync, truncateSync } from "node:fs";
import { dirname } from "node:path";
import { freeBytesAt } from "../fs/files.ts";

const RESERVE_BYTES = 4 * 2 ** 20;
/** Whatever has filled the disk takes all that is freed, so only a little is freed at a time. */
const SLICE_BYTES = 128 * 2 ** 10;
/** With less free, a refill could take what another database has just freed for itself. */
const REFILL_ABOVE_BYTES = 8 * RESERVE_BYTES;
const RETRY_MS = 5000;

/** A file that holds disk space for a database, until the disk is full. */
export class DiskReserve {
  readonly #path: string;
  #refillAt = 0;

  constructor(path: string) {
    this.#path = path;
  }

  /** Makes the reserve whole, if it is not and the disk has room. */
  refill(): void {
    if (performance.now() < this.#refillAt) return;
    try {
      if (freeBytesAt(dirname(this.#path)) < REFILL_ABOVE_BYTES) return;
      appendFileSync(this.#path, Buffer.alloc(Math.max(0, RESERVE_BYTES - this.#size()), 1), { mode: 0o600 });
      this.#refillAt = Number.POSITIVE_INFINITY;
    } catch {
      // A quota refuses a write although the disk shows room.
      this.#refillAt = performance.now() + RETRY_MS;
    }
  }

  /** False if nothing is left to free. */
  freeSome(): boolean {
    const size = this.#size();
    if (size === 0) return false;
    truncateSync(this.#path, Math.max(0, size - SLICE_BYTES));
    if (this.#refillAt === Number.POSITIVE_INFINITY) this.#refillAt = 0;
    return true;
  }

  #size(): number {
    return statSync(this.#path, { throwIfNoEntry: false })?.size ?? 0;
  }
}
