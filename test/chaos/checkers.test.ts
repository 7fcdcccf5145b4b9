import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { scratchDir } from "../support/commands.ts";
import { neverSucceeded, unexplained, violationsIn } from "./invariants.ts";
import { leaksOf } from "./leaks.ts";

const LIMITS = { web: 2, android: 1 };

const entry = (op, start, more) => ({ op, start, end: start + 1, outcome: "ok", ...more });
const by = (user) => ({ user, credentialId: `${user}'s` });

/** A lease of Alice's, and the entries that could be about it. Its key, lane and device are named after it. */
function lease(id, { platform = "web", device = id, lane = id, key = id, owner = "alice", ...rest } = {}) {
  const view = {
    id,
    lane,
    label: key,
    ownerUserId: owner,
    shape: { platform },
    device: { id: device },
    ttlMs: 1000,
    ...rest,
  };
  const about = { ...by("alice"), leaseId: id };
  const active = { ...view, state: "active" };
  return {
    acquire: (at, more) => entry("acquire", at, { ...by("alice"), key, lane, lease: active, ...more }),
    renew: (at) => entry("renew", at, { ...about, lease: active }),
    command: (op, at, more) => entry(op, at, { ...about, command: op, ...more }),
    ended: (at, reason, op = "look") =>
      entry(op, at, { ...about, lease: { ...view, state: "ended", ended: { reason } } }),
    ask: (at, more) =>
      entry("stream", at, { user: "alice", leaseId: id, openedWith: "alice's", asked: 1, answered: 1, ...more }),
    view: active,
    books: (more) => entry("books", 9000, { leaseId: id, acquirers: ["alice"], ...more }),
  };
}

const [a, b, phone] = [lease("a"), lease("b"), lease("phone", { platform: "android" })];
const here = lease("here", { host: "one" });
const together = (...leases) => leases.flatMap((one) => [one.acquire(0), one.renew(10)]);
const revoke = (at, op = "revoke") => entry(op, at, { user: "alice", subject: "alice's" });
const census = (at, more) => entry("census", at, { devices: {}, engines: [], ...more });
const status = (at, { used = 0, ...more } = {}) => {
  const platforms = { web: { managed: { used } }, android: { managed: { used: 0 } } };
  return entry("status", at, { leases: [], devices: [], capacity: { platforms }, maintenance: null, ...more });
};
const epoch = entry("epoch", 100, {
  epoch: 1,
  end: 200,
  steps: Object.entries({ fence: 100, "drain-commands": 120, "end-leases": 140, doctor: 180, reopen: 200 }).map(
    ([step, at]) => ({ step, at }),
  ),
});
const renewAll = (...ports) => entry("renew-all", 0, { renewals: ports.map((port) => ({ outcome: "ok", port })) });

test("a sound history passes, with calls that overlap a revocation or lose their reply", () => {
  const next = lease("next", { platform: "android", device: "phone" });
  const history = [
    a.acquire(0, { outcome: "no_reply", lease: undefined }),
    ...together(a, b, phone),
    a.command("mark", 12, { mark: "mark-1", outcome: "no_reply" }),
    a.command("read", 14, { marks: ["mark-1"] }),
    phone.ended(20, "released", "release"),
    next.acquire(22),
    next.command("read", 24, { taps: 0 }),
    a.command("mark", 30, { end: 40 }),
    revoke(32),
    { ...a.ended(50, "authorization_revoked"), credentialId: "a new one" },
    renewAll(1, 1, 1),
    a.books(),
  ];
  expect(violationsIn(history, LIMITS)).toEqual([]);
});

test("a sound history of a fleet passes: each host has its own slots and troubles, and a revocation may reach one late", () => {
  const there = ["x", "y"].map((id) => lease(id, { host: "two" }));
  const history = [
    ...together(here, ...there),
    { ...epoch, host: "three" },
    entry("disk-full", -5, { end: 50, host: "three" }),
    entry("drained", -5, { end: 50, host: "three" }),
    { ...revoke(300), unreachedHosts: ["one"] },
    status(310, { leases: [here.view] }),
  ];
  expect(violationsIn(history, LIMITS, 3)).toEqual([]);
});

