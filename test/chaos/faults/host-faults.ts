/** What can befall one host and its users. Each is given the dealer, a machine, and the second word of its name. */
import { setTimeout as pause } from "node:timers/promises";
import { SERVICES } from "../../../src/home/paths.ts";
import { readPin } from "../../../src/home/pin.ts";
import { runningProcess } from "../../../src/home/service-record.ts";
import { identify, signalIfAlive } from "../../../src/system/process/processes.ts";
import { processesOf } from "../observer.ts";
import { NEXT_VERSION } from "../release.ts";

const LOST_REPLIES = { acquire: 8, release: 3, renew: 1, mark: 2, send: 1, upload: 1 };

async function find({ world, random }, { host, home }, target) {
  if (SERVICES.includes(target)) return runningProcess(home, target);
  const kinds = target === "device" ? (world.mode.isInstant ? ["device"] : ["web", "android", "device"]) : [target];
  const victim = random.pick(processesOf(host).filter(({ kind }) => kinds.includes(kind)));
  const identity = await identify(victim?.pid);
  return identity && { ...identity, family: victim.family, of: victim.kind };
}

async function kill(dealer, machine, target) {
  const victim = await find(dealer, machine, target);
  if (!victim) return;
  dealer.note(`kill ${target}`, { ...victim, host: machine.name });
  await signalIfAlive(victim, "SIGKILL");
}

export function freeze(dealer, victim, kind, host) {
  const ms = dealer.duration();
  if (!victim) return;
  dealer.alone(victim.pid, async () => {
    dealer.note(kind, { ...victim, host, ms });
    await signalIfAlive(victim, "SIGSTOP");
    await dealer.rest(ms);
    await signalIfAlive(victim, "SIGCONT");
  });
}

/** It is filled again and again, since the host gives up its reserves and removes devices. */
function fill(dealer, { disk, name: host }) {
  const until = Date.now() + 1.5 * dealer.random.between(...dealer.world.mode.pace.lastsMs);
  dealer.alone(disk, async () => {
    let start = null;
    while (Date.now() < until) {
      if (await disk.fill()) start ??= dealer.note("fill disk", { host }).end;
      await pause(start ? Math.min(400, Math.max(1, until - Date.now())) : 0);
    }
    if (start) dealer.world.history.add({ op: "disk-full", start, host });
    await disk.free();
  });
}

/** Half of the epochs lose their supervisor on the way. */
function maintain(dealer, machine) {
  const { world, random } = dealer;
  const killAfterMs = random.chance(0.5) ? random.between(0, 3000) : undefined;
  dealer.alone(machine, async () => {
    let epoch = await dealer.insist(() => machine.askSupervisor("runMaintenance"));
    dealer.note("run maintenance", { epoch: epoch.epoch, host: machine.name });
    if (killAfterMs !== undefined) await pause(killAfterMs).then(() => kill(dealer, machine, "supervisor"));
    while (epoch.finishedAt === undefined) {
      await pause(200, undefined, { signal: world.over });
      epoch = (await dealer.insist(() => machine.askSupervisor("maintenance"))).latest;
    }
    world.history.add({
      op: "epoch",
      start: epoch.startedAt,
      epoch: epoch.epoch,
      steps: epoch.done,
      host: machine.name,
    });
  });
}

/** Returns the finished update or rollback. Undefined if the host refused to begin it, or its answer was lost. */
async function deploy({ release, history, over }, machine, kind, onBegun = () => {}) {
  const input = kind === "update" ? { source: release.tarball } : {};
  const begun = await machine.askSupervisor(kind, input).catch(() => undefined);
  if (!begun) return undefined;
  onBegun();
  for (;;) {
    await pause(300, undefined, { signal: over });
    const all = await machine.askSupervisor("deploys").catch(() => []);
    const { finishedAt, outcome, failure } = all.find(({ id }) => id === begun.id) ?? {};
    if (finishedAt === undefined) continue;
    const result = { outcome: outcome === "switched" ? "ok" : outcome, message: failure?.message };
    return history.add({ op: kind, user: "owner", host: machine.name, start: begun.startedAt, ...result });
  }
}

/** Any kill or full disk undoes a deploy, so most are exempt from those two. The other faults go on. */
function deploying(dealer, machine, kind) {
  const isExempt = dealer.random.chance(0.7);
  const onBegun = () => {
    dealer.note(`${kind} host`, { host: machine.name });
    if (isExempt) dealer.exempt.add(machine);
  };
  dealer.alone(machine, () =>
    deploy(dealer.world, machine, kind, onBegun).finally(() => dealer.exempt.delete(machine)),
  );
}

export const HOST_FAULTS = {
  kill,
  stop: async (dealer, machine, target) =>
    freeze(dealer, await find(dealer, machine, target), `stop ${target}`, machine.name),
  "fill disk": fill,
  "run maintenance": maintain,
  /** A host that has been updated is rolled back, and the other way round. */
  "change release"(dealer, machine) {
    const isUpdated = readPin(machine.home)?.current.version === NEXT_VERSION;
    deploying(dealer, machine, isUpdated ? "rollback" : "update");
  },

  "kill seat"(dealer) {
    const seat = dealer.random.pick(dealer.world.seats);
    if (seat.kill()) dealer.note("kill seat", { seat: seat.name });
  },

  "lose reply"(dealer) {
    const { world, random } = dealer;
    const op = random.weighted(LOST_REPLIES);
    const afterMs = random.chance(0.3) ? random.between(1, world.mode.isInstant ? 30 : 500) : undefined;
    world.client.losses.push({ op, afterMs, onCut: () => dealer.note("lose reply", { of: op }) });
  },

  /** Every call in flight loses its reply, and every stream has to resume. */
  "cut users"(dealer) {
    const { proxy } = dealer.world;
    if (proxy.cut() > 0) dealer.note("cut users");
    proxy.mend();
  },
};

/**
 * A simulator whose creation was cut off holds its slot for half a minute, counted anew at each start of the
 * allocator, and a drain waits for it. Most such faults are skipped, or the users would get little done.
 */
export function wouldStall({ world, random }, kind) {
  if (!["kill allocator", "run maintenance"].includes(kind)) return false;
  const { devices = [] } = world.history.entries.findLast(({ op, devices }) => op === "status" && devices) ?? {};
  const isSettling = devices.some(({ shape, problem }) => shape.platform === "ios" && /interrupted/.test(problem));
  return isSettling && random.chance(0.85);
}
