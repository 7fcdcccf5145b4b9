/** What the users do during the faults, and the calm round that follows. */
import { randomUUID } from "node:crypto";
import { setTimeout as pause } from "node:timers/promises";
import { NOT_INSTALLED, SHAPES } from "./users.ts";

const TTL_MS = 60_000;
const BRIEF_TTL_MS = 2000;
const STEPS = { mark: 5, read: 4, renew: 3, upload: 1.5, screenshot: 1, trespass: 1 };
const ENDINGS = { release: 6, replace: 2, abandon: 1 };
const HOST_IS_AWAY = ["no_reply", "service_restarting", "unauthorized"];
/** Half a second apart, so longer than any fault lasts or a dead device takes to be noticed. */
const WEDGED_AFTER_FAILURES = 50;

/** Ends early once the faults are over. */
const rest = ({ calm }, ms) => pause(ms, undefined, { signal: calm }).catch(() => {});

async function takeStep(world, user, lease, random) {
  const { marks, users } = world;
  const step = random.weighted(STEPS);
  if (step === "mark") return marks.leave(user.credential, lease);
  if (step === "read") return marks.read(user.credential, lease);
  if (step === "renew") return (await Promise.all([lease, ...user.held.values()].map((one) => user.renew(one))))[0];
  if (step === "screenshot" && lease.shape.platform !== "ios") {
    const meta = { clientArtifactPaths: { path: "/mine/shot.png" } };
    return marks.command("screenshot", user.credential, lease, ["screenshot"], { meta });
  }
  if (step === "trespass") {
    const other = random.pick(users.filter((one) => one !== user));
    await (lease.shape.platform === "ios" ? other.renew(lease) : marks.leave(other.credential, lease));
    return user.look(lease);
  }
  const uploadedArtifactId = await user.upload(random.between(2 ** 15, 2 ** 18));
  if (!uploadedArtifactId || lease.shape.platform !== "android") return user.look(lease);
  const words = ["install", "com.example", "app.apk"];
  return marks.command("install", user.credential, lease, words, { meta: { uploadedArtifactId } });
}

/** An emulator's session starts with an app, and a browser's with its first mark. */
function begin({ marks }, user, lease) {
  if (lease.shape.platform !== "android") return marks.leave(user.credential, lease);
  // The engine would wait five seconds for a keyboard that the stand-in lacks.
  return marks.command("open", user.credential, lease, ["open", "com.android.settings"], { flags: { testIme: false } });
}

/** After a failure the user keeps trying to leave a mark, since a lease that stays active must work again. */
async function useLease(world, user, lease, random) {
  const { marks, history, calm } = world;
  user.held.set(lease.lane, lease);
  const due = [() => begin(world, user, lease), () => marks.read(user.credential, lease)];
  for (let [steps, failures] = [random.between(4, 12), 0]; (steps > 0 || failures > 0) && !calm.aborted; steps--) {
    const { outcome, message } = await (due[0]?.() ?? takeStep(world, user, lease, random));
    if (outcome === "ok") {
      due.shift();
      failures = 0;
      await rest(world, random.between(0, 200));
      continue;
    }
    if ((await user.look(lease)).lease?.state === "ended") break;
    if (due.length === 0 || outcome === "no_page") due.unshift(() => marks.leave(user.credential, lease));
    if (!HOST_IS_AWAY.includes(outcome) && ++failures === WEDGED_AFTER_FAILURES) {
      history.add({ op: "wedged", leaseId: lease.id, outcome, message });
      break;
    }
    await rest(world, 500);
  }
  user.held.delete(lease.lane);
}

/** Sometimes the request goes twice at once, or is cancelled while its device boots. */
async function ask(world, user, lane, platform, ttlMs, random) {
  const key = randomUUID();
  const acquire = () => user.acquire(lane, SHAPES[platform], ttlMs, key);
  const cancel = () => rest(world, random.between(0, 1000)).then(() => user.cancel(lane));
  const rivals = { none: () => {}, twin: acquire, cancel };
  const [entry] = await Promise.all([acquire(), rivals[random.weighted({ none: 8, twin: 2, cancel: 1 })]()]);
  return entry;
}

export async function workInLane(world, user, lane, platforms, random) {
  let [platform, leaving] = [];
  while (!world.calm.aborted) {
    if (!leaving) platform = random.weighted(platforms);
    if (random.chance(0.03)) await user.acquire(`${lane}-missing`, NOT_INSTALLED, TTL_MS);
    const ending = random.weighted(ENDINGS);
    const { lease, outcome } = await ask(
      world,
      user,
      lane,
      platform,
      ending === "abandon" ? BRIEF_TTL_MS : TTL_MS,
      random,
    );
    await leaving;
    leaving = undefined;
    if (lease?.state !== "active") {
      if (outcome === "lane_conflict") await user.cancel(lane);
      await rest(world, random.between(500, 2000));
      continue;
    }
    if (platform !== "web") world.observer.takeCensus();
    await useLease(world, user, lease, random);
    if (ending === "replace") {
      // The lane asks again while its last device is still being torn down.
      leaving = user.release(lease);
      await rest(world, 100);
      continue;
    }
    if (ending === "abandon") await rest(world, BRIEF_TTL_MS + 500);
    else await user.release(lease);
    await (platform === "ios" ? user.renew(lease) : world.marks.leave(user.credential, lease));
    if (ending === "abandon") await user.release(lease);
  }
  await leaving;
}

/** Changes the token, and then tries the old one on all that the user held. */
async function changeToken({ marks }, user, change) {
  const [old, leases] = [user.credential, [...user.held.values()]];
  await user[change]();
  for (const lease of leases) await (lease.shape.platform === "web" ? marks.leave(old, lease) : user.renew(lease, old));
}

export async function administer(world, random) {
  for (;;) {
    await rest(world, random.between(2000, 8000));
    if (world.calm.aborted) return;
    await changeToken(world, random.pick(world.users), random.weighted({ rotate: 3, revoke: 1 }));
  }
}

/**
 * With the faults over, one user must get every slot, drive each device, renew them all on one connection, keep them
 * through a rotation and lose them at a revocation. Throws at the first thing that fails.
 */
export async function fillTheHost(world, user) {
  const { marks, limits, history } = world;
  const must = async (pending) => {
    const entry = await pending;
    if (entry.outcome !== "ok") throw new Error(`With no fault left, this failed: ${JSON.stringify(entry)}`);
    return entry;
  };
  const slots = Object.entries(limits).flatMap(([platform, limit]) => Array(limit).fill(platform));
  const leases = await Promise.all(
    slots.map(async (platform, index) => {
      const { lease } = await must(user.acquire(`last-${index}`, SHAPES[platform], 10 * TTL_MS));
      user.held.set(lease.lane, lease);
      await must(begin(world, user, lease));
      if (platform === "android") await must(marks.leave(user.credential, lease));
      await must(marks.read(user.credential, lease));
      return lease;
    }),
  );
  world.observer.takeCensus();
  await user.acquire("one-too-many", SHAPES.web, TTL_MS);
  await user.acquire("missing", NOT_INSTALLED, TTL_MS);
  await user.upload(2 ** 16);
  await changeToken(world, user, "rotate");
  const renewals = await Promise.all(leases.map((lease) => user.renew(lease)));
  history.add({
    op: "renew-all",
    renewals: renewals.map(({ leaseId, outcome, port }) => ({ leaseId, outcome, port })),
  });
  await must(user.release(leases[0]));
  await changeToken(world, user, "revoke");
}
