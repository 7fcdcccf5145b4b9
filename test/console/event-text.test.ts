import { expect, test } from "vitest";
import { describeEvent } from "../../console/overview/event-text.ts";

const shape = { platform: "ios", deviceType: "iPhone 16" };
const asked = { id: "lease-2", ownerUserId: "alice", shape };
const granted = { ...asked, device: { id: "udid" } };

test.each([
  [{ type: "maintenance.resumed" }, "The host resumed"],
  [{ type: "lease.ended", reason: "released", lease: granted }, "alice released"],
  [{ type: "lease.ended", reason: "expired", lease: granted }, "idle for too long"],
  [{ type: "lease.ended", reason: "expired", lease: { ...granted, tethered: true } }, "stopped renewing"],
  [{ type: "lease.ended", reason: "provisioning_failed", lease: asked }, "request for iPhone 16 failed"],
  [{ type: "lease.refused", reason: "cancelled", lease: asked }, "alice cancelled"],
  [{ type: "lease.refused", reason: "pressure", lease: asked }, "alice was refused"],
  [{ type: "lease.refused", reason: "expired", lease: asked }, "a lease had ended: expired"],
  [{ type: "lease.refused", reason: "host_lost", lease: asked }, "a lease had ended: host lost"],
  [{ type: "device.quarantined", device: { shape }, reason: "It could not be shut down." }, "could not be shut down"],
  [{ type: "device.maintenance", device: { shape }, reason: "The owner asked for its replacement." }, "owner asked"],
])("the activity's line for %j says: %s", (event, words) => {
  expect(describeEvent(event)).toContain(words);
});
