/** What the users do during the faults. */
import { randomUUID } from "node:crypto";
import { setTimeout as pause } from "node:timers/promises";
import { converse } from "./streams.ts";
import { SHAPES, STREAMING } from "./users.ts";

const TTL_MS = 60_000;
const BRIEF_TTL_MS = 2000;
const STEPS = { mark: 5, read: 4, renew: 3, upload: 1.5, screenshot: 1, trespass: 1 };
const ENDINGS = { release: 6, replace: 2, abandon: 1 };
const WAYS_TO_ASK = { once: 5, twice: 2, cancelled: 1, "in turn": 3, stock: 3 };
const HOST_IS_AWAY = [
  "no_reply",
  "service_restarting",
  "unauthorized",
  "too_many_failed_logins",
  "host_unreachable",
  "database_unavailable",
];
/** A quarter of a second apart, so longer than any fault lasts or a dead device takes to be noticed. */
const WEDGED_AFTER_FAILURES = 100;

/** Ends early once the faults are over. */
const rest = ({ calm }, ms) => pause(ms, undefined, { signal: calm }).catch(() => {});

async function takeStep(world, user, lease, random) {
  const { marks, users } = world;
  const step = random.weighted(STEPS);
  if (step === "mark") return marks.leave(user.credential, lease);
  if (step === "read") return marks.read(user.credential, lease);
  if (step === "renew") return (await Promise.all([lease, ...user.held.values()].map((one) => user.renew(one))))[0];
  if (step === "screenshot" && lease.shape.platform !== "ios" && !world.mode.isInstant) {
    const meta = { clientArtifactPaths: { path: "/mine/shot.png" } };
    return marks.command("screenshot", user.credential, lease, ["screenshot"], { meta });
  }
  if (step === "screenshot") return user.look(lease);
  if (step === "trespass") {
    const other = random.pick(users.filter((one) => one !== user));
    await (lease.shape.platform === "ios" ? other.renew(lease) : marks.leave(other.credential, lease));
    return user.look(lease);
  }
  const uploadedArtifactId = await user.upload(random.between(2 ** 14, 2 ** 17));
  if (!uploadedArtifactId || lease.shape.platform !== "android") return user.look(lease);
  const words = ["install", "com.example", "app.apk"];
  return marks.command("install", user.credential, lease, words, { meta: { uploadedArtifactId } });
}

/** An emulator's session starts with an app, and a browser's with its first mark. */
export function begin({ marks }, user, lease) {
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
      await rest(world, random.between(...world.mode.pace.thinkMs));
      continue;
    }
    if ((await user.look(lease)).lease?.state === "ended") break;
    if (due.length === 0 || outcome === "no_page") due.unshift(() => marks.leave(user.credential, lease));
    if (!HOST_IS_AWAY.includes(outcome) && ++failures === WEDGED_AFTER_FAILURES) {
      history.add({ op: "wedged", leaseId: lease.id, outcome, message });
      break;
    }
    await rest(world, 250);
  }
  user.held.delete(lease.lane);
}

/** A request may go twice at once, which in a fleet is to both replicas, or be cancelled while its device boots. */
async function ask(world, user, { lane, shape, ttlMs, way }, random) {
  if (way === "in turn") return user.acquireInTurn(lane, shape, ttlMs, { forMs: random.between(0, 4000) });
  if (way === "stock")
    return user.allocate(lane, shape, ttlMs, { byOpening: shape.platform === "web" && random.chance(0.5) });
  const key = randomUUID();
  const acquire = () => user.acquire(lane, shape, ttlMs, { key });
  const cancel = () => rest(world, random.between(0, world.mode.isInstant ? 50 : 1000)).then(() => user.cancel(lane));
  const [entry] = await Promise.all([acquire(), { twice: acquire, cancelled: cancel }[way]?.()]);
  return entry;
}

