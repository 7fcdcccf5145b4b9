import { expect, test } from "vitest";
import { ScriptedHost } from "./scripted-host.ts";

test.each([
  [5, "with its end", true],
  [1000, "without waiting for its end", false],
])("a warm device's check of %d ms is told of %s", async (checkMs, _how, hasGrant) => {
  const host = await ScriptedHost.start({ warm: [{ platform: "ios", deviceType: "Phone", count: 1 }] });
  await host.run(10_000);
  host.machine.script.validate = checkMs;
  const poll = host.call("events", { waitMs: 20_000 });
  await host.request("key");
  await host.run(100, 1);

  const types = (await poll).value.events.map(({ type }) => type);
  expect(types).toContain("device.validating");
  expect(types.includes("attempt.granted")).toBe(hasGrant);
});
