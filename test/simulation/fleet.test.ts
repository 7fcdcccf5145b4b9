import { expect, test } from "vitest";
import { PLANTED_BUGS, simulateFleet } from "./fleet-scenario.ts";

const MUST_HAPPEN = [
  "acquired",
  "lane given up",
  "waiting simulator_capacity",
  "rejected expired",
  "rejected host_removed",
  "rejected host_unreachable",
  "rejected lane_conflict",
  "rejected too_many_leases",
  "error database_unavailable",
];

test.each([
  ["two seeds", 2, []],
  ["many seeds @slow", 30, MUST_HAPPEN],
])("a fleet keeps every promise over %s", async (_howMany, seeds, mustHappen) => {
  const seen = new Set();
  const unseen = () => mustHappen.filter((name) => !seen.has(name));
  // About one seed in twenty gives up a lane, and any change of timing changes which.
  for (let seed = 1; seed <= seeds || (seed <= 100 && unseen().length > 0); seed++) {
    const result = await simulateFleet(seed);
    expect(result.violations, `npm run simulate -- --fleet --seed ${seed}`).toEqual([]);
    for (const name of result.seen) seen.add(name);
  }
  expect(unseen()).toEqual([]);
});

test.each(Object.keys(PLANTED_BUGS))("the checker sees a planted bug: %s @slow", async (name) => {
  const bug = PLANTED_BUGS[name];
  let violation = "";
  for (let seed = 1; seed <= 100 && !violation; seed++)
    [violation = ""] = (await simulateFleet(seed, undefined, bug)).violations;
  expect(violation).toMatch(bug.breaks);
});
