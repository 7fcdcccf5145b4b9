/** What must work once the faults are over. Each function throws at the first thing that fails. */
import { setTimeout as pause } from "node:timers/promises";
import { connectAllocator } from "../../src/allocator/client.ts";
import { Random } from "../simulation/random.ts";
import { converse } from "./streams.ts";
import { SHAPES, STREAMING } from "./users.ts";
import { begin, changeToken, moveLane } from "./workload.ts";

const TTL_MS = 600_000;

async function must(pending) {
  const entry = await pending;
  if (entry.outcome !== "ok") throw new Error(`With no fault left, this failed: ${JSON.stringify(entry)}`);
  return entry;
}

/** Only the owner can say what became of a seat's simulator whose creation was cut off. */
async function resolveCreate({ home }, { name: deviceId }) {
  const allocator = connectAllocator(home, "admin");
  await allocator.call("forgetQuarantined", { deviceId }).catch(() => {});
  allocator.close();
}

/** Gives back what is held, and returns what keeps the host from being idle. */
async function tidy({ observer, users, seats }, machine) {
  const { outcome, leases, devices, maintenance, line = [] } = await observer.status(machine);
  if (outcome !== "ok") return [outcome];
  for (const lease of leases) {
    const holder = seats.find(({ name }) => name === lease.seat?.name);
    await (holder ?? users.find(({ userId }) => userId === lease.ownerUserId)).release(lease);
  }
  for (const device of devices) if (device.reason === "uncertain_create") await resolveCreate(machine, device);
  const deploys = await machine.askSupervisor("deploys").catch((error) => [error.message]);
  const busy = devices.filter(({ state }) => !["idle", "warm"].includes(state));
  return [...leases, ...busy, ...line, ...deploys.filter(({ finishedAt }) => !finishedAt), maintenance ?? []].flat();
}

async function untilNothingIn(list, { over }) {
  for (;;) {
    const left = await list().catch((error) => [error.message]);
    if (left.length === 0) return;
    if (over.aborted) {
      over.reason.message += ` This was left: ${JSON.stringify(left)}`;
      throw over.reason;
    }
    await pause(400);
  }
}

async function untilIdle(world) {
  const { machines, fleet } = world;
  await Promise.all(machines.map((machine) => untilNothingIn(() => tidy(world, machine), world)));
  if (fleet) await untilNothingIn(() => fleet.hostsAway(), world);
}

async function useEveryWayToAsk(world) {
  const [user] = world.users;
  const { leases } = await must(user.acquireGroup("last-group", 2, TTL_MS));
  for (const lease of leases) await must(user.release(lease));

  const { lease } = await must(user.allocate("last-stock", STREAMING, TTL_MS));
  const { history } = world;
  const [done, before] = [new AbortController(), history.entries.length];
  const conversing = converse(world, user.credential, lease, done.signal);
  const hasAnswer = () => history.entries.slice(before).some(({ op }) => op === "stream");
  while (!hasAnswer() && (await Promise.race([conversing, pause(50, true)])));
  await must(user.releaseAsStock(lease));
  done.abort();
  await conversing;

  for (const seat of world.seats.slice(0, 1)) {
    while (!(await seat.acquire())) await pause(500, undefined, { signal: world.over });
    await must(seat.release());
  }
}

/** The checker judges the answer to the repeated key. */
async function repeatKeyAfterMoving(world) {
  const [user] = world.users;
  const { lease, key } = await must(user.acquire("last-moved", SHAPES.web, TTL_MS));
  await must(user.release(lease));
  await must(moveLane(world, user, lease, new Random(1)));
  await user.acquire("last-moved", SHAPES.web, TTL_MS, { key });
}

/** A slot that frees goes to the user who waits for it, although another asks first. */
async function waitInLine({ users: [holder, waiter, latecomer], history }, held) {
  const { ticket } = await waiter.acquire("in-line", SHAPES.web, TTL_MS, { turn: true });
  await must(holder.release(held));
  const { lease: taken } = await latecomer.acquire("late", SHAPES.web, TTL_MS);
  history.add({ op: "turn", ticket, takenBy: taken?.id });
  if (taken) await latecomer.release(taken);
  await must(waiter.acquireInTurn("in-line", SHAPES.web, TTL_MS, { ticket, forMs: 30_000 }));
}

/**
 * One user must get every slot, drive each device, renew them all on one connection, keep them through a rotation and
 * lose them at a revocation.
 */
async function fillTheHosts(world) {
  const { marks, mode, history, users, machines, observer } = world;
  const [user] = users;
  const slots = Object.entries(mode.limits).flatMap(([platform, limit]) => Array(limit * mode.hosts).fill(platform));
  const leases = await Promise.all(
    slots.map(async (platform, index) => {
      const { lease } = await must(user.acquireInTurn(`last-${index}`, SHAPES[platform], TTL_MS, { forMs: 30_000 }));
      user.held.set(lease.lane, lease);
      await must(begin(world, user, lease));
      if (platform === "android") await must(marks.leave(user.credential, lease));
      await must(marks.read(user.credential, lease));
      return lease;
    }),
  );
  for (const machine of machines) observer.takeCensus(machine);
  await user.acquire("one-too-many", SHAPES.web, TTL_MS);
  await user.acquireMissing("missing");
  await user.upload(2 ** 16);
  await changeToken(world, user, "rotate");
  // An older connection may lead to a front end that an update has replaced, which answers once more and hangs up.
  const renewals = await Promise.all(leases.map((lease) => user.renew(lease, user.credential, "renew-all")));
  history.add({
    op: "renew-all",
    renewals: renewals.map(({ leaseId, outcome, port }) => ({ leaseId, outcome, port })),
  });
  await waitInLine(world, leases[0]);
  await changeToken(world, user, "revoke");
}

export async function calmRound(world) {
  for (const work of [useEveryWayToAsk, ...(world.fleet ? [repeatKeyAfterMoving] : []), fillTheHosts]) {
    await untilIdle(world);
    await work(world);
  }
  await untilIdle(world);
  if (world.fleet) await untilNothingIn(() => world.fleet.liveRows(), world);
}