test("a lease may sit idle through an update of its host, and not for longer than its limit after that", () => {
  const usedAt = (at) => [a.acquire(0), entry("update", 500, { end: 3000 }), a.command("mark", at)];
  expect(violationsIn(usedAt(3500), LIMITS)).toEqual([]);
  expect(violationsIn(usedAt(4500), LIMITS)).toEqual([expect.stringContaining("sat idle past its limit")]);
});

test("a request that maintenance refused is no lease, although cancelling its place in line shows it as one", () => {
  const endedWith = (reason) => ({ lease: { ...a.view, device: undefined, state: "ended", ended: { reason } } });
  const historyWith = (reason) => [
    epoch,
    a.acquire(110, { outcome: "service_restarting", lease: undefined }),
    entry("cancel", 120, { ...by("alice"), lane: "a", ...endedWith("cancelled") }),
    a.books(endedWith(reason)),
  ];
  expect(violationsIn(historyWith("service_restarting"), LIMITS)).toEqual([]);
  expect(violationsIn(historyWith("cancelled"), LIMITS)).toEqual([expect.stringContaining("began during epoch")]);
});

test.each([
  [1, "was answered with a and other", [a.acquire(0), lease("other", { key: "a" }).acquire(5)]],
  [1, "was answered with a refusal and a", [a.acquire(0, { lease: undefined, isFinal: true }), a.acquire(5)]],
  [1, "held a at once", together(a, lease("other", { device: "a" }))],
  [1, "were in lane a at once", together(a, lease("other", { lane: "a" }))],
  [1, "3 web leases", together(a, b, lease("c"))],
  [1, "with android running x, y", [census(0, { devices: { android: { running: ["x", "y"] } } })]],
  [1, "over capacity for web", [status(0, { used: 3 })]],
  [1, "bob, who never asked", [lease("c", { owner: "bob" }).acquire(0)]],
  [1, "The audit attributes", [a.acquire(0), a.books({ acquirers: [] })]],
  [1, "were in lane here at once", together(here, lease("there", { lane: "here", host: "two" }))],
  [
    1,
    "made here and there",
    [here.acquire(0), lease("there", { key: "here", lane: "here", host: "two" }).ended(9, "expired")],
  ],
  [1, "was refused, and made a", [a.acquire(0, { lease: undefined, isFinal: true }), status(5, { leases: [a.view] })]],
  [1, "got part of its group", [a.acquire(0, { lease: undefined, leases: [a.view], size: 2 })]],
  [1, "not kept for the user who waited", [entry("turn", 0, { ticket: "t", takenBy: "b" })]],
  [1, "while that was drained", [entry("drained", 0, { end: 50, host: "one" }), here.acquire(10)]],
  [1, "leased to nobody", [status(0, { devices: [{ id: "x", state: "leased" }] })]],

  [2, "token that was void", [a.acquire(0), revoke(5, "rotate"), a.command("mark", 10)]],
  [2, "by bob ran on alice's", [a.acquire(0), a.command("mark", 5, by("bob"))]],
  [
    2,
    "by bob ran on alice's",
    [
      a.acquire(0),
      a.command("mark", 5, { ...by("bob"), outcome: "forbidden", mark: "m" }),
      entry("visit", 5, { mark: "m" }),
    ],
  ],
  [2, "after a had ended", [a.acquire(0), a.ended(5, "released", "release"), a.command("mark", 10)]],
  [2, "lost or repeated bytes", [a.acquire(0), a.ask(5, { answered: 2 })]],
  [2, "A stream of a outlived the release", [a.acquire(0), a.ended(5, "released", "release"), a.ask(10)]],
  [2, "A stream of a outlived the revoke", [a.acquire(0), revoke(5), a.ask(10)]],
  [2, "token that was void", [here.acquire(0), { ...revoke(5), unreachedReplicas: ["2"] }, here.command("mark", 10)]],
  [2, "here outlived the revoke", [here.acquire(0), { ...revoke(5), unreachedHosts: ["two"] }, here.renew(10)]],
  [2, "sat idle past its limit", [a.acquire(0), a.command("mark", 2000)]],
  [2, "a outlived the revoke", [a.acquire(0), revoke(5), a.renew(10)]],
  [2, "began during epoch", [epoch, a.acquire(110)]],
  [2, "ran during epoch", [a.acquire(0), epoch, a.command("mark", 130)]],
  [2, "outlived the drain", [a.acquire(0), epoch, a.renew(300)]],
  [2, "shows the host open", [epoch, status(150)]],

  [3, "a served a and other", [a.acquire(0), lease("other", { device: "a" }).acquire(5)]],
  [
    3,
    "b was sent m, which was for another",
    [a.acquire(0), a.command("mark", 2, { mark: "m" }), entry("visit", 2, { mark: "m", deviceId: "b" })],
  ],
  [3, "did not leave", [a.acquire(0), a.command("read", 5, { marks: ["mark-9"] })]],
  [3, "did not leave", [phone.acquire(0), phone.command("read", 5, { taps: 1 })]],
  [3, "misses marks", [a.acquire(0), a.command("mark", 2, { mark: "mark-1" }), a.command("read", 5, { marks: [] })]],
  [3, "nobody prepared", [a.acquire(0, { isInstalled: false })]],
  [3, "Nobody asked for the download", [entry("downloads", 0, { calls: ["xcodebuild -downloadPlatform"] })]],
  [3, "on a full disk", [entry("disk-full", 0, { end: 50 }), a.acquire(10)]],
  [3, "was blocked by a full disk", [entry("release", 0, { outcome: "disk_low" })]],
  [3, "was damaged", [entry("upload", 0, { outcome: "invalid_request" })]],
  [3, "is gone", [entry("bystanders", 0, { gone: ["stranger"] })]],

  [4, "did not renew 3 leases", [renewAll(1, 1)]],
  [4, "did not renew 3 leases", [renewAll(1, 1, 2)]],
  [4, "never worked again", [entry("wedged", 0, { leaseId: "a" })]],
  [4, "as expired, with no cause", [a.acquire(0), a.renew(500), a.ended(1200, "expired")]],
  ...["released", "authorization_revoked", "maintenance", "device_died", "seat_exited", "allocation_lost"].map(
    (reason) => [4, `as ${reason}, with no cause`, [a.acquire(0), a.ended(5, reason)]],
  ),
  [
    4,
    "the engine of phone still ran",
    [phone.acquire(0), lease("next", { platform: "android" }).acquire(5), census(10, { engines: ["phone"] })],
  ],
])("invariant %i catches: %s", (number, words, history) => {
  expect(violationsIn(history, LIMITS)).toContainEqual(expect.stringMatching(`^Invariant ${number}: .*${words}`));
});

