/**
 * The host's four promises, as pure functions of a history. Each yields its violations. A call took effect at some
 * time between its start and its end, so only what is wrong in every such order counts.
 */
import { nameOf } from "./history.ts";

const succeeded = ({ outcome }) => outcome === "ok";
const at = (entry) => `${nameOf(entry)} at ${entry.start}`;

/** What is certain of each lease. It was active all through `from` to `to`, and over by `endedBy`. */
function leasesOf(entries) {
  const leases = new Map();
  for (const entry of entries) {
    for (const view of entry.leases ?? (entry.lease ? [entry.lease] : [])) {
      if (!leases.has(view.id))
        leases.set(view.id, { ...view, seenAt: entry.end, from: Infinity, to: 0, endedBy: Infinity, promisedUntil: 0 });
      const lease = leases.get(view.id);
      lease.device ??= view.device;
      if (view.state === "ended") {
        lease.endedBy = Math.min(lease.endedBy, entry.end);
        lease.ended = view.ended;
      }
      if (view.state !== "active") continue;
      [lease.from, lease.to] = [Math.min(lease.from, entry.end), Math.max(lease.to, entry.start)];
      if (entry.op === "renew") lease.promisedUntil = Math.max(lease.promisedUntil, entry.start + view.ttlMs);
    }
  }
  for (const entry of entries.filter(({ leaseId }) => leases.has(leaseId))) {
    const lease = leases.get(entry.leaseId);
    if (entry.command && succeeded(entry)) lease.to = Math.max(lease.to, entry.start);
    if (entry.op === "books") Object.assign(lease, { deviceName: entry.deviceName, engineId: entry.engineId });
  }
  return leases;
}

function digest(entries, limits) {
  const byOp = Object.groupBy(entries, ({ op }) => op);
  const all = (...ops) => ops.flatMap((op) => byOp[op] ?? []);
  const leases = leasesOf(entries);
  const granted = [...leases.values()].filter(({ from }) => from < Infinity);
  const attempts = Map.groupBy(all("acquire"), ({ key }) => key);
  /** When a lease was first asked for. */
  const askedAt = ({ label }) => Math.min(...(attempts.get(label) ?? [{ start: 0 }]).map(({ start }) => start));
  return { entries, limits, all, leases, granted, attempts, askedAt };
}

/** 1. No duplicate, unattributed or over-capacity allocation. */
function* allocation({ limits, all, leases, granted, attempts }) {
  for (const [key, tries] of attempts) {
    const answers = new Set(tries.flatMap(({ lease, isFinal }) => lease?.id ?? (isFinal ? "a refusal" : [])));
    if (answers.size > 1) yield `The key ${key} was answered with ${[...answers].join(" and ")}.`;
  }
  for (const [label, same] of Map.groupBy(leases.values(), (lease) => lease.label))
    if (same.length > 1) yield `The key ${label} made ${same.map(({ id }) => id).join(" and ")}.`;

  for (const lease of granted) {
    const rivals = granted.filter(({ from, to }) => from <= lease.from && lease.from < to && lease.from < lease.to);
    for (const rival of rivals.filter((one) => one !== lease)) {
      if (rival.device.id === lease.device.id) yield `${rival.id} and ${lease.id} held ${lease.device.id} at once.`;
      if (rival.ownerUserId === lease.ownerUserId && rival.lane === lease.lane)
        yield `${rival.id} and ${lease.id} were in lane ${lease.lane} at once.`;
    }
    const { platform } = lease.shape;
    const count = rivals.filter(({ shape }) => shape.platform === platform).length;
    if (count > limits[platform]) yield `${count} ${platform} leases were active at ${lease.from}, over capacity.`;
  }
  for (const [platform, limit] of Object.entries(limits)) {
    for (const census of all("census")) {
      for (const [what, ids] of Object.entries(census.devices[platform] ?? {}))
        if (ids.length > limit) yield `The ${at(census)} is over capacity, with ${platform} ${what} ${ids.join(", ")}.`;
    }
    for (const status of all("status").filter(succeeded))
      if (status.capacity.platforms[platform].managed.used > limit)
        yield `The ${at(status)} is over capacity for ${platform}.`;
  }

  for (const { id, label, ownerUserId, lane } of leases.values()) {
    if (!attempts.get(label)?.some((asked) => asked.user === ownerUserId && asked.lane === lane))
      yield `${id} is attributed to ${ownerUserId}, who never asked for it.`;
  }
  for (const { leaseId, acquirers } of all("books")) {
    if (acquirers.length === 0 || acquirers.some((userId) => userId !== leases.get(leaseId).ownerUserId))
      yield `The audit attributes ${leaseId} to [${acquirers}].`;
  }
  for (const { devices } of all("status").filter(succeeded))
    for (const { id, state, leaseId } of devices)
      if (state === "leased" && !leaseId) yield `${id} is leased to nobody.`;
}

