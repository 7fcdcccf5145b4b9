import { connectAllocator } from "../../src/allocator/client.ts";
import { Simhost } from "../../src/client/index.ts";
import type { Lease } from "../../src/contract/api.ts";
import { type Figure, interleave, rounds } from "../figures.ts";
import { BenchHost, ENGINE_COMMAND, PIXEL } from "../host.ts";
import { untilQuiet } from "../machine.ts";

/** From the start of the old browser's removal to the end of the new one's boot, by the allocator's log. */
async function deviceMs(host: BenchHost, after: number): Promise<number> {
  const allocator = connectAllocator(host.home, "client");
  const { events } = await allocator.call("events", { after, waitMs: 0 }).finally(() => allocator.close());
  const at = (type: string): number => events.find((event) => event.type === type)?.at ?? Number.NaN;
  return at("device.removed") - at("device.removing") + at("device.claiming") - at("device.booting");
}

type Sample = { grantMs: number; commandMs: number };

/** Each call passes the host's only slot to a client that waits for it with the SDK, over HTTPS. */
async function passingOn(host: BenchHost): Promise<() => Promise<Sample>> {
  const waiter = new Simhost(host.endpoint);
  let lease: Lease = await host.acquire();
  // Each holder has sent a command, so each has an engine to stop.
  await host.client.command(lease.lane, ENGINE_COMMAND);
  return async (): Promise<Sample> => {
    const refused = Promise.withResolvers<unknown>();
    const granted = waiter.request({ shape: PIXEL }, { waitMs: 60_000, onProgress: refused.resolve });
    await refused.promise;
    await untilQuiet();
    const allocator = connectAllocator(host.home, "client");
    const { cursor } = await allocator.call("events", { waitMs: 0 }).finally(() => allocator.close());

    const began = performance.now();
    const released = host.release(lease);
    const outcome = await granted;
    const ms = performance.now() - began;
    if (outcome.outcome !== "acquired") throw new Error(`No grant: ${JSON.stringify(outcome)}`);
    lease = outcome.lease;
    await host.client.command(lease.lane, ENGINE_COMMAND);
    const answeredMs = performance.now() - began;
    await released;
    const browserMs = await deviceMs(host, cursor);
    return { grantMs: ms - browserMs, commandMs: answeredMs - browserMs };
  };
}

export async function handOver(scale: number): Promise<Figure[]> {
  await using host = await BenchHost.start("real", { "capacity.running": 1 });
  const { ours } = await interleave(rounds(30, scale), rounds(3, scale), { ours: await passingOn(host) });
  return [
    {
      name: "Release until a waiting client's grant, less Chromium's removal and boot",
      unit: "ms",
      ours: ours.map(({ grantMs }) => grantMs),
      target: 450,
    },
    {
      name: "The same until that client's first command is answered",
      unit: "ms",
      ours: ours.map(({ commandMs }) => commandMs),
    },
  ];
}