test("an operation that never succeeded fails the run", () => {
  const history = [
    ...["stream", "renew", "upload", "release", "revoke"].map((op) => entry(op, 0)),
    ...["in turn", "group", "stock"].map((kind) => entry("acquire", 0, { kind })),
  ];
  expect(
    neverSucceeded([...history, entry("rotate", 0, { outcome: "no_reply" })], { limits: {}, seats: ["left"] }),
  ).toEqual(["No acquire seat succeeded.", "No rotate succeeded."]);
});

test("an internal error, or a replica that ends by itself, fails the run", () => {
  expect(
    unexplained([entry("renew", 0), entry("renew", 5, { outcome: "internal_error" }), entry("crash", 9)]),
  ).toHaveLength(2);
});

test("the leak check finds a planted process, device, engine, upload, claim and draft", async () => {
  const scratch = scratchDir();
  onTestFinished(() => rmSync(scratch, { recursive: true }));
  const host = { scratch, home: join(scratch, "home"), env: { HOME: join(scratch, "user") } };
  mkdirSync(host.home);
  expect(leaksOf(host)).toEqual([]);

  const planted = [
    "home/allocator/devices/web/web-1",
    "home/engines/lease-1",
    "home/uploads/upload-1",
    "user/.agent-device/device-claims/1.json",
    "home/config.json.1.tmp",
  ].map((path) => join(scratch, path));
  for (const path of planted) {
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, "");
  }
  const child = spawn("/bin/sleep", ["60"], { argv0: join(scratch, "browser") });
  onTestFinished(() => void child.kill());
  await once(child, "spawn");
  expect(leaksOf(host)).toEqual([
    expect.stringContaining(`Leaked process ${child.pid}`),
    ...planted.map((path) => `Leaked file: ${path}`),
  ]);
});
