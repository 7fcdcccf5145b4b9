import { ByHand } from "../by-hand.ts";
import { type Figure, interleave, rounds } from "../figures.ts";
import { BenchHost, ENGINE_COMMAND, PIXEL, until } from "../host.ts";
import { untilQuiet } from "../machine.ts";

/** The times until the device or the browser is there, until its first command is answered, and until a new engine listens. */
type Sample = [first: number, whole: number, engine?: number];

export async function acquiring(scale: number): Promise<Figure[]> {
  await using coldHost = await BenchHost.start("real");
  await using warmHost = await BenchHost.start("real", { warm: [{ ...PIXEL, count: 1 }] });

  const untilWarm = (): Promise<true> =>
    until(async () => (await warmHost.status()).devices.some(({ state }) => state === "warm"));
  const useDevice = async (host: BenchHost, command: string): Promise<Sample> => {
    await untilQuiet();
    const began = performance.now();
    const lease = await host.acquire();
    const acquiredMs = performance.now() - began;
    await host.client.command(lease.lane, command);
    const answeredMs = performance.now() - began;
    await host.release(lease);
    return [acquiredMs, answeredMs];
  };
  const { warm, cold, coldOpen, byHand } = await interleave(rounds(20, scale), rounds(2, scale), {
    warm: async (): Promise<Sample> => {
      await untilWarm();
      const sample = await useDevice(warmHost, "open");
      // The refill must not fall into the next sample.
      await untilWarm();
      return sample;
    },
    cold: () => useDevice(coldHost, ENGINE_COMMAND),
    coldOpen: () => useDevice(coldHost, "open"),
    byHand: async (): Promise<Sample> => {
      await using hand = new ByHand(coldHost.scratch);
      await untilQuiet();
      const began = performance.now();
      const cdpUrl = await hand.chromium();
      const browserMs = performance.now() - began;
      const engine = await hand.engine(cdpUrl);
      const engineMs = performance.now() - began;
      await engine.command("lease", ENGINE_COMMAND).finally(() => engine.close());
      return [browserMs, performance.now() - began, engineMs];
    },
  });

  const first = (samples: Sample[]): number[] => samples.map(([ms]) => ms);
  const whole = (samples: Sample[]): number[] => samples.map(([, ms]) => ms);
  return [
    {
      name: "Warm acquire, beside starting Chromium",
      unit: "ms",
      ours: first(warm),
      baseline: first(byHand),
      target: 0.05,
    },
    {
      name: "Warm acquire and `open`, beside the same cold",
      unit: "ms",
      ours: whole(warm),
      baseline: whole(coldOpen),
    },
    {
      name: "Cold acquire, beside starting Chromium",
      unit: "ms",
      ours: first(cold),
      baseline: first(byHand),
    },
    {
      name: "Cold acquire, which starts no engine, beside Chromium and then the engine",
      unit: "ms",
      ours: first(cold),
      baseline: byHand.map(([, , ms = 0]) => ms),
    },
    {
      name: "Cold acquire and a first command, beside Chromium, the engine and that command",
      unit: "ms",
      ours: whole(cold),
      baseline: whole(byHand),
      target: 1.05,
    },
  ];
}
