import { WITHOUT_DATABASE_MS } from "../../contract/fleet.ts";
import { type Clock, sleep } from "../../system/async/clock.ts";
import { sharedRun } from "../../system/async/shared-run.ts";
import { Part } from "../../system/part.ts";
import { databaseUnavailable } from "../store/database.ts";

export const READ_EVERY_MS = 1000;
/** A replica that has read nothing for this long was frozen, or its database is. */
export const BEHIND_AFTER_MS = 3000;
const CATCH_UP_MS = 1000;

/** How old this replica's copy of the credentials is. `read` brings that copy up to date. */
export class Contact extends Part<{ clock: Clock; read: () => Promise<void> }> {
  /** Resolves after a read that began after this call. */
  readonly refresh = sharedRun(() => this.#read());
  #readAt = Number.NEGATIVE_INFINITY;
  #isFailing = false;

  /** Throws once the replica has been without its database for too long to serve anybody. */
  requireKept(): void {
    if (this.#ageMs() >= WITHOUT_DATABASE_MS) throw databaseUnavailable();
  }

  /** A replica that wakes from a freeze may have missed a revocation. One whose database is known to be away does not wait. */
  catchUp(): Promise<void> | undefined {
    if (this.#ageMs() < BEHIND_AFTER_MS || this.#isFailing) return void this.requireKept();
    const refreshed = this.refresh().catch(() => undefined);
    return Promise.race([refreshed, sleep(this.uses.clock, CATCH_UP_MS)]).then(() => this.requireKept());
  }

  async #read(): Promise<void> {
    const { clock, read } = this.uses;
    const began = clock.monotonic();
    await read().catch((error: unknown) => {
      this.#isFailing = true;
      throw error;
    });
    [this.#readAt, this.#isFailing] = [began, false];
  }

  #ageMs(): number {
    return this.uses.clock.monotonic() - this.#readAt;
  }
}
