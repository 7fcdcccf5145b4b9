import type { Resolution } from "../../contract/allocator-protocol.ts";
import { hasReason, messageOf, type Problem, toProblem } from "../../contract/errors.ts";
import type { Fault } from "../../contract/faults.ts";
import { resolveShape } from "../../contract/resolve-shape.ts";
import {
  type Catalog,
  PLATFORMS,
  type Platform,
  type PlatformCatalog,
  type ShapeRequest,
} from "../../contract/shape.ts";
import type { Drivers } from "../../drivers/driver.ts";
import { type Clock, withDeadline } from "../../system/async/clock.ts";
import { perPlatform } from "../policy/capacity.ts";
import { listingFailed } from "../policy/refusals.ts";
import { Observed } from "./observed.ts";

const FRESH_MS = 30_000;
/** A status may be asked for every second, and some platforms' tools are slow to start. */
const FRESH_FOR_STATUS_MS = 10 * 60_000;
/** A request is answered within 20 seconds. This leaves time to say that the tools did not answer. */
const WAIT_MS = 12_000;

/** What each platform can run. A platform whose tools are broken is off by itself. */
export class Catalogs {
  readonly #catalogs: Record<Platform, Observed<Catalog>>;

  constructor(drivers: Drivers, clock: Clock, onChange: () => void) {
    this.#catalogs = perPlatform((platform) => {
      const driver = drivers[platform];
      const deadline = { ms: driver.timing.callMs, what: `Listing ${platform} models` };
      const read = (): Promise<Catalog> => withDeadline(clock, deadline, (signal) => driver.catalog(signal));
      return new Observed({ clock, read, onChange });
    });
  }

  async all(): Promise<PlatformCatalog[]> {
    const refresh = (catalog: Observed<Catalog>): Promise<void> =>
      catalog.value ? catalog.refreshUnlessSlow(0, WAIT_MS) : catalog.refreshWithin(0, WAIT_MS);
    await Promise.all(Object.values(this.#catalogs).map(refresh));
    return PLATFORMS.map((platform) => this.#current(platform));
  }

  /** A listing that began after this call. It takes as long as the tools do. */
  async fresh(platform: Platform): Promise<PlatformCatalog> {
    const catalog = this.#catalogs[platform];
    await catalog.refresh(0).then(() => catalog.refresh(0));
    return this.#current(platform);
  }

  /** A listing that is not old, or the last one if the tools are slow. */
  async recent(platform: Platform, waitMs: number): Promise<PlatformCatalog> {
    const catalog = this.#catalogs[platform];
    await catalog.refreshWithin(catalog.value && !catalog.error ? FRESH_MS : 0, catalog.value ? 2000 : waitMs);
    return this.#current(platform);
  }

  /** The last listing. Only the first is waited for. A platform with nothing to offer is looked at again sooner. */
  async known(platform: Platform, waitMs: number): Promise<PlatformCatalog> {
    const catalog = this.#catalogs[platform];
    if (catalog.isPending) await catalog.refreshUnlessSlow(0, waitMs);
    else
      void catalog.refresh(
        this.#current(platform).runtimes.length > 0 && !catalog.error ? FRESH_FOR_STATUS_MS : FRESH_MS,
      );
    return this.#current(platform);
  }

  /** Answers from the last listing. A request waits for a new listing only if the last one would refuse it. */
  async resolve(request: ShapeRequest): Promise<Resolution> {
    const known = this.resolveKnown(request);
    if ("shape" in known) return known;
    await this.#catalogs[request.platform].refreshWithin(0, WAIT_MS);
    return this.resolveKnown(request);
  }

  resolveKnown(request: ShapeRequest): Resolution {
    void this.#catalogs[request.platform].refresh(FRESH_MS);
    return resolveShape(this.#current(request.platform), request);
  }

  /** Whether the platform's first listing is still to come. */
  isPending(platform: Platform): boolean {
    return this.#catalogs[platform].isPending;
  }

  /** Requests go on from the last listing, so nothing else would show that the newer ones fail. */
  faults(): Fault[] {
    return PLATFORMS.flatMap((subject) => {
      const { error } = this.#catalogs[subject];
      if (!error || hasReason(error, "platform_unavailable")) return [];
      return [{ job: "listing models", subject, message: `Listing ${subject} models failed: ${messageOf(error)}` }];
    });
  }

  #current(platform: Platform): PlatformCatalog {
    const off = (problem: Problem): PlatformCatalog => ({
      platform,
      available: false,
      problem,
      models: [],
      runtimes: [],
    });
    const { value, error } = this.#catalogs[platform];
    if (hasReason(error, "platform_unavailable")) return off(toProblem(error));
    if (value) return { platform, available: true, ...value };
    const cause = error ? messageOf(error) : "the tools have not answered yet.";
    return off(listingFailed(`The host could not list its ${platform} models: ${cause}`));
  }
}
