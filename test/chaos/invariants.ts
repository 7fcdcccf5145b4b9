/**
 * The four promises, as pure functions of what users, owners and devices saw. Each yields its violations. A call took
 * effect at some time between its start and its end, so only what is wrong in every such order counts.
 */
import { CUT_OFF_GRACE_MS } from "../../src/contract/fleet.ts";
import { nameOf } from "./history.ts";

const succeeded = ({ outcome }) => outcome === "ok";
/** Outcomes after which a request may be carried out at any later time. */
const UNKNOWN = ["no_reply", "service_restarting", "outcome_unknown", "host_unreachable"];
const RECONNECT_MS = 2000;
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
  }
  return leases;
}

function digest(entries, limits, hostCount) {
  const byOp = Object.groupBy(entries, ({ op }) => op);
  const all = (...ops) => ops.flatMap((op) => byOp[op] ?? []);
  const leases = leasesOf(entries);
  const granted = [...leases.values()].filter(({ from }) => from < Infinity);
  const attempts = Map.groupBy(
    all("acquire").filter(({ key }) => key),
    ({ key }) => key,
  );
  const byLease = Map.groupBy(entries, ({ leaseId }) => leaseId);
  const byLane = Map.groupBy(all("acquire", "cancel"), ({ user, lane }) => `${user} ${lane}`);
  return {
    ...{ entries, limits, hostCount, all, leases, granted, attempts },
    about: ({ id }) => byLease.get(id) ?? [],
    /** The requests on a lease's lane, which for a group's member is the group's. */
    onLaneOf: ({ ownerUserId, lane }) => byLane.get(`${ownerUserId} ${lane.replace(/#\d+$/, "")}`) ?? [],
    /** When a lease was first asked for. Seats and the stock client send no key. */
    askedAt: ({ label, createdAt }) =>
      Math.min(...(attempts.get(label)?.map(({ start }) => start) ?? [Date.parse(createdAt)])),
  };
}

const onHostOf = (entry) => (other) => other.host === entry.host;

/** Each lease, with all that were certainly active when it was first seen to be. */
function* withRivals(granted) {
  let active = [];
  for (const lease of granted.filter(({ from, to }) => from < to).sort((a, b) => a.from - b.from)) {
    active = [...active.filter(({ to }) => to > lease.from), lease];
    yield [lease, active];
  }
}

/** A key has one answer, and makes one lease on each of its lanes or none at all. */
function* keys({ leases, attempts }) {
  const made = Map.groupBy(
    leases.values().filter(({ label, device }) => label && device),
    ({ label }) => label,
  );
  const idsIn = ({ lease, leases: group = [] }) => lease?.id ?? group.map(({ id }) => id).join("+");
  for (const [key, tries] of attempts) {
    const answers = new Set(tries.flatMap((one) => idsIn(one) || (one.isFinal ? "a refusal" : [])));
    if (answers.size > 1) yield `The key ${key} was answered with ${[...answers].join(" and ")}.`;
    const had = made.get(key)?.filter(({ from }) => from < Infinity) ?? [];
    if (answers.has("a refusal") && had.length > 0) yield `The key ${key} was refused, and made ${had[0].id}.`;
    for (const asked of tries.filter((one) => one.size && succeeded(one)))
      if (asked.leases.length !== asked.size) yield `The ${at(asked)} got part of its group.`;
  }
  for (const [key, own] of made)
    for (const same of Map.groupBy(own, ({ lane }) => lane).values())
      if (same.length > 1) yield `The key ${key} made ${same.map(({ id }) => id).join(" and ")}.`;
}

