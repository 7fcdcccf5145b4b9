/** simhost beside Selenium Grid and `playwright run-server`, all on one Chromium. */
import { mkdtempSync, realpathSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { type Figure, interleave, median, rounds, timed } from "../figures.ts";
import { processesOf, proportionalMB, untilQuiet } from "../machine.ts";
import type { Contender, Session, Setting } from "../peers/contender.ts";
import { startRunServer, startSharedBrowser } from "../peers/playwright-server.ts";
import { startGrid } from "../peers/selenium-grid.ts";
import { seleniumTools } from "../peers/selenium-tools.ts";
import { COLD_STEPS, startSimhost } from "../peers/simhost.ts";
import { startSite } from "../site.ts";

const PEERS = { grid: "Selenium Grid", runServer: "`playwright run-server`" };
const SESSIONS = 3;
/** Node gives memory back about this long after its last work. */
const SETTLE_MS = 40_000;
const ANSWER_MS = 30_000;

type Each<T> = Record<"ours" | keyof typeof PEERS, T>;
type Starters = Each<(setting: Setting) => Promise<Contender>>;

/** One after another. */
async function forEach<T, U>(each: Each<T>, work: (one: T) => Promise<U>): Promise<Each<U>> {
  return { ours: await work(each.ours), grid: await work(each.grid), runServer: await work(each.runServer) };
}

function beside(name: string, unit: Figure["unit"], samples: Each<number[]>, goal: Partial<Figure> = {}): Figure[] {
  return (["grid", "runServer"] as const).map((peer) => ({
    name: `${name}, beside ${PEERS[peer]}`,
    unit,
    ours: samples.ours,
    baseline: samples[peer],
    isContest: true,
    ...goal,
  }));
}

/** No server may pass off an error page as the site's. */
async function checked(session: Session): Promise<Session> {
  if ((await session.evaluate("document.querySelector('button').textContent")) === "Greet") return session;
  throw new Error("The session does not show the site");
}

async function firstPage(start: Starters, setting: Setting, scale: number): Promise<Figure[]> {
  await using running = new AsyncDisposableStack();
  const [cold, warm] = [running.use(await startSimhost(setting)), running.use(await startSimhost(setting, 1))];
  const [grid, runServer] = [running.use(await start.grid(setting)), running.use(await start.runServer(setting))];
  const shared = running.use(await startSharedBrowser(setting));
  const timeOf = async (contender: Contender): Promise<number> => {
    await warm.untilWarm();
    await untilQuiet();
    const began = performance.now();
    await using session = await contender.open();
    const ms = performance.now() - began;
    await checked(session);
    return ms;
  };
  const steps: number[][] = [];
  const samples = await interleave(rounds(20, scale), rounds(3, scale), {
    cold: async (): Promise<number> => {
      const ms = await timeOf(cold);
      steps.push(await cold.lastSteps());
      return ms;
    },
    warm: () => timeOf(warm),
    grid: () => timeOf(grid),
    runServer: () => timeOf(runServer),
    shared: () => timeOf(shared),
  });
  return [
    ...beside("To a loaded first page, cold", "ms", { ...samples, ours: samples.cold }),
    ...COLD_STEPS.map<Figure>((step, index) => ({
      name: `Cold, step ${index + 1}: ${step}`,
      unit: "ms",
      ours: steps.slice(-samples.cold.length).map((times) => times[index] ?? Number.NaN),
    })),
    ...beside("To a loaded first page, warm", "ms", { ...samples, ours: samples.warm }, { target: 0.25 }),
    {
      name: "The same, beside a context in the one shared browser of Playwright's `launchServer`",
      unit: "ms",
      ours: samples.warm,
      baseline: samples.shared,
      isContest: true,
    },
  ];
}

async function command(servers: Each<Contender>, scale: number): Promise<Figure[]> {
  await using sessions = new AsyncDisposableStack();
  const sampler = async (opening: Promise<Session>): Promise<() => Promise<number>> => {
    const session = await checked(sessions.use(await opening));
    return () => timed(() => session.evaluate("1 + 1"));
  };
  const samplers = {
    ...(await forEach(servers, (server) => sampler(server.open()))),
    playwright: await sampler(servers.ours.openDirectly()),
    chromedriver: await sampler(servers.grid.openDirectly()),
  };
  await untilQuiet();
  // The warm-up is long, for Java's compiler.
  const { playwright, chromedriver, ...whole } = await interleave(rounds(1000, scale), rounds(2000, scale), samplers);
  const less = (samples: number[], direct: number[]): number[] => {
    const floor = median(direct);
    return samples.map((ms) => ms - floor);
  };
  const added = {
    ours: less(whole.ours, playwright),
    grid: less(whole.grid, chromedriver),
    runServer: less(whole.runServer, playwright),
  };
  return [...beside("Time added to a command", "ms", added), ...beside("The whole command", "ms", whole)];
}

/** Each call passes the server's only slot to a client that waits for it. */
function passingOn(server: Contender): () => Promise<number> {
  return async () => {
    const holder = await server.open();
    const waiting = server.open().then((session) => ({ session, at: performance.now() }));
    // A random pause, so that the release keeps no step with a server that polls.
    await Promise.race([waiting, sleep(1000 + 500 * Math.random()).then(untilQuiet)]);
    const began = performance.now();
    const [{ session, at }] = await Promise.all([waiting, holder[Symbol.asyncDispose]()]);
    await using _waiter = await checked(session);
    if (at < began) throw new Error("The server gave out more than its one slot");
    return at - began;
  };
}

async function onOneSlot(start: Starters, setting: Setting, scale: number): Promise<Figure[]> {
  await using running = new AsyncDisposableStack();
  const servers = await forEach(start, async (one) => running.use(await one({ ...setting, slots: 1 })));
  const commands = await command(servers, scale);
  const samples = await interleave(rounds(15, scale), 0, await forEach(servers, async (server) => passingOn(server)));
  return [...commands, ...beside("From a release to the next waiter's loaded page", "ms", samples)];
}

/** Lends `work` some sessions. One whose server was killed cannot be released, and ends with that server. */
async function withSessions<T>(server: Contender, work: (sessions: Session[]) => Promise<T>): Promise<T> {
  const sessions: Session[] = [];
  try {
    while (sessions.length < SESSIONS) sessions.push(await checked(await server.open()));
    return await work(sessions);
  } finally {
    await Promise.allSettled(sessions.map((session) => session[Symbol.asyncDispose]()));
  }
}

/** A session is kept if the client that held it still finds what it left in the page. */
async function lostTo(crash: () => Promise<unknown>, sessions: Session[]): Promise<number> {
  const mark = crypto.randomUUID();
  for (const session of sessions) await session.evaluate(`window.mark = "${mark}"`);
  await crash();
  await untilQuiet();
  const found = await Promise.all(
    sessions.map((session) =>
      Promise.race([session.evaluate("window.mark").catch(() => ""), sleep(ANSWER_MS, "", { ref: false })]),
    ),
  );
  return found.filter((one) => one !== mark).length;
}

type Alone = { idleMB: number; deviceMB: number; lost: Record<string, number>; lostWithDriver?: number };

/** With no other server running, which would take a share of the pages that they have in common. */
async function alone(server: Contender, scale: number): Promise<Alone> {
  const settledMB = async (): Promise<number> => {
    await sleep(SETTLE_MS * Math.min(1, scale));
    await untilQuiet();
    return proportionalMB((await processesOf(server.dir)).map(({ pid }) => pid));
  };
  await (await server.open())[Symbol.asyncDispose]();
  const idleMB = await settledMB();
  const { crashes, crashOneDriver } = server;
  const { busyMB, lostWithDriver } = await withSessions(server, async (sessions) => ({
    busyMB: await settledMB(),
    lostWithDriver: crashOneDriver && (await lostTo(crashOneDriver, sessions)),
  }));
  const lost = await withSessions(server, async (sessions) => {
    const counts: Record<string, number> = {};
    for (const [name, crash] of Object.entries(crashes)) counts[name] = await lostTo(crash, sessions);
    return counts;
  });
  return { idleMB, deviceMB: (busyMB - idleMB) / SESSIONS, lost, lostWithDriver };
}

async function memoryAndKills(start: Starters, setting: Setting, scale: number): Promise<Figure[]> {
  const found = await forEach(start, async (one) => {
    await using server = await one(setting);
    return await alone(server, scale);
  });
  const of = (read: (one: Alone) => number): Promise<Each<number[]>> => forEach(found, async (one) => [read(one)]);
  const worst = await of(({ lost }) => Math.max(...Object.values(lost)));
  const withDriver = await of(({ lostWithDriver }) => lostWithDriver ?? Number.NaN);
  const lostOf = `Sessions lost of ${SESSIONS}`;
  return [
    ...beside("Memory when idle", "MB", await of(({ idleMB }) => idleMB)),
    ...beside("Memory for each device", "MB", await of(({ deviceMB }) => deviceMB)),
    ...Object.entries(found.ours.lost).map<Figure>(([service, count]) => ({
      name: `${lostOf} to \`kill -9\` of the ${service}`,
      unit: "",
      ours: [count],
      target: 0,
    })),
    ...beside(`${lostOf} to the worst of those kills`, "", worst, { limit: { most: 0 } }),
    {
      name: `${lostOf} to \`kill -9\` of one device's process, beside one chromedriver of the Grid`,
      unit: "",
      ours: withDriver.ours,
      baseline: withDriver.grid,
      isContest: true,
    },
  ];
}

export async function peers(scale: number): Promise<Figure[]> {
  const tools = await seleniumTools();
  const start: Starters = {
    ours: startSimhost,
    grid: (setting) => startGrid(tools, setting),
    runServer: startRunServer,
  };
  using site = await startSite();
  // One slot is to spare, since a server may take a while to notice that a session is lost.
  const setting = {
    scratch: realpathSync(mkdtempSync(join(tmpdir(), "peers-"))),
    sitePort: site.port,
    slots: SESSIONS + 1,
  };
  try {
    return [
      ...(await firstPage(start, setting, scale)),
      ...(await onOneSlot(start, setting, scale)),
      ...(await memoryAndKills(start, setting, scale)),
    ];
  } finally {
    rmSync(setting.scratch, { recursive: true, force: true });
  }
}
