import { expect, onTestFinished, test, vi } from "vitest";
import { patiently, refusalFrom } from "../../src/client/host-api.ts";
import { toProblem } from "../../src/contract/errors.ts";
import { CUT_OFF_GRACE_MS, hostUnreachable } from "../../src/contract/fleet.ts";

test("a call waits for a host that is cut off from its gateway for as long as that host keeps its leases", async () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const cutOff = () => Promise.reject(refusalFrom(toProblem(hostUnreachable({ name: "mini" }))));
  const failed = vi.fn();
  patiently(cutOff, { forMs: 1000, hostWasUp: false }).catch(failed);
  await vi.advanceTimersByTimeAsync(CUT_OFF_GRACE_MS - 2000);
  expect(failed).not.toHaveBeenCalled();
  await vi.advanceTimersByTimeAsync(4000);
  expect(failed).toHaveBeenCalledWith(expect.objectContaining({ reason: "host_unreachable" }));
});