/** 1. No duplicate, unattributed or over-capacity allocation, and none out of turn. */
function* allocation(history) {
  const { limits, all, leases, granted, onLaneOf, askedAt } = history;
  yield* keys(history);
  for (const [lease, rivals] of withRivals(granted)) {
    const neighbours = rivals.filter(onHostOf(lease));
    for (const rival of rivals.filter((one) => one !== lease)) {
      if (rival.device.id === lease.device.id && neighbours.includes(rival))
        yield `${rival.id} and ${lease.id} held ${lease.device.id} at once.`;
      if (rival.ownerUserId === lease.ownerUserId && rival.lane === lease.lane)
        yield `${rival.id} and ${lease.id} were in lane ${lease.lane} at once.`;
    }
    const { platform } = lease.shape;
    const count = neighbours.filter(({ shape, seat }) => shape.platform === platform && !seat).length;
    if (count > limits[platform]) yield `${count} ${platform} leases were active at ${lease.from}, over capacity.`;
  }
  for (const turn of all("turn"))
    if (!turn.ticket || turn.takenBy) yield `The ${at(turn)} was not kept for the user who waited.`;
  for (const drained of all("drained"))
    for (const lease of granted.filter(onHostOf(drained)))
      if (lease.label && askedAt(lease) > drained.start && lease.seenAt < drained.end)
        yield `${lease.id} was placed on ${lease.host} while that was drained.`;
  for (const [platform, limit] of Object.entries(limits)) {
    for (const census of all("census")) {
      for (const [what, ids] of Object.entries(census.devices[platform] ?? {}))
        if (ids.length > limit) yield `The ${at(census)} is over capacity, with ${platform} ${what} ${ids.join(", ")}.`;
    }
    for (const status of all("status").filter(succeeded))
      if (status.capacity.platforms[platform].managed.used > limit)
        yield `The ${at(status)} is over capacity for ${platform}.`;
  }

  for (const lease of leases.values()) {
    const { id, label, ownerUserId } = lease;
    if (!onLaneOf(lease).some(({ op, key }) => op === "acquire" && key === label))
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

/** A gateway names the hosts that a revocation has not reached yet. */
const hasReached = (revoke, { host }) => !revoke.unreachedHosts?.includes(host);

/** Each question gets its own answer, and none that is asked after a release or a revocation has returned gets any. */
function* streams({ all, leases, about }) {
  const revokes = all("revoke").filter(succeeded);
  for (const entry of all("stream").filter(succeeded)) {
    const lease = leases.get(entry.leaseId);
    if (entry.answered !== entry.asked) yield `The ${at(entry)} lost or repeated bytes.`;
    const endings = [
      ...about(lease).filter((one) => one.op === "release" && succeeded(one)),
      ...revokes.filter((revoke) => revoke.subject === entry.openedWith && hasReached(revoke, lease)),
    ];
    const ending = endings.find(({ end }) => end < entry.start);
    if (ending) yield `A stream of ${lease.id} outlived the ${at(ending)}.`;
  }
}

/** 2. No command without authority or past its lease. Revocation comes first, and maintenance fails closed. */
function* authority(history) {
  const { entries, all, leases, granted, askedAt, about, onLaneOf } = history;
  const visited = new Set(all("visit").map(({ mark }) => mark));
  const changes = all("revoke", "rotate").filter(succeeded);
  const voidedBy = new Map(changes.toReversed().map((change) => [change.subject, change]));
  // A replica that the owner was told had not heard goes on without the change for as long as it has no database.
  const isUnheard = (change, { start }) =>
    change.unreachedReplicas?.length > 0 &&
    all("database-down").some(
      (down) => down.start < start && start < down.end + RECONNECT_MS && change.start < down.end + RECONNECT_MS,
    );
  // A command that was refused must not have reached the page either.
  const effective = entries.filter((entry) => entry.credentialId && (succeeded(entry) || visited.has(entry.mark)));

  for (const entry of effective) {
    const change = voidedBy.get(entry.credentialId);
    if (entry.start > change?.end && !isUnheard(change, entry))
      yield `The ${at(entry)} ran under a token that was void.`;
    const lease = leases.get(entry.leaseId);
    if (!lease || entry.op === "look") continue;
    if (entry.user !== lease.ownerUserId)
      yield `The ${at(entry)} by ${entry.user} ran on ${lease.ownerUserId}'s lease.`;
    if (entry.op === "release") continue;
    if (entry.start > lease.endedBy) yield `The ${at(entry)} ran after ${lease.id} had ended.`;
  }
  for (const lease of granted) {
    const uses = about(lease).filter((entry) => entry.command || entry.op === "renew");
    // Idle limits stand still while a host is being updated, or is cut off.
    const deploys = all("update", "rollback").filter(onHostOf(lease));
    const touches = [...uses, ...[...onLaneOf(lease), ...deploys].filter(({ end }) => end >= askedAt(lease))];
    const graceMs = lease.host ? CUT_OFF_GRACE_MS : 100;
    for (const use of uses.filter(succeeded)) {
      const earlier = touches.filter((other) => other !== use && other.start <= use.end);
      if (earlier.some(({ outcome }) => UNKNOWN.includes(outcome))) continue;
      const ttlMs = Math.max(lease.ttlMs, ...earlier.map((other) => other.lease?.ttlMs ?? 0));
      if (use.start > Math.max(lease.from, ...earlier.map(({ end }) => end)) + ttlMs + graceMs)
        yield `The ${at(use)} ran after ${lease.id} had sat idle past its limit.`;
    }
  }

  for (const revoke of changes.filter(({ op }) => op === "revoke")) {
    for (const lease of granted.filter((one) => one.ownerUserId === revoke.user && hasReached(revoke, one)))
      if (lease.seenAt < revoke.end && lease.to > revoke.end) yield `${lease.id} outlived the ${at(revoke)}.`;
  }
  yield* streams(history);

  for (const { epoch, steps, host } of all("epoch")) {
    const isHere = onHostOf({ host });
    const doneAt = (name) => steps.find(({ step }) => step === name).at;
    // The last step reopens the host.
    const closedUntil = steps.at(-2).at;
    // Whoever cancels a place in line is shown the request that the fence refused, as a lease that has ended.
    const wasAdmitted = ({ device, ended }) => device || ended?.reason !== "service_restarting";
    for (const lease of leases.values().filter(isHere).filter(wasAdmitted))
      if (askedAt(lease) > doneAt("fence") && lease.seenAt < closedUntil)
        yield `${lease.id} began during epoch ${epoch}.`;
    for (const entry of effective.filter(({ command, leaseId }) => command && isHere(leases.get(leaseId))))
      if (entry.start > doneAt("drain-commands") && entry.end < closedUntil)
        yield `The ${at(entry)} ran during epoch ${epoch}.`;
    // Maintenance leaves seats alone.
    for (const { id, from, to } of granted.filter((lease) => isHere(lease) && !lease.seat))
      if (from < closedUntil && to > doneAt("end-leases")) yield `${id} outlived the drain of epoch ${epoch}.`;
    for (const status of all("status").filter(succeeded).filter(isHere))
      if (status.start > doneAt("fence") && status.end < closedUntil && !status.maintenance)
        yield `The ${at(status)} shows the host open during epoch ${epoch}.`;
  }
}

/** 3. Fresh identities, clean reuse, explicit preparation, disk admission, and no deletion of what is not ours. */
function* hygiene({ all, leases, granted, askedAt }) {
  const fresh = granted.filter(({ shape, seat }) => shape.platform !== "android" && !seat);
  for (const [deviceId, same] of Map.groupBy(fresh, ({ device }) => device.id))
    if (same.length > 1) yield `${deviceId} served ${same.map(({ id }) => id).join(" and ")}.`;

  const leaseOfMark = new Map(all("mark").map(({ mark, leaseId }) => [mark, leases.get(leaseId)]));
  for (const { mark, deviceId } of all("visit").filter((visit) => visit.deviceId))
    if (leaseOfMark.get(mark)?.device.id !== deviceId)
      yield `${deviceId} was sent ${mark}, which was for another device.`;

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
  for (const { start, end, host } of all("disk-full"))
    for (const lease of fresh.filter((one) => one.host === host && !warm.includes(one.shape.platform)))
      if (askedAt(lease) > start && lease.from < end) yield `${lease.id} got a new device on a full disk.`;
  for (const entry of all("status", "look", "renew", "release", "cancel", "revoke"))
    if (["disk_low", "disk-low"].includes(entry.outcome)) yield `The ${at(entry)} was blocked by a full disk.`;
  for (const upload of all("upload"))
    if (upload.outcome === "invalid_request") yield `The ${at(upload)} was damaged on the host: ${upload.message}`;
  for (const path of all("bystanders").flatMap(({ gone }) => gone)) yield `${path} was not the host's, and is gone.`;
}

/** A user knows an emulator only by its serial, and a host has one emulator. */
function isKillOf({ device, shape, createdAt }) {
  const isOwnEmulator = ({ of, start }) => of === "android" && shape.platform === of && start >= Date.parse(createdAt);
  return (fault) => fault.kind === "kill device" && (fault.family === device.id || isOwnEmulator(fault));
}

/** 4. Leases last as long as they are renewed, each by itself. A replacement waits for the last engine to be gone. */
function* continuity({ limits, hostCount, all, granted, askedAt, about, onLaneOf }) {
  const slots = hostCount * Object.values(limits).reduce((sum, limit) => sum + limit);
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
        [...about(lease), ...onLaneOf(lease)].some(
          (one) => ["release", "cancel"].includes(one.op) && isOwners(one) && one.start <= lease.endedBy,
        ),
      expired: () => lease.endedBy >= lease.promisedUntil,
      authorization_revoked: () => meanwhile("revoke").some(isOwners),
      maintenance: () => meanwhile("epoch").some(onHostOf(lease)),
      seat_exited: () => before("fault").some(({ kind, seat }) => kind === "kill seat" && seat === lease.seat?.name),
      // A browser may not survive a full disk.
      device_died: () => meanwhile("disk-full").some(onHostOf(lease)) || before("fault").some(isKillOf(lease)),
    };
    if (!hasCause[lease.ended.reason]?.()) yield `${lease.id} ended as ${lease.ended.reason}, with no cause.`;
  }

  for (const { leaseId, message } of all("wedged"))
    yield `${leaseId} stayed active, and never worked again: ${message}`;

  for (const census of all("census")) {
    for (const earlier of census.engines.flatMap((id) => granted.find((one) => one.id === id) ?? [])) {
      const { platform } = earlier.shape;
      const replaces = (next) =>
        next.shape.platform === platform && !next.seat && earlier.from < next.from && next.from <= census.start;
      const next = limits[platform] === 1 && granted.find(replaces);
      if (next) yield `${next.id} was granted while the engine of ${earlier.id} still ran.`;
    }
  }
}

