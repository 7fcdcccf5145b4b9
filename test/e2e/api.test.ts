import { expect, test } from "vitest";
import { readLines } from "../../src/system/net/lines.ts";
import { InstantHost } from "../support/host.ts";
import { PIXEL, PIXEL_SHAPE } from "../support/user.ts";

const host = await InstantHost.shared({ "capacity.running": 1 });
const [alice, bob] = [await host.user("alice"), await host.user("bob")];

const leases = () => alice.leases();

/** Reads the event stream up to the first event of a type. */
async function eventsUntil(type, options) {
  const response = await alice.open("GET", options.path ?? "/v1/events", options);
  const events = [];
  for await (const line of readLines(response, 1e6)) {
    if (line.startsWith("data: ")) events.push(JSON.parse(line.slice(6)));
    if (events.at(-1)?.type === type) break;
  }
  return events;
}

test("a lease is read by the team, and changed only by its owner", async () => {
  const { lease } = await alice.acquire({
    shape: { platform: "web", deviceType: "  pixel   8 " },
    label: "<b>ci</b>",
    ttlMs: 60_000,
  });
  expect(lease).toMatchObject({
    ownerUserId: "alice",
    label: "<b>ci</b>",
    shape: { deviceType: "Pixel 8" },
    device: { id: expect.any(String) },
  });
  const path = `/v1/leases/${lease.id}`;
  expect((await bob.http("GET", path)).body.id).toBe(lease.id);
  expect((await bob.http("POST", `${path}/renew`)).status).toBe(403);
  expect((await bob.http("DELETE", path)).status).toBe(403);
  expect((await bob.cli("release", lease.id, "--force")).stderr).toContain("Only a host's owner");
  expect((await host.cli("release", lease.id)).stderr).toContain("--force");

  const renewed = (await alice.http("POST", `${path}/renew`, { ttlMs: 1000 })).body;
  expect(Date.parse(renewed.expiresAt)).toBeGreaterThan(Date.parse(lease.expiresAt));
  expect((await alice.http("DELETE", path)).body).toMatchObject({ state: "ended", ended: { reason: "released" } });
  expect((await alice.http("DELETE", path)).status).toBe(200);
  expect((await alice.http("POST", `${path}/renew`)).status).toBe(409);
  expect((await alice.http("GET", "/v1/leases/nothing")).status).toBe(404);
});

test("a lane returns its lease, and rejects another shape", async () => {
  const { lease } = await alice.json("acquire", ...PIXEL, "--lane", "main", "--wait", "60");
  const major = lease.shape.osVersion.split(".")[0];
  expect(
    (await alice.json("acquire", "--platform", "web", "--device", "pixel-8", "--os", major, "--lane", "main")).lease.id,
  ).toBe(lease.id);
  const other = await alice.http("POST", "/v1/leases", {
    shape: { platform: "web", deviceType: "Desktop" },
    lane: "main",
  });
  expect(other).toMatchObject({ status: 409, body: { outcome: "rejected", reason: "lane_conflict" } });
  expect((await bob.json("cancel", "--lane", "main")).reason).toBe("lease_not_found");
  expect((await alice.json("cancel", "--lane", "main")).id).toBe(lease.id);
});

test("a request for a host that is not this one gets no device", async () => {
  const { body } = await alice.http("POST", "/v1/leases", { shape: PIXEL_SHAPE, on: "another-mac" });
  expect(body.message).toContain("another-mac");
  expect(await leases()).toEqual([]);
});

test("30 concurrent acquires at capacity 1 give exactly one grant, and the rest name it", async () => {
  const outcomes = await Promise.all(Array.from({ length: 30 }, (_, index) => (index % 2 ? alice : bob).acquire()));
  const granted = outcomes.filter(({ outcome }) => outcome === "acquired");
  expect(granted).toHaveLength(1);
  for (const refused of outcomes.filter((outcome) => outcome !== granted[0])) {
    expect(refused).toMatchObject({
      outcome: "waiting",
      reason: "simulator_capacity",
      blockers: { leases: [{ id: granted[0].lease.id }] },
    });
  }
  expect((await host.json("status")).devices).toHaveLength(1);
});

test("a key replays its outcome, refusals too, across kill -9, and refuses another payload", async () => {
  const granted = await alice.acquire({ attemptKey: "granted" });
  const refused = await bob.acquire({ attemptKey: "refused" });
  await host.kill("allocator");
  await host.kill("daemon");
  expect((await alice.acquire({ attemptKey: "granted" })).lease).toMatchObject({
    id: granted.lease.id,
    state: "active",
  });
  const otherShape = { platform: "web", deviceType: "Desktop" };
  expect(await alice.acquire({ attemptKey: "granted", shape: otherShape })).toMatchObject({ reason: "key_conflict" });

  await alice.cli("release", granted.lease.id);
  expect(await bob.acquire({ attemptKey: "refused" })).toEqual(refused);
  expect((await alice.acquire({ attemptKey: "granted" })).lease).toMatchObject({
    id: granted.lease.id,
    state: "ended",
  });
  expect(await leases()).toEqual([]);
  // Keys are each user's own.
  expect((await bob.acquire({ attemptKey: "granted" })).lease.ownerUserId).toBe("bob");
});

