import { expect, test } from "vitest";
import { processesNaming } from "../support/commands.ts";
import { TestHost } from "../support/host.ts";

// Found by chaos, seed 3.
test("a session keeps its app when the restart of its engine is itself cut off", async () => {
  const host = await TestHost.withStandIns().start();
  const alice = await host.user("alice");
  const { lease } = await alice.acquire({ shape: { platform: "android", deviceType: "Pixel 8" }, lane: "work" });
  await alice.command("work", "open", ["com.android.settings"], { testIme: false });
  const tap = () => alice.command("work", "press", ["300", "600"]);
  await host.killEngine(lease.id);

  // With the emulator stopped, the restart cannot get as far as opening the app.
  const [emulator] = processesNaming(`${host.tools.dir}/programs/emulator -avd`);
  process.kill(emulator.pid, "SIGSTOP");
  const interrupted = tap();
  await expect.poll(() => host.enginePid(lease.id)).toBeDefined();
  await host.kill("daemon");
  await host.killEngine(lease.id);
  process.kill(emulator.pid, "SIGCONT");

  expect(await interrupted).toHaveProperty("error");
  expect(await tap()).toMatchObject({ result: { ok: true } });
});
