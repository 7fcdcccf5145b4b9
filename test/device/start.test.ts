import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { DEVICE_PROCESS_FILES } from "../../src/contract/device-files.ts";
import { programPath } from "../../src/home/release.ts";
import { launch, scratchDir } from "../support/commands.ts";

test("a device's process that cannot record itself, as on a full disk, ends and says why", async () => {
  const dir = scratchDir();
  const launchFile = join(dir, DEVICE_PROCESS_FILES.launch);
  writeFileSync(launchFile, JSON.stringify({ platform: "ios", id: "udid", deviceSet: dir, holder: "alice" }));
  mkdirSync(join(dir, DEVICE_PROCESS_FILES.record));
  const running = launch(programPath("device"), [dir]);
  onTestFinished(() => {
    running.child.kill();
    rmSync(dir, { recursive: true });
  });
  await expect.poll(() => running.code).toBe(1);
  expect(running.stderr).toContain("EISDIR");
});
