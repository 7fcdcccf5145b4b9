import { mkdirSync, readdirSync, readFileSync, renameSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { TestHost } from "../support/host.ts";
import { startSite } from "../support/site.ts";

const site = await startSite();

async function screenshot(user) {
  const reply = await user.rpc("command", {
    session: "work",
    command: "screenshot",
    meta: { clientArtifactPaths: { path: "/mine/shot.png" } },
  });
  return reply.result?.data.artifacts[0].artifactId ?? reply.error.data.details.reason;
}

test("artifacts outlive their lease and a revocation, and the audit says who did what", async () => {
  const host = await TestHost.start();
  const [laptop, ci, bob] = [await host.user("alice"), await host.user("alice"), await host.user("bob")];
  const { lease } = await laptop.acquire({ lane: "work" });
  await ci.command("work", "open", [`${site.url}?password=hunter2`]);
  const id = await screenshot(laptop);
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

  const { json, stdout } = await host.cli("audit", "--json");
  expect(
    json.entries.map(({ userId, actedByCredentialId, action, subject }) => [
      userId,
      actedByCredentialId,
      action,
      subject,
    ]),
  ).toEqual([
    ["alice", laptop.credentialId, "acquire", lease.id],
    ["alice", ci.credentialId, "command open", lease.id],
    ["alice", laptop.credentialId, "command screenshot", lease.id],
    ["alice", laptop.credentialId, "command press", lease.id],
    ["owner", null, "revoke", laptop.credentialId],
    ["alice", ci.credentialId, "artifact delete", id],
  ]);
  expect([stdout.includes("hunter2"), (await bob.json("audit")).reason]).toEqual([false, "forbidden"]);
});

test("collection takes only expired, unpinned artifacts, and quotas and limits refuse by name", async () => {
  const settings = {
    "artifacts.keepHours": 0,
    "artifacts.quotaBytes": 3 * 256 * 1024,
    "leases.maxPerUser": 1,
    "audit.keepDays": 0,
  };
  const host = await TestHost.start(settings);
  const alice = await host.user("alice");
  const { lease } = await alice.acquire({ lane: "work" });
  expect((await alice.acquire()).reason).toBe("too_many_leases");
  await alice.command("work", "open", [site.url]);
  const [expired, pinned, linked] = [await screenshot(alice), await screenshot(alice), await screenshot(alice)];
  expect(await screenshot(alice)).toBe("quota_exceeded");

  const [root, outside] = [join(host.home, "artifacts"), join(host.scratch, "outside")];
  await alice.cli("artifacts", "pin", pinned);
  mkdirSync(join(root, "artifact-unknown"));
  renameSync(join(root, linked), outside);
  symlinkSync(outside, join(root, linked));
  expect((await alice.http("GET", `/artifacts/${linked}`)).status).toBe(404);
  await host.kill("daemon");
  await expect.poll(() => readdirSync(root)).not.toContain(expired);
  expect([readdirSync(root).sort(), readdirSync(outside)]).toEqual([
    [".simhost-root", pinned, linked, "artifact-unknown"].sort(),
    ["content"],
  ]);
  expect((await host.json("audit")).entries).toEqual([]);

  await host.cli("config", "set", "leases.maxAgeSeconds", "1");
  expect((await alice.http("POST", `/v1/leases/${lease.id}/renew`)).body.reason).toBe("max_age");
  const statuses = new Set();
  // Twice the limit, in case the minute turns over meanwhile.
  for (let tries = 0; tries < 125 && !statuses.has(429); tries++) {
    statuses.add((await alice.http("GET", "/v1/me", undefined, { headers: { authorization: "Bearer wrong" } })).status);
  }
  expect([...statuses, (await alice.http("GET", "/v1/me")).status]).toEqual([401, 429, 200]);
});