/** 2. No command without authority or past its lease. Revocation comes first, and maintenance fails closed. */
function* authority({ entries, all, leases, granted, askedAt }) {
  const visited = new Set(all("visit").map(({ mark }) => mark));
  const books = new Map(all("books").map((book) => [book.leaseId, book]));
  const changes = all("revoke", "rotate").filter(succeeded);
  const voidSince = new Map(changes.toReversed().map(({ subject, end }) => [subject, end]));
  // A command that was refused must not have reached the page either.
  const effective = entries.filter((entry) => entry.credentialId && (succeeded(entry) || visited.has(entry.mark)));

  for (const entry of effective) {
    if (entry.start > voidSince.get(entry.credentialId)) yield `The ${at(entry)} ran under a token that was void.`;
    const lease = leases.get(entry.leaseId);
    if (!lease || entry.op === "look") continue;
    if (entry.user !== lease.ownerUserId)
      yield `The ${at(entry)} by ${entry.user} ran on ${lease.ownerUserId}'s lease.`;
    if (entry.op === "release") continue;
    if (entry.start > lease.endedBy) yield `The ${at(entry)} ran after ${lease.id} had ended.`;
    // The daemon hears of a device's death only after the allocator has ended its lease.
    const { horizon = Infinity, endReason } = books.get(lease.id) ?? {};
    if (entry.command && entry.start > horizon && endReason !== "device_died")
      yield `The ${at(entry)} ran past the allocator's lease on ${lease.id}.`;
  }
  for (const lease of granted) {
    const uses = entries.filter((entry) => entry.leaseId === lease.id && (entry.command || entry.op === "renew"));
    const touches = [...uses, ...all("acquire").filter(({ lane }) => lane === lease.lane)];
    for (const use of uses.filter(succeeded)) {
      const earlier = touches.filter((other) => other !== use && other.start <= use.end);
      // One whose reply never came may have been carried out at any later time.
      if (earlier.some(({ outcome }) => ["no_reply", "service_restarting"].includes(outcome))) continue;
      const ttlMs = Math.max(lease.ttlMs, ...earlier.map((other) => other.lease?.ttlMs ?? 0));
      if (use.start > Math.max(lease.from, ...earlier.map(({ end }) => end)) + ttlMs + 100)
        yield `The ${at(use)} ran after ${lease.id} had sat idle past its limit.`;
    }
  }

  for (const revoke of changes.filter(({ op }) => op === "revoke")) {
    for (const { id, ownerUserId, seenAt, to } of granted)
      if (ownerUserId === revoke.user && seenAt < revoke.end && to > revoke.end)
        yield `${id} outlived the ${at(revoke)}.`;
  }

  for (const { epoch, steps } of all("epoch")) {
    const doneAt = (name) => steps.find(({ step }) => step === name).at;
    // The last step reopens the host.
    const closedUntil = steps.at(-2).at;
    for (const lease of leases.values())
      if (askedAt(lease) > doneAt("fence") && lease.seenAt < closedUntil)
        yield `${lease.id} began during epoch ${epoch}.`;
    for (const entry of effective.filter(({ command }) => command))
      if (entry.start > doneAt("drain-commands") && entry.end < closedUntil)
        yield `The ${at(entry)} ran during epoch ${epoch}.`;
    for (const { id, from, to } of granted)
      if (from < closedUntil && to > doneAt("end-leases")) yield `${id} outlived the drain of epoch ${epoch}.`;
    for (const status of all("status").filter(succeeded))
      if (status.start > doneAt("fence") && status.end < closedUntil && !status.maintenance)
        yield `The ${at(status)} shows the host open during epoch ${epoch}.`;
  }
}