/** Returns the function that hangs up. A stream counts as use, so a lease that is to expire has none. */
function keepStream(world, user, lease) {
  if (lease.shape.deviceType !== STREAMING.deviceType || lease.ttlMs === BRIEF_TTL_MS) return () => {};
  const done = new AbortController();
  const conversing = converse(world, user.credential, lease, done.signal);
  // It stays for a moment, to see that the stream does not outlive the lease.
  return () => Promise.race([conversing, pause(250)]).then(() => done.abort());
}

/** A gateway keeps a lane on its host while it can, so a key and its lane seldom part unless the user names another host. */
export async function moveLane({ machines }, user, { lane, shape, host }, random) {
  const { name: on } = random.pick(machines.filter(({ name }) => name !== host));
  const entry = await user.acquire(lane, SHAPES[shape.platform], TTL_MS, { on });
  if (entry.lease) await user.release(entry.lease);
  return entry;
}

export async function workInLane(world, user, lane, random) {
  const { platforms, isInstant, pace } = world.mode;
  const retries = [];
  let [shape, leaving] = [];
  while (!world.calm.aborted) {
    if (!leaving) shape = SHAPES[random.weighted(platforms)];
    if (!leaving && shape.platform === "web" && random.chance(isInstant ? 0.2 : 0.5)) shape = STREAMING;
    if (random.chance(0.03)) await user.acquireMissing(`${lane}-missing`);
    const [ending, way] = [random.weighted(ENDINGS), random.weighted(WAYS_TO_ASK)];
    const ttlMs = ending === "abandon" ? BRIEF_TTL_MS : TTL_MS;
    const { lease, outcome, key } = await ask(world, user, { lane, shape, ttlMs, way }, random);
    await leaving;
    leaving = undefined;
    if (lease?.state !== "active") {
      if (outcome === "lane_conflict") await user.cancel(lane);
      await rest(world, random.between(...pace.lastsMs));
      continue;
    }
    if (shape.platform !== "web") world.observer.takeCensus();
    const hangUp = keepStream(world, user, lease);
    const release = () => (way === "stock" ? user.releaseAsStock(lease) : user.release(lease)).then(hangUp);
    await useLease(world, user, lease, random);
    if (ending === "replace") {
      // The lane asks again while its last device is still being torn down.
      leaving = release();
      await rest(world, isInstant ? 5 : 100);
      continue;
    }
    if (ending === "abandon") await rest(world, BRIEF_TTL_MS + 500);
    else await release();
    await (shape.platform === "ios" ? user.renew(lease) : world.marks.leave(user.credential, lease));
    if (ending === "abandon") await release();
    // A retry that was delayed until the lane has moved on must not get a second device.
    if (key && way !== "in turn") retries.push(user.acquire.bind(user, lane, shape, ttlMs, { key }));
    if (world.fleet && random.chance(0.4)) await moveLane(world, user, lease, random);
    await random.pick(retries.slice(-4))?.();
  }
  await leaving;
}

export async function workInGroups(world, user, random) {
  while (!world.calm.aborted) {
    const [key, size] = [randomUUID(), 2];
    const acquire = () => user.acquireGroup("group", size, TTL_MS, key);
    const [{ leases = [], outcome }] = await Promise.all([acquire(), random.chance(0.3) && acquire()]);
    if (outcome === "lane_conflict") await user.cancel("group");
    await Promise.all(
      leases.map(async (lease) => {
        if (lease.state === "active") await useLease(world, user, lease, random);
        await user.release(lease);
      }),
    );
    await rest(world, random.between(...world.mode.pace.lastsMs));
  }
}

/** Changes the token, and then tries the old one on all that the user held. */
export async function changeToken({ marks }, user, change) {
  const [old, leases] = [user.credential, [...user.held.values()]];
  await user[change]();
  for (const lease of leases) await (lease.shape.platform === "web" ? marks.leave(old, lease) : user.renew(lease, old));
}

/** Every fourth change is a revocation. Left to chance, a long run might have none. */
export async function administer(world, random) {
  for (let changes = 0; ; changes++) {
    await rest(world, random.between(2000, 8000));
    if (world.calm.aborted) return;
    await changeToken(world, random.pick(world.users), changes % 4 === 1 ? "revoke" : "rotate");
  }
}
