import { describe, expect, onTestFinished, test, vi } from "vitest";
import { Steps } from "../../src/allocator/controllers/steps.ts";
import { Ledger } from "../../src/allocator/state/ledger.ts";
import { Mode } from "../../src/allocator/state/mode.ts";
import { simulateHost } from "./host-scenario.ts";
import { simulate } from "./scenario.ts";

const OF_THE_HOST = [
  "command",
  "epoch",
  ...["healed", "authorization_revoked", "expired", "device_died", "cancelled", "maintenance"].map(
    (how) => `lease ${how}`,
  ),
];
const OF_THE_ALLOCATOR = [
  ...[
    "attempt.granted",
    "released",
    "cancelled",
    "superseded",
    "expired",
    "device_died",
    "host_rebooted",
    "maintenance",
  ],
  ...[
    "simulator_capacity",
    "disk_low",
    "pressure",
    "provisioning_failed",
    "inventory_unavailable",
    "service_restarting",
  ],
  ...["device.ready", "device.resetting", "device.quarantined", "maintenance.complete", "crash", "late effect"],
  ...["seat existing", "seat created", "seat adopted", "create_uncertain"],
];

async function expectSeedsToHold(run, seeds, flag, mustHappen) {
  const seen = new Set();
  for (let seed = 1; seed <= seeds; seed++) {
    const result = await run(seed);
    expect(result.violations, `npm run simulate --${flag} --seed ${seed}`).toEqual([]);
    for (const name of result.seen) seen.add(name);
  }
  expect(mustHappen.filter((name) => !seen.has(name))).toEqual([]);
}

describe.each([
  ["a few seeds", 150, 30],
  ["many seeds @slow", 1000, 300],
])("over %s", (_howMany, allocatorSeeds, hostSeeds) => {
  test("the allocator keeps every promise, and reaches every kind of outcome", () =>
    expectSeedsToHold(simulate, allocatorSeeds, "", OF_THE_ALLOCATOR));

  test("the daemon with it keeps every promise, and reaches every kind of outcome", () =>
    expectSeedsToHold(simulateHost, hostSeeds, " --host", OF_THE_HOST));
});

const { move } = Ledger.prototype;

function skipReset(device, state, changes) {
  return move.call(this, device, state === "resetting" ? "ready" : state, changes);
}

test.each([
  ["No missing or dirty device is granted", Ledger, "move", skipReset],
  ["Concurrent boots are limited", Steps, "mayStartAnother", () => true],
  ["No lease outlives a reboot", Mode, "recoverFromReboot", () => {}],
  ["Nothing is admitted during maintenance", Mode, "closedFor", () => undefined],
])("the checker sees a planted bug that breaks: %s @slow", async (promise, part, method, bug) => {
  const planted = vi.spyOn(part.prototype, method).mockImplementation(bug);
  onTestFinished(() => planted.mockRestore());
  let isSeen = false;
  for (let seed = 1; seed <= 200 && !isSeen; seed++)
    isSeen = (await simulate(seed)).violations.some((violation) => violation.startsWith(promise));
  expect(isSeen).toBe(true);
});

// Each once left a seat's simulator running: its boot began just after its request had run out.
test.each([10_460, 12_196, 12_243])("seed %i keeps every promise", async (seed) => {
  expect((await simulate(seed)).violations).toEqual([]);
});

// A lease once left an earlier engine of its own running.
test("seed 1964 keeps every promise with the daemon", async () => {
  expect((await simulateHost(1964)).violations).toEqual([]);
});

test("a seed replays exactly", async () => {
  const traceOf = async (seed) => {
    const steps = [];
    await simulate(seed, (step, rig) => steps.push([step, rig?.records("devices")]));
    return steps;
  };
  expect(await traceOf(7)).toEqual(await traceOf(7));
  expect(await traceOf(7)).not.toEqual(await traceOf(8));
});
