import { EventEmitter, once } from "node:events";
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";
import { WebSocket } from "ws";
import type { Lease } from "../../src/contract/api.ts";
import { type LiveInput, liveAddressSchema, liveNewsSchema } from "../../src/contract/live.ts";
import { SCREENCAST } from "../../src/device/web/live/screencast.ts";
import { processTree } from "../../src/system/process/processes.ts";
import { ByHand } from "../by-hand.ts";
import { type Figure, interleave, rounds, timed } from "../figures.ts";
import { BenchHost, processOf } from "../host.ts";
import { cpuMs, untilQuiet } from "../machine.ts";
import { startSite } from "../site.ts";

const [SETTLE_MS, WATCH_MS, BETWEEN_TAPS_MS] = [1000, 4000, 250];
const PIXEL_8 = { viewport: { width: 412, height: 915 }, deviceScaleFactor: 2.625, isMobile: true, hasTouch: true };

/** `frames` emits each picture as `frame`. */
type View = AsyncDisposable & { frames: EventEmitter; open(url: string): Promise<unknown>; tap(): void };

function soon(): { signal: AbortSignal } {
  return { signal: AbortSignal.timeout(60_000) };
}

async function viewOn({ client, endpoint }: BenchHost, { id }: Lease): Promise<View> {
  const { url } = liveAddressSchema.parse(JSON.parse(await client.text("POST", `/v1/leases/${id}/live`)));
  const [socket, frames] = [new WebSocket(url, { ca: readFileSync(endpoint.caFile) }), new EventEmitter()];
  socket.on("message", (data, isBinary) => {
    if (isBinary) return void frames.emit("frame", data);
    const news = liveNewsSchema.parse(JSON.parse(String(data)));
    if (news.type === "refused") throw new Error(news.message);
    frames.emit(news.type);
  });
  const send = (input: LiveInput): void => socket.send(JSON.stringify(input));
  await once(frames, "frame", soon());
  return {
    frames,
    open: (page): Promise<unknown> => {
      send({ type: "open", url: page, id: 1 });
      return once(frames, "done", soon());
    },
    tap: () => send({ type: "tap", x: 0.5, y: 0.5 }),
    [Symbol.asyncDispose]: async () => socket.terminate(),
  };
}

/** The same screencast and the same touches, over Chromium's own debugging port. */
async function viewOnChromium(cdpUrl: string): Promise<View> {
  const browser = await chromium.connectOverCDP(cdpUrl);
  const [page, frames] = [await browser.newPage(PIXEL_8), new EventEmitter()];
  const cdp = await page.context().newCDPSession(page);
  cdp.on("Page.screencastFrame", ({ data, sessionId }) => {
    cdp.send("Page.screencastFrameAck", { sessionId }).catch(() => undefined);
    frames.emit("frame", Buffer.from(data, "base64"));
  });
  await cdp.send("Page.startScreencast", SCREENCAST);
  return {
    frames,
    open: (url) => page.goto(url),
    tap: (): void => {
      void cdp.send("Input.dispatchTouchEvent", { type: "touchStart", touchPoints: [{ x: 206, y: 457 }] });
      void cdp.send("Input.dispatchTouchEvent", { type: "touchEnd", touchPoints: [] });
    },
    [Symbol.asyncDispose]: () => browser.close(),
  };
}

async function framesIn({ frames }: View, ms: number): Promise<number> {
  let count = 0;
  const note = (): void => void count++;
  frames.on("frame", note);
  await sleep(ms);
  frames.off("frame", note);
  if (count === 0) throw new Error("No picture came");
  return count;
}

/** Only one of the two browsers moves at a time. */
async function frameRate(view: View, site: string, ms: number): Promise<number> {
  await view.open(`${site}/moving`);
  await sleep(SETTLE_MS);
  const rate = ((await framesIn(view, ms)) * 1000) / ms;
  await view.open("about:blank");
  return rate;
}

async function tapper(view: View, site: string): Promise<() => Promise<number>> {
  let last: Buffer = Buffer.alloc(0);
  view.frames.on("frame", (frame: Buffer) => {
    const hasChanged = !frame.equals(last);
    last = frame;
    if (hasChanged) view.frames.emit("changed");
  });
  await view.open(`${site}/tapped`);
  return async () => {
    await sleep(BETWEEN_TAPS_MS);
    return timed(() => {
      view.tap();
      return once(view.frames, "changed", soon());
    });
  };
}

export async function live(scale: number): Promise<Figure[]> {
  await using host = await BenchHost.start("real", { "web.allowLoopback": true });
  await using hand = new ByHand(host.scratch);
  using server = await startSite();
  const [site, lease, watchMs] = [
    `http://127.0.0.1:${server.port}`,
    await host.acquire(),
    WATCH_MS * Math.min(1, 4 * scale),
  ];
  const devicePid = processOf(host, lease);
  const hostPids = [await host.pidOf("frontend"), await host.pidOf("daemon")];

  async function besideChromium(): Promise<Figure[]> {
    await using ours = await viewOn(host, lease);
    await using direct = await viewOnChromium(await hand.chromium());
    await untilQuiet();
    const rates = await interleave(rounds(4, scale), 1, {
      ours: () => frameRate(ours, site, watchMs),
      baseline: () => frameRate(direct, site, watchMs),
    });
    const taps = await interleave(rounds(100, scale), 3, {
      ours: await tapper(ours, site),
      baseline: await tapper(direct, site),
    });
    await ours.open(`${site}/moving`);
    return [
      {
        name: "Live view of a moving page, beside Chromium's own screencast",
        unit: "fps",
        ...rates,
        limit: { least: 25 },
      },
      {
        name: "From a tap to the changed picture, beside the same on Chromium",
        unit: "ms",
        ...taps,
        limit: { most: 100 },
      },
    ];
  }

  /** For each frame that a viewer gets, so that a busy machine cannot hide the cost in fewer frames. */
  async function costOf(count: number): Promise<number> {
    await using stack = new AsyncDisposableStack();
    const views: View[] = [];
    while (views.length < count) views.push(stack.use(await viewOn(host, lease)));
    await sleep(SETTLE_MS);
    const pids = [...hostPids, ...(await processTree(devicePid)).map(({ pid }) => pid)];
    const before = cpuMs(pids);
    const frames = await Promise.all(views.map((view) => framesIn(view, watchMs)));
    return (cpuMs(pids) - before) / Math.min(...frames);
  }

  const figures = await besideChromium();
  const costs = await interleave(rounds(4, scale), 1, { ours: () => costOf(10), baseline: () => costOf(1) });
  // The page goes on moving.
  await sleep(SETTLE_MS);
  const before = cpuMs([devicePid]);
  await sleep(watchMs);
  const unwatched = ((cpuMs([devicePid]) - before) / watchMs) * 100;
  return [
    ...figures,
    {
      name: "CPU time of the host and its browser for a frame: ten viewers, beside one",
      unit: "ms",
      ...costs,
      target: 1.3,
    },
    {
      name: "The device's process after the last viewer has left: share of a core",
      unit: "%",
      ours: [unwatched],
      target: 0.5,
    },
  ];
}
