import { expect, test } from "vitest";
import { ScriptedDaemon } from "../../simulation/scripted-daemon.ts";
import { Asker } from "./sharing-host.ts";

test.each([
  [100 * 2 ** 30, "provisioning_failed"],
  [0, "disk_low"],
])("an engine that does not start on a disk of %d bytes is %s, and its device goes", async (diskBytes, reason) => {
  const host = await ScriptedDaemon.start();
  host.engines.set = () => {
    host.machine.diskBytes = diskBytes;
    throw Object.assign(new Error("It exited as it started."), { reason: "engine_failed" });
  };
  expect(await new Asker(host, "ann").ask()).toMatchObject({ reason });
  expect(await host.runUntil(() => host.records("devices").length === 0, 600_000, 1000)).toBe(true);
});
