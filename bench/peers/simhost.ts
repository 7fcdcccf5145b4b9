import { join } from "node:path";
import { chromium } from "playwright-core";
import { connectAllocator } from "../../src/allocator/client.ts";
import { Simhost } from "../../src/client/index.ts";
import type { Lease } from "../../src/contract/api.ts";
import { SERVICES, type Service } from "../../src/home/paths.ts";
import { BenchHost, PIXEL, processOf, until } from "../host.ts";
import type { Contender, Session, Setting } from "./contender.ts";
import { loadIn, openInOwnBrowser } from "./playwright-server.ts";

/** The steps to a cold first page, in order. The first three end at an event in the allocator's log. */
export const COLD_STEPS = [
  "the request, its admission and a new profile",
  "starting the device's process and Chromium",
  "the claim, and the check of the device",
  "the rest of the grant",
  "the reply, the stream and the reversed port",
  "Playwright's connection",
  "loading the page",
];

export type Ours = Contender & {
  /** Resolves when the warm pool is full. */
  untilWarm(): Promise<unknown>;
  /** How long each of `COLD_STEPS` took for the last session. */
  lastSteps(): Promise<number[]>;
};

/** When a session was asked for, had its device, was connected, and had its page. */
type Opened = { lease: Lease; marks: number[] };

async function stepsOf(host: BenchHost, simhost: Simhost, { lease, marks }: Opened): Promise<number[]> {
  const reached = new Map<string, number>();
  const allocator = connectAllocator(host.home, "client");
  try {
    for (let after = 0; !reached.has("device.leased"); ) {
      const { events, cursor } = await allocator.call("events", { after, waitMs: 0 });
      if (cursor === after) throw new Error("The allocator's log lacks the grant");
      for (const { type, at } of events) if (at >= (marks[0] ?? 0)) reached.set(type, at);
      after = cursor;
    }
  } finally {
    allocator.close();
  }
  for await (const event of simhost.events({ after: 0, signal: AbortSignal.timeout(60_000) })) {
    if (event.type !== "lease.acquired" || event.lease?.id !== lease.id) continue;
    reached.set(event.type, Date.parse(event.at));
    break;
  }
  const onHost = ["device.booting", "device.claiming", "device.leased", "lease.acquired"].map((type) =>
    reached.get(type),
  );
  const times = [marks[0], ...onHost, ...marks.slice(1)].filter((at) => at !== undefined);
  if (times.length !== COLD_STEPS.length + 1) throw new Error("The host's logs lack a step of the acquire");
  return times.slice(1).map((at, index) => at - (times[index] ?? 0));
}

/** Used as a teammate uses it: the SDK over HTTPS, a reversed port for the site, and Playwright through the relay. */
export async function startSimhost(setting: Setting, warm = 0): Promise<Ours> {
  const host = await BenchHost.start("real", {
    "capacity.running": setting.slots,
    warm: warm > 0 ? [{ ...PIXEL, count: warm }] : [],
  });
  const simhost = new Simhost({ ...host.endpoint, home: join(host.scratch, "user") });
  let opened: Opened | undefined;
  const last = (): Opened => {
    if (!opened) throw new Error("No session was opened");
    return opened;
  };

  async function open(): Promise<Session> {
    await using opening = new AsyncDisposableStack();
    const marks = [Date.now()];
    const device = opening.use(await simhost.acquire(PIXEL, { reverse: [setting.sitePort], waitMs: 120_000 }));
    marks.push(Date.now());
    const browser = opening.use(await chromium.connectOverCDP(device.env.SIMHOST_CDP_URL ?? ""));
    marks.push(Date.now());
    const { evaluate } = await loadIn(browser, setting);
    opened = { lease: device.lease, marks: [...marks, Date.now()] };
    const toClose = opening.move();
    return { evaluate, [Symbol.asyncDispose]: () => toClose.disposeAsync() };
  }

  async function crash(service: Service): Promise<void> {
    const pid = await host.pidOf(service);
    process.kill(pid, "SIGKILL");
    if (service === "supervisor") {
      await until(() =>
        host.pidOf(service).then(
          () => false,
          () => true,
        ),
      );
      await host.resume();
    }
    const serves = async (): Promise<boolean> => (await host.pidOf(service)) !== pid && Boolean(await host.status());
    await until(() => serves().catch(() => false));
  }

  return {
    dir: host.home.root,
    open,
    openDirectly: () => openInOwnBrowser(setting),
    crashes: Object.fromEntries(SERVICES.map((service) => [service, (): Promise<void> => crash(service)])),
    crashOneDriver: async () => process.kill(processOf(host, last().lease), "SIGKILL"),
    untilWarm: () =>
      until(async () => (await host.status()).devices.filter(({ state }) => state === "warm").length >= warm),
    lastSteps: () => stepsOf(host, simhost, last()),
    [Symbol.asyncDispose]: () => host[Symbol.asyncDispose](),
  };
}
