import { expect, test } from "vitest";
import { DeviceProcesses } from "../../../src/daemon/devices/device-processes.ts";

test("a browser that release 0.4 started has no process, so a stream to it is refused with the way out", async () => {
  const access = { platform: "web", id: "web-1", cdpUrl: "ws://127.0.0.1:1/a" };
  await expect(new DeviceProcesses().ensure("lease-1", access)).rejects.toMatchObject({
    reason: "device_too_old",
    hint: expect.stringContaining("ask for a new one"),
  });
});