export function violationsIn(entries, limits, hostCount = 1) {
  const history = digest(entries, limits, hostCount);
  return [allocation, authority, hygiene, continuity].flatMap((check, index) =>
    [...new Set(check(history))].map((violation) => `Invariant ${index + 1}: ${violation}`),
  );
}

/** Every fault here is one that the host should expect, and so explain. */
export function unexplained(entries) {
  return [
    ...entries
      .filter(({ outcome }) => outcome === "internal_error")
      .map((entry) => `The ${at(entry)} met an internal error.`),
    ...entries
      .filter(({ op }) => op === "crash")
      .map(({ home, start }) => `The replica in ${home} ended by itself at ${start}.`),
  ];
}

/** A history in which nothing worked keeps every promise. */
export function neverSucceeded(entries, { limits, seats }) {
  const driving = Object.keys(limits).flatMap((platform) => ["mark", "read"].map((op) => nameOf({ op, platform })));
  const asking = ["in turn", "group", "stock", ...(seats.length > 0 ? ["seat"] : [])].map((kind) => `acquire ${kind}`);
  const seen = new Set(entries.filter(succeeded).map(nameOf));
  return [...driving, ...asking, "stream", "renew", "upload", "release", "rotate", "revoke"]
    .filter((name) => !seen.has(name))
    .map((name) => `No ${name} succeeded.`);
}