/** 3. Fresh identities, clean reuse, explicit preparation, disk admission, and no deletion of what is not ours. */
function* hygiene({ all, granted, askedAt }) {
  const fresh = granted.filter(({ shape }) => shape.platform !== "android");
  for (const [deviceId, same] of Map.groupBy(fresh, ({ device }) => device.id))
    if (same.length > 1) yield `${deviceId} served ${same.map(({ id }) => id).join(" and ")}.`;

  const marksByLease = Map.groupBy(all("mark"), ({ leaseId }) => leaseId);
  for (const read of all("read").filter(succeeded)) {
    const possible = (marksByLease.get(read.leaseId) ?? []).filter(({ start }) => start <= read.end);
    const certain = possible.filter((mark) => succeeded(mark) && mark.end < read.start);
    const foreign = read.marks?.filter((mark) => !possible.some((own) => own.mark === mark)) ?? [];
    if (foreign.length > 0 || read.taps > possible.length)
      yield `The ${at(read)} found marks that ${read.leaseId} did not leave.`;
    if ((read.taps ?? read.marks.length) < certain.length)
      yield `The ${at(read)} misses marks that ${read.leaseId} left.`;
  }

  for (const asked of all("acquire"))
    if (asked.isInstalled === false && asked.lease?.state === "active")
      yield `The ${at(asked)} got a runtime that nobody prepared.`;
  for (const call of all("downloads").flatMap(({ calls }) => calls)) yield `Nobody asked for the download: ${call}`;

  // A device that is already there needs no space.
  const warm = all("warm").map(({ platform }) => platform);
  for (const { start, end } of all("disk-full"))
    for (const lease of fresh.filter(({ shape }) => !warm.includes(shape.platform)))
      if (askedAt(lease) > start && lease.from < end) yield `${lease.id} got a new device on a full disk.`;
  for (const upload of all("upload"))
    if (upload.outcome === "invalid_request") yield `The ${at(upload)} was damaged on the host: ${upload.message}`;
  for (const path of all("bystanders").flatMap(({ gone }) => gone)) yield `${path} was not the host's, and is gone.`;
}

/** 4. Leases last as long as they are renewed, each by itself. A replacement waits for the last engine to be gone. */
function* continuity({ limits, all, granted, askedAt }) {
  const slots = Object.values(limits).reduce((sum, limit) => sum + limit);
  for (const { renewals } of all("renew-all")) {
    if (renewals.filter(succeeded).length !== slots || new Set(renewals.map(({ port }) => port)).size !== 1)
      yield `One connection did not renew ${slots} leases: ${JSON.stringify(renewals)}`;
  }

  for (const lease of granted.filter(({ ended }) => ended)) {
    const before = (...ops) => all(...ops).filter(({ start }) => start <= lease.endedBy);
    const isOwners = ({ user }) => user === lease.ownerUserId;
    const meanwhile = (op) => before(op).filter(({ end }) => end >= askedAt(lease));
    const hasCause = {
      released: () =>
        before("release", "cancel").some(
          (one) => isOwners(one) && (one.leaseId === lease.id || one.lane === lease.lane),
        ),
      expired: () => lease.endedBy >= lease.promisedUntil,
      authorization_revoked: () => meanwhile("revoke").some(isOwners),
      maintenance: () => meanwhile("epoch").length > 0,
      // A browser may not survive a full disk.
      device_died: () =>
        meanwhile("disk-full").length > 0 ||
        before("fault").some(({ kind, family }) => kind === "kill device" && family === lease.deviceName),
    };
    if (!hasCause[lease.ended.reason]?.()) yield `${lease.id} ended as ${lease.ended.reason}, with no cause.`;
  }

  for (const { leaseId, message } of all("wedged"))
    yield `${leaseId} stayed active, and never worked again: ${message}`;

  for (const census of all("census")) {
    for (const earlier of granted.filter(({ id, engineId = id }) => census.engines.includes(engineId))) {
      const { platform } = earlier.shape;
      const replaces = (next) =>
        next.shape.platform === platform && earlier.from < next.from && next.from <= census.start;
      const next = limits[platform] === 1 && granted.find(replaces);
      if (next) yield `${next.id} was granted while the engine of ${earlier.id} still ran.`;
    }
  }
}

export function violationsIn(entries, limits) {
  const history = digest(entries, limits);
  return [allocation, authority, hygiene, continuity].flatMap((check, index) =>
    [...new Set(check(history))].map((violation) => `Invariant ${index + 1}: ${violation}`),
  );
}

/** Every fault here is one that the host should expect, and so explain. */
export function unexplained(entries) {
  return entries
    .filter(({ outcome }) => outcome === "internal_error")
    .map((entry) => `The ${at(entry)} met an internal error.`);
}

/** A history in which nothing worked keeps every promise. */
export function neverSucceeded(entries, platforms) {
  const driving = platforms.flatMap((platform) => ["acquire", "mark", "read"].map((op) => nameOf({ op, platform })));
  const seen = new Set(entries.filter(succeeded).map(nameOf));
  return [...driving, "renew", "upload", "release", "rotate", "revoke"]
    .filter((name) => !seen.has(name))
    .map((name) => `No ${name} succeeded.`);
}
