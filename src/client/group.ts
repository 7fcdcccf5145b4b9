/** Several devices, taken all or none. */

import { type GroupOutcome, type GroupRequest, type Lease, type RefusedOutcome, TETHER_MS } from "../contract/api.ts";
import { hasReason, SimhostError } from "../contract/errors.ts";
import { EMPTY_GROUP } from "../contract/refusals.ts";
import { type AcquireOptions, type Asking, acquire } from "./acquire.ts";
import type { Device, TakeOptions } from "./device.ts";
import type { HostApi } from "./host-api.ts";

/** In the order of their shapes. Disposing of the list, or calling its `release`, gives all of them back. */
export type Devices = Device[] & AsyncDisposable & { release: (job?: { exitCode?: number }) => Promise<Lease[]> };

export type TakenGroup = { outcome: "acquired"; leases: Lease[]; devices: Devices } | RefusedOutcome;

type Taking = {
  request: GroupRequest & { lane: string };
  /** Nobody else can have a lease in the lane, because it was made up for this request. */
  ownsLane: boolean;
  deviceOf: (lease: Lease, index: number) => Promise<Device>;
};

function explainOlderHost(error: unknown): never {
  if (!hasReason(error, "not_found")) throw error;
  const hint = "Ask the host's owner to update it to simhost 0.5 or later, or lease the devices one at a time.";
  throw new SimhostError("version_skew", "This host is too old to lease several devices at once.", hint);
}

/** Waits as for one device, for which a member of the group stands. */
export async function acquireGroup(
  host: HostApi,
  { shapes, ...terms }: GroupRequest,
  options?: AcquireOptions,
): Promise<GroupOutcome> {
  const [shape] = shapes;
  if (!shape) throw SimhostError.from(EMPTY_GROUP);
  let leases: Lease[] = [];
  const asking: Asking = {
    acquire: async ({ shape: _first, ...request }, signal) => {
      const outcome = await host.acquireGroup({ ...request, shapes }, signal).catch(explainOlderHost);
      if (!("leases" in outcome)) return outcome;
      const { leases: members, ...rest } = outcome;
      leases = members;
      return { ...rest, lease: members.reduce((first, other) => (other.ended ? other : first)) };
    },
    renew: () => Promise.all(leases.map(({ id }) => host.renew(id))),
  };
  const outcome = await acquire(host, { ...terms, shape }, options, asking);
  if (!("lease" in outcome)) return outcome;
  const { lease: _first, ...rest } = outcome;
  return { ...rest, leases };
}

function together(devices: Device[]): Devices {
  const release: Devices["release"] = async (job) => {
    const releases = devices.map((device) => device.release(job));
    await Promise.allSettled(releases);
    return Promise.all(releases);
  };
  const dispose = async (): Promise<void> => void (await release().catch(() => undefined));
  return Object.assign([...devices], { release, [Symbol.asyncDispose]: dispose });
}

/** Waits for every boot. If it throws, each lease that it took is released or soon expires. */
export async function takeGroup(
  host: HostApi,
  { request, ownsLane, deviceOf }: Taking,
  options: TakeOptions,
): Promise<TakenGroup> {
  const tethered = { ...request, tethered: true, ttlMs: request.ttlMs ?? TETHER_MS };
  const outcome = await acquireGroup(host, tethered, { ...options, throughBoot: true }).catch(
    async (error: unknown) => {
      if (ownsLane && options.signal?.aborted) await host.cancel(request.lane).catch(() => undefined);
      throw error;
    },
  );
  if (!("leases" in outcome)) return outcome;
  const { leases } = outcome;
  const attached = await Promise.allSettled(leases.map(deviceOf));
  const devices = together(attached.flatMap((one) => (one.status === "fulfilled" ? one.value : [])));
  const failure = attached.find((one) => one.status === "rejected");
  if (!failure && !options.signal?.aborted) return { outcome: "acquired", leases, devices };
  await devices[Symbol.asyncDispose]();
  await Promise.allSettled(leases.filter((lease) => lease.tethered).map(({ id }) => host.release(id)));
  throw failure ? failure.reason : options.signal?.reason;
}
