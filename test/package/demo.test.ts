import { join } from "node:path";
import { expect, test } from "vitest";
import { launch, ROOT } from "../support/commands.ts";

// No type check covers the scripts, so this is what notices a name that has moved.
test("the demo loads, and answers an unknown flag with its usage", async () => {
  const { code, stderr } = await launch(join(ROOT, "scripts/demo.ts"), ["--feet"]).finished;
  expect([code, stderr]).toEqual([2, expect.stringContaining("--fleet")]);
});
