import type { Capacity } from "../../contract/device.ts";
import type { Problem } from "../../contract/errors.ts";
import { limitedTo } from "../../contract/reserved-slots.ts";
import { PLATFORMS, type PlatformCatalog } from "../../contract/shape.ts";
import type { Clock } from "../../system/async/clock.ts";
import type { Monitor } from "../controllers/monitor.ts";
import type { Catalogs } from "../observe/catalogs.ts";
import type { PressureGauge } from "../observe/pressure.ts";
import { describeCapacity, dimensionsOf, obtainableSlots, perPlatform } from "../policy/capacity.ts";
import { noOffer } from "../policy/refusals.ts";
import type { Admission } from "./admission.ts";

const WAIT_MS = 2000;
const PRESSURE_FRESH_MS = 5000;

type Uses = { catalogs: Catalogs; gauge: PressureGauge; monitor: Monitor; admission: Admission; clock: Clock };

function whyUnusable({ platform, problem, runtimes }: PlatformCatalog): Problem | undefined {
  if (problem || runtimes.length > 0) return problem;
  const hint = "The host's owner can install one with `simhost prepare`.";
  return { reason: "preparation_required", message: `No ${platform} runtime is installed.`, hint };
}

/** Does the slow reading, and returns the catalogs. */
async function lookForOffers({ catalogs, gauge }: Uses): Promise<PlatformCatalog[]> {
  const [known] = await Promise.all([
    Promise.all(PLATFORMS.map((platform) => catalogs.known(platform, WAIT_MS))),
    gauge.sample.refreshWithin(PRESSURE_FRESH_MS, WAIT_MS),
  ]);
  return known;
}

/** A platform without its tools or a runtime has no slots at all. */
function offersToAnyone({ monitor, admission, clock }: Uses, known: PlatformCatalog[]): Capacity {
  const occupancy = monitor.occupancy();
  const counted = describeCapacity(occupancy);
  const platforms = perPlatform((platform) => {
    const { running, managed } = counted.platforms[platform];
    const catalog = known.find((one) => one.platform === platform);
    const problem = catalog && whyUnusable(catalog);
    if (!problem) return { running, managed, ...admission.offerOf(platform) };
    // A listing that failed may work the next time, so it does not switch the platform off.
    if (problem.reason === "inventory_unavailable") return { running, managed, ...noOffer(problem) };
    return { running: { ...running, limit: 0 }, managed: { ...managed, limit: 0 }, ...noOffer(problem) };
  });
  const ofPlatforms = PLATFORMS.reduce((sum, platform) => sum + (platforms[platform].free ?? 0), 0);
  const [, , wholeHost] = dimensionsOf(occupancy, "web");
  return { running: counted.running, free: Math.min(ofPlatforms, obtainableSlots(wholeHost, clock.now())), platforms };
}

/** The capacity, with what can really be leased: by one class, or else by all users together. */
export async function capacityWithOffers(uses: Uses, forClass: string | undefined): Promise<Capacity> {
  const offers = offersToAnyone(uses, await lookForOffers(uses));
  return forClass === undefined ? offers : limitedTo(uses.admission.slotsOpenTo(forClass), offers);
}
