import { expect, test } from "vitest";
import { parseEmulatorCommand } from "../../src/android-tools/emulator-processes.ts";
import { HAS_SAMPLES, sample } from "../support/samples.ts";

test.skipIf(!HAS_SAMPLES)("emulators in a process table, among their helpers", () => {
  const rows = sample("macos/ps-two-emulators.txt").trim().split("\n");
  const emulators = rows.flatMap((row) => parseEmulatorCommand(row.trim().split(/ +/).slice(4)) ?? []);
  expect(emulators).toEqual([
    { avd: expect.stringMatching(/^amslot-394/), port: 5556 },
    { avd: expect.stringMatching(/^amslot-039/), port: 5554 },
  ]);
});
