import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { launch, scratchDir, succeeded } from "../support/commands.ts";
import { Tally } from "../support/tally.ts";

test("a run goes on from its tally, repeats no seed, and keeps other modes and failed batches apart", async () => {
  const dir = scratchDir();
  onTestFinished(() => rmSync(dir, { recursive: true }));
  const file = join(dir, "tally.ndjson");
  const earlier = { seconds: 1, kinds: {}, problems: [] };
  new Tally(file).add({ ...earlier, mode: "allocator", firstSeed: 1, lastSeed: 4, count: 4 });
  new Tally(file).add({ ...earlier, mode: "host", firstSeed: 50, lastSeed: 52, count: 3, problems: ["a bug"] });

  const { stdout } = await succeeded(
    launch(join(import.meta.dirname, "main.ts"), ["--seeds", "6", "--tally", file]).finished,
  );
  const last = JSON.parse(readFileSync(file, "utf8").trim().split("\n").at(-1));
  expect(last).toMatchObject({ mode: "allocator", firstSeed: 5, lastSeed: 6, count: 2 });
  expect(stdout).toMatch(/allocator: 6 seeds .* No problem/);
  expect(stdout).toMatch(/host: 3 seeds .* 3 of them were in batches with problems, from seed 50/);
});
