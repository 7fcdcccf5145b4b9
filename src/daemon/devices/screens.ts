import type { AllocatorCaller } from "../../contract/allocator-protocol.ts";
import { isPersonal } from "../../contract/allocator-records.ts";
import { OWNER_USER_ID, type Principal } from "../../contract/api.ts";
import { BOUNDED } from "../../contract/daemon-protocol.ts";
import { noSuchDevice, SimhostError } from "../../contract/errors.ts";
import { actsFor } from "../../contract/roles.ts";

/** The whole team sees the host's own devices. A seat's or a lent device may be a person's own, so only the owner does. */
export async function readScreen(
  allocator: AllocatorCaller,
  principal: Principal,
  deviceId: string,
): Promise<{ pngBase64: string }> {
  const device = await allocator.call("device", { deviceId }, BOUNDED);
  if (!device) throw noSuchDevice();
  if (isPersonal(device) && !actsFor(principal, OWNER_USER_ID)) {
    const message = "Only the host's owner can see this screen, because the device may be a person's own.";
    throw new SimhostError("forbidden", message);
  }
  return allocator.call("screen", { deviceId }, BOUNDED);
}