test("events are sequenced, and resume from any point", async () => {
  const { lease } = await alice.acquire();
  const { eventsAfter } = await bob.acquire();
  const live = eventsUntil("device.removed", { path: `/v1/events?after=${eventsAfter}` });
  await alice.cli("release", lease.id);
  const events = await live;
  expect(events.map(({ seq }) => seq)).toEqual(events.map((_, index) => eventsAfter + 1 + index));
  expect(events).toContainEqual(
    expect.objectContaining({
      type: "lease.ended",
      reason: "released",
      lease: expect.objectContaining({ id: lease.id }),
    }),
  );
  expect(events.at(-1).device.id).toBe(lease.device.id);

  await host.kill("daemon");
  expect(await eventsUntil("device.removed", { headers: { "last-event-id": String(events[0].seq) } })).toEqual(
    events.slice(1),
  );
});

test("only /health is anonymous, and nothing administrative is routed", async () => {
  const anonymous = { headers: { authorization: "" } };
  expect(await alice.http("GET", "/health", undefined, anonymous)).toMatchObject({
    status: 200,
    body: { rpcProtocolVersion: 2 },
  });
  for (const path of [
    "/v1/status",
    "/v1/leases",
    "/v1/catalog",
    "/v1/events",
    "/v1/openapi.json",
    "/artifacts/x",
    "/nowhere",
  ]) {
    expect((await alice.http("GET", path, undefined, anonymous)).status, path).toBe(401);
  }
  expect((await alice.http("GET", "/admin/leases")).status).toBe(404);
  expect((await alice.rpc("admin.shutdown", {})).error.data.code).toBe("UNAUTHORIZED");
  expect((await alice.json("status")).processes).toBeUndefined();
});

test("bad requests name the field, and large ones are refused", async () => {
  const post = async (body) => {
    const { status, body: reply } = await alice.http("POST", "/v1/leases", body);
    return `${status} ${reply.message}`;
  };
  expect(await post({ shape: { platform: "tv", deviceType: "x" } })).toMatch(/^400 .*shape\.platform/);
  expect(await post({ shape: PIXEL_SHAPE, ttlMs: 5 })).toMatch(/^400 .*ttlMs: must be at least 1 second/);
  expect(await post({ shape: PIXEL_SHAPE, label: "\u001b[2J" })).toMatch(/^400 .*label/);
  expect(await post({ shape: PIXEL_SHAPE, ownerUserId: "bob" })).toMatch(/^400 .*ownerUserId/);
  expect(await post("{")).toMatch(/^400 .*JSON/);
  expect(await post(`{"label":${"[".repeat(5000)}`)).toMatch(/^400 .*nested more than 32/);
  expect(await post({ shape: PIXEL_SHAPE, ttlMs: 5, label: `\\"${"[".repeat(50)}` })).toMatch(/ttlMs/);
  const large = await alice.http("POST", "/v1/leases", "", { headers: { "content-length": String(2 ** 21) } });
  expect(large.status).toBe(413);
});

test("OpenAPI describes the lease routes", async () => {
  const { paths } = (await alice.http("GET", "/v1/openapi.json")).body;
  expect(paths["/v1/leases"].post.requestBody.content["application/json"].schema.required).toEqual(["shape"]);
  expect(Object.keys(paths["/v1/leases/{id}"])).toEqual(["get", "delete"]);
  expect(paths["/v1/leases/{id}/renew"].post).toBeDefined();
});

test("plan resolves without taking a device, and an unknown model gets the nearest names", async () => {
  const web = (await alice.json("catalog")).platforms.find(({ platform }) => platform === "web");
  const { osVersion } = web.runtimes[0];
  expect(await alice.json("plan", "--platform", "web", "--device", "PIXEL 8")).toEqual({
    outcome: "planned",
    shape: { ...PIXEL_SHAPE, osVersion },
  });
  expect((await host.json("status")).devices).toEqual([]);

  for (const command of ["plan", "acquire"]) {
    const result = await alice.cli(command, "--platform", "web", "--device", "Pixle 8");
    expect(result.code).toBe(1);
    expect(result.stderr).toContain('The nearest are "Pixel 8"');
  }
  expect(await alice.json("acquire", ...PIXEL, "--os", "99.1")).toMatchObject({
    reason: "preparation_required",
    message: expect.stringContaining(osVersion),
  });
});
