import { readdirSync, readFileSync, renameSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { ROOT } from "../support/commands.ts";
import { TestHost } from "../support/host.ts";
import { LOCAL_PAGES, startSite } from "../support/site.ts";

const site = await startSite();

test("artifacts outlive their lease and a revocation, and the audit says who did what @slow", async () => {
  const host = await TestHost.start(LOCAL_PAGES);
  const [laptop, ci, bob] = [await host.user("alice"), await host.user("alice"), await host.user("bob")];
  const { lease } = await laptop.acquire({ lane: "work" });
  await ci.command("work", "open", [`${site.url}?password=hunter2`]);
  const id = await laptop.screenshot("work");
  await laptop.stock("work").attempt("press", 'label="Missing"');
  await host.cli("tokens", "revoke", laptop.credentialId);

  expect((await bob.json("artifacts")).artifacts).toMatchObject([
    {
      id,
      type: "screenshot",
      fileName: "shot.png",
      leaseId: lease.id,
      ownerUserId: "alice",
      createdByCredentialId: laptop.credentialId,
    },
    { type: "diagnostics" },
  ]);
  expect(readFileSync((await bob.json("artifacts", "download", id)).path).toString("latin1", 1, 4)).toBe("PNG");
  for (const method of ["PATCH", "DELETE"])
    expect(
      (await bob.http(method, `/v1/artifacts/${id}`, method === "PATCH" ? { pinned: true } : undefined)).status,
    ).toBe(403);
  await ci.cli("artifacts", "delete", id);
  expect(readdirSync(join(host.home, "artifacts"))).not.toContain(id);

  const by = (userId, { credentialId }) => [host.nameOf(userId), host.nameOf(credentialId)];
  const created = [laptop, ci, bob].map(({ credentialId }, index) => [
    "owner",
    null,
    `create token for ${index < 2 ? "alice" : "bob"}`,
    credentialId,
  ]);
  const { json, stdout } = await host.cli("audit", "--json");
  expect(
    json.entries.map(({ userId, actedByCredentialId, action, subject }) => [
      userId,
      actedByCredentialId,
      action,
      subject,
    ]),
  ).toEqual([
    ["owner", null, "start", expect.stringContaining("release")],
    // A fleet's tokens are made at its gateway, which has an audit of its own.
    ...(host.gateway ? [["owner", null, "join", "fleet"]] : created),
    [...by("alice", laptop), "acquire", lease.id],
    [...by("alice", ci), "command open", lease.id],
    [...by("alice", laptop), "command screenshot", lease.id],
    [...by("alice", laptop), "command press", lease.id],
    [...by("alice", laptop), "artifact download", expect.any(String)],
    ["owner", null, "revoke", host.nameOf(laptop.credentialId)],
    [...by("bob", bob), "artifact download", id],
    [...by("alice", ci), "artifact delete", id],
  ]);
  expect([stdout.includes("hunter2"), (await bob.json("audit")).reason]).toEqual([false, "forbidden"]);
});

test("collection takes only expired, unpinned artifacts, and quotas and limits refuse by name @slow", async () => {
  const settings = {
    "artifacts.keepHours": 0,
    "artifacts.quotaBytes": 3 * 256 * 1024,
    "leases.maxPerUser": 1,
    "audit.keepDays": 0,
  };
  const host = await TestHost.start({ ...LOCAL_PAGES, ...settings });
  const alice = await host.user("alice");
  await alice.acquire({ lane: "work" });
  expect((await alice.acquire()).reason).toBe("too_many_leases");
  await alice.command("work", "open", [site.url]);
  const [expired, pinned, unpinned] = [
    await alice.screenshot("work"),
    await alice.screenshot("work"),
    await alice.screenshot("work"),
  ];
  const { entries } = await (host.gateway?.json("gateway", "audit") ?? host.json("audit"));
  expect(entries.map(({ action }) => action)).toContain("acquire refused");

  // At the quota, and in a folder that is not ours, the client still gets its file.
  const [root, picture] = [join(host.home, "artifacts"), join(host.scratch, "over.png")];
  expect((await alice.stock("work").attempt("screenshot", picture)).text).toContain(
    "keeps no copy of over.png. Keeping it would exceed your quota",
  );
  expect(readFileSync(picture).toString("latin1", 1, 4)).toBe("PNG");
  await host.set({ "artifacts.keepHours": 1, "artifacts.quotaBytes": 2 ** 30 });
  renameSync(join(root, ".simhost-root"), join(host.scratch, "marker"));
  const unkept = await alice.screenshot("work");
  const download = async (user) => (await user.open("GET", `/artifacts/${unkept}`)).resume().statusCode;
  expect([await download(await host.user("bob")), await download(alice), await download(alice)]).toEqual([
    404, 200, 404,
  ]);
  renameSync(join(host.scratch, "marker"), join(root, ".simhost-root"));

  await alice.cli("artifacts", "pin", pinned);
  await alice.cli("artifacts", "unpin", unpinned);
  await host.kill("daemon");
  await expect.poll(() => readdirSync(root)).not.toContain(expired);
  expect(readdirSync(root).sort()).toEqual([".simhost-root", pinned, unpinned].sort());
  expect((await host.json("audit")).entries).toEqual([]);

  const statuses = new Set();
  // Twice the limit, in case the minute turns over meanwhile.
  for (let tries = 0; tries < 125 && !statuses.has(429); tries++) {
    statuses.add((await alice.http("GET", "/v1/me", undefined, { headers: { authorization: "Bearer wrong" } })).status);
  }
  expect([...statuses, (await alice.http("GET", "/v1/me")).status]).toEqual([401, 429, 200]);
});

test("a recording that is still running when its lease ends is finished and kept, once @slow", async () => {
  const host = TestHost.forTest().configure(LOCAL_PAGES);
  symlinkSync(join(ROOT, "test/stand-ins/ffmpeg.sh"), join(host.scratch, "ffmpeg"));
  host.env.PATH = `${host.scratch}:${process.env.PATH}`;
  await host.start();
  const alice = await host.user("alice");
  const stock = alice.stock("work");
  const recordings = async () =>
    (await alice.json("artifacts")).artifacts.filter(({ type }) => type === "screen-recording");

  for (const [name, ending] of [
    ["stopped.webm", [["record", "stop"], ["close"]]],
    ["running.webm", [["close"]]],
  ]) {
    await stock("open", site.url, "--platform", "web");
    await stock("record", "start", join(host.scratch, name));
    for (const args of ending) await stock(...args);
  }

  const kept = await recordings();
  expect(kept).toMatchObject([{ fileName: "stopped.webm" }, { fileName: "running.webm", ownerUserId: "alice" }]);
  expect(
    readFileSync((await alice.json("artifacts", "download", kept[1].id)).path).toString("latin1", 0, 64),
  ).toContain("webm");
});
