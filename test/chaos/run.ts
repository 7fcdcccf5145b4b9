/** One run: start the hosts, work them under faults, let them calm down, stop them, and judge what happened. */
import { setMaxListeners } from "node:events";
import { mkdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { Random } from "../simulation/random.ts";
import { scratchDir } from "../support/commands.ts";
import { plantBystanders } from "./bystanders.ts";
import { calmRound } from "./calm-round.ts";
import { Client } from "./client.ts";
import { Dealer } from "./faults/dealer.ts";
import { Fleet } from "./fleet.ts";
import { faultsByKind, History, summarize } from "./history.ts";
import { neverSucceeded, unexplained, violationsIn } from "./invariants.ts";
import { leaksOf } from "./leaks.ts";
import { Machine } from "./machine.ts";
import { Marks, readDiaries, startSite } from "./marks.ts";
import { Observer } from "./observer.ts";
import { LossyProxy } from "./proxy.ts";
import { Seat } from "./seats.ts";
import { SHAPES, User } from "./users.ts";
import { administer, workInGroups, workInLane } from "./workload.ts";

/** From the last fault to the hosts' stop. An interrupted create alone holds its slot for half a minute. */
const CALM_MS = 180_000;
/** In a shorter run, an operation may have its only success in the calm round. */
const LONG_RUN_FAULTS = 200;

async function setUp(world, seed) {
  const { mode, history, machines, fleet, proxy } = world;
  mkdirSync(world.diaries);
  // A warm browser takes other paths, and hides whether a full disk refuses new ones, so only even seeds keep one.
  const warm = seed % 2 === 0 ? [{ ...SHAPES.web, count: 1 }] : [];
  for (const { platform } of warm) history.add({ op: "warm", platform });
  const starts = [fleet?.start(world), ...machines.map((machine) => machine.start(world, warm))];
  await Promise.allSettled(starts);
  await Promise.all(starts);
  if (fleet) await Promise.all(machines.map((machine) => fleet.join(machine)));
  await proxy.listen(fleet?.ports ?? [Number(new URL(machines[0].host.url).port)]);
  world.caFile = (fleet ?? machines[0].host).caFile;
  Object.assign(world, {
    site: await startSite(history),
    client: new Client(world),
    marks: new Marks(world),
    observer: new Observer(world),
    users: Object.keys(mode.lanes).map((userId) => new User(world, userId)),
    seats: mode.seats.map((name) => new Seat(world, name)),
  });
  for (const user of world.users) await user.enrol();
}

async function exercise(world, { calm, over }, { seed, faults, minutes, signal }) {
  const { mode, history, machines, fleet, users, seats, observer } = world;
  const seeds = new Random(seed);
  const random = () => new Random(seeds.between(1, 2 ** 30));
  const bystanders = machines.map(plantBystanders);

  const stopping = new AbortController();
  const supervised = AbortSignal.any([stopping.signal, over.signal]);
  const supervising = [
    ...machines.map((machine) => machine.keepSupervised(history, supervised)),
    ...(fleet?.replicas ?? []).map((replica) => fleet.keepRunning(replica, history, supervised)),
  ];
  const dealer = new Dealer(world, random());
  const working = Promise.all([
    ...machines.map((machine) => observer.watch(machine)),
    ...seats.map((seat) => seat.work(world, random())),
    ...users.flatMap((user) => mode.lanes[user.userId].map((lane) => workInLane(world, user, lane, random()))),
    workInGroups(world, users.at(-1), random()),
    administer(world, random()),
  ]);
  working.catch(() => calm.abort());
  let deadline = null;
  try {
    const timeLimit = AbortSignal.timeout(Math.round(minutes * 60_000));
    await dealer.inject({ faults, deck: mode.deck, signal: AbortSignal.any([signal, calm.signal, timeLimit]) });
    history.add({ op: "calm" });
    calm.abort();
    deadline = setTimeout(() => over.abort(new Error(`The run did not settle in ${CALM_MS / 1000} seconds.`)), CALM_MS);
    await Promise.all([dealer.settle(), working]);
    await calmRound(world);
    await Promise.all(machines.map((machine) => observer.closeTheBooks(machine)));
  } catch (error) {
    over.abort(error);
    throw over.signal.reason;
  } finally {
    clearTimeout(deadline);
    calm.abort();
    stopping.abort();
    await Promise.allSettled([...supervising, dealer.settle()]);
  }
  const problems = await Promise.all(
    machines.map(async (machine) => [...(await machine.stop()), ...leaksOf(machine.host)]),
  );
  history.add({ op: "bystanders", gone: bystanders.flatMap((listGone) => listGone()) });
  return problems.flat();
}

function judge(entries, mode) {
  const stormy = entries.slice(
    0,
    entries.findIndex(({ op }) => op === "calm"),
  );
  const isLong = stormy.filter(({ op }) => op === "fault").length >= LONG_RUN_FAULTS;
  return [
    ...violationsIn(entries, mode.limits, mode.hosts),
    ...unexplained(entries),
    ...neverSucceeded(isLong ? stormy : entries, mode),
  ];
}

/**
 * A seed fixes the faults and each user's choices, but not how real processes interleave. A run that fails, or is told
 * to `keep`, leaves its history and its homes.
 */
export async function runChaos({ mode, release, keep = false, mayMount = true, ...given }) {
  const [calm, over, scratch] = [new AbortController(), new AbortController(), scratchDir()];
  setMaxListeners(0, calm.signal, over.signal);
  const nameOf = (index) => (mode.replicas ? `host-${index + 1}` : undefined);
  const world = {
    mode,
    release,
    scratch,
    diaries: join(scratch, "diaries"),
    history: new History(),
    proxy: new LossyProxy(),
    machines: Array.from({ length: mode.hosts }, (_, index) => new Machine(nameOf(index), { mayMount })),
    fleet: mode.replicas ? new Fleet() : undefined,
    calm: calm.signal,
    over: over.signal,
  };
  const { history, machines } = world;
  const problems = [];
  try {
    await setUp(world, given.seed);
    problems.push(...(await exercise(world, { calm, over }, { signal: new AbortController().signal, ...given })));
  } catch (error) {
    problems.push(error.message);
    await Promise.all(machines.map(({ host }) => host.cli("stop", "--release")));
  }
  over.abort();
  for (const seat of world.seats ?? []) seat.kill();
  for (const part of [world.site, world.client, world.proxy]) part?.close();
  await Promise.all([world.fleet?.stop(), ...machines.map((machine) => machine.killWhatIsLeft())]);

  readDiaries(world);
  problems.unshift(...judge(history.entries, mode));
  const keepFiles = keep || problems.length > 0;
  const file = join(scratch, "history.ndjson");
  for (const machine of machines) machine.remove({ keepFiles });
  if (keepFiles) history.save(file);
  else rmSync(scratch, { recursive: true });
  const homes = machines.map(({ host }) => host.home);
  return {
    problems,
    faults: faultsByKind(history.entries),
    leases: history.entries.filter(({ op, lease }) => op === "books" && lease.device).length,
    summary: `${summarize(history.entries)}\nThe full disk was ${machines[0].disk.name}.`,
    kept: keepFiles ? `The history is ${file}. The hosts' homes are kept too: ${homes.join(" ")}` : undefined,
    folders: keepFiles ? [scratch, ...machines.map(({ host }) => host.scratch)] : [],
  };
}
