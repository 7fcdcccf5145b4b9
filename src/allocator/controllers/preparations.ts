import type { Preparation } from "../../contract/allocator-records.ts";
import { messageOf, SimhostError, toProblem } from "../../contract/errors.ts";
import type { Runtime } from "../../contract/shape.ts";
import type { PreparationRequest } from "../../contract/upkeep.ts";
import { matchesVersion } from "../../contract/versions.ts";
import type { Drivers } from "../../drivers/driver.ts";
import { type Clock, withDeadline } from "../../system/async/clock.ts";
import type { Loops } from "../../system/async/loops.ts";
import type { Log } from "../../system/fs/log.ts";
import type { NewId } from "../../system/ids.ts";
import { Part } from "../../system/part.ts";
import type { Catalogs } from "../observe/catalogs.ts";
import type { Disk } from "../observe/disk.ts";
import type { Mode } from "../state/mode.ts";
import type { AllocatorStore } from "../state/store.ts";

const DOWNLOAD_MS = 3 * 3_600_000;
/** A download that is interrupted this often may itself be what crashes the allocator. */
const MAX_STARTS = 10;

type Ending = Pick<Preparation, "state" | "runtime" | "problem">;

function failed(reason: string, message: string, hint?: string): Ending {
  return { state: "failed", problem: { reason, message, hint } };
}

type Uses = {
  store: AllocatorStore;
  mode: Mode;
  catalogs: Catalogs;
  disk: Disk;
  drivers: Drivers;
  loops: Loops;
  clock: Clock;
  newId: NewId;
  log: Log;
};

/** Downloads of runtimes, which only the owner can ask for. One that is cut off starts again by itself. */
export class Preparations extends Part<Uses> {
  /** By platform, since a platform's tools cannot install two things at once. */
  readonly #running = new Map<string, AbortController>();

  begin(request: PreparationRequest): Preparation {
    const { store, mode, newId } = this.uses;
    if (mode.closedFor())
      throw new SimhostError("service_restarting", "The host is stopping or in maintenance.", "Try again later.");
    const isSame = (other: Preparation): boolean => JSON.stringify(other.request) === JSON.stringify(request);
    const fresh: Preparation = { id: newId("preparation"), request, state: "downloading", percent: 0, starts: 0 };
    return store.preparations.live().find(isSame) ?? store.commit(() => store.preparations.put(fresh));
  }

  async follow(id: string, waitMs: number, signal: AbortSignal): Promise<Preparation> {
    const { preparations, changes } = this.uses.store;
    const before = preparations.get(id);
    if (!before) throw new SimhostError("not_found", `There is no preparation ${id}.`);
    await changes.until(() => preparations.get(id) !== before, waitMs, signal);
    return preparations.get(id) ?? before;
  }

  isIdle(): boolean {
    return this.#running.size === 0;
  }

  advance(): void {
    const { store, mode, loops, clock } = this.uses;
    if (mode.closedFor()) {
      for (const controller of this.#running.values()) controller.abort();
      return;
    }
    for (const preparation of store.preparations.live()) {
      const { platform } = preparation.request;
      if (this.#running.has(platform)) continue;
      const controller = new AbortController();
      this.#running.set(platform, controller);
      const prepareAndRecord = async (): Promise<void> => {
        const ending = await this.#prepare(preparation, controller.signal);
        if (ending) this.#update(preparation.id, { ...ending, finishedAt: clock.now() });
      };
      void loops.watch("recording a download", platform, prepareAndRecord, 2 * DOWNLOAD_MS).then(() => {
        this.#running.delete(platform);
        if (controller.signal.aborted) store.changes.notify();
      });
    }
  }

  /** Returns nothing if the host closed meanwhile. The record then stays live, to be resumed. */
  async #prepare({ id, request, starts }: Preparation, signal: AbortSignal): Promise<Ending | undefined> {
    const { disk, drivers, clock } = this.uses;
    const { downloader } = drivers[request.platform];
    try {
      const present = await this.#installed(request);
      if (present) return { state: "prepared", runtime: present };
      if (!downloader)
        return failed(
          "unsupported",
          `There is nothing to download for ${request.platform}.`,
          "Install that version by hand.",
        );
      if (starts >= MAX_STARTS)
        return failed("download_failed", `The download was cut off ${starts} times.`, "Run `simhost prepare` again.");
      const diskLow = disk.refusalOf("download", request.platform, id);
      if (diskLow) return { state: "failed", problem: diskLow };

      this.#update(id, { starts: starts + 1 });
      const deadline = { ms: DOWNLOAD_MS, what: "The download", signal };
      await withDeadline(clock, deadline, (bounded) =>
        downloader.download(request, (percent) => this.#progress(id, percent), bounded),
      );
      // The tools exit 0 for packages that they never installed.
      const runtime = await this.#installed(request);
      if (runtime) return { state: "prepared", runtime };
      const message = `The download ended, but ${request.platform} ${request.osVersion} is not in the catalog.`;
      return failed("download_failed", message, "See `simhost doctor`.");
    } catch (error) {
      if (signal.aborted) return undefined;
      return error instanceof SimhostError
        ? { state: "failed", problem: toProblem(error) }
        : failed("download_failed", messageOf(error));
    }
  }

  async #installed({ platform, osVersion, imageTag }: PreparationRequest): Promise<Runtime | undefined> {
    const { problem, runtimes, models, defaultModelId } = await this.uses.catalogs.fresh(platform);
    if (problem) throw SimhostError.from(problem);
    // With no tag asked for, an image for a television does not count.
    const forPhones = models.find(({ id }) => id === defaultModelId)?.runtimeIds ?? [];
    const hasTag = (runtime: Runtime): boolean =>
      runtime.imageTag === imageTag || (!imageTag && forPhones.includes(runtime.id));
    return runtimes.find((runtime) => matchesVersion(runtime, osVersion) && hasTag(runtime));
  }

  #progress(id: string, reported: number): void {
    const percent = Math.min(100, Math.floor(reported));
    try {
      if (percent > (this.uses.store.preparations.get(id)?.percent ?? 100)) this.#update(id, { percent });
    } catch (err) {
      this.uses.log.warn({ err }, "a download's progress was not recorded");
    }
  }

  #update(id: string, changes: Partial<Preparation>): void {
    const { store } = this.uses;
    const current = store.preparations.findLive(id);
    if (current) store.commit(() => store.preparations.put({ ...current, ...changes }));
  }
}
