import { rmSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { scratchDir } from "../support/commands.ts";
import { replacing } from "../support/releases.ts";
import { MODES } from "./modes.ts";
import { prepareRelease } from "./release.ts";
import { runChaos } from "./run.ts";

const remove = (dir) => rmSync(dir, { recursive: true, force: true });

async function run(mode, faults, bugs = []) {
  const dir = scratchDir();
  onTestFinished(() => remove(dir));
  const result = await runChaos({ mode, release: await prepareRelease(dir, mode, bugs), seed: 1, faults, minutes: 1 });
  if (bugs.length > 0) result.folders.forEach(remove);
  return result;
}

const oneOfEach = (...kinds) => Object.fromEntries(kinds.map((kind) => [kind, 1]));

test("a short run on real browsers breaks no promise and leaks nothing @slow", async () => {
  const deck = oneOfEach(
    "kill daemon",
    "kill allocator",
    "kill supervisor",
    "stop frontend",
    "lose reply",
    "fill disk",
    "run maintenance",
  );
  // A simulator whose creation is cut off holds its slot for half a minute, so iOS joins only in the calm round.
  const { problems, summary, kept } = await run({ ...MODES.real, deck, platforms: { web: 2, android: 1 } }, 7);
  expect(problems, `${summary}\n${kept}`).toEqual([]);
});

test("a fleet keeps every promise while a replica, a host and PostgreSQL are killed under traffic @slow", async () => {
  const deck = oneOfEach(
    "kill replica",
    "kill postgres",
    "kill daemon",
    "kill frontend",
    "cut link",
    "stall link",
    "drain host",
    "lose reply",
  );
  const { problems, faults, summary, kept } = await run({ ...MODES.fleet, hosts: 2, deck }, 16);
  expect(problems, `${summary}\n${kept}`).toEqual([]);
  expect(Object.keys(faults)).toEqual(expect.arrayContaining(["kill replica", "kill postgres", "kill daemon"]));
});

test("a run catches a host that lets one user drive another's device @slow", async () => {
  const bug = replacing(
    "src/daemon/leases/admission/ownership.ts",
    "if (lease.ownerUserId === principal.userId) return lease;",
    "if (lease) return lease;",
  );
  const { problems } = await run({ ...MODES.instant, deck: oneOfEach("lose reply") }, 40, [bug]);
  expect(problems).toContainEqual(expect.stringMatching(/^Invariant 2: .* by \w+ ran on \w+'s lease/));
});

test("a run catches a gateway that forgets where a key went @slow", async () => {
  const bug = replacing(
    "src/gateway/placement/decisions.ts",
    "if (isKeyAway && !isSameSpot(key, placed))",
    "if (false)",
  );
  const { problems } = await run({ ...MODES.fleet, hosts: 2, deck: oneOfEach("lose reply") }, 30, [bug]);
  expect(problems).toContainEqual(expect.stringMatching(/^Invariant 1: The key \S+ made \S+ and /));
});
